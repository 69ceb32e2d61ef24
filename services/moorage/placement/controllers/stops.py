"""Stops that an agent has yet to confirm. Until then, the member does not start again anywhere,
and nothing else gets its volumes."""

from __future__ import annotations

from moorage.model import commands, homes
from moorage.model.changes import Recall
from moorage.model.effects import NodeChanged
from moorage.model.entities import Awaiting, Pin
from moorage.model.tables import UnconfirmedStop, member_key, member_of
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.search.selector import NodeSelector


class Stops(Controller):
    """Clears `stopping`, which `stop_members` writes."""

    def __init__(self, selector: NodeSelector, watch: Watch) -> None:
        super().__init__(selector, watch)
        self._table = self.state.tables.stopping
        watch.on(NodeChanged, self._on_node)

    def confirm(self, request_id: str, body: commands.Stopped) -> None:
        self.state.emit("accepted", id=request_id)
        key = member_key(request_id, body.index)
        if stops := self._table.get(key):
            # An agent names the copy. A bare `stopped` does not outweigh what the agent saw.
            for stop in stops if body.node and body.generation is not None else ():
                if _is_confirmed(stop, body) and not stop.forgotten:
                    self._forget_sighting(stop.node, request_id, body.index)
            self._leave(key, [stop for stop in stops if not _is_confirmed(stop, body)])
        elif (pin := self._pin(key)) and body.node in (None, pin.node):
            self._leave(key, [])

    def note_seen(self, node_id: str) -> None:
        """Its agent has said what runs there, or nothing does: writers need wait for it no more."""
        pinned = self.state.pinned.get(Pin(node_id, Awaiting.ROOM), ())
        for request, index in sorted(pinned, key=lambda each: (each[0].order, each[1])):
            home = homes.home_of(self.state, request, index)
            if request.spec.terms.starts_anywhere and home and not home.room:
                self.state.apply(Recall(request.id, index))

    def _on_node(self, effect: NodeChanged) -> None:
        """Nothing runs on a node that is down or gone, so no stop is left to confirm."""
        if effect.after is not None and not effect.node.down:
            return
        self.note_seen(node_id := effect.node.id)
        pinned = self.state.pinned.get(Pin(node_id, Awaiting.STOP), ())
        in_order = sorted(pinned, key=lambda each: (each[0].order, each[1]))
        keys = [member_key(request.id, index) for request, index in in_order]
        keys += sorted(
            k for k, stops in self._table.items() if any(s.node == node_id for s in stops)
        )
        for key in dict.fromkeys(keys):
            self._leave(key, [stop for stop in self._table.get(key, ()) if stop.node != node_id])

    def _forget_sighting(self, node_id: str, request_id: str, index: int) -> None:
        """A report that crossed the stop would count as drift until the agent's next one."""
        table, sighting = self.state.tables.drift, (request_id, index, "unbooked")
        if sighting in (found := table.get(node_id, [])):
            self.state.put(table, node_id, [each for each in found if each != sighting] or None)

    def _leave(self, key: str, unconfirmed: list[UnconfirmedStop]) -> None:
        if unconfirmed != self._table.get(key):
            self.state.put(self._table, key, unconfirmed or None)
        if not unconfirmed and self._pin(key):
            self.state.apply(Recall(*member_of(key)))

    def _pin(self, key: str) -> Pin | None:
        request_id, index = member_of(key)
        request = self.state.requests.get(request_id)
        pin = request.pins.get(index) if request else None
        return pin if pin and pin.awaiting is Awaiting.STOP else None


def _is_confirmed(stop: UnconfirmedStop, body: commands.Stopped) -> bool:
    is_old_enough = body.generation is None or stop.generation <= body.generation
    return is_old_enough and body.node in (None, stop.node)
