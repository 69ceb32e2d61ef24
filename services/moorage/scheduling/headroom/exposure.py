"""What each node would lose if it failed, and what it could take in if another did.

Work is *protected* if it may start anywhere and is not evictable. Most of it needs only room on a
node of the right kind, and is packed by its *shape*. The rest is *ruled*: tags or devices decide
where it can go, so only the real search can place it.

Evictable work counts as room for work of a higher priority. So each resource has a column for
each *level* of priority, and a shape takes from its own level and all above.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from math import ceil
from operator import attrgetter
from typing import NamedTuple
from zlib import crc32

import numpy as np
from msgspec.structs import replace

from moorage.model import holds, shares
from moorage.model.cluster_state import ClusterState
from moorage.model.constraints import Label, Needs, stands_for_facts
from moorage.model.entities import Member, Node, Spec
from moorage.model.settings import Headroom
from moorage.model.tag_count import TagCount
from moorage.scheduling.headroom.packing import COUNT, DOMAIN, MASK, ONE, SEED, SIZE, TRAITS
from moorage.search.kernels.compiled import Ints, Mask, grown
from moorage.search.selector import NodeSelector

MOST_LEVELS, MOST_MASKS = 16, 1024
"""Past these, evictable work counts as staying, and labelled work as ruled."""
LAST_NODES = 32
_SPEC = attrgetter("request.spec")


class Outgrown(Exception):
    """The arrays no longer fit the pool. Make new ones."""


class Kind(NamedTuple):
    shape: int = -1
    """Of protected work that is not ruled."""
    is_ruled: bool = False
    is_hopeless: bool = False
    """Too few domains could ever hold it, so no room is kept for it."""
    is_watched: bool = False
    """Its coming or going may change where ruled work can restart."""
    level: int = 0
    """For evictable work, the lowest level to which it gives way."""


def is_protected(spec: Spec) -> bool:
    return spec.terms.starts_anywhere and not spec.evictable


def gives_way(state: ClusterState, spec: Spec) -> bool:
    """Work under a guarantee may not, depending on what else its tenant runs by then."""
    tree = state.tenants
    is_guaranteed = tree.guarantees and any(t in tree.guarantees for t in tree.lineage(spec.tenant))
    return spec.evictable and not is_guaranteed


def failure_domains(nodes: Iterable[Node | None], scope: str) -> dict[tuple[bool, str], list[Node]]:
    """Of those that are up. A node that lacks the scope's label is taken to fail by itself."""
    domains: dict[tuple[bool, str], list[Node]] = {}
    for node in nodes:
        if node and not node.down:
            name = scope in node.domains, node.domains.get(scope, node.id)
            domains.setdefault(name, []).append(node)
    return domains


class Exposure:
    def __init__(self, selector: NodeSelector, headroom: Headroom) -> None:
        state = self._state = selector.state
        selector.columns.sync()
        self.nodes, self._failures = list(selector.columns.nodes), headroom.failures
        self._fields = [node and node.fields for node in self.nodes]
        specs = state.specs.values()
        self._priorities = {each.priority for each in specs if each.evictable}
        self._levels = sorted(self._priorities)[:MOST_LEVELS]
        self._names = sorted({"cpu", *(name for each in specs for name, _ in each.amounts)})
        count, width = len(self.nodes), len(self._names) * (len(self._levels) + 1)
        self.room: Ints = np.zeros((count, width), np.int64)
        self.largest: Ints = np.zeros((count, width), np.int64)
        """The most that one member may take."""
        self.places: Ints = np.zeros((count, 3), np.int64)
        self.places[:, DOMAIN] = -1
        self.domains: list[list[Node]] = []
        self.domain_of: dict[int, int] = {}
        self._describe_nodes(headroom.scope)
        deepest = max((len(node.members) for node in state.nodes.values()), default=0)
        self.members: Ints = np.zeros((count, 2 * deepest + 32), np.int64)
        self.demands: Ints = np.zeros((16, width), np.int64)
        self.traits: Ints = np.zeros((16, TRAITS), np.int64)
        self.masks: Mask = np.zeros((1, count), np.bool_)
        self._shapes: dict[tuple[int, ...], tuple[int, bool]] = {}
        self._mask_ids: dict[object, int] = {}
        self._kinds: dict[Spec, Kind] = {}
        self._shape_of: dict[Spec, int] = {}
        self._binding = {each for spec in specs for each in _binding(spec)}
        self._held: list[list[int]] = [[]] * count
        self.watched: list[list[tuple[Member, Spec, int]]] = [[]] * count
        self.to_refresh: dict[int, None] = dict.fromkeys(range(count))

    def refresh(self, slot: int, node: Node | None) -> tuple[bool, set[Spec]]:
        """Returns whether its shapes have changed, and the watched specs that came or went."""
        if node is not self.nodes[slot]:
            raise Outgrown
        if node is None:
            return False, set()
        if node.fields is not self._fields[slot] and node.fields != self._fields[slot]:
            raise Outgrown
        watched = []
        try:  # the quick way, for a node with only plain work
            shapes = [*map(self._shape_of.__getitem__, map(_SPEC, node.members))]
        except KeyError:
            shapes = []
            for seat in node.members:
                spec = seat.request.spec
                kind = self._kinds.get(spec) or self.kind(spec)
                if kind.shape >= 0:
                    shapes.append(kind.shape)
                elif kind.is_watched:
                    watched.append((seat, spec, seat.move))
        if len(node.members) > self.members.shape[1]:
            raise Outgrown
        self.room[slot] = self.room_on(node)
        if is_new := shapes != self._held[slot]:
            self._held[slot] = self.members[slot, : len(shapes)] = shapes
            self.places[slot, COUNT] = len(shapes)
        if not (watched or self.watched[slot]):
            return is_new, set()
        changed, self.watched[slot] = set(watched).symmetric_difference(self.watched[slot]), watched
        return is_new, {spec for _, spec, _ in changed}

    def measure_room(self) -> None:
        for node in filter(None, self.nodes):
            self.room[node.slot] = self.room_on(node)

    def room_on(self, node: Node) -> list[int]:
        """Room that is reserved for waiting work counts, since a restart stands before that."""
        state, names = self._state, self._names
        room = [node.free.get(name, 0) for name in names]
        if node.held:
            room = [node.unused(name) for name in names]
            for plan in state.tables.plans:
                held = state.tables.holds.get(holds.plan_key(plan, node.id), {})
                room = [left - held.get(name, 0) for left, name in zip(room, names, strict=True)]
        if not self._levels:
            return room
        room *= len(self._levels) + 1
        for seat in node.members:
            spec = seat.request.spec
            if spec.evictable and not seat.move and (level := self.kind(spec).level):
                for name, amount in seat.charge:
                    if name in names:
                        for at in range(
                            level * len(names) + names.index(name), len(room), len(names)
                        ):
                            room[at] += amount
        return room

    def kind(self, spec: Spec) -> Kind:
        if (kind := self._kinds.get(spec)) is None:
            if len(self._kinds) > 2 * len(self._state.specs) + 4096:
                raise Outgrown
            self._note_binding(_binding(spec))
            kind = self._kinds[spec] = self._classify(spec)
            if kind.shape >= 0:
                self._shape_of[spec] = kind.shape
        return kind

    def size(self, spec: Spec) -> int:
        """Its shares of the largest node, added up, in 1,024ths."""
        parts = (amount / self._scale.get(name, amount) for name, amount in spec.usage if amount)
        return min(int(1024 * sum(parts)), ONE)

    def lack_in_total(self, failed: list[Node]) -> int:
        """The size of what their protected work needs beyond all the room of the other nodes."""
        others = self.is_open.copy()
        others[[node.slot for node in failed]] = False
        room = np.maximum(self.room[others, -len(self._names) :], 0).sum(axis=0, dtype=np.float64)
        lack = dict(zip(self._names, (-room).tolist(), strict=True))
        for spec, count in Counter(m.request.spec for n in failed for m in n.members).items():
            if (kind := self.kind(spec)).is_ruled or kind.shape >= 0:
                for name, amount in spec.amounts:
                    lack[name] += amount * count
        return ceil(sum(1024 * n / self._scale.get(name, n) for name, n in lack.items() if n > 0))

    def homes_of_hopeless(self) -> list[list[str]]:
        """The domains in which work runs that too few could ever hold, or its quota bars."""
        specs = (s for s, kind in self._kinds.items() if kind.is_hopeless or self._is_over_quota(s))
        members = (m for spec in specs for r in spec.requests for m in r.members.values())
        domains = {self.domain_of.get(each.node.slot) for each in members}
        return sorted([self.names[each]] for each in domains if each is not None)

    def _is_over_quota(self, spec: Spec) -> bool:
        if not (self._state.tables.tenants and spec.requests and is_protected(spec)):
            return False
        request = next(iter(spec.requests))
        overdrafts = shares.overdrafts_to_start(self._state, request, 1, minds_reserved=False)
        return any(each.used > each.quota for each in overdrafts)

    def could_evict_for(self, spec: Spec) -> Mask:
        """The slots where evictable work runs, and would leave it enough room by giving way."""
        width = len(self._names)
        first = bisect_left(self._levels, spec.priority) * width
        room, amounts = self.room[:, first : first + width], dict(spec.amounts)
        is_enough = (np.maximum(room, 0) >= [amounts.get(n, 0) for n in self._names]).all(axis=1)
        found: Mask = is_enough & (room != self.room[:, :width]).any(axis=1)
        return found

    def _classify(self, spec: Spec) -> Kind:
        is_new_level = spec.evictable and spec.priority not in self._priorities
        if is_new_level or any(name not in self._names for name, _ in spec.amounts):
            raise Outgrown
        is_watched = spec.equipped or any(map(self._binding.__contains__, _counts(spec)))
        if not is_protected(spec):
            is_room = gives_way(self._state, spec) and spec.priority in self._levels
            level = self._levels.index(spec.priority) + 1 if is_room else 0
            return Kind(is_watched=is_watched, level=level)
        mask = self._mask(spec)
        shape, is_hopeless = (-1, False) if mask is None else self._shape(spec, mask)
        if is_hopeless:
            return Kind(is_hopeless=True, is_watched=is_watched)
        is_plain = all(isinstance(rule, Label) or stands_for_facts(rule) for rule in spec.rules)
        if is_watched or mask is None or spec.terms.together or not is_plain:
            return Kind(is_ruled=True, is_watched=True)
        return Kind(shape)

    def _shape(self, spec: Spec, mask: int) -> tuple[int, bool]:
        amounts, level = dict(spec.amounts), bisect_left(self._levels, spec.priority)
        own = [amounts.get(name, 0) for name in self._names]
        demand = [0] * (level * len(own)) + own * (len(self._levels) + 1 - level)
        if (found := self._shapes.get(key := (mask, *demand))) is None:
            shape = len(self._shapes)
            if shape == len(self.traits):
                self.traits = grown(self.traits, (2 * shape, 0))
                self.demands = grown(self.demands, (2 * shape, 0))
            able = self.masks[mask] & (self.largest >= demand).all(axis=1)
            # What few nodes could hold goes first, like what is large.
            rarity = 1024 * (self._open_nodes - int(able.sum())) // max(self._open_nodes, 1)
            self.demands[shape] = demand
            self.traits[shape, [MASK, SIZE, SEED]] = (
                mask, self.size(spec) + rarity, crc32(repr(demand).encode()) >> 4,
            )  # fmt: skip
            domains = len(np.unique(self.places[able, DOMAIN]))
            found = self._shapes[key] = shape, domains <= self._failures < self.open_domains
        return found

    def _mask(self, spec: Spec) -> int | None:
        """Which open nodes its labels, facts and tolerations allow, once it has stopped."""
        rules = [
            Needs(replace(rule.work, needs_to_move=()), self._state.hosts)
            if isinstance(rule, Needs)
            else rule
            for rule in spec.rules
            if isinstance(rule, Label)
        ]
        rules = [each for each in rules if not isinstance(each, Needs) or each.work.needs_anything]
        key = spec.tolerates, *((rule.key, rule.values, rule.wanted) for rule in rules)
        if key not in self._mask_ids:
            if (mask := len(self._mask_ids)) == MOST_MASKS:
                return None
            if mask == len(self.masks):
                self.masks = grown(self.masks, (2 * mask, 0))
            self._mask_ids[key] = mask
            self.masks[mask] = [
                bool(node and node.open and node.taints <= spec.tolerates)
                and all(rule.admits(node) for rule in rules if node)
                for node in self.nodes
            ]
        return self._mask_ids[key]

    def _note_binding(self, tag_counts: Iterable[TagCount]) -> None:
        """Work that only carried a tag is ruled once some hard rule reads that tag."""
        for tag_count in tag_counts:
            if tag_count not in self._binding:
                self._binding.add(tag_count)
                for spec in self._state.tag_counts.carriers_of(tag_count):
                    self._shape_of.pop(spec, None)
                    if self._kinds.pop(spec, None):
                        running = (m for r in spec.requests for m in r.members.values())
                        for each in running:
                            self.to_refresh |= {each.node.slot: None, each.destination.slot: None}

    def _describe_nodes(self, scope: str) -> None:
        domains = failure_domains(self.nodes, scope)
        self._scale: dict[str, int] = {}
        for node in self.nodes:
            if node and not node.down:
                most = node.limits | dict(node.physical.amounts if node.physical else ())
                own = [min(most.get(each, 0), node.limits.get(each, 0)) for each in self._names]
                self.largest[node.slot] = own * (len(self._levels) + 1)
                for each, limit in node.limits.items():
                    self._scale[each] = max(self._scale.get(each, 1), limit)
        self.domains, self.names = [*domains.values()], [name for _, name in domains]
        for number, nodes in enumerate(self.domains):
            for node in nodes:
                self.domain_of[node.slot] = number
                self.places[node.slot, DOMAIN] = number if node.open else -1
        self.is_open: Mask = self.places[:, DOMAIN] >= 0
        self.last_nodes = [node for node in reversed(self.nodes) if node and node.open][:LAST_NODES]
        self._open_nodes = int(self.is_open.sum())
        self.open_domains = len(np.unique(self.places[self.is_open, DOMAIN]))


def _binding(spec: Spec) -> list[TagCount]:
    """The counts that its hard rules read. A lost member's volumes are in nobody's way."""
    leaves = (leaf for rule in spec.rules if not stands_for_facts(rule) for leaf in rule.leaves())
    return [leaf.tag_count for leaf in leaves if not isinstance(leaf, Label)]


def _counts(spec: Spec) -> tuple[TagCount, ...]:
    return spec.counted_in + spec.reads
