"""The state of one pool. It changes only through `apply`, and every change can be undone.

Placement and validation each keep a copy: one applies what it decides, the other what it has
checked. The state records; it does not judge.
"""

from __future__ import annotations

from typing import Self, assert_never, cast

from msgspec import convert
from msgspec.structs import replace

from moorage.model import holds, indexes, lifecycle
from moorage.model.changes import (
    Admit,
    Adopt,
    AdvanceMove,
    Change,
    Drop,
    Emit,
    Halt,
    Put,
    Recall,
    Respec,
    Resume,
    SetNode,
    Shift,
    Start,
    StartMove,
    Stop,
)
from moorage.model.effects import (
    Effect,
    MemberRecalled,
    MemberResumed,
    MemberShifted,
    MemberStarted,
    MemberStopped,
    MoveAdvanced,
    MoveStarted,
    NodeChanged,
    RequestAdmitted,
    RowWritten,
    SpecChanged,
    WaitingDropped,
)
from moorage.model.entities import Awaiting, Member, Node, Pin, Request, Spec
from moorage.model.few import plus
from moorage.model.indexed_state import IndexedState
from moorage.model.indexes import Indexes
from moorage.model.moves import TRANSITIONS, Move
from moorage.model.principals import sender_of
from moorage.model.settings import Settings
from moorage.model.tables import Home, Room, Row, Table, TenantTerms, UnconfirmedStop, member_key


class ClusterState(IndexedState):
    def __init__(self, pool: str) -> None:
        super().__init__(pool)
        self.changes: list[Change] = []
        """Those made since the store last took note."""
        self.journal: list[Effect | None] = []
        """What each change since the last `settle` did."""
        self.pressed_nodes: dict[Node, None] = {}
        """Those of `touched_nodes` whose `pressure` was written."""

    def apply(self, change: Change) -> None:
        """Make any change. The commonest have methods of their own, which save a step."""
        match change:
            case Start() | Adopt():
                self.start(change)
            case Admit():
                self.admit(change)
            case Stop():
                self.stop(change)
            case Emit():
                self._record(change, None)
            case Shift():
                self._record(change, self._shift(change))
            case Put():
                table = self.tables.by_name[change.table]
                row = None if change.row is None else table.typed(change.row)
                self._record(change, self._write(table, change.key, row))
            case SetNode():
                self._record(change, self._set_node(change))
            case Drop() | Halt():
                self._record(change, self._drop(change))
            case Resume():
                self._record(change, self._resume(change))
            case StartMove():
                self._record(change, self._start_move(change))
            case AdvanceMove():
                self._record(change, self._advance_move(change))
            case Respec():
                request, spec = self.requests[change.id], self.spec(change.spec)
                self._record(change, self._respec(request, spec, change.meta, change.is_fact))
            case Recall():
                self._record(change, self._recall(change))
            case _:
                assert_never(change)

    def admit(self, change: Admit) -> Request:
        spec, request_id = self.specs.get(change.spec) or self.spec(change.spec), change.id
        self.admitted += 1
        asked = change.asked or spec.text
        request = Request(request_id, spec, asked, change.meta, self.admitted, self.clock)
        self.requests[request_id], spec.requests = request, plus(spec.requests, request)
        self.members_of[spec.tenant] = self.members_of.get(spec.tenant, 0) + spec.count
        self.count_waiting(request, spec.count)
        arrivals, size = self.tables.arrivals, spec.terms.size
        before = arrivals.get(size)
        arrivals[size] = (before or 0) + spec.count
        self.journal.append(RequestAdmitted(request, before))
        self.changes.append(change)
        return request

    def start(self, change: Start | Adopt) -> Member:
        request, index = self.requests[change.id], change.index
        member = Member(request, index, self.nodes[change.node], self.generation + 1, change.grant)
        pin = request.pins.get(index) if request.pins else None
        if runs_for := request.spec.terms.runs_for:
            member.ends = self.clock + runs_for
        self.journal.append(MemberStarted(member, request.waiting, request.served, pin))
        self.changes.append(change)
        self.generation += 1
        request.served = self.clock
        if pin:
            self.set_pin(request, index, None)
        elif request.spec.count == 1:
            request.waiting = ()
        else:
            request.waiting = indexes.toggled(request.waiting, index)
        self.count_waiting(request, -1)
        self.seat(member)
        return member

    def stop(self, change: Stop) -> None:
        request, index = self.requests[change.id], change.index
        member, waiting = request.members[index], request.waiting
        phase = lifecycle.TRANSITIONS["running", change.then or change.event]
        again, since, served = phase == "waiting", request.since, request.served
        self.journal.append(
            MemberStopped(member, change.event, again, waiting, since, served, request.stopped)
        )
        self.changes.append(change)
        self.unseat(member)
        if again:
            if not request.unplaced():
                request.since = request.served = self.clock
            if awaiting := self._awaited_after(change, member):
                self.set_pin(request, index, Pin(member.node.id, awaiting))
            else:
                waiting = indexes.toggled(waiting, index)
            self.count_waiting(request, 1)
        elif phase == "stopped":
            request.stopped = indexes.toggled(request.stopped, index)
        self.touched_tenants[request.spec.tenant] = None
        self._set_waiting(request, waiting)

    def put(self, table: Table[Row], key: str, row: Row | None) -> None:
        """Write a row, or delete it if there is one."""
        if row is not None or key in table:
            self._record(Put(table.name, key, row), self._write(table, key, row))

    def emit(self, kind: str, /, **fields: object) -> None:
        self._record(Emit({"type": kind, **fields}), None)

    def trial(self) -> Trial:
        """`with state.trial():` undoes, on leaving, all that was changed inside."""
        return Trial(self)

    def mark(self) -> int:
        return len(self.journal)

    def rewind(self, mark: int = 0) -> None:
        """Undo the changes made since `mark`."""
        while len(self.journal) > mark:
            self.changes.pop()
            if effect := self.journal.pop():
                self._undo(effect)

    def settle(self) -> None:
        """Make the changes so far final."""
        self.journal.clear()
        if self._unused:
            self.drop_unused_specs()

    def forget_changes(self) -> None:
        """For a copy that neither a search nor a store follows."""
        self.changes.clear()
        self.touched_nodes.clear()
        self.pressed_nodes.clear()
        self.described_nodes.clear()
        self.touched_tenants.clear()
        self.tag_counts.touched.clear()
        self.tag_counts.touched_specs.clear()

    def _record(self, change: Change, effect: Effect | None) -> None:
        self.journal.append(effect)
        self.changes.append(change)

    def _undo(self, effect: Effect) -> None:
        match effect:
            case MemberShifted():
                self.set_location(effect.member, effect.node_before, effect.grant_before)
            case MemberStarted():
                self._undo_start(effect)
            case MemberStopped():
                self._undo_stop(effect)
            case RowWritten():
                self._write(effect.table, effect.key, effect.before)
            case NodeChanged():
                self._describe(effect.node, effect.before)
            case RequestAdmitted():
                self._undo_admit(effect)
            case WaitingDropped():
                self._undo_drop(effect)
            case MemberResumed():
                self._undo_resume(effect)
            case MemberRecalled():
                self.set_pin(effect.request, effect.index, effect.pin)
                effect.request.waiting = effect.waiting_before
            case MoveStarted():
                del self.tables.moves[str(effect.number)]
                self.moves = effect.number - 1
                self.set_location(effect.member, effect.member.node, effect.member.grant)
            case MoveAdvanced():
                self._undo_advance(effect)
            case SpecChanged():
                self._respec(effect.request, effect.before, effect.meta_before)
            case _:
                assert_never(effect)

    def _write(self, table: Table[Row], key: str, row: Row | None) -> RowWritten:
        before = table.get(key)
        if table is self.tables.settings:
            named = {
                name: value for name, value in (table | {key: row}).items() if value is not None
            }
            self.settings = convert(named, Settings)
        elif table is self.tables.holds:
            self._hold(holds.node_of(key), cast("Room | None", before), cast("Room | None", row))
        elif table is self.tables.tenants:
            self.touched_tenants |= dict.fromkeys(self.tenants.lineage(key))  # it may leave them
            self.tenants.set_terms(key, cast("TenantTerms | None", row))
        elif table is self.tables.once and (sender := sender_of(key)):
            if count := self.keys_of.pop(sender, 0) + (row is not None) - (before is not None):
                self.keys_of[sender] = count
        elif table is self.tables.stopping:
            self._index_stops(key, cast("list[UnconfirmedStop] | None", before), -1)
            self._index_stops(key, cast("list[UnconfirmedStop] | None", row), 1)
        elif table is self.tables.pressure and key in self.nodes:
            self.touched_nodes[self.nodes[key]] = self.pressed_nodes[self.nodes[key]] = None
        elif table is self.tables.homes:
            self._keep(key, cast("Home | None", before), -1)
            self._keep(key, cast("Home | None", row), 1)
        if row is None:
            table.pop(key, None)
        else:
            table[key] = row
        return RowWritten(table, key, before)

    def _hold(self, node_id: str, before: Room | None, after: Room | None) -> None:
        self.held_nodes[node_id] += (after is not None) - (before is not None)
        if not self.held_nodes[node_id]:
            del self.held_nodes[node_id]
        if node := self.nodes.get(node_id):  # a node may be removed before its holds are
            node.hold(before or {}, -1)
            node.hold(after or {}, 1)
            self.touched_nodes[node] = None

    def _set_node(self, change: SetNode) -> NodeChanged:
        if node := self.nodes.get(change.id):
            effect = NodeChanged(node, node.fields, change.fields)
        elif change.fields is None:
            raise KeyError(change.id)
        else:
            effect = NodeChanged(Node(change.id, change.fields), None, change.fields)
        self._describe(effect.node, change.fields)
        return effect

    def _undo_admit(self, effect: RequestAdmitted) -> None:
        request = effect.request
        self.admitted -= 1
        self._write(self.tables.arrivals, request.spec.size, effect.arrivals_before)
        self._set_waiting(request, ())
        self.count_waiting(request, -request.spec.count)

    def _drop(self, change: Drop | Halt) -> WaitingDropped:
        request, index = self.requests[change.id], change.index
        waiting, stopped, before = request.waiting, request.stopped, request.unplaced()
        left: Indexes
        if index is None:
            pins, left = dict(request.pins), ()
        elif index in request.pins:
            pins, left = {index: request.pins[index]}, waiting
        elif stopped and indexes.holds(stopped, index):
            pins, left, request.stopped = {}, waiting, indexes.toggled(stopped, index)
        else:
            pins, left = {}, indexes.toggled(waiting, index)
        if isinstance(change, Halt):
            request.stopped = indexes.toggled(stopped, change.index)
        for each in pins:
            self.set_pin(request, each, None)
        self._set_waiting(request, left)
        self.count_waiting(request, request.unplaced() - before)
        return WaitingDropped(request, waiting, pins, stopped)

    def _undo_drop(self, effect: WaitingDropped) -> None:
        request, before = effect.request, effect.request.unplaced()
        request.stopped = effect.stopped_before
        for index, pin in effect.pins.items():
            self.set_pin(request, index, pin)
        self._set_waiting(request, effect.waiting_before)
        self.count_waiting(request, request.unplaced() - before)

    def _resume(self, change: Resume) -> MemberResumed:
        request, index = self.requests[change.id], change.index
        effect = MemberResumed(
            request, index, request.waiting, request.stopped, request.since, request.served
        )
        if indexes.holds(request.stopped, index):
            request.stopped = indexes.toggled(request.stopped, index)
        if not (request.waiting or request.pins):
            request.since = request.served = self.clock
        if unconfirmed := self.tables.stopping.get(member_key(request.id, index)):
            self.set_pin(request, index, Pin(unconfirmed[0].node, Awaiting.STOP))
        else:
            self._wait_for_room(request, index, None)
        self.count_waiting(request, 1)
        return effect

    def _undo_resume(self, effect: MemberResumed) -> None:
        request = effect.request
        if request.pins:
            self.set_pin(request, effect.index, None)
        request.waiting, request.stopped = effect.waiting_before, effect.stopped_before
        request.since, request.served = effect.since_before, effect.served_before
        self.count_waiting(request, -1)

    def _wait_for_room(self, request: Request, index: int, last_node: str | None) -> None:
        """On the node where it last ran if it has storage there or cannot move, else anywhere.

        On a silent node it may have been started by hand, so a writer waits for that node too.
        """
        home, facts = self.tables.homes.get(member_key(request.id, index)), request.spec.terms.facts
        node_id = home.node if home else last_node
        node = self.nodes.get(node_id or "")
        is_unseen = node and node.fields.get("silent") and not node.down and facts and facts.writes
        if node_id and (
            not request.spec.terms.starts_anywhere or (home and home.room) or is_unseen
        ):
            self.set_pin(request, index, Pin(node_id, Awaiting.ROOM))
        else:
            self.set_pin(request, index, None)
            request.waiting = indexes.toggled(request.waiting, index)

    def _undo_start(self, effect: MemberStarted) -> None:
        member, request = effect.member, effect.member.request
        self.unseat(member)
        self.generation -= 1
        request.waiting, request.served = effect.waiting_before, effect.served_before
        if effect.pin:
            self.set_pin(request, member.index, effect.pin)
        self.count_waiting(request, 1)

    def _awaited_after(self, stop: Stop, member: Member) -> Awaiting | None:
        """What keeps a member that waits again from starting anywhere."""
        if stop.event == "start_failed" or stop.then == "restart":
            return Awaiting.BACK_OFF
        if stop.event == "evicted" and member.node.id in self.tables.agents:
            return Awaiting.STOP
        return None if member.request.spec.terms.starts_anywhere else Awaiting.ROOM

    def _undo_stop(self, effect: MemberStopped) -> None:
        member, request = effect.member, effect.member.request
        request.since, request.served = effect.since_before, effect.served_before
        request.stopped = effect.stopped_before
        if request.pins:
            self.set_pin(request, member.index, None)
        self.seat(member)
        self._set_waiting(request, effect.waiting_before)
        self.count_waiting(request, -effect.waits_again)

    def _recall(self, change: Recall) -> MemberRecalled:
        request, index = self.requests[change.id], change.index
        effect = MemberRecalled(request, index, request.pins[index], request.waiting)
        self._wait_for_room(request, index, effect.pin.node)
        return effect

    def _shift(self, change: Shift) -> MemberShifted:
        member = self.requests[change.id].members[change.index]
        effect = MemberShifted(member, member.node, member.grant)
        self.set_location(member, self.nodes[change.node], change.grant)
        return effect

    def _respec(
        self, request: Request, spec: Spec, meta: str | None, is_fact: bool = False
    ) -> SpecChanged:
        effect = SpecChanged(request, request.spec, request.meta, is_fact)
        members = list(request.members.values())
        for member in members:
            self.unseat(member)
        self._leave_spec(request)
        request.spec, request.meta = spec, meta
        self.count_waiting(request, 0)
        self._join_spec(request)
        for member in members:
            self.seat(member)
        return effect

    def _start_move(self, change: StartMove) -> MoveStarted:
        member = self.requests[change.id].members[change.index]
        self.moves = change.number
        move = self.tables.moves[str(change.number)] = Move(
            change.id, change.index, member.node.id, change.node, change.grant, change.cause,
            change.step, "moving", self.clock,
        )  # fmt: skip
        self.set_location(member, member.node, member.grant, change.number)
        return MoveStarted(member, change.number, move)

    def _advance_move(self, change: AdvanceMove) -> MoveAdvanced:
        key = str(change.number)
        move = self.tables.moves[key]
        state, _, arrives = TRANSITIONS[move.state, change.event]
        member = self.member(move.id, move.index)
        grant = member.grant if member else None
        effect = MoveAdvanced(change.number, move, change.event, not state, grant)
        self._write(self.tables.moves, key, replace(move, state=state) if state else None)
        if member and not state:
            seat = member.target if member.target and arrives else member
            self.set_location(member, seat.node, seat.grant)
        return effect

    def _undo_advance(self, effect: MoveAdvanced) -> None:
        move = self.tables.moves[str(effect.number)] = effect.move
        if member := self.member(move.id, move.index):
            self.set_location(member, self.nodes[move.source], effect.grant_before, effect.number)


class Trial:
    def __init__(self, state: ClusterState) -> None:
        self._state, self._mark = state, state.mark()
        self._is_kept = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._is_kept:
            self._state.rewind(self._mark)

    def keep(self) -> None:
        """Let the changes stand after all."""
        self._is_kept = True
