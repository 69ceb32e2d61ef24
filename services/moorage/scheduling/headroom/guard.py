"""Answers whether a pool, as it stands in its selector, keeps its headroom."""

from __future__ import annotations

from collections.abc import Callable, Collection
from itertools import islice
from sys import maxsize
from typing import TypeVar, cast

from moorage.model.entities import Spec
from moorage.model.settings import Headroom
from moorage.scheduling.headroom.exposure import Outgrown, gives_way, is_protected
from moorage.scheduling.headroom.margin import Margin
from moorage.scheduling.headroom.reserve import Reserve
from moorage.scheduling.obstacles import NoHeadroom
from moorage.search.kernels.compiled import Mask
from moorage.search.selector import NodeSelector

T = TypeVar("T")
MANY_LOSSES = 256
LOSSES_WEIGHED = 256
"""With so many failing losses, a shortfall is not weighed."""


def guard_of(selector: NodeSelector) -> Guard:
    if selector.guard is None:
        selector.guard = Guard(selector)
    return cast(Guard, selector.guard)


class Guard:
    def __init__(self, selector: NodeSelector) -> None:
        self._selector, self._state = selector, selector.state
        self._reserve: Reserve | None = None
        self._grounds: object = None
        self._margin: Margin | None = None

    def is_ample(self) -> bool:
        """Whether the pool needs no headroom, or has so much that nothing need be packed."""
        if not (headroom := self._state.settings.headroom):
            return True
        margin = self._margin
        if margin is None or margin.headroom != headroom:
            margin = self._margin = Margin(self._selector, headroom)
        return margin.is_ample()

    def ask(self, question: Callable[[Reserve], T], of: Headroom | None = None) -> T:
        """Of the pool's headroom, or if it keeps none, of the loss of any one node."""
        state = self._state
        headroom, tree = of or state.settings.headroom or Headroom(), state.tenants
        grounds = headroom, tree.guarantees and (set(tree.guarantees), dict(tree.parents))
        while True:
            if self._reserve is None or grounds != self._grounds:
                self._reserve, self._grounds = Reserve(self._selector, headroom), grounds
            try:
                return question(self._reserve)
            except Outgrown:
                self._reserve = None

    def clear_nodes(self) -> Mask | None:
        """With many losses, the nodes that none counts on: work there has few packed again."""
        if self.is_ample() and self._margin and (tally := self._margin.tally):
            return tally.clear_nodes() if tally.domains > MANY_LOSSES else None
        columns, reserve = self._selector.columns, self._reserve
        if not reserve or len(reserve.losses) <= MANY_LOSSES or self._state.described_nodes:
            return None
        return reserve.is_clear if len(reserve.is_clear) == len(columns.nodes) else None

    def holds(self) -> bool:
        if self.is_ample():
            return True
        return self.ask(lambda reserve: next(reserve.failing(is_thorough=True), None) is None)

    def shortfall(self) -> int:
        """A measure of what could not restart, which is 0 if the pool keeps its headroom."""
        if self.is_ample():
            return 0
        found = self.ask(lambda r: [*map(r.shortfall, islice(r.failing(), LOSSES_WEIGHED))])
        return sum(found) if len(found) < LOSSES_WEIGHED else maxsize

    def objection(self, newcomers: Collection[Spec]) -> NoHeadroom | None:
        """Why the pool may not stay as it is, now that these have started or grown.

        Work that could never restart holds up nobody else, or one such VM would close the pool.
        """
        if not (headroom := self._state.settings.headroom) or self.is_ample():
            return None

        def find(reserve: Reserve) -> NoHeadroom | None:
            if (loss := next(reserve.failing(), None)) is not None:
                return NoHeadroom(headroom, reserve.names_of(loss))
            for spec in newcomers:
                if reserve.exposure.kind(spec).is_hopeless:
                    return NoHeadroom(headroom, [])
                for loss, barred in reserve.barred.items():
                    if any(_are_related(spec, each.spec) for each in barred):
                        return NoHeadroom(headroom, reserve.names_of(loss), is_by_rules=True)
            return None

        return self.ask(find)

    def is_harmless(self, spec: Spec) -> bool:
        """Whether it would give way to all protected work, so that it may start in any case."""
        if not gives_way(self._state, spec):
            return False
        rivals = (each for each in self._state.specs.values() if each.priority <= spec.priority)
        return not any(
            is_protected(each) and any(request.members for request in each.requests)
            for each in rivals
        )


def _are_related(spec: Spec, other: Spec) -> bool:
    counts = {*spec.counted_in, *spec.reads}
    return spec is other or not counts.isdisjoint(other.counted_in + other.reads)
