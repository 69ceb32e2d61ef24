"""Tells a request why it waits, and rejects it once it has waited for its `expires_in`."""

from __future__ import annotations

from heapq import heapify, heappop, heappush

from moorage.model import indexes
from moorage.model.entities import Request
from moorage.model.plain_json import Json
from moorage.model.reservations import lifted_for
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.handlers.lifecycle import give_up_waiting
from moorage.scheduling.cycle import Scheduler
from moorage.scheduling.diagnosis import diagnose
from moorage.scheduling.more_nodes import more_nodes
from moorage.scheduling.obstacles import ImportUnderWay, OverQuota, RoomHeld, VolumeHeld
from moorage.search.selector import NodeSelector

KEPT_EXPLANATIONS = 64
_NO_LACK_OF_NODES = frozenset({OverQuota, RoomHeld, VolumeHeld, ImportUnderWay})


class Waits(Controller):
    def __init__(self, selector: NodeSelector, watch: Watch, scheduler: Scheduler) -> None:
        super().__init__(selector, watch)
        self._expiries: list[tuple[float, int, str]] = []
        """Each entry is checked when it is taken."""
        self._explanations: dict[str, Json] = {}
        self._explained_at = -1
        scheduler.on_wait += self._watch_expiry, self._emit_pending
        for request in self.state.pending:
            self._watch_expiry(request)

    def due(self) -> float | None:
        return self._expiries[0][0] if self._expiries else None

    def on_timer(self) -> None:
        state = self.state
        while self._expiries and self._expiries[0][0] <= state.clock:
            at, _, request_id = heappop(self._expiries)
            if request := self._expiring(at, request_id):
                detail = f"it has waited for {request.spec.terms.expires_in:g} seconds"
                count = request.unplaced()
                state.emit("rejected", id=request_id, count=count, reason="expired", detail=detail)
                give_up_waiting(state, request)

    def _emit_pending(self, request: Request) -> None:
        self.state.emit("pending", id=request.id, count=request.unplaced(), **self._why(request))

    def _why(self, request: Request) -> Json:
        """Under rules an explanation reads every node, so single members that ask alike share one
        for as long as no node changes."""
        tables, columns = self.state.tables, self.selector.columns
        is_alone = request.waiting == (0, 1) and not request.pins
        if not is_alone or tables.holds or tables.tenants or tables.stopping or tables.restarts:
            return self._explain(request)
        columns.sync()
        if columns.now != self._explained_at or len(self._explanations) > KEPT_EXPLANATIONS:
            self._explanations.clear()
        if (known := self._explanations.get(request.spec.text)) is None:
            known = self._explanations[request.spec.text] = self._explain(request)
            columns.sync()  # a trial changes nodes, and changes them back
            self._explained_at = columns.now
        return known

    def _explain(self, request: Request) -> Json:
        diagnosis = diagnose(self.selector, request)
        why: Json = {"reason": diagnosis.reason, "detail": diagnosis.detail}
        need = request.need()
        if indexes.size(request.waiting) < need:
            return why
        if not _NO_LACK_OF_NODES.isdisjoint(map(type, diagnosis.obstacles)):
            return why
        if self.state.settings.headroom:  # the nodes that would hold it may not be enough
            return why
        with lifted_for(self.state, request):
            more = more_nodes(self.selector, request, need)
        if more:
            count, like = more
            why["detail"] += f"; {count} more node{'s' * (count > 1)} like {like} would do"
            why |= {"more_nodes": count, "like": like}
        return why

    def _watch_expiry(self, request: Request) -> None:
        if seconds := request.spec.terms.expires_in:
            heappush(self._expiries, (request.since + seconds, request.order, request.id))
            if len(self._expiries) > 2 * len(self.state.pending) + 64:
                self._expiries = [e for e in set(self._expiries) if self._expiring(e[0], e[2])]
                heapify(self._expiries)

    def _expiring(self, at: float, request_id: str) -> Request | None:
        request = self.state.requests.get(request_id)
        if request and request.unplaced() and (seconds := request.spec.terms.expires_in):
            return request if request.since + seconds == at else None
        return None
