"""What a pool's state holds, and the bookkeeping that keeps its indexes in step."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import Counter
from operator import attrgetter

from moorage.model.binding import bind_rules
from moorage.model.constraints.spread import DomainSets
from moorage.model.entities import NO_PINS, Member, MigrationTarget, Node, Pin, Request, Spec
from moorage.model.equipment import STORAGE, Amounts, read_grant, storage_in
from moorage.model.facts import Hosts
from moorage.model.few import few, minus, plus
from moorage.model.indexes import Indexes
from moorage.model.nodes import NodeFields
from moorage.model.settings import Settings
from moorage.model.tables import Home, Tables, UnconfirmedStop, member_of
from moorage.model.tag_counts import TagCounts
from moorage.model.tenants import TenantTree


class IndexedState:
    # Without slots, CPython reads an object of 30 attributes or more by a slower path.
    __slots__ = (
        "_full_below", "_slots", "_unsorted", "_unused", "admitted", "capacity", "clock",
        "deadlines", "described_nodes", "domain_sets", "evictable", "generation", "held_nodes",
        "homes_on", "hosts", "keys_of", "members_of",
        "moves", "nodes", "pending", "pinned", "pool", "requests", "seq",
        "settings", "specs", "stale_rows", "stopping_with",
        "tables", "tag_counts", "tenants", "timed_usage", "touched_nodes",
        "touched_tenants", "usage", "waiting",
    )  # fmt: skip

    def __init__(self, pool: str) -> None:
        self.pool = pool
        self.seq = 0
        self.clock = 0.0
        self.admitted = 0
        self.generation = 0
        self.moves = 0
        self.nodes: dict[str, Node] = {}
        self.requests: dict[str, Request] = {}
        self.tables = Tables()
        self.settings = Settings()
        self.tag_counts = TagCounts()
        self.domain_sets = DomainSets(self.nodes)
        self.hosts = Hosts()
        self.capacity: Counter[str] = Counter()
        """Of the nodes that are not down."""
        self.evictable: dict[Spec, None] = {}
        self.waiting: dict[str, int] = {}
        """Members, by tenant."""
        self.members_of: dict[str, int] = {}
        """By tenant, the sum of its requests' counts."""
        self.keys_of: dict[str, int] = {}
        """How many `once` keys each named sender has."""
        self.pending: dict[Request, None] = {}
        """The requests of which some member waits."""
        self.specs: dict[str, Spec] = {}
        self.usage: dict[str, dict[str, int]] = {}
        """What each tenant's members take, the storage of stopped ones included."""
        self.held_nodes: Counter[str] = Counter()
        """How many holds each node has, if any."""
        self.tenants = TenantTree(self.usage)
        self.deadlines: list[tuple[float, str, int]] = []
        """Of each member with a `runs_for`, its end, its request and its index. Soonest first."""
        self.timed_usage: dict[str, Counter[str]] = {}
        """What those members take, by tenant."""
        self.homes_on: dict[str, dict[str, dict[int, Home]]] = {}
        """The rows of `homes`, by node, request and index."""
        self.stopping_with: dict[str, dict[str, None]] = {}
        """By volume, the keys of the rows of `stopping` that hold it."""
        self.pinned: dict[Pin, dict[tuple[Request, int], None]] = {}

        # What has changed, until the search or the store takes note.
        self.touched_nodes: dict[Node, None] = {}
        self.described_nodes: dict[Node, None] = {}
        self.touched_tenants: dict[str, None] = {}
        self.stale_rows: list[tuple[str, str]] = []

        self._unused: list[Spec] = []
        self._unsorted: dict[Node, None] = {}
        self._slots = bytearray()
        self._full_below = 0

    def spec(self, text: str) -> Spec:
        if (spec := self.specs.get(text)) is None:
            spec = self.specs[text] = Spec(text)
            bind_rules(spec, self.tag_counts, self.domain_sets, self.hosts)
            if spec.terms.evictable:
                self.evictable[spec] = None
            self._unused.append(spec)
        return spec

    def drop_unused_specs(self) -> None:
        """No change that may still be undone must name one."""
        while self._unused:
            spec = self._unused.pop()
            if not spec.requests and spec.text in self.specs:
                del self.specs[spec.text]
                self.evictable.pop(spec, None)
                self.tag_counts.remove(spec)
                if spec.wakes_on_arrivals or spec.soft_rules:
                    self.domain_sets.release(spec)

    def sort_members(self) -> None:
        """Put each node's members oldest first, so that no earlier trial can sway a search."""
        for node in self._unsorted:
            node.members = few(sorted(node.members, key=attrgetter("generation")))
        self._unsorted.clear()

    def spare_slot(self) -> int:
        """The lowest position in the search's columns that no node has."""
        slot = self._slots.find(0, self._full_below)
        self._full_below = len(self._slots) if slot < 0 else slot
        return self._full_below

    def register(self, request: Request) -> None:
        if request.id not in self.requests:
            self.requests[request.id] = request
            self._join_spec(request)

    def _join_spec(self, request: Request) -> None:
        spec = request.spec
        spec.requests = plus(spec.requests, request)
        self._count_members(spec, 1)

    def _leave_spec(self, request: Request) -> None:
        spec = request.spec
        spec.requests = minus(spec.requests, request)
        self._count_members(spec, -1)
        if not spec.requests:
            self._unused.append(spec)

    def _count_members(self, spec: Spec, step: int) -> None:
        if count := self.members_of.pop(spec.tenant, 0) + step * spec.count:
            self.members_of[spec.tenant] = count

    def member(self, request_id: str, index: int) -> Member | None:
        request = self.requests.get(request_id)
        running = request.running if request else None
        if isinstance(running, Member):
            return running if running.index == index else None
        return running.get(index) if running else None

    def seat(self, member: Member) -> None:
        """Enter a member on its node, and its migration target too. No change is recorded."""
        request, node = member.request, member.node
        spec, running = request.spec, request.running
        if running is None and spec.count == 1:
            request.running = member
        elif isinstance(running, dict):
            running[member.index] = member
        else:
            request.running = {**request.members, member.index: member}
        member.charge = spec.charge(node, member.grant) if spec.equipped else spec.amounts
        node.members = plus(node.members, member)
        self._charge(member, 1)
        if member.ends:
            insort(self.deadlines, (member.ends, request.id, member.index))
            self.timed_usage.setdefault(spec.tenant, Counter()).update(dict(spec.usage))
        if member.generation < self.generation:
            self._unsorted[node] = None
        if target := member.target:
            self._unsorted[target.node] = None
            node.moving += 1
            target.node.moving += 1
            target.charge = spec.charge(target.node, target.grant)
            target.node.members = plus(target.node.members, target)
            self._charge(target, 1)

    def unseat(self, member: Member) -> None:
        if target := member.target:
            member.node.moving -= 1
            target.node.moving -= 1
            self._charge(target, -1)
            target.node.members = minus(target.node.members, target)
        self._charge(member, -1)
        if member.ends:
            deadline = member.ends, member.request.id, member.index
            del self.deadlines[bisect_left(self.deadlines, deadline)]
            self._end_timed_usage(member.request.spec)
        member.node.members = minus(member.node.members, member)
        if isinstance(running := member.request.running, dict):
            del running[member.index]
        else:
            member.request.running = None

    def set_location(self, member: Member, node: Node, grant: str | None, move: int = 0) -> None:
        """Have a member run on one node and, if a move is given, be on its way to another."""
        self.unseat(member)
        member.node, member.grant, member.target = node, grant, None
        if move:
            row = self.tables.moves[str(move)]
            member.target = MigrationTarget(member, self.nodes[row.to], row.grant, move)
        self.seat(member)

    def set_pin(self, request: Request, index: int, pin: Pin | None) -> None:
        """Pin a waiting member, in place of any pin that it has, or with None unpin it."""
        if before := request.pins.pop(index, None):
            del self.pinned[before][request, index]
            if not self.pinned[before]:
                del self.pinned[before]
        if pin:
            if request.pins is NO_PINS:
                request.pins = {}
            request.pins[index] = pin
            self.pinned.setdefault(pin, {})[request, index] = None

    def count_waiting(self, request: Request, more: int) -> None:
        """Call it once the request's waiting members have changed by that many."""
        tenant = request.spec.tenant
        self.touched_tenants[tenant] = None
        if more > 0:
            self.waiting[tenant] = self.waiting.get(tenant, 0) + more
            self.pending[request] = None
        elif more:
            if count := self.waiting.pop(tenant) + more:
                self.waiting[tenant] = count
            if not (request.waiting or request.pins):
                del self.pending[request]

    def _charge(self, member: Member, step: int) -> None:
        spec, node = member.request.spec, member.node
        free = node.free
        for name, amount in member.charge:
            free[name] = free.get(name, 0) - amount * step
        if spec.cores:
            node.dedicate(read_grant(member.grant).cores, step)
        if member.origin is None:  # a tenant is charged once
            self._charge_tenant(spec.tenant, spec.usage, step)
        self.touched_nodes[node] = None
        if spec.counted_in or spec.reads:
            self.tag_counts.count(member, step)

    def _end_timed_usage(self, spec: Spec) -> None:
        if left := self.timed_usage.pop(spec.tenant, Counter()) - Counter(dict(spec.usage)):
            self.timed_usage[spec.tenant] = left

    def _charge_tenant(self, tenant: str, amounts: Amounts, step: int) -> None:
        if (usage := self.usage.get(tenant)) is None:
            usage = self.usage[tenant] = {}
        left = 0
        for name, amount in amounts:
            left = usage[name] = usage.get(name, 0) + amount * step
        if not left and not any(usage.values()):
            del self.usage[tenant]
        if tenant in self.tenants.parents:
            self.tenants.charge_ancestors(tenant, amounts, step)

    def _keep(self, key: str, home: Home | None, step: int) -> None:
        if home is None:
            return
        request_id, index = member_of(key)
        on_node = self.homes_on.setdefault(home.node, {})
        own = on_node.setdefault(request_id, {})
        if step > 0:
            own[index] = home
        else:
            del own[index]
            if not own:
                del on_node[request_id]
            if not on_node:
                del self.homes_on[home.node]
        if home.room:
            node = self.nodes[home.node]
            node.keep(home.room, step)
            self._charge_tenant(home.tenant, ((STORAGE, storage_in(home.room)),), step)
            self.touched_nodes[node] = self.touched_tenants[home.tenant] = None

    def _index_stops(self, key: str, stops: list[UnconfirmedStop] | None, step: int) -> None:
        for name in {volume.name for stop in stops or () for volume in stop.volumes}:
            keys = self.stopping_with.setdefault(name, {})
            if step > 0:
                keys[key] = None
            else:
                del keys[key]
            if not keys:
                del self.stopping_with[name]

    def _describe(self, node: Node, fields: NodeFields | None) -> None:
        self.described_nodes[node] = self.touched_nodes[node] = None
        if self.nodes.get(node.id) is node:
            self._offer(node, -1)
        if fields is None:
            del self.nodes[node.id]
            self._unsorted.pop(node, None)
            self._slots[node.slot] = 0
            self._full_below = min(self._full_below, node.slot)
            return
        self.nodes[node.id] = node
        self._slots += bytes(max(node.slot + 1 - len(self._slots), 0))
        self._slots[node.slot] = 1
        if fields is not node.fields:
            members = [seat.allocation for seat in node.members]
            for member in members:
                self.unseat(member)
            node.describe(fields)
            for member in members:
                self.seat(member)
        self._offer(node, 1)

    def _offer(self, node: Node, step: int) -> None:
        self.domain_sets.count(node, step)
        if node.facts:
            self.hosts.count(node.facts, step)
        if not node.down:
            for name, amount in node.offer().items():
                self.capacity[name] += step * amount
                if not self.capacity[name]:
                    del self.capacity[name]

    def _set_waiting(self, request: Request, waiting: Indexes) -> None:
        """A request is kept for as long as any of it runs, waits or is stopped."""
        request.waiting = waiting
        if waiting or request.running or request.pins or request.stopped:
            self.register(request)
        else:
            del self.requests[request.id]
            self._leave_spec(request)
