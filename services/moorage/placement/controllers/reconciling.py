"""After a restore from an older backup, nothing starts until every agent has said what runs.

A member that the records have as waiting or stopped may run on any node, so one node's word is
not enough: all stay closed until each agent has reconciled, or its node is down.

An agent with a new name has lost its ledger. That too is reconciled, but as the records are
probably right, nothing waits for a silent node. Two lost ledgers at once are taken for a restore.
"""

from __future__ import annotations

from msgspec.structs import replace

from moorage.model import audit, commands
from moorage.model.audit import LOST_LEDGER, RECONCILING, RESTORED
from moorage.model.changes import SetNode
from moorage.model.effects import NodeChanged
from moorage.model.tables import Agent
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.handlers import lifecycle
from moorage.scheduling.obstacles import some_of
from moorage.search.selector import NodeSelector

SINCE = "reconciling_since"
REMOVED_HEARD = "removed_heard"
"""The last answer to an agent whose node has been removed."""


class Reconciling(Controller):
    """Owns the `unverified` of nodes, and the `has_reconciled` of agents."""

    def __init__(self, selector: NodeSelector, watch: Watch) -> None:
        super().__init__(selector, watch)
        self._agents = self.state.tables.agents
        watch.on(NodeChanged, self._on_node)
        watch.on_row(self._agents, self._on_agent)

    @property
    def is_under_way(self) -> bool:
        return RECONCILING in self.state.tables.counters

    def doubt(self, body: commands.Heartbeat, before: Agent | None) -> int:
        """How far a heartbeat shows the records to be in doubt, as for `RECONCILING`, or 0."""
        # The agent has had an answer that the pool does not remember giving.
        last_answer = before.heard if before else self.state.tables.counters.get(REMOVED_HEARD, 0)
        if body.rolled_back or (body.heard or 0) > last_answer:
            return RESTORED
        is_stranger = before and before.agent != body.agent and body.heard is not None
        return LOST_LEDGER if is_stranger else 0

    def begin(self, node_id: str, doubt: int, heard: float) -> None:
        state = self.state
        before = int(state.tables.counters.get(RECONCILING, 0))
        # A forgotten answer that is newer than this round shows a backup that was taken in it.
        if doubt == RESTORED and heard > state.tables.counters.get(SINCE, heard):
            self._forget_reports()
        elif before == RESTORED:
            return
        state.put(state.tables.counters, SINCE, state.clock)
        cause = RESTORED if before else doubt
        state.put(state.tables.counters, RECONCILING, cause)
        for node in () if before else sorted(state.nodes.values(), key=lambda each: each.slot):
            state.apply(SetNode(node.id, node.fields | {"unverified": True}))
        lost = "the pool has lost records" if cause == RESTORED else "its agent has lost its ledger"
        detail = f"{lost}, so no node takes work until every agent has said what runs"
        # One of these may have been started since the backup, and then stopped or released.
        guests = [each for each in state.pending if each.spec.terms.facts and cause == RESTORED]
        for request in sorted(guests, key=lambda each: each.order):
            lifecycle.halt(state, request, lifecycle.waiting_members(request))
        if guests:
            names = some_of(sorted(each.id for each in guests), 20)
            detail += f"; what waited is now stopped, until someone starts it: {names}"
        state.emit("reconciling", node=node_id, detail=detail)

    def note_reconciled(self, node_id: str) -> None:
        if self.is_under_way and (agent := self._agents.get(node_id)):
            self.state.put(self._agents, node_id, replace(agent, has_reconciled=True))
            self._end_if_done()

    def _end_if_done(self) -> None:
        state = self.state
        if audit.awaited_agents(state):
            return
        state.put(state.tables.counters, RECONCILING, None)
        for node in sorted(state.nodes.values(), key=lambda each: each.slot):
            state.apply(SetNode(node.id, node.fields | {"unverified": False}))
        state.put(state.tables.counters, SINCE, None)
        self._forget_reports()
        state.emit("reconciled")

    def _forget_reports(self) -> None:
        for node_id, agent in sorted(self._agents.items()):
            if agent.has_reconciled:
                self.state.put(self._agents, node_id, replace(agent, has_reconciled=False))

    def _on_agent(self, node_id: str, before: Agent | None) -> None:
        counters = self.state.tables.counters
        if before and node_id not in self._agents and before.heard > counters.get(REMOVED_HEARD, 0):
            self.state.put(counters, REMOVED_HEARD, before.heard)

    def _on_node(self, effect: NodeChanged) -> None:
        if not self.is_under_way:
            return
        if effect.before is None:
            self.state.apply(SetNode(effect.node.id, effect.node.fields | {"unverified": True}))
        elif effect.after is None or effect.node.down or effect.after.get("silent"):
            self._end_if_done()
