"""Brings pinned members back: after a failed start's back-off, or an eviction's confirmed stop."""

from __future__ import annotations

from msgspec.structs import replace

from moorage.model import commands
from moorage.model.changes import Recall
from moorage.model.effects import MemberStopped, NodeChanged, SpecChanged, WaitingDropped
from moorage.model.entities import Awaiting, Pin, Request
from moorage.model.nodes import NODE
from moorage.model.tables import BackOff
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.handlers.agents import running_member
from moorage.scheduling.cycle import Scheduler
from moorage.scheduling.violations import stop_members
from moorage.search.selector import NodeSelector

FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS = 1, 300
FAILURES_FORGOTTEN_SECONDS = 900


class Restarts(Controller):
    """Owns `back_offs`."""

    def __init__(self, selector: NodeSelector, watch: Watch, scheduler: Scheduler) -> None:
        super().__init__(selector, watch)
        self._scheduler = scheduler
        self._table = table = self.state.tables.back_offs
        watch.on(MemberStopped, lambda effect: self._forget(effect.member.request), when=table)
        watch.on(WaitingDropped, lambda effect: self._forget(effect.request), when=table)
        # Whoever changes a request may have mended the cause, and should not have to wait.
        watch.on(SpecChanged, lambda effect: self._end_back_off(effect.request), when=table)
        watch.on(NodeChanged, self._on_node, when=self.state.pinned)

    def start_failed(self, request_id: str, body: commands.StartFailed) -> None:
        state, now = self.state, self.state.clock
        member = running_member(state, request_id, body.index, body.generation)
        details = {"generation": member.generation, "detail": body.detail}
        stop_members(state, [member], "start_failed", details)
        before = self._table.get(request_id)
        if before and before.until is not None:
            return  # others of it are backing off already; one bad node is not many failures
        seconds: float = FIRST_BACK_OFF_SECONDS
        if before and now - before.at < FAILURES_FORGOTTEN_SECONDS:
            seconds = min(2 * before.seconds, LONGEST_BACK_OFF_SECONDS)
        state.put(self._table, request_id, BackOff(now, seconds, now + seconds))

    def confirm_stop(self, request_id: str, index: int) -> None:
        self.state.emit("accepted", id=request_id)
        request = self.state.requests.get(request_id)
        if request and (pin := request.pins.get(index)) and pin.awaiting is Awaiting.STOP:
            self.state.apply(Recall(request_id, index))

    def due(self) -> float | None:
        if not self._table:
            return None
        return min((r.until for r in self._table.values() if r.until is not None), default=None)

    def on_timer(self) -> None:
        for request_id, row in sorted(self._table.items()):
            if row.until is not None and row.until <= self.state.clock:
                self._end_back_off(self.state.requests[request_id])

    def _end_back_off(self, request: Request) -> None:
        """Its members try the other nodes first."""
        state, row = self.state, self._table.get(request.id)
        if row is None or row.until is None:
            return
        state.put(self._table, request.id, replace(row, until=None))
        for index, pin in sorted(request.pins.items()):
            if pin.awaiting is Awaiting.BACK_OFF:
                state.apply(Recall(request.id, index))
                if request.spec.movable and (failed := state.nodes.get(pin.node)):
                    elsewhere = ~self.selector.beside(failed, NODE)
                    self._scheduler.try_start_member(request, index, elsewhere)

    def _forget(self, request: Request) -> None:
        if request.id not in self.state.requests:
            self.state.put(self._table, request.id, None)

    def _on_node(self, effect: NodeChanged) -> None:
        """Nothing runs on a node that is down or gone, so no stop is left to confirm."""
        if effect.after is None or effect.node.down:
            stopping = self.state.pinned.get(Pin(effect.node.id, Awaiting.STOP), ())
            for request, index in sorted(stopping, key=lambda each: (each[0].order, each[1])):
                self.state.apply(Recall(request.id, index))
