"""Brings members back after a back-off: those that failed to start, and those that ended."""

from __future__ import annotations

from msgspec.structs import replace

from moorage.model import commands, homes
from moorage.model.changes import Recall
from moorage.model.effects import MemberStarted, MemberStopped, SpecChanged, WaitingDropped
from moorage.model.entities import Awaiting, Request
from moorage.model.lifecycle import Sequel
from moorage.model.nodes import NODE
from moorage.model.tables import BackOff
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.handlers.agents import running_member
from moorage.scheduling.cycle import Scheduler
from moorage.scheduling.stopping import stop_members
from moorage.search.selector import EVERYWHERE, NodeSelector

FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS = 1, 300
FAILURES_FORGOTTEN_SECONDS = 900
_AFTER: dict[str | None, Sequel | None] = {
    "stop": "stop", "shutdown": "stop", "missing": "stop", "restart": "restart", "crash": "restart",
    "release": None, None: None,
}  # fmt: skip
"""What follows an exit, by `on_exit` or else by its cause."""


class Restarts(Controller):
    """Owns `back_offs`, and clears the `homes` of members that run again."""

    def __init__(self, selector: NodeSelector, watch: Watch, scheduler: Scheduler) -> None:
        super().__init__(selector, watch)
        self._scheduler = scheduler
        self._table = table = self.state.tables.back_offs
        watch.on(MemberStopped, lambda effect: self._forget(effect.member.request), when=table)
        watch.on(WaitingDropped, lambda effect: self._forget(effect.request), when=table)
        watch.on(SpecChanged, self._on_spec, when=table)
        watch.on(MemberStarted, self._on_start, when=self.state.tables.homes)

    def exited(self, request_id: str, body: commands.Exited) -> None:
        member = running_member(self.state, request_id, body.index, body.generation)
        on_exit = None if body.cause == "missing" else member.request.spec.terms.on_exit
        details = {"generation": body.generation, "status": body.status, "detail": body.detail}
        given = {name: value for name, value in details.items() if value is not None}
        then = _AFTER[on_exit or body.cause]
        stop_members(self.state, [member], "exited", given, then)
        if then == "restart":
            status = None if body.status is None else f"status {body.status}"
            self._back_off(request_id, body.detail or status, has_exited=True)

    def start_failed(self, request_id: str, body: commands.StartFailed) -> None:
        member = running_member(self.state, request_id, body.index, body.generation)
        details = {"generation": member.generation, "detail": body.detail}
        stop_members(self.state, [member], "start_failed", details)
        self._back_off(request_id, body.detail, has_exited=False)

    def due(self) -> float | None:
        if not self._table:
            return None
        return min((r.until for r in self._table.values() if r.until is not None), default=None)

    def on_timer(self) -> None:
        for request_id, row in sorted(self._table.items()):
            if row.until is not None and row.until <= self.state.clock:
                self.end_back_off(self.state.requests[request_id])

    def _back_off(self, request_id: str, detail: str | None, has_exited: bool) -> None:
        now, before = self.state.clock, self._table.get(request_id)
        if before and before.until is not None:
            return  # others of it are backing off already; one bad node is not many failures
        seconds: float = FIRST_BACK_OFF_SECONDS
        if before and now - before.at < FAILURES_FORGOTTEN_SECONDS:
            seconds = min(2 * before.seconds, LONGEST_BACK_OFF_SECONDS)
        row = BackOff(now, seconds, now + seconds, detail, has_exited)
        self.state.put(self._table, request_id, row)

    def end_back_off(self, request: Request) -> None:
        """Members that failed to start try the other nodes first, and those that ran their own."""
        state, row = self.state, self._table.get(request.id)
        if row is None or row.until is None:
            return
        state.put(self._table, request.id, replace(row, until=None))
        others = EVERYWHERE
        for index, pin in sorted(request.pins.items()):
            if pin.awaiting is Awaiting.BACK_OFF:
                state.apply(Recall(request.id, index))
                if index not in request.pins and (last := state.nodes.get(pin.node)):
                    there = self.selector.beside(last, NODE)
                    first = there if row.has_exited else ~there
                    self._scheduler.try_start_member(request, index, first)
                    others = first & others if len(others) else first
        if request.need() > 1 and len(others) and not row.has_exited:  # a gang starts whole
            with self.selector.confined_to(others):
                self._scheduler.give_turn(request)

    def _on_spec(self, effect: SpecChanged) -> None:
        """Whoever changes a request may have mended the cause, and should not have to wait."""
        if not effect.is_fact:
            self.end_back_off(effect.request)

    def _on_start(self, effect: MemberStarted) -> None:
        member = effect.member
        if member.request.members.get(member.index) is member:
            homes.give_back_storage(self.state, member.request, member.index)

    def _forget(self, request: Request) -> None:
        if request.id not in self.state.requests:
            self.state.put(self._table, request.id, None)
