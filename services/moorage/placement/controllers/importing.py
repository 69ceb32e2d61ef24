"""Keeps waiting work and drains out of the room that is free only halfway through an import.

A new host comes before the VMs on it, and one VM may leave a host before another arrives.
"""

from __future__ import annotations

from math import ceil

from moorage.placement.controllers.base import Controller

QUIET_SECONDS = 5
"""An import that was cut off never sends its last `prune`."""
LONGEST_SECONDS = 600
"""Or a steady trickle of records would hold the queue for good."""
LATE_SECONDS = 1
_SINCE, _UNTIL = "importing_since", "importing_until"


class Importing(Controller):
    _has_listened = False
    """Whether this process has seen a record, or has waited for one."""
    _has_waited_again = False

    @property
    def is_under_way(self) -> bool:
        return _UNTIL in self.state.tables.counters

    def begin(self) -> None:
        """A connector sends single changes, with no `prune` after them."""
        state = self.state
        is_room_wanted = state.pending or state.tables.drains
        if self.is_under_way or (is_room_wanted and not state.settings.connector):
            self._prolong()
            self._has_waited_again = False

    def go_on(self) -> None:
        if self.is_under_way:
            self.begin()

    def end(self) -> None:
        if self.is_under_way:
            for key in _SINCE, _UNTIL:
                self.state.put(self.state.tables.counters, key, None)

    def due(self) -> float | None:
        return self.state.tables.counters.get(_UNTIL)

    def on_timer(self) -> None:
        """After a restart or a stall, the silence was placement's own: the rest may lie unread."""
        if (due := self.due()) is None or due > self.state.clock:
            return
        was_away = not self._has_listened or self.state.clock > due + LATE_SECONDS
        if was_away and not self._has_waited_again:
            self._has_waited_again = True
            self._prolong()
        if self.state.tables.counters[_UNTIL] <= self.state.clock:
            self.end()

    def _prolong(self) -> None:
        """To a whole second, so that most records write nothing."""
        state, counters = self.state, self.state.tables.counters
        self._has_listened = True
        if _SINCE not in counters:
            state.put(counters, _SINCE, state.clock)
        until = min(ceil(state.clock) + QUIET_SECONDS, counters[_SINCE] + LONGEST_SECONDS)
        if until != counters.get(_UNTIL):
            state.put(counters, _UNTIL, until)
