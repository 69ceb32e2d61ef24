"""Keeps waiting work and drains out of the room that is free only halfway through an import.

A new host comes before the VMs on it, and one VM may leave a host before another arrives.
"""

from __future__ import annotations

from moorage.placement.controllers.base import Controller

LONGEST_SECONDS = 60
"""An import that was cut off never sends its last `prune`."""
_UNTIL = "importing_until"


class Importing(Controller):
    @property
    def is_under_way(self) -> bool:
        return _UNTIL in self.state.tables.counters

    def begin(self) -> None:
        """A connector sends single changes, with no `prune` after them."""
        state = self.state
        is_room_wanted = state.pending or state.tables.drains
        if is_room_wanted and not (self.is_under_way or state.settings.connector):
            state.put(state.tables.counters, _UNTIL, state.clock + LONGEST_SECONDS)

    def end(self) -> None:
        if self.is_under_way:
            self.state.put(self.state.tables.counters, _UNTIL, None)

    def due(self) -> float | None:
        return self.state.tables.counters.get(_UNTIL)

    def on_timer(self) -> None:
        if (due := self.due()) is not None and due <= self.state.clock:
            self.end()
