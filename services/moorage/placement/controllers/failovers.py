"""`node_down`, and the right of what must restart to use the pool's headroom."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from moorage.model import commands, indexes
from moorage.model.changes import Halt, Resume
from moorage.model.effects import MemberStarted, MemberStopped, WaitingDropped
from moorage.model.entities import Request
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.handlers import nodes
from moorage.placement.rejection import Rejection
from moorage.scheduling.headroom.failover import restart
from moorage.scheduling.headroom.guard import guard_of
from moorage.scheduling.obstacles import describe_headroom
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
        if not (headroom := state.settings.headroom):
            return
        lost: dict[Request, set[int]] = {}
        for each in state.journal[mark:]:
            if isinstance(each, MemberStopped) and each.waits_again:
                lost.setdefault(each.member.request, set()).add(each.member.index)
        self._watch.deliver()
        names = [body.node] if isinstance(body.node, str) else dict.fromkeys(body.node)
        aside = [(each.id, index) for each in lost for index in _in_the_way(each, lost[each])]
        for key in aside:
            state.apply(Halt(*key))
        counts = Counter({request: len(members) for request, members in lost.items()})
        restart(self.selector, headroom, [state.nodes[each] for each in names], counts)
        for key in aside:
            state.apply(Resume(*key))

    def restart_owed(self, requests: list[Request]) -> None:
        """The room that was kept for their lost members was closed when these were lost."""
        state, owed = self.state, self._table
        lost = Counter({each: owed[each.id] for each in requests if each.id in owed})
        if lost and (headroom := state.settings.headroom):
            self._watch.deliver()
            restart(self.selector, headroom, [n for n in state.nodes.values() if n.down], lost)

    @contextmanager
    def keeping_headroom(self) -> Iterator[None]:
        """Reject a change of terms that spends it, such as work that ceases to give way."""
        guard = guard_of(self.selector)
        before = guard.shortfall()
        yield
        if guard.shortfall() > before and (objection := guard.objection(())):
            raise Rejection("no_room", describe_headroom(objection))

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


def _in_the_way(request: Request, lost: set[int]) -> list[int]:
    """Its members that were waiting already. No room was promised to them, so they must neither
    start in place of the lost, nor count towards the fewest that start together."""
    last = max(lost) if request.need() <= len(lost) else request.spec.count
    return [n for n in range(last) if n not in lost and indexes.holds(request.waiting, n)]
