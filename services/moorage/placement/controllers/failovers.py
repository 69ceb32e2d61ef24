"""`node_down`, and the right of what must restart to use the pool's headroom."""

from __future__ import annotations

from collections import Counter

from moorage.model import commands
from moorage.model.effects import MemberStarted, MemberStopped, WaitingDropped
from moorage.model.entities import Request
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.handlers import nodes
from moorage.scheduling.headroom.failover import restart
from moorage.search.selector import NodeSelector


class Failovers(Controller):
    """Owns `restarts`."""

    def __init__(self, selector: NodeSelector, watch: Watch) -> None:
        super().__init__(selector, watch)
        self._watch = watch
        self._table = table = self.state.tables.restarts
        watch.on(MemberStopped, self._on_stop, when=self.state.pending)
        watch.on(MemberStarted, lambda effect: self._owe(effect.member.request, -1), when=table)
        watch.on(WaitingDropped, lambda effect: self._owe(effect.request, 0), when=table)

    def node_down(self, body: commands.NodeDown) -> None:
        state, mark = self.state, self.state.mark()
        nodes.fail(state, body.node)
        if headroom := state.settings.headroom:
            stops = [each for each in state.journal[mark:] if isinstance(each, MemberStopped)]
            self._watch.deliver()
            restart(
                self.selector, headroom, Counter(e.member.request for e in stops if e.waits_again)
            )

    def _on_stop(self, effect: MemberStopped) -> None:
        """What is evicted for other work is no restart, or an eviction could use the room up."""
        request = effect.member.request
        is_victim = effect.event == "evicted" and request.spec.evictable
        if effect.waits_again and not is_victim and self.state.settings.headroom:
            self._owe(request, 1)

    def _owe(self, request: Request, more: int) -> None:
        before = self._table.get(request.id, 0)
        if (owed := max(min(before + more, request.unplaced()), 0)) != before:
            self.state.put(self._table, request.id, owed or None)
