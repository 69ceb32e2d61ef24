"""One pool's scheduler and controllers, and the order in which they act."""

from __future__ import annotations

from moorage.model.effects import (
    MemberRecalled,
    MemberResumed,
    MemberStarted,
    MemberStopped,
    MoveAdvanced,
    MoveStarted,
    RequestAdmitted,
    RowWritten,
    SpecChanged,
    WaitingDropped,
)
from moorage.model.entities import Request
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.controllers.batches import Batches
from moorage.placement.controllers.deadlines import Deadlines
from moorage.placement.controllers.drains import Drains
from moorage.placement.controllers.facts import Facts
from moorage.placement.controllers.failover_checks import FailoverChecks
from moorage.placement.controllers.failovers import Failovers
from moorage.placement.controllers.fences import Fences
from moorage.placement.controllers.forecasts import Forecasts
from moorage.placement.controllers.heartbeats import Heartbeats
from moorage.placement.controllers.importing import Importing
from moorage.placement.controllers.making_room import MakingRoom
from moorage.placement.controllers.moves import Moves
from moorage.placement.controllers.plans import Plans
from moorage.placement.controllers.policy import Policy
from moorage.placement.controllers.rebalancing import Rebalancing
from moorage.placement.controllers.reconciling import Reconciling
from moorage.placement.controllers.resizes import Resizes
from moorage.placement.controllers.restarts import Restarts
from moorage.placement.controllers.searches import Searches
from moorage.placement.controllers.stops import Stops
from moorage.placement.controllers.waits import Waits
from moorage.scheduling.cycle import Scheduler
from moorage.search.selector import NodeSelector


class ControllerManager:
    def __init__(self, selector: NodeSelector, is_rehearsal: bool = False) -> None:
        """A rehearsal starts from rest. It fires no timers, and words no `pending` events."""
        self.state, self.selector = selector.state, selector
        self.is_rehearsal = is_rehearsal
        watch = self.watch = Watch(self.state)
        self.policy = Policy(selector, watch)
        self.failovers = Failovers(selector, watch)  # before all that may start a lost member
        scheduler = self.scheduler = Scheduler(selector, watch, at_rest=is_rehearsal)
        searches = self.searches = Searches(selector, watch)
        self.moves = Moves(selector, watch)
        plans = self.plans = Plans(selector, watch, searches)
        self.drains = Drains(selector, watch, searches, plans)
        self.making_room = MakingRoom(selector, watch, searches, plans, scheduler)
        self.resizes = Resizes(selector, watch, searches, plans)
        self.forecasts = Forecasts(selector, watch)
        self.rebalancing = Rebalancing(selector, watch, searches, plans)
        self.failover_checks = FailoverChecks(selector, watch, searches)
        self.reconciling = Reconciling(selector, watch)
        self.heartbeats = Heartbeats(selector, watch, self.reconciling)
        self.fences = Fences(selector, watch, self.heartbeats)
        self.stops = Stops(selector, watch)
        self.facts = Facts(selector, watch)
        self.restarts = Restarts(selector, watch, scheduler)
        self.deadlines = Deadlines(selector, watch)
        self.batches = Batches(selector, watch)
        self.importing = Importing(selector, watch, searches, scheduler, self.failovers)
        searches.seekers = [self.drains, self.making_room]
        self._controllers: list[Controller] = [
            self.moves, plans, self.heartbeats, self.fences, self.deadlines,
            *([] if is_rehearsal else [Waits(selector, watch, scheduler)]),
            self.restarts, self.batches, self.resizes, self.drains, self.making_room, searches,
            self.forecasts, self.rebalancing, self.failover_checks, self.policy, self.importing,
        ]  # fmt: skip
        self._timed = [each for each in self._controllers if type(each).due is not Controller.due]
        self._reconciling = [
            each for each in self._controllers if type(each).reconcile is not Controller.reconcile
        ]
        if is_rehearsal:
            for controller in self._controllers:
                controller.roll_back(())

    def reconcile(self) -> None:
        """Do all that follows from the changes made so far."""
        state, plans, scheduler = self.state, self.plans, self.scheduler
        self.watch.deliver()
        if self.importing.is_under_way and not self.is_rehearsal:
            scheduler.serve_newcomers()
            return self.watch.deliver()
        while plans.can_advance or scheduler.has_work:
            plans.advance()
            scheduler.run_queue()
        if state.pending:
            scheduler.settle()
            self.watch.deliver()
            if scheduler.has_work:  # held room has moved, and left some free
                return self.reconcile()
        for controller in self._reconciling:
            if controller.has_work:
                controller.reconcile()
                self.watch.deliver()
        if state.admitted >= self.policy.next_lesson:
            if not self.is_rehearsal:  # the policy that it puts back must still fit the columns
                self.selector.columns.tidy()
            self.policy.learn()
            self.watch.deliver()
        return None

    def due(self) -> float | None:
        patience = self.scheduler.reservations.patience
        soonest = None if self.importing.is_under_way else patience.due()
        for controller in self._timed:
            if (due := controller.due()) is not None and (soonest is None or due < soonest):
                soonest = due
        return soonest

    def fire_timers(self) -> None:
        for controller in self._timed:
            controller.on_timer()
            self.watch.deliver()
        # Otherwise those who wait have their turns first.
        if not (self.scheduler.has_work or self.importing.is_under_way):
            self.scheduler.reservations.review()

    def roll_back(self, mark: int) -> None:
        """Undo the changes since a mark at which all was at rest, in time for only those."""
        state = self.state
        requests: dict[Request, None] = {}
        tables: set[str] = set()
        for effect in state.journal[mark:]:
            match effect:
                case MemberStarted() | MemberStopped():
                    requests[effect.member.request] = None
                case (
                    RequestAdmitted()
                    | WaitingDropped()
                    | MemberRecalled()
                    | SpecChanged()
                    | MemberResumed()
                ):
                    requests[effect.request] = None
                case MoveStarted() | MoveAdvanced():
                    tables.add(state.tables.moves.name)
                case RowWritten(table, key):
                    tables.add(table.name)
                    holders = state.tables.reservations, state.tables.overdue
                    if any(table is each for each in holders) and key in state.requests:
                        requests[state.requests[key]] = None
        state.rewind(mark)
        self.watch.delivered = min(self.watch.delivered, mark)
        self.scheduler.roll_back(requests)
        for controller in self._controllers:
            controller.roll_back(tables)
