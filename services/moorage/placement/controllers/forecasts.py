"""Keeps the forecasts that the usage stream sends, for as long as their members run."""

from __future__ import annotations

from moorage.model import commands
from moorage.model.effects import MemberStopped
from moorage.model.tables import member_key
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.search.selector import NodeSelector


class Forecasts(Controller):
    """Owns `forecasts`."""

    def __init__(self, selector: NodeSelector, watch: Watch) -> None:
        super().__init__(selector, watch)
        self._rows = self.state.tables.forecasts
        watch.on(MemberStopped, self._on_stop, when=self._rows)

    def take(self, body: commands.Forecasts) -> None:
        state = self.state
        for request_id, index, order, forecast in body.rows:
            member = state.member(request_id, index)
            if member and member.request.order == order:
                state.put(self._rows, member_key(request_id, index), forecast)

    def _on_stop(self, effect: MemberStopped) -> None:
        member = effect.member
        self.state.put(self._rows, member_key(member.request.id, member.index), None)
