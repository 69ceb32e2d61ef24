"""Single moves: those that a person orders, and the end or the stall of any."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from moorage.model import checker, commands, minimums, room
from moorage.model.changes import AdvanceMove, Shift, StartMove
from moorage.model.cluster_state import ClusterState
from moorage.model.effects import MemberStopped, MoveAdvanced, MoveStarted
from moorage.model.entities import Member, Node
from moorage.model.moves import PACE, MoveEvent, bulk
from moorage.model.nodes import is_in_service
from moorage.model.tables import FailedMoves, member_key, member_of
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.placement.rejection import Rejection, known_node, known_request
from moorage.scheduling.headroom.guard import guard_of
from moorage.scheduling.obstacles import describe_headroom
from moorage.scheduling.stopping import stop_members
from moorage.scheduling.violations import report_broken_rules
from moorage.search.selector import NodeSelector

AVOID_SECONDS = 120
"""How long no plan sends a member to a node after its move there has failed."""
WEIGHT_OF_THE_LATEST = 0.2
MEMBERS_TO_BLAME_A_NODE = 3
"""If so many, which had not failed before, avoid one node, all work does."""


def too_busy(state: ClusterState, *node_ids: str) -> str | None:
    most = state.settings.max_moving
    for node_id in node_ids:
        if (node := state.nodes.get(node_id)) and node.moving >= most:
            return f"{node_id} already has {node.moving} moves under way; max_moving is {most}"
    return None


class Moves(Controller):
    """Owns `moves`, `failed_moves` and `avoided`."""

    def __init__(self, selector: NodeSelector, watch: Watch) -> None:
        super().__init__(selector, watch)
        self._moves, self._avoided = self.state.tables.moves, self.state.tables.avoided
        moving = [(int(key), m.since) for key, m in self._moves.items() if m.state == "moving"]
        self._since = dict(sorted(moving))
        """When each move that has not stalled began, the oldest first."""
        watch.on(MoveStarted, self._on_start)
        watch.on(MoveAdvanced, self._on_advance)
        failed = self._failed = self.state.tables.failed_moves
        watch.on(MemberStopped, lambda effect: self._forgive([effect.member]), when=failed)

    def move(self, request_id: str, body: commands.Move) -> None:
        state = self.state
        request = known_request(state, request_id)
        if (member := request.members.get(body.index)) is None:
            raise Rejection("unknown", f"member {body.index} of {request_id!r} is not running")
        to = known_node(state, body.to)
        if state.settings.paused:
            raise Rejection("refused", "the pool is paused, and starts no move")
        if detail := checker.move_ban(member, to):
            raise Rejection("refused", detail)
        grant = self.selector.grant(request.spec, to)
        if detail := room.misfit(request.spec, to, grant):
            raise Rejection("no_room", f"{member.name}: {detail}")
        objection = checker.move_objection(member, to, grant)
        objection = objection or checker.too_many_moving(request)
        if detail := objection or too_busy(state, member.node.id, to.id):
            raise Rejection("refused", detail)
        if detail := self._spends_headroom(member, to, grant):
            raise Rejection("no_room", detail)
        at_stake = minimums.stakes(member, to)
        self._forgive([member])
        state.apply(StartMove(request_id, body.index, state.moves + 1, to.id, grant, "move"))
        if short := minimums.broken(at_stake):
            raise Rejection("refused", minimums.left_short(short[0]))

    def settle(self, number: int, event: MoveEvent, detail: str | None = None) -> None:
        """An executor says how a move ended."""
        state = self.state
        if (move := self._moves.get(str(number))) is None:
            what = "has already ended" if number <= state.moves else "has not started"
            raise Rejection("unknown", f"move {number} {what}")
        member = state.requests[move.id].members[move.index]
        failed = event == "failed"
        # Minimum counts have relied on its arrival since the move began.
        relying = checker.dependants([member.target]) if failed and member.target else {}
        if failed and not checker.unmet(member):
            relying[member] = None
        state.apply(AdvanceMove(move.id, move.index, number, event, detail))
        if not state.tables.counters.get("executor"):
            state.put(state.tables.counters, "executor", True)
        if failed:
            self._note_failure(member, move.to)
        else:
            self._forgive([member])
            if move.state == "moving" and state.clock > move.since:
                self._learn_pace((state.clock - move.since) / bulk(member.request.spec.usage))
        if member.node.down:
            relying.pop(member, None)
            # A node whose agent is heard has come back, and may run it.
            is_back = member.node.id in state.tables.agents and not member.node.fields.get("silent")
            stop_members(state, [member], "lost", then="stop" if is_back else None)
        report_broken_rules(state, relying)

    def due(self) -> float | None:
        if not (self._since or self._avoided or self._failed):
            return None
        times = [*self._avoided.values()]
        times += (until for row in self._failed.values() for until in row.avoids.values())
        if self._since:
            times.append(next(iter(self._since.values())) + self.state.settings.move_timeout)
        return min(times, default=None)

    def on_timer(self) -> None:
        state, timeout = self.state, self.state.settings.move_timeout
        for number, since in self._since.items():
            if since + timeout > state.clock:
                break
            move, why = self._moves[str(number)], f"no word after {timeout:g} seconds"
            state.apply(AdvanceMove(move.id, move.index, number, "timeout", why))
        for node_id in sorted(n for n, until in self._avoided.items() if until <= state.clock):
            state.put(self._avoided, node_id, None)
        for key, row in sorted(self._failed.items()):
            avoids = {node: until for node, until in row.avoids.items() if until > state.clock}
            if avoids != row.avoids:
                state.put(self._failed, key, replace(row, avoids=avoids))

    def _learn_pace(self, pace: float) -> None:
        counters = self.state.tables.counters
        before = counters.get(PACE, pace)
        self.state.put(counters, PACE, before + (pace - before) * WEIGHT_OF_THE_LATEST)

    def _spends_headroom(self, member: Member, to: Node, grant: str | None) -> str | None:
        """A move off a closed node is part of a drain, which may."""
        state, guard = self.state, guard_of(self.selector)
        if not (state.settings.headroom and is_in_service(member.node)):
            return None
        before = guard.shortfall()
        with state.trial():
            state.apply(Shift(member.request.id, member.index, to.id, grant))
            objection = guard.objection(()) if guard.shortfall() > before else None
        return describe_headroom(objection) if objection else None

    def _note_failure(self, member: Member, to: str) -> None:
        state, until = self.state, self.state.clock + AVOID_SECONDS
        key = member_key(member.request.id, member.index)
        row = self._failed.get(key, FailedMoves(0, {}))
        state.put(self._failed, key, FailedMoves(row.count + 1, row.avoids | {to: until}))
        first_failures = sum(
            each.count == 1 and to in each.avoids for each in self._failed.values()
        )
        if not row.count and first_failures >= MEMBERS_TO_BLAME_A_NODE:
            state.put(self._avoided, to, until)

    def try_again(self, request_id: str = "", node: str | Sequence[str] = ()) -> None:
        """A person's command has named these, so their members' failures are forgotten."""
        for key in sorted(self._failed):
            member = self.state.member(*member_of(key))
            nodes = [node] if isinstance(node, str) else node
            if member and (member.request.id == request_id or member.node.id in nodes):
                self.state.put(self._failed, key, None)

    def _forgive(self, members: Iterable[Member]) -> None:
        for key in (
            sorted(member_key(m.request.id, m.index) for m in members) if self._failed else ()
        ):
            self.state.put(self._failed, key, None)

    def _on_start(self, effect: MoveStarted) -> None:
        self._since[effect.number] = effect.move.since

    def _on_advance(self, effect: MoveAdvanced) -> None:
        self._since.pop(effect.number, None)
