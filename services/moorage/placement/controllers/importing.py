"""Keeps work out of the room that is free only halfway through an import.

A new host comes before the VMs on it, and one VM may leave a host before another arrives. So those
hosts are closed until the import ends. The queue and the drains pause too, or they would evict,
move or give up for want of them. A search that may have seen them closed is made again, and work
that they have held up is dealt with as if it had only just come.
"""

from __future__ import annotations

from math import ceil

from moorage.model.changes import SetNode
from moorage.model.entities import Node, Request
from moorage.model.tables import IMPORTING_UNTIL
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.controllers.failovers import Failovers
from moorage.placement.controllers.searches import Searches
from moorage.scheduling.cycle import Scheduler
from moorage.search.selector import NodeSelector

QUIET_SECONDS = 5
"""An import that was cut off never sends its last `prune`."""
LONGEST_SECONDS = 600
"""Or a steady trickle of records would hold the queue for good."""
LATE_SECONDS = 1
_SINCE, _UNTIL = "importing_since", IMPORTING_UNTIL


class Importing(Controller):
    """Owns `held_up`, and the `importing` of nodes."""

    _has_listened = False
    """Whether this process has seen a record, or has waited for one."""
    _has_waited_again = False

    def __init__(
        self, selector: NodeSelector, watch: Watch, searches: Searches, scheduler: Scheduler,
        failovers: Failovers,
    ) -> None:  # fmt: skip
        super().__init__(selector, watch)
        self._searches, self._scheduler, self._failovers = searches, scheduler, failovers
        scheduler.on_wait.append(self._note_waiting)

    @property
    def is_under_way(self) -> bool:
        return self.state.tables.is_half_imported

    def close(self, node: Node, source: str) -> None:
        if "importing" not in node.fields:
            self.state.apply(SetNode(node.id, node.fields | {"importing": source}))
        self._prolong()
        self._has_waited_again = False

    def go_on(self) -> None:
        if self.is_under_way:
            self._prolong()
            self._has_waited_again = False

    def end(self, source: str | None = None) -> None:
        """The import from one source, or all. The pause lasts while any node is closed."""
        if not self.is_under_way:
            return
        state = self.state
        closed = [node for _, node in sorted(state.nodes.items()) if "importing" in node.fields]
        ended = [node for node in closed if source in (None, node.fields["importing"])]
        for node in ended:
            fields = node.fields.copy()
            del fields["importing"]
            state.apply(SetNode(node.id, fields))
        if len(ended) == len(closed):
            for key in _SINCE, _UNTIL:
                state.put(state.tables.counters, key, None)
            self._searches.ask_anew()
            self._take_up()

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

    def _note_waiting(self, request: Request) -> None:
        if self.is_under_way:
            self.state.put(self.state.tables.held_up, request.id, True)

    def _take_up(self) -> None:
        """What still cannot start is told the real cause, on which an autoscaler may act."""
        state, names = self.state, sorted(self.state.tables.held_up)
        for name in names:
            state.put(state.tables.held_up, name, None)
        held_up = [state.requests[name] for name in names if name in state.requests]
        self._failovers.restart_owed(held_up)
        self._scheduler.tell_again(held_up)

    def _prolong(self) -> None:
        """To a whole second, so that most records write nothing."""
        state, counters = self.state, self.state.tables.counters
        self._has_listened = True
        if _SINCE not in counters:
            state.put(counters, _SINCE, state.clock)
        until = min(ceil(state.clock) + QUIET_SECONDS, counters[_SINCE] + LONGEST_SECONDS)
        if until != counters.get(_UNTIL):
            state.put(counters, _UNTIL, until)
