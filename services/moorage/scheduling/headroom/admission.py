"""Lets work start only where the pool keeps its headroom."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from operator import le

import numpy as np

from moorage.model.effects import MemberStarted
from moorage.model.entities import Member, Request, Spec
from moorage.scheduling.headroom.guard import guard_of
from moorage.scheduling.headroom.packing import COUNT, DOMAIN
from moorage.scheduling.headroom.reserve import Reserve
from moorage.search.kernels.compiled import Mask
from moorage.search.selector import NodeSelector

NODES_TRIED = 16
MOST_REFUSALS_KEPT = 16


class Admission:
    def __init__(self, selector: NodeSelector, at_rest: bool) -> None:
        """With `at_rest`, any request that waits may be doing so for headroom."""
        self._selector, state = selector, selector.state
        self._state, self._guard = state, guard_of(selector)
        self._suspected = [each.spec for each in state.pending] if at_rest else []
        self._short: dict[Spec, None] = {}
        """Those that had room at their last turn, and were refused it."""
        self._refused: list[tuple[Spec, list[int]]] = []
        """In this decision: each spec, and what was then free of its resources."""
        self._decision: object = None

    def is_short(self, request: Request) -> bool:
        return request.spec in self._short and request.id not in self._state.tables.restarts

    def take_short(self) -> list[Spec]:
        """Room has come free somewhere, which may be all that these were waiting for."""
        short, self._short = self._short, {}
        self.forget_refusals()
        return [*short, *self._suspected] if short or self._state.settings.headroom else []

    def forget_refusals(self) -> None:
        self._refused.clear()

    def admit(self, request: Request, most: int, start: Callable[[int], int]) -> int:
        """`start` starts up to so many members, or none if too few could."""
        spec, owed = request.spec, self._state.tables.restarts.get(request.id)
        if owed:
            return start(min(most, max(owed, request.need())))
        if self._refused and self._is_like_refused(spec):
            self._short[spec] = None
            return 0
        started, clear = 0, None if spec.soft_rules else self._guard.clear_nodes()
        if clear is not None and (started := self._try(start, most, clear)[0]) == most:
            return started
        more, refused = self._try(start, most - started, None)
        if not refused:
            return started + more
        if not self._guard.holds():
            if self._guard.is_harmless(spec):
                return started + start(most - started)
        else:
            while started < most and (more := self._try_elsewhere(request, start)):
                started += more
        if not started and request.need() == 1 and not request.pins:
            self._note_refusal(spec)
        if started < most:
            self._short[spec] = None
        return started

    def _try(
        self, start: Callable[[int], int], most: int, allowed: Mask | None
    ) -> tuple[int, list[Member]]:
        """How many have started, or else the members that had to be taken back."""
        state, mark = self._state, self._state.mark()
        with nullcontext() if allowed is None else self._selector.confined_to(allowed):
            if not (started := start(most)):
                return 0, []
        members = [each.member for each in state.journal[mark:] if type(each) is MemberStarted]
        if self._guard.objection([each.request.spec for each in members]) is None:
            return started, []
        state.rewind(mark)
        return 0, members

    def _try_elsewhere(self, request: Request, start: Callable[[int], int]) -> int:
        """Start the fewest that can, each time without the nodes of the last try."""
        need = request.need()
        allowed = self._guard.ask(lambda reserve: self._worth_trying(reserve, request))
        for _ in range(NODES_TRIED):
            started, refused = self._try(start, need, allowed)
            if not refused:
                return started
            allowed[refused[-1].node.slot] = False
        return 0

    def _worth_trying(self, reserve: Reserve, request: Request) -> Mask:
        """For one member, a few unlike nodes, from the fullest to the emptiest."""
        reserve.catch_up()
        exposure, spec = reserve.exposure, request.spec
        allowed = exposure.is_open.copy()
        if request.need() > 1 or request.pins or spec.minimums or len(allowed) <= NODES_TRIED:
            return allowed
        copies, verdicts, _ = self._selector.survey(spec)
        slots = np.flatnonzero(allowed & (copies > 0) & (verdicts >= 0))
        if len(slots) > NODES_TRIED:
            places = exposure.places[slots]
            in_order = slots[np.lexsort((places[:, DOMAIN], -places[:, COUNT], copies[slots]))]
            allowed[slots] = False
            allowed[in_order[np.linspace(0, len(slots) - 1, NODES_TRIED).astype(int)]] = True
        return allowed

    def _is_like_refused(self, spec: Spec) -> bool:
        """A full pool with a long queue would otherwise try every node for every line."""
        if self._decision is not self._state.changes:
            self._refused.clear()
        return any(
            _asks_no_less(spec, other) and all(map(le, self._free(other), free))
            for other, free in self._refused
        )

    def _note_refusal(self, spec: Spec) -> None:
        if self._decision is not self._state.changes:
            self._decision, self._refused = self._state.changes, []
        if not (spec.rules or spec.counted_in or spec.equipped):
            self._refused = [*self._refused[-MOST_REFUSALS_KEPT:], (spec, self._free(spec))]

    def _free(self, spec: Spec) -> list[int]:
        return [self._selector.columns.free(name).total for name, _ in spec.amounts]


def _asks_no_less(spec: Spec, other: Spec) -> bool:
    def traits(each: Spec) -> Iterator[object]:
        yield from (each.priority, each.evictable, each.movable, each.tolerates, each.tenant)

    amounts = dict(spec.amounts)
    is_no_smaller = all(amounts.get(name, 0) >= amount for name, amount in other.amounts)
    return is_no_smaller and [*traits(spec)] == [*traits(other)]
