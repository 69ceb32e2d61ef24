"""Shows by counting alone that a pool with room to spare keeps its headroom.

A *berth* is room for a member as large, in each resource, as the largest that is protected. A
restart takes at most one, wherever it goes. So all lost work restarts if more berths are left than
it has members, beyond those on nodes that maximum counts could bar. Where that cannot be shown,
`reserve.py` packs each loss.
"""

from __future__ import annotations

from collections import Counter
from operator import attrgetter

import numpy as np

from moorage.model.constraints import Bound
from moorage.model.entities import Node, Spec
from moorage.model.nodes import NODE
from moorage.model.settings import Headroom
from moorage.model.tag_count import TagCount
from moorage.scheduling.headroom.exposure import failure_domains, is_protected
from moorage.scheduling.headroom.reserve import stripes_of
from moorage.search.kernels.compiled import Mask
from moorage.search.selector import NodeSelector

MOST_BERTHS = 1024
"""On one node."""
SIZE_BITS = 5
"""A berth is rounded up to so many, or each slightly larger member would have all recounted."""
MOST_REMEMBERED = 4096
_SPEC = attrgetter("request.spec")


class Margin:
    """It follows the search's columns, trials included."""

    def __init__(self, selector: NodeSelector, headroom: Headroom) -> None:
        self._selector, self.headroom = selector, headroom
        self.tally: Tally | None = None
        """Unless the last answer was no."""
        self._next_count = 0

    def is_ample(self) -> bool:
        """A tally only grows more wary. Once it fails it is made anew, but seldom."""
        columns, state = self._selector.columns, self._selector.state
        columns.sync()
        if tally := self.tally:
            if not tally.follow():
                self._next_count = 0
            elif tally.is_ample():
                return True
        self.tally = None
        if columns.now >= self._next_count:
            self._next_count = columns.now + len(state.nodes) + len(state.requests)
            if (tally := Tally(self._selector, self.headroom)).is_ample():
                self.tally = tally
        return self.tally is not None


class Tally:
    def __init__(self, selector: NodeSelector, headroom: Headroom) -> None:
        columns = self._columns = selector.columns
        self._state, self._failures = selector.state, headroom.failures
        self._seen, self._log, self._descriptions = columns.now, columns.log, columns.descriptions
        domains = [*failure_domains(columns.nodes, headroom.scope).values()]
        self._domain_of = {node: number for number, nodes in enumerate(domains) for node in nodes}
        self.domains, self._stripes = len(domains), stripes_of(len(domains), headroom.failures)
        self._specs_on: dict[Node, list[Spec]] = {}
        self._berth: dict[str, int] = {}
        self._is_countable = True
        """No rule of running work, and no need of protected work, is more than berths can tell."""
        self._crowd = 0
        """The most members that carry one tag, or set a maximum on it."""
        self._reach = 0
        """The most nodes that one member of each of its crowds could bar to a member, in all."""
        self._widths = {NODE: 1}
        self._clear: Mask | None = None
        self._plain: set[Spec] = set()
        self._wider: set[TagCount] = set()
        for node in self._domain_of:
            self._read(node)
            if not self._is_countable:
                return
        self._count_all()

    def is_ample(self) -> bool:
        if not self._is_countable:
            return False
        barred = self._crowd * self._reach * self._most_on_a_node
        return min(self._berths_in) > self._failures * self._heaviest + barred

    def clear_nodes(self) -> Mask:
        """All but the last few, which have the berths for any loss.

        Left alone, they keep the room in one piece for when the pool is full and must be packed.
        """
        if self._clear is None:
            self._clear = np.ones(len(self._columns.nodes), np.bool_)
            wanted = self._failures * self._heaviest
            for node, (berths, _) in reversed(self._counted.items()):
                if wanted < 0:
                    break
                self._clear[node.slot], wanted = not berths, wanted - berths
        return self._clear

    def follow(self) -> bool:
        """Take in what has changed. False if that is too much."""
        columns, log = self._columns, self._log
        if columns.descriptions != self._descriptions or columns.now - self._seen > len(log):
            return False
        for at in range(self._seen, columns.now):
            if (node := columns.nodes[log.item(at % len(log))]) and node in self._domain_of:
                berth = self._berth
                self._read(node)
                if self._berth is berth:
                    self._count(node)
                else:
                    self._count_all()
        self._seen = columns.now
        return True

    def _count_all(self) -> None:
        self._counted = dict.fromkeys(self._domain_of, (0, 0))
        self._berths_in = [0] * self._stripes
        self._weights = [0] * self.domains
        """What the loss of each domain costs: its berths, and one for each of its members."""
        self._heaviest = self._most_on_a_node = 0
        for node in self._domain_of:
            self._count(node)

    def _count(self, node: Node) -> None:
        berths, free = MOST_BERTHS if node.open and not node.taints else 0, node.free
        for name, amount in self._berth.items():
            if (most := free.get(name, 0) // amount) < berths:
                berths = most if most > 0 else 0
        if node.physical and any(node.largest(name) < n for name, n in self._berth.items()):
            berths = 0
        had, weighed = self._counted[node]
        weight, domain = berths + len(node.members), self._domain_of[node]
        self._counted[node] = berths, weight
        self._berths_in[domain % self._stripes] += berths - had
        self._weights[domain] = total = self._weights[domain] + weight - weighed
        if total > self._heaviest:
            self._heaviest, self._clear = total, None
        if berths > self._most_on_a_node:
            self._most_on_a_node = berths

    def _read(self, node: Node) -> None:
        specs, before = [*map(_SPEC, node.members)], self._specs_on.get(node, [])
        self._specs_on[node] = specs
        for spec in specs[len(before) :] if specs[: len(before)] == before else specs:
            if spec not in self._plain:
                self._take_in(spec)

    def _take_in(self, spec: Spec) -> None:
        if spec.wakes_on_arrivals:
            self._is_countable = False
        if is_protected(spec):
            self._make_berth_for(spec)
        if not (spec.counted_in or spec.reads):
            self._plain = self._plain if len(self._plain) < MOST_REMEMBERED else set()
            self._plain.add(spec)
            return
        for tag_count in self._reach_of(spec):
            if tag_count.maximums:
                self._note_crowd(tag_count)

    def _make_berth_for(self, spec: Spec) -> None:
        if spec.equipped or spec.terms.facts or spec.terms.together:
            self._is_countable = False
        for rule in spec.rules:
            if not isinstance(rule, Bound) or rule.high < rule.own:
                self._is_countable = False
        for name, amount in spec.amounts:
            if amount > self._berth.get(name, 0):
                spare = max(amount.bit_length() - SIZE_BITS, 0)
                self._berth = self._berth | {name: -(-amount >> spare) << spare}

    def _reach_of(self, spec: Spec) -> set[TagCount]:
        """Note how far the counts that concern it reach, and return them."""
        tag_counts, reach = {*spec.counted_in, *spec.reads}, 0
        for tag_count in tag_counts:
            reach += self._widths.get(tag_count.scope) or self._width(tag_count.scope)
        self._reach = max(self._reach, reach)
        return tag_counts

    def _note_crowd(self, tag_count: TagCount) -> None:
        crowd = tag_count.total
        for residents in tag_count.maximums.values():
            if residents:
                crowd += sum(residents.at.values())
        self._crowd = max(self._crowd, crowd, 1)
        # Unlike a tenant's count by node, it may be newer than the work that it counts.
        if not tag_count.carriers and tag_count not in self._wider:
            self._wider = self._wider if len(self._wider) < MOST_REMEMBERED else set()
            self._wider.add(tag_count)
            for spec in self._state.tag_counts.carriers_of(tag_count):
                self._reach_of(spec)

    def _width(self, scope: str) -> int:
        """The nodes of its largest domain, and those that a rule bars for lack of the label."""
        sizes = Counter(node.domains.get(scope) for node in self._domain_of)
        width = self._widths[scope] = sizes.pop(None, 0) + max(sizes.values(), default=0)
        return width
