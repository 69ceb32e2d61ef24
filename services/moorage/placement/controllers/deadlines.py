"""Releases each member once it has run for its `runs_for`."""

from __future__ import annotations

from itertools import takewhile

from moorage.placement.controllers.base import Controller
from moorage.scheduling.stopping import stop_members


class Deadlines(Controller):
    def due(self) -> float | None:
        return self.state.deadlines[0][0] if self.state.deadlines else None

    def on_timer(self) -> None:
        state = self.state
        over = takewhile(lambda deadline: deadline[0] <= state.clock, state.deadlines)
        members = [state.requests[request_id].members[index] for _, request_id, index in over]
        stop_members(state, members, "released", {"detail": "it has run for its runs_for"})
