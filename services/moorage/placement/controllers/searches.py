"""Asks the migration service for searches, and decides how many it can afford.

Searches that fail are paid for from an allowance that commands, plans and idle time refill, so a
full pool with a long queue does not spend all its time on them.
"""

from __future__ import annotations

from collections.abc import Container
from typing import Protocol

from msgspec.structs import replace

from moorage.model.cluster_state import ClusterState
from moorage.model.effects import (
    MemberStarted,
    MemberStopped,
    MoveAdvanced,
    MoveStarted,
    NodeChanged,
    SpecChanged,
    WaitingDropped,
)
from moorage.model.entities import Member
from moorage.model.plan_requests import ForDrain, ForRoom, PlanAnswer, PlanRequest
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.rejection import Rejection
from moorage.search.sandbox import Sandbox
from moorage.search.selector import NodeSelector

ALLOWANCE = 300_000
"""In the sandbox's units of work: a few seconds."""
SOLVER_ALLOWANCE = 1_000_000
"""The same for the solver, which pays unless it finds a plan where chains found none."""
LEAST_WORK = 100
EARNED_BY_COMMAND = 4
EARNED_BY_PLAN = 3_000
EARNED_BY_SECOND = 20_000
STALE_PLAN = 20_000
ASK_AGAIN_SECONDS = 60
FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS = 1, 300
MOST_OPEN_SEARCHES = 100


class Seeker(Protocol):
    """A controller that wants searches which no command has asked for."""

    def next_search(self) -> PlanRequest | None: ...

    def is_held_back(self) -> bool:
        """Whether it may want a search later, although nothing changes."""


def victims_of(selector: NodeSelector, answer: PlanAnswer) -> list[Member]:
    """All of them, if they still are as the planner saw them, and otherwise none."""
    if not answer.victims:
        return []
    with Sandbox(selector) as box:
        found = [
            member
            for request_id, index, generation in answer.victims
            if (member := box.state.member(request_id, index)) and member.generation == generation
            if box.settled(member)
        ]
    return found if len(found) == len(answer.victims) else []


def take_number(state: ClusterState) -> int:
    """For a plan request, and the plan that answers it."""
    number = int(state.tables.counters.get("asks", 0)) + 1
    state.put(state.tables.counters, "asks", number)
    return number


class Searches(Controller):
    """Owns `plan_requests`."""

    has_work = True

    def __init__(self, selector: NodeSelector, watch: Watch) -> None:
        super().__init__(selector, watch)
        tables = self.state.tables
        self._table = tables.plan_requests
        self.seekers: list[Seeker] = []
        """The first has the first call."""
        self.allowance, self._solver_allowance = ALLOWANCE, SOLVER_ALLOWANCE
        self._owed: dict[str, ForRoom | ForDrain] = {}
        """By subject, the searches that failed without the solver."""
        self.revision = 0
        """Rises with each change that could make a failed search succeed."""
        self._takings = 0
        """Rises when room is taken. That helps no search, but may spoil a plan."""
        self._asked_at = self._retried_at = -1
        """The `_version` at the last search that a seeker wanted, and after the last back-off."""
        self._back_off_seconds = 0
        self._retry_due: float | None = None
        for wanting in self.state.pending, tables.drains:
            for kind in MemberStopped, WaitingDropped, SpecChanged, NodeChanged, MoveAdvanced:
                watch.on(kind, self.note_change, when=wanting)
            watch.on(MemberStarted, self._on_start, when=wanting)
            watch.on(MoveStarted, self._note_taking, when=wanting)
        watch.on_row(tables.settings, self.note_change)
        watch.on_row(tables.tenants, self.note_change)
        watch.on_row(tables.avoided, self.note_change)
        watch.on_row(tables.failed_moves, self.note_change)
        watch.on_row(tables.plans, self._on_holder)
        watch.on_row(tables.reservations, self._on_holder)
        watch.on_row(tables.resizes, self._on_holder)

    @property
    def is_brief(self) -> bool:
        """Whether so many have failed of late that the next should get less time."""
        return self.allowance < ALLOWANCE // 3

    @property
    def may_search_again(self) -> bool:
        return self.allowance > 0

    @property
    def may_search_first(self) -> bool:
        """A first search may overdraw the allowance; one that has failed before may not."""
        return self.allowance > -ALLOWANCE

    @property
    def may_shorten(self) -> bool:
        """Whether the solver may be spent on a shorter plan than one that chains have found."""
        return self._solver_allowance > 0

    @property
    def may_solve(self) -> bool:
        return self._solver_allowance > -SOLVER_ALLOWANCE

    def note_change(self, *_: object) -> None:
        self.revision += 1
        self.has_work = True

    def note_unusable_plan(self) -> None:
        """A stale plan is sought again at once. If nothing has changed, the same one would come."""
        if self._version != self._asked_at:
            self.note_change()
        elif self._retry_due is None:
            longer = min(2 * self._back_off_seconds, LONGEST_BACK_OFF_SECONDS)
            is_repeat = self._version == self._retried_at
            self._back_off_seconds = longer if is_repeat else FIRST_BACK_OFF_SECONDS
            self._retry_due = self.state.clock + self._back_off_seconds

    def earn(self, work: float) -> None:
        self.allowance = min(self.allowance + int(work), ALLOWANCE)
        if self._solver_allowance < SOLVER_ALLOWANCE:
            self._solver_allowance = min(self._solver_allowance + int(work), SOLVER_ALLOWANCE)

    def pay_for(self, failed: PlanAnswer) -> None:
        """No one search uses up the allowance, or it would stall every drain and eviction."""
        self.allowance -= min(failed.work - failed.solver_work, ALLOWANCE // 8) + LEAST_WORK

    def pay_for_stale_plan(self) -> None:
        """Or a plan that cannot be carried out could be found for ever."""
        self.allowance -= STALE_PLAN

    def accept(self, request: PlanRequest) -> None:
        """Answer a command whose work is a search."""
        if len(self._table) >= MOST_OPEN_SEARCHES:
            raise Rejection("refused", f"{MOST_OPEN_SEARCHES} searches already wait for an answer")
        self.state.emit("accepted")
        self.ask(request)

    def ask(self, request: PlanRequest) -> None:
        state, number = self.state, take_number(self.state)
        state.put(self._table, str(number), replace(request, number=number, since=state.clock))
        if isinstance(request, ForRoom | ForDrain):
            self._asked_at = self._version

    def ask_anew(self) -> None:
        """Under new numbers, so that answers to the old ones are dropped."""
        for key, request in sorted(self._table.items(), key=lambda each: each[1].number):
            self.state.put(self._table, key, None)
            self.ask(request)

    def close(self, key: str, answer: PlanAnswer) -> PlanRequest | None:
        """The open request that this answers, if there is one."""
        request = self._table.get(key)
        if request is None or request.number != answer.number:
            return None
        self.state.put(self._table, key, None)
        if isinstance(request, ForRoom | ForDrain):
            self._solver_allowance -= answer.solver_work
            self._owed.pop(request.subject, None)
            if request.quick and not answer.steps and len(self._owed) < MOST_OPEN_SEARCHES:
                self._owed[request.subject] = request
        self.has_work = True
        return request

    def reconcile(self) -> None:
        """Ask for one search at a time: the next must know what the last one's plan holds."""
        self.earn(EARNED_BY_COMMAND)
        if self._table and any(request.subject for request in self._table.values()):
            return
        for seeker in self.seekers:
            if request := seeker.next_search():
                if isinstance(request, ForRoom) and not self.may_shorten:
                    request = replace(request, any_will_do=True, quick=not self.may_solve)
                self.ask(request)
                return
        if self._owed and self.may_shorten and not self.state.tables.plans:
            self.ask(replace(self._owed.pop(next(iter(self._owed))), quick=False, brief=False))
        self.has_work = bool(self._owed)
        for seeker in self.seekers:
            self.has_work = self.has_work or seeker.is_held_back()

    def due(self) -> float | None:
        if not self._table:
            return self._retry_due
        again = min(request.since for request in self._table.values()) + ASK_AGAIN_SECONDS
        return again if self._retry_due is None else min(again, self._retry_due)

    def on_timer(self) -> None:
        now = self.state.clock
        if self._retry_due is not None and self._retry_due <= now:
            self.note_change()
            self._retry_due, self._retried_at = None, self._version
        for key, request in list(self._table.items()):
            if request.since + ASK_AGAIN_SECONDS <= now:
                self.state.put(self._table, key, replace(request, since=now))

    def roll_back(self, tables: Container[str]) -> None:
        self.allowance, self.revision, self.has_work = ALLOWANCE, 0, False
        self._solver_allowance, self._owed = SOLVER_ALLOWANCE, {}
        self._asked_at, self._retried_at, self._retry_due = -1, -1, None

    @property
    def _version(self) -> int:
        return self.revision + self._takings

    def _note_taking(self, *_: object) -> None:
        self._takings += 1

    def _on_start(self, effect: MemberStarted) -> None:
        """An arrival takes room, but may be the partner that a rule has been waiting for."""
        self._takings += 1
        counted_in = effect.member.request.spec.counted_in
        if counted_in and any(tag_count.highest_minimum for tag_count in counted_in):
            self.note_change()

    def _on_holder(self, key: str, before: object) -> None:
        """What holds room or quota has begun, changed or ended."""
        if before is None:
            self._note_taking()
        else:
            self.note_change()
