"""A pool that takes commands as the real one would, and is then put back as it was."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, Self

from msgspec.structs import replace

from moorage.migration.planner import Planner
from moorage.model.entities import Awaiting, Request
from moorage.model.plan_requests import ForDrain, ForResize, ForRoom
from moorage.model.terms import text_of
from moorage.model.wire import Command, answer_to, confirmation_of
from moorage.placement.controllers.searches import LEAST_WORK
from moorage.placement.dispatch import dispatch
from moorage.placement.manager import ControllerManager
from moorage.search.selector import NodeSelector

Effort = Literal["chains", "any plan", "as placement"]
"""How far the solver is used. It can take seconds, and chains mostly show that a plan exists."""


class Rehearsal:
    """Use it as a context manager. No time passes in it but by `pass_time`.

    `play_out` stands in for the other parties: the migration service, and an executor whose moves
    and stops succeed. Those that were under way before stay so: nobody knows their end.
    """

    def __init__(self, selector: NodeSelector, share: float = 1) -> None:
        """In each search, the solver gets this `share` of its usual work."""
        self.selector, self.state, self.share = selector, selector.state, share
        self.work = 0
        """What searches have cost, in the sandbox's units."""
        self.misses = self.gaps = 0
        """The searches in which the solver might have found a plan, and any better one."""

    def __enter__(self) -> Self:
        self._policy, self._chooser = self.selector.policy, self.selector.chooser
        self._start, self._earlier_moves = self.state.mark(), self.state.moves
        self._earlier_stops = set(self._stopping())
        self._manager = ControllerManager(self.selector, is_rehearsal=True)
        return self

    def __exit__(self, *_: object) -> None:
        self.state.rewind(self._start)
        self.state.drop_unused_specs()
        self.selector.set_policy(self._policy)
        self.selector.chooser = self._chooser

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Undo on leaving what was sent inside, so that something else can be tried."""
        mark = self.state.mark()
        try:
            yield
        finally:
            self._manager.roll_back(mark)

    def send(self, command: Command) -> None:
        """Raises Rejection, after which the attempt or the rehearsal must be left."""
        dispatch(self._manager, command)
        self._manager.reconcile()

    def pass_time(self) -> bool:
        """Go on to the next end of a `runs_for` or of someone's patience, while work has an end.

        The caller puts the clock back.
        """
        state, manager = self.state, self._manager
        if not state.deadlines:
            return False
        dues = manager.deadlines.due(), manager.scheduler.reservations.patience.due()
        state.clock = max(state.clock, min(due for due in dues if due is not None))
        manager.deadlines.on_timer()
        manager.reconcile()
        return True

    def play_out(
        self, is_done: Callable[[], bool], most_work: int, effort: Effort = "chains"
    ) -> bool:
        """Go on until `is_done`, or until nothing more happens. False if the work ran out first."""
        stop_at = self.work + most_work
        while not is_done():
            if commands := self._moves_done():
                for command in commands:
                    self.send(command)
            elif asked := self._next_search():
                if self.work >= stop_at:
                    return False
                if effort == "chains" and isinstance(asked, ForRoom | ForDrain):
                    asked = replace(asked, quick=True)
                elif effort == "any plan" and isinstance(asked, ForRoom):
                    asked = replace(asked, any_will_do=True)
                planner = Planner(self.selector, self.share)
                answer = planner.search(asked)
                self.gaps += planner.has_gap
                self.misses += planner.has_gap and not answer.steps
                self.work += answer.work + LEAST_WORK
                self.send(answer_to(self.state.pool, asked.number, answer))
            elif commands := self._stops_done():  # last, since a stop takes longer than a search
                for command in commands:
                    self.send(command)
            else:
                break
        return True

    def _moves_done(self) -> list[Command]:
        numbers = sorted(map(int, self.state.tables.moves))
        return [confirmation_of(self.state.pool, n) for n in numbers if n > self._earlier_moves]

    def _stops_done(self) -> list[Command]:
        return [
            Command("stopped", self.state.pool, request.id, text_of({"index": index}))
            for request, index in self._stopping()
            if (request, index) not in self._earlier_stops
        ]

    def _stopping(self) -> list[tuple[Request, int]]:
        pinned = self.state.pinned
        return [each for pin in pinned if pin.awaiting is Awaiting.STOP for each in pinned[pin]]

    def _next_search(self) -> ForRoom | ForDrain | ForResize | None:
        """Placement waits for these before it asks for more. It does not for the others."""
        asked = self.state.tables.plan_requests.values()
        awaited = (each for each in asked if isinstance(each, ForRoom | ForDrain | ForResize))
        return min(awaited, key=lambda each: each.number, default=None)
