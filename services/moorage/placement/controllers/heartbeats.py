"""Which nodes' agents have fallen silent. Silence closes a node, and does nothing to its work.

A node counts as silent only if the pool has heard other commands meanwhile, and every node has a
fresh allowance once the pool hears again after a gap. So an outage of the broker closes none.
"""

from __future__ import annotations

from itertools import takewhile

from msgspec.structs import replace

from moorage.model import commands
from moorage.model.changes import SetNode
from moorage.model.effects import NodeChanged
from moorage.model.tables import Agent
from moorage.model.watch import Watch
from moorage.model.wire import Origin
from moorage.placement.controllers.base import Controller
from moorage.placement.controllers.reconciling import Reconciling
from moorage.placement.rejection import known_node, rejected
from moorage.search.selector import NodeSelector


class Heartbeats(Controller):
    """Owns `agents`, and clears `drift` of the nodes that are removed."""

    def __init__(self, selector: NodeSelector, watch: Watch, reconciling: Reconciling) -> None:
        super().__init__(selector, watch)
        self._reconciling = reconciling
        agents, nodes = self.state.tables.agents, self.state.nodes
        heard = [(row.heard, n) for n, row in agents.items() if not nodes[n].fields.get("silent")]
        self._heard = {node_id: at for at, node_id in sorted(heard)}
        """The longest silent first."""
        self._last_command = self.resumed = float("-inf")
        """When the pool last began to hear again."""
        watch.on(NodeChanged, self._on_node)

    def beat(self, body: commands.Heartbeat, origin: Origin) -> None:
        state, agents = self.state, self.state.tables.agents
        node, before = known_node(state, body.node), agents.get(body.node)
        is_live = before and state.clock - before.heard <= state.settings.agent_timeout
        if before and is_live and before.agent != body.agent:
            detail = f"{node.id} already has the agent {before.agent!r}"
            state.apply(rejected("conflict", detail, origin=origin))
            if before.rival != body.agent:
                state.put(agents, node.id, replace(before, rival=body.agent))
                state.emit("contested", node=node.id, agent=before.agent, rival=body.agent)
            return
        reconciling = self._reconciling
        doubt = reconciling.doubt(body, before)
        has_reconciled = bool(before and before.has_reconciled and not doubt)
        must_reconcile = (doubt or reconciling.is_under_way) and not has_reconciled
        state.emit("accepted", node=node.id, **({"reconcile": True} if must_reconcile else {}))
        state.put(
            agents, node.id, Agent(body.agent, state.clock, None, has_reconciled, body.confirms)
        )
        if doubt:
            reconciling.begin(node.id, doubt, body.heard or 0)
        elif must_reconcile and body.heard is None:
            reconciling.note_reconciled(node.id)  # such an agent has no way to
        self._heard.pop(node.id, None)
        self._heard[node.id] = state.clock
        if node.fields.get("silent"):
            state.emit("reachable", node=node.id)
            state.apply(SetNode(node.id, node.fields | {"silent": False}))

    def note_command(self) -> None:
        now, timeout = self.state.clock, self.state.settings.agent_timeout
        if now - self._last_command > timeout / 2 and now > self.resumed + timeout:
            self.resumed = now
        self._last_command = now

    def is_hearing_at(self, time: float) -> bool:
        return self._last_command >= time - self.state.settings.agent_timeout / 2

    def unheard_since(self, time: float) -> int:
        """How many have been silent since then, and are not unreachable yet."""
        return sum(1 for _ in takewhile(lambda heard: heard <= time, self._heard.values()))

    def due(self) -> float | None:
        if not self._heard:
            return None
        heard, timeout = next(iter(self._heard.values())), self.state.settings.agent_timeout
        if self._last_command <= heard + timeout / 2:
            return None
        return max(heard, self.resumed) + timeout

    def on_timer(self) -> None:
        state = self.state
        while (due := self.due()) is not None and due <= state.clock:
            node = state.nodes[next(iter(self._heard))]
            del self._heard[node.id]
            state.emit("unreachable", node=node.id)
            state.apply(SetNode(node.id, node.fields | {"silent": True}))

    def _on_node(self, effect: NodeChanged) -> None:
        if effect.after is None:
            state, node_id = self.state, effect.node.id
            self._heard.pop(node_id, None)
            state.put(state.tables.agents, node_id, None)
            state.put(state.tables.drift, node_id, None)
