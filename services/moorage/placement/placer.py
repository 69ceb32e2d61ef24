"""Decides one pool's commands, one after another. No I/O: time comes in, changes go out."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from moorage.model.changes import Emit, Start
from moorage.model.cluster_state import ClusterState
from moorage.model.vacancy import is_vacant
from moorage.model.wire import DECISION_VERSION, Command, Decision, Refusal
from moorage.placement.controllers.searches import EARNED_BY_SECOND, LEAST_WORK
from moorage.placement.dispatch import dispatch
from moorage.placement.manager import ControllerManager
from moorage.placement.once import OnceKeys, digest
from moorage.placement.rejection import Rejection, name_command, rejected
from moorage.search.queries import Waive
from moorage.search.selector import NodeSelector

UNKEYED = ("invalid", "heartbeat", "report", "observed", "remove_pool", "usage")
"""A repeat of these does no harm, and their `once` keys would crowd out the ones that matter."""
FROM_SERVICES = ("plan", "solved", "forecasts")

log = logging.getLogger(__name__)


class Placer:
    def __init__(
        self, state: ClusterState, idles: bool = True, selector: NodeSelector | None = None
    ) -> None:
        """With `idles`, time that passes between commands may be spent on searching again."""
        self._idles = idles
        self.state = state
        self.selector = selector or NodeSelector(state)
        self.manager = ControllerManager(self.selector)
        self._once = OnceKeys(state)

    def decide(self, command: Command, now: float, refusals: Sequence[Refusal] = ()) -> Decision:
        """Answer a command, and do all that follows from it.

        `refusals` are validation's answers to earlier tries at this same command.
        """
        state, manager = self._begin(now), self.manager
        is_one_way = state.settings.enforce == "validator" and not refusals
        manager.scheduler.waived = Waive.RESIDENTS if is_one_way else 0
        if state.tables.agents and command.kind not in FROM_SERVICES:
            manager.heartbeats.note_command()
        try:
            if refusals:
                self._note_refusals(command, refusals)
            if command.once is None or command.kind in UNKEYED:
                dispatch(manager, command)
            else:
                self._dispatch_once(command)
            manager.reconcile()
        except Rejection as rejection:
            self._reject(command, rejection)
        except Exception as error:  # one command must never stop its pool
            log.exception("a %s command failed in pool %r", command.kind, command.pool)
            self.take_back()
            cause = f"nothing was changed, after a {type(error).__name__}"
            self._reject(command, Rejection("internal", cause))
        return Decision(
            command.pool, command.ref, state.clock, state.changes, DECISION_VERSION, command.by
        )

    def due(self) -> float | None:
        """When `tick` next has something to do."""
        due = self.manager.due()
        if self._idles and self.manager.searches.has_work and not self.state.tables.plan_requests:
            soon = self.state.clock + 1
            return soon if due is None else min(due, soon)
        return due

    def tick(self, now: float, refusals: Sequence[Refusal] = ()) -> Decision | None:
        """Do what has come due. Rules are always checked both ways here."""
        idle = now - self.state.clock if self._idles else 0
        state, manager = self._begin(now), self.manager
        manager.scheduler.waived = 0
        manager.searches.earn(idle * EARNED_BY_SECOND)
        try:
            manager.fire_timers()
            if refusals:
                manager.watch.deliver()
            else:
                manager.reconcile()
        except Exception:
            log.exception("a timer failed in pool %r", state.pool)
            self.take_back()
        if not state.changes:
            return None
        return Decision(state.pool, None, state.clock, state.changes, DECISION_VERSION)

    def take_back(self) -> None:
        """Undo the latest decision."""
        undone = self.state.changes
        self.state.changes = undone.copy()
        self.state.rewind()
        allowance = self.manager.searches.allowance
        self.manager = ControllerManager(self.selector)
        self.manager.searches.allowance = allowance - LEAST_WORK
        self._once.take_back(undone)

    def _begin(self, now: float) -> ClusterState:
        state = self.state
        state.settle()
        state.changes, self.manager.watch.delivered = [], 0
        if now > state.clock:
            state.clock = now
        return state

    def _reject(self, command: Command, rejection: Rejection) -> None:
        state = self.state
        if self.manager.watch.delivered:
            self.take_back()
        else:
            state.rewind()
        state.apply(rejected(rejection.reason, rejection.detail, command.id, command.origin))
        name_command(state, command)
        # An answer that cannot be taken must not be asked for again and again.
        if command.kind == "plan":
            state.put(state.tables.plan_requests, command.id, None)
        elif command.kind == "solved":
            self.manager.batches.close(command.id)

    def _note_refusals(self, command: Command, refusals: Sequence[Refusal]) -> None:
        request_id, detail = refusals[-1]
        if command.by and not command.by.sees_all:  # the fault may be in another tenant's work
            request_id, detail = command.id, "a placement would not have held"
        if len(refusals) > 1:
            raise Rejection("internal", f"validation refused it twice: {detail}")
        self.state.emit("retried", id=request_id, detail=detail)

    def _dispatch_once(self, command: Command) -> None:
        content = digest(command)
        if not self._once.is_repeat(command, content):
            dispatch(self.manager, command)
            if not self._came_to_nothing(command):
                self._once.remember(command, content)
        elif command.id:
            self.state.emit("accepted", id=command.id)
        else:
            self.state.emit("accepted")

    def _came_to_nothing(self, command: Command) -> bool:
        if command.by and command.by.role == "agent" and is_vacant(self.state):
            return True  # its key would keep a made-up name in the store
        changes = self.state.changes
        if any(isinstance(change, Start) for change in changes):
            return False
        return any(isinstance(each, Emit) and each.event["type"] == "rejected" for each in changes)
