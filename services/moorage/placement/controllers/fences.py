"""Asks for a silent node to be powered off, unless the silence may have another cause.

A request counts only while it stands, and a fencer asks which do just before it acts. So no event,
however old, powers anything off.
"""

from __future__ import annotations

from math import inf

from msgspec.structs import replace

from moorage.model import audit, commands
from moorage.model.audit import RECONCILING, RESTORED
from moorage.model.effects import NodeChanged
from moorage.model.entities import Node
from moorage.model.tables import Fence
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.controllers.heartbeats import Heartbeats
from moorage.placement.rejection import Rejection, known_node
from moorage.search.selector import NodeSelector

LOOK_AGAIN_SECONDS = 1


class Fences(Controller):
    """Owns `fences` and `absences`."""

    def __init__(self, selector: NodeSelector, watch: Watch, heartbeats: Heartbeats) -> None:
        super().__init__(selector, watch)
        self._heartbeats = heartbeats
        nodes, tables = self.state.nodes, self.state.tables
        self._table, self._agents = tables.fences, tables.agents
        self._down = {name for name in self._agents if nodes[name].down}
        self._silent = {
            name: row.heard + self.state.settings.agent_timeout
            for name, row in self._agents.items()
            if nodes[name].fields.get("silent") and name not in self._down
        }
        """When each became unreachable."""
        self._outage_ended = self._not_before = -inf
        watch.on(NodeChanged, self._on_node)

    def expect_absence(self, node_id: str, seconds: float) -> None:
        self.state.put(self.state.tables.absences, node_id, self.state.clock + seconds)
        self.state.put(self._table, node_id, None)

    def check(self) -> None:
        is_barred = self._is_barred()
        standing = (
            name
            for name, row in self._table.items()
            if not is_barred and row.since >= self._counted_from and self._may_fence(name)
        )
        self.state.emit("accepted", nodes=sorted(standing))

    def require_unheard(self, body: commands.NodeDown) -> None:
        """A `node_down` that comes late must not lose the work of a node that runs again."""
        for name in [body.node] if isinstance(body.node, str) else body.node:
            agent, since = self._agents.get(name), body.unheard_since
            if agent and since is not None and agent.heard >= since:
                raise Rejection("refused", f"the agent of {name} has been heard since then")

    def note_failure(self, body: commands.FenceFailed) -> None:
        node = known_node(self.state, body.node)
        if (row := self._table.get(node.id)) is None:
            raise Rejection("unknown", f"no request to fence {node.id} stands")
        self.state.put(self._table, node.id, replace(row, failure=body.detail))
        self.state.emit("fence_failed", node=node.id, detail=body.detail)

    def due(self) -> float | None:
        if not self._silent or self._is_barred():
            return None
        return min(self._due_times().values(), default=None)

    def on_timer(self) -> None:
        state = self.state
        if not self._silent or self._is_barred():
            return
        for name, due in sorted(self._due_times().items()):
            if due > state.clock:
                continue
            # Those that fell silent with it may not be unreachable yet, if `fence_after` is short.
            together = self._agents[name].heard + state.settings.agent_timeout / 2
            if self._is_outage(len(self._silent) + self._heartbeats.unheard_since(together)):
                self._not_before = state.clock + LOOK_AGAIN_SECONDS
                continue
            lapsed = self._table.get(name)
            state.put(self._table, name, Fence(state.clock, lapsed.failure if lapsed else None))
            state.emit("fence_requested", node=name)

    @property
    def _counted_from(self) -> float:
        """Silence before this proves nothing: the pool was deaf, or much of the fleet cut off."""
        return max(self._heartbeats.resumed, self._outage_ended)

    def _due_times(self) -> dict[str, float]:
        settings, absences, found = self.state.settings, self.state.tables.absences, {}
        earliest = max(self._counted_from + settings.agent_timeout, self._not_before)
        for name, since in self._silent.items():
            if (row := self._table.get(name)) and row.since >= self._counted_from:
                continue
            due = max(since + settings.fence_after, earliest, absences.get(name, -inf))
            if self._heartbeats.is_hearing_at(due) and not self._is_idle(self.state.nodes[name]):
                found[name] = due
        return found

    def _may_fence(self, name: str) -> bool:
        is_away = self.state.tables.absences.get(name, -inf) > self.state.clock
        return not (is_away or self._is_idle(self.state.nodes[name]))

    def _is_idle(self, node: Node) -> bool:
        """Someone has closed it, and powering it off would let nothing start elsewhere."""
        return bool(node.fields.get("cordoned")) and not (
            any(seat.move or seat.request.spec.terms.starts_anywhere for seat in node.members)
            or audit.unbooked_work(self.state, node)
        )

    def _is_barred(self) -> bool:
        """Restored records may name a machine that is being repaired, or has left the pool."""
        is_restored = self.state.tables.counters.get(RECONCILING) == RESTORED
        return is_restored or self._is_outage(len(self._silent))

    def _is_outage(self, silent: int) -> bool:
        return silent > 1 and 3 * silent > len(self._agents) - len(self._down)

    def _on_node(self, effect: NodeChanged) -> None:
        state, name, fields = self.state, effect.node.id, effect.node.fields
        is_present = state.nodes.get(name) is effect.node
        if not (is_present and fields.get("cordoned")):
            state.put(state.tables.absences, name, None)
        if name not in self._agents and name not in self._silent and name not in self._down:
            return
        is_down = is_present and effect.node.down
        if is_present and fields.get("silent") and not is_down:
            self._silent.setdefault(name, state.clock)
            if effect.before and effect.before.get("cordoned") and not fields.get("cordoned"):
                self._silent[name] = state.clock + state.settings.agent_timeout  # it may be booting
            elif self._is_idle(effect.node):
                state.put(self._table, name, None)
        elif name in self._silent:
            if self._is_outage(len(self._silent)):
                self._outage_ended = state.clock
            del self._silent[name]
            state.put(self._table, name, None)
        (self._down.add if is_down else self._down.discard)(name)
