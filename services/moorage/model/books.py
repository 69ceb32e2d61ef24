"""The books of one pool. They change only through `apply`, and every change can be undone.

Placement and validation each keep a copy: one applies what it decides, the other what it has
checked. The books record; they do not judge.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from moorage.model import indexes
from moorage.model.equipment import read_grant
from moorage.model.indexes import Indexes
from moorage.model.moves import MOVING, TRANSITIONS
from moorage.model.nodes import Node
from moorage.model.requests import Member, Request, Spec
from moorage.model.rules import bind_rules
from moorage.model.skew import Fields
from moorage.model.tallies import Tallies
from moorage.model.wire import Change, Json

Undo = tuple[Any, ...]
"""A function, then its arguments."""

RECORDS = (
    *("settings", "once", "arrivals", "learned"),
    *("moves", "plans", "steps", "holds", "asks", "drains", "avoided", "balanced", "notes"),
    *("resizes", "tenants", "reserved"),
    *("uploads", "batch_parts", "batches", "schedules"),
)
"""The tables of plain JSON values that `put` writes."""

DEFAULT_SETTINGS: Json = {
    "policy": "adaptive",
    "perfect_fit": False,
    "enforce": "placement",
    "make_room": True,
    "move_cost": "count",
    "unevenness_cost": 0,
    "max_moving": 2,
    "move_timeout": 1800,
    "paused": False,
    "auto_balance": False,
    "balance_above": 0.1,
    "balance_moves_per_hour": 10,
    "default_resources": {},
    "unscheduled_resources": [],
    "sharing": {},
    "patience": 300,
    "expected_sizes": [],
}


class Books:
    def __init__(self, pool: str) -> None:
        self.pool = pool
        self.seq = 0
        self.clock = 0.0
        self.admitted = 0
        self.generation = 0
        self.moves = 0
        self.nodes: dict[str, Node] = {}
        self.requests: dict[str, Request] = {}
        self.records: dict[str, dict[str, Any]] = {name: {} for name in RECORDS}
        self.settings = dict(DEFAULT_SETTINGS)
        self.tallies = Tallies()
        self.fields = Fields(self.nodes)
        self.capacity: Counter[str] = Counter()
        """Of the nodes that are not down."""
        self.evictable: dict[Spec, None] = {}
        self.waiting: dict[str, int] = {}
        """Members, by tenant."""
        self.specs: dict[str, Spec] = {}
        self.usage: dict[str, defaultdict[str, int]] = {}
        """What each tenant's running members take."""
        self.stranded: dict[str, dict[tuple[Request, int], None]] = {}
        """For each node, the members that can run nowhere else and wait for it."""

        # What has changed, until the search or the store takes note.
        self.changes: list[Change] = []
        self.touched_nodes: dict[Node, None] = {}
        self.described_nodes: dict[Node, None] = {}
        self.touched_tenants: dict[str, None] = {}
        self.stale_rows: list[tuple[str, str]] = []

        self._undo: list[Undo] = []
        self._unused: list[Spec] = []
        self._slots = bytearray()
        self._full_below = 0
        self._handlers: dict[str, Callable[[Change], Undo | None]] = {
            "say": lambda change: None,
            "put": self._put,
            "node": self._node,
            "admit": self._admit,
            "drop": self._drop,
            "start": self._start,
            "adopt": self._start,
            "stop": self._stop,
            "move": self._move,
            "advance": self._advance,
            "shift": self._shift,
            "respec": self._respec,
        }

    def apply(self, change: Change) -> None:
        """Make one change.

        | Change | Meaning |
        | --- | --- |
        | `say`, event | Announce something; the books stay as they are |
        | `put`, table, key, value | Write a record, or with None delete it |
        | `node`, id, fields | Describe a node, or with None remove it |
        | `admit`, id, spec, meta, the body as asked if it differs | A new request, all waiting |
        | `drop`, id, index | That member, or with None every member, stops waiting |
        | `start` or `adopt`, id, index, node, grant | A waiting member runs |
        | `stop`, id, index, event type | A running member is taken off its node |
        | `move`, id, index, number, node, grant, cause, step, later moves | A move starts |
        | `advance`, id, index, number, what befell it, detail | See `moves.TRANSITIONS` |
        | `shift`, id, index, node, grant | A move that takes no time, only ever on trial |
        | `respec`, id, spec, meta | A request takes on another spec |
        """
        self._undo.append(self._handlers[change[0]](change) or ())
        self.changes.append(change)

    def mark(self) -> int:
        return len(self._undo)

    def rewind(self, mark: int = 0) -> None:
        """Undo the changes made since `mark`."""
        while len(self._undo) > mark:
            self.changes.pop()
            if undo := self._undo.pop():
                undo[0](*undo[1:])

    def settle(self) -> None:
        """Make the changes so far final."""
        self._undo.clear()
        while self._unused:
            spec = self._unused.pop()
            if not spec.requests and spec.text in self.specs:
                del self.specs[spec.text]
                self.evictable.pop(spec, None)
                if spec.feeds or spec.watches:
                    self.tallies.remove(spec)
                if spec.restless or spec.wishes:
                    self.fields.release(spec)
                spec.queries.clear()

    def forget_changes(self) -> None:
        """For books that neither a search nor a store follows."""
        self.changes.clear()
        self.touched_nodes.clear()
        self.described_nodes.clear()
        self.touched_tenants.clear()
        self.tallies.touched.clear()

    def spec(self, text: str) -> Spec:
        if (spec := self.specs.get(text)) is None:
            spec = self.specs[text] = Spec(text)
            bind_rules(spec, self.tallies, self.fields)
            if spec.evictable:
                self.evictable[spec] = None
            self._unused.append(spec)
        return spec

    def spare_slot(self) -> int:
        """The lowest position in the search's columns that no node has."""
        slot = self._slots.find(0, self._full_below)
        self._full_below = len(self._slots) if slot < 0 else slot
        return self._full_below

    def enlist(self, request: Request) -> None:
        self.requests[request.id] = request.spec.requests[request.id] = request

    def member(self, request_id: str, index: int) -> Member | None:
        request = self.requests.get(request_id)
        return request.members.get(index) if request else None

    def seat(self, member: Member) -> None:
        """Enter a member on its node, and its twin too. No change is recorded."""
        request = member.request
        request.members[member.index] = member
        spec = request.spec
        member.charge = spec.charge(member.node, member.grant) if spec.equipped else spec.amounts
        member.node.members[member] = None
        self._charge(member, 1)
        if twin := member.twin:
            twin.charge = request.spec.charge(twin.node, twin.grant)
            twin.node.members[twin] = None
            self._charge(twin, 1)

    def unseat(self, member: Member) -> None:
        if twin := member.twin:
            self._charge(twin, -1)
            del twin.node.members[twin]
        self._charge(member, -1)
        del member.request.members[member.index], member.node.members[member]

    def set_course(self, member: Member, node: Node, grant: str | None, move: int = 0) -> None:
        """Have a member run on one node and, if a move is given, be on its way to another."""
        self.unseat(member)
        member.node, member.grant, member.twin, member.move = node, grant, None, move
        if move:
            record = self.records["moves"][str(move)]
            to, given = self.nodes[record["to"]], record["grant"]
            twin = member.twin = Member(member.request, member.index, to, member.generation, given)
            twin.twin, twin.incoming = member, True
        self.seat(member)

    def strand(self, request: Request, index: int, node_id: str | None) -> None:
        """Have a member wait for one node, or with None no longer."""
        if node_id is None:
            node_id = request.stranded.pop(index)
            del self.stranded[node_id][request, index]
            if not self.stranded[node_id]:
                del self.stranded[node_id]
        else:
            request.stranded[index] = node_id
            self.stranded.setdefault(node_id, {})[request, index] = None

    def _charge(self, member: Member, step: int) -> None:
        spec, free = member.request.spec, member.node.free
        for name, amount in member.charge:
            free[name] = free.get(name, 0) - amount * step
        if spec.cores:
            member.node.dedicate(read_grant(member.grant).cores, step)
        if not member.incoming:  # a tenant is charged once
            if (usage := self.usage.get(spec.tenant)) is None:
                usage = self.usage[spec.tenant] = defaultdict(int)
            for name, amount in spec.usage:
                usage[name] += amount * step
            if step < 0 and not any(usage.values()):
                del self.usage[spec.tenant]
        self.touched_nodes[member.node] = None
        if spec.feeds or spec.watches:
            self.tallies.count(member, step)

    def _put(self, change: Change) -> Undo:
        _, table, key, value = change
        records = self.records[table]
        before = records.get(key)
        if value is None:
            records.pop(key, None)
        else:
            records[key] = value
        if table == "settings":
            self.settings = DEFAULT_SETTINGS | records
        elif table == "holds":
            node = self.nodes[key.partition("/")[2]]
            node.hold(before or {}, -1)
            node.hold(value or {}, 1)
            self.touched_nodes[node] = None
        return self._put, ("put", table, key, before)

    def _node(self, change: Change) -> Undo:
        _, node_id, fields = change
        if (node := self.nodes.get(node_id)) is None:
            node, before = Node(node_id, fields), None
        else:
            before = node.fields
        self._describe(node, fields)
        return self._describe, node, before

    def _describe(self, node: Node, fields: Json | None) -> None:
        self.described_nodes[node] = self.touched_nodes[node] = None
        if self.nodes.get(node.id) is node:
            self._offer(node, -1)
        if fields is None:
            del self.nodes[node.id]
            self._slots[node.slot] = 0
            self._full_below = min(self._full_below, node.slot)
            return
        self.nodes[node.id] = node
        self._slots += bytes(max(node.slot + 1 - len(self._slots), 0))
        self._slots[node.slot] = 1
        if fields is not node.fields:
            members = [seat.itself for seat in node.members]
            for member in members:
                self.unseat(member)
            node.describe(fields)
            for member in members:
                self.seat(member)
        self._offer(node, 1)

    def _offer(self, node: Node, step: int) -> None:
        self.fields.count(node, step)
        if not node.fields.get("down"):
            for name, amount in node.offer().items():
                self.capacity[name] += step * amount

    def count_waiting(self, request: Request, more: int) -> None:
        tenant = request.spec.tenant
        self.touched_tenants[tenant] = None
        if count := self.waiting.get(tenant, 0) + more:
            self.waiting[tenant] = count
        else:
            self.waiting.pop(tenant, None)

    def _admit(self, change: Change) -> Undo:
        _, request_id, text, meta, asked = change
        spec = self.spec(text)
        self.admitted += 1
        request = Request(request_id, spec, asked or spec.text, meta, self.admitted, self.clock)
        self.enlist(request)
        self.count_waiting(request, spec.count)
        arrivals = self.records["arrivals"]
        before = arrivals.get(spec.size)
        arrivals[spec.size] = (before or 0) + spec.count
        return self._unadmit, request, before

    def _unadmit(self, request: Request, arrivals: int | None) -> None:
        self.admitted -= 1
        self.count_waiting(request, -request.spec.count)
        self._put(("put", "arrivals", request.spec.size, arrivals))
        self._set_waiting(request, ())

    def _drop(self, change: Change) -> Undo:
        _, request_id, index = change
        request = self.requests[request_id]
        waiting, stranded = request.waiting, request.stranded
        if index is None:
            unstranded, left = dict(stranded), waiting[:0]
        elif index in stranded:
            unstranded, left = {index: stranded[index]}, waiting
        else:
            unstranded, left = {}, indexes.toggled(waiting, index)
        before = request.unplaced()
        for each in unstranded:
            self.strand(request, each, None)
        self._set_waiting(request, left)
        self.count_waiting(request, request.unplaced() - before)
        return self._undrop, request, waiting, unstranded

    def _undrop(self, request: Request, waiting: Indexes, stranded: dict[int, str]) -> None:
        before = request.unplaced()
        for index, node_id in stranded.items():
            self.strand(request, index, node_id)
        self._set_waiting(request, waiting)
        self.count_waiting(request, request.unplaced() - before)

    def _set_waiting(self, request: Request, waiting: Indexes) -> None:
        """A request is on the books for as long as any of it runs or waits."""
        request.waiting = waiting
        if waiting or request.members or request.stranded:
            self.enlist(request)
        else:
            spec = request.spec
            del self.requests[request.id], spec.requests[request.id]
            if not spec.requests:
                self._unused.append(spec)

    def _start(self, change: Change) -> Undo:
        _, request_id, index, node_id, grant = change
        request = self.requests[request_id]
        member = Member(request, index, self.nodes[node_id], self.generation + 1, grant)
        undo = (
            self._unstart,
            member,
            request.waiting,
            request.fresh,
            request.served,
            index in request.stranded,
        )
        self.generation += 1
        self.count_waiting(request, -1)
        request.served = self.clock
        if undo[-1]:
            self.strand(request, index, None)
        else:
            request.waiting, request.fresh = indexes.toggled(request.waiting, index), False
        self.seat(member)
        return undo

    def _unstart(
        self, member: Member, waiting: Indexes, fresh: bool, served: float, stranded: bool
    ) -> None:
        self.unseat(member)
        self.count_waiting(member.request, 1)
        member.request.served = served
        if stranded:
            self.strand(member.request, member.index, member.node.id)
        self.generation -= 1
        member.request.waiting, member.request.fresh = waiting, fresh

    def _stop(self, change: Change) -> Undo:
        _, request_id, index, event = change
        request = self.requests[request_id]
        member, waiting = request.members[index], request.waiting
        again = event in ("lost", "evicted")
        undo = self._unstop, member, waiting, again, request.since, request.served
        self.unseat(member)
        self.count_waiting(request, again)
        if again and not request.unplaced():
            request.since = request.served = self.clock
        if again and not request.spec.movable:
            self.strand(request, index, member.node.id)
        elif again:
            waiting = indexes.toggled(waiting, index)
        self._set_waiting(request, waiting)
        return undo

    def _unstop(self, member: Member, waiting: Indexes, again: bool, *times: float) -> None:
        member.request.since, member.request.served = times
        self.count_waiting(member.request, -again)
        if member.index in member.request.stranded:
            self.strand(member.request, member.index, None)
        self.seat(member)
        self._set_waiting(member.request, waiting)

    def _shift(self, change: Change) -> Undo:
        _, request_id, index, node_id, grant = change
        member = self.requests[request_id].members[index]
        undo = self.set_course, member, member.node, member.grant
        self.set_course(member, self.nodes[node_id], grant)
        return undo

    def _respec(self, change: Change) -> Undo:
        _, request_id, text, meta = change
        request, spec = self.requests[request_id], self.spec(text)
        before, members = request.spec, list(request.members.values())
        for member in members:
            self.unseat(member)
        del before.requests[request_id]
        self._unused.append(before)
        undo = self._respec, ("respec", request_id, before.text, request.meta)
        request.spec, request.meta = spec, meta
        self.count_waiting(request, 0)
        self.enlist(request)
        for member in members:
            self.seat(member)
        return undo

    def _move(self, change: Change) -> Undo:
        _, request_id, index, number, node_id, grant, cause, step, _ = change
        member = self.requests[request_id].members[index]
        self.moves = number
        self.records["moves"][str(number)] = {
            **{"id": request_id, "index": index, "from": member.node.id, "to": node_id},
            **{"grant": grant, "cause": cause, "step": step, "state": MOVING, "since": self.clock},
        }
        self.set_course(member, member.node, member.grant, number)
        return self._unmove, member

    def _unmove(self, member: Member) -> None:
        del self.records["moves"][str(self.moves)]
        self.moves -= 1
        self.set_course(member, member.node, member.grant)

    def _advance(self, change: Change) -> Undo:
        _, _, _, number, happening, _ = change
        move = self.records["moves"][str(number)]
        outcome = TRANSITIONS[move["state"], happening]
        after = move | {"state": outcome.state} if outcome.state else None
        self._put(("put", "moves", str(number), after))
        member = self.member(move["id"], move["index"])
        undo = self._retreat, number, move, member and member.grant
        if member and not after:
            seat = member.twin if member.twin and outcome.arrives else member
            self.set_course(member, seat.node, seat.grant)
        return undo

    def _retreat(self, number: int, move: Json, grant: str | None) -> None:
        self.records["moves"][str(number)] = move
        if member := self.member(move["id"], move["index"]):
            self.set_course(member, self.nodes[move["from"]], grant, number)
