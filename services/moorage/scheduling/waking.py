"""Learns from each change in the state which waiting requests it may have let in."""

from __future__ import annotations

from moorage.model.effects import (
    MemberRecalled,
    MemberResumed,
    MemberStarted,
    MemberStopped,
    MoveAdvanced,
    MoveStarted,
    NodeChanged,
    SpecChanged,
    WaitingDropped,
)
from moorage.model.entities import Node, Request, Spec
from moorage.model.holds import node_of
from moorage.model.tables import Home, Overdue, Room, UnconfirmedStop
from moorage.model.watch import Watch
from moorage.scheduling import capacity
from moorage.scheduling.headroom.admission import Admission
from moorage.scheduling.holding import Rooms
from moorage.scheduling.line import Line, WakeOn
from moorage.scheduling.pins import Pins
from moorage.scheduling.queue import Queue
from moorage.scheduling.reservations import Reservations
from moorage.search.kernels.layout import OPEN
from moorage.search.selector import NodeSelector


class Waking:
    """The queue and the pinned members, kept in step. `Scheduler` gives them their turns."""

    def __init__(self, selector: NodeSelector, watch: Watch, at_rest: bool = False) -> None:
        """With `at_rest`, no waiting request is tried until something changes."""
        state = self._state = selector.state
        self.selector, self._watch = selector, watch
        self.has_work = bool(state.pending) and not at_rest
        self.queue = Queue(selector.columns, state.pending, self._guess if at_rest else None)
        self.admission = Admission(selector, at_rest)
        self.reservations = Reservations(selector, watch, self.queue, self.admission.is_short)
        self._pins = Pins(state, at_rest)
        self._freed: dict[Node, None] = {}
        self._started: dict[Request, int] = {}
        self._left_waiting: dict[Request, None] = {}
        self._eased: set[str | None] = set()
        """Tenants whose quota may have gained room since the last round. None stands for all."""
        self._barred: dict[Spec, None] = {}
        """Those that were kept out of a domain for the sake of a holder's rules."""

        lines, pending = self.queue.lines, state.pending
        watch.on(MemberStarted, self._on_start, when=lines)
        watch.on(MemberStarted, self._on_start_near_pinned, when=state.pinned)
        watch.on(WaitingDropped, self._on_drop)
        watch.on(MemberStopped, self._on_stop, when=pending)
        watch.on(MemberRecalled, self._on_recall)
        watch.on(MemberResumed, self._on_resume)
        watch.on_row(state.tables.homes, self._on_home)
        watch.on_row(state.tables.stopping, self._on_stop_confirmed)
        watch.on(SpecChanged, self._on_spec, when=pending)
        watch.on(NodeChanged, self._on_node, when=pending)
        watch.on(MoveStarted, self._on_move_start, when=pending)
        watch.on(MoveAdvanced, self._on_move_end, when=pending)
        watch.on_row(state.tables.holds, self._on_hold)
        watch.on_row(state.tables.tenants, lambda *_: self._note_quota(None))
        watch.on_row(state.tables.overdue, self._on_overdue)
        watch.on_row(state.tables.reservations, self._on_reservation)
        watch.on_row(state.tables.resizes, self._on_resize)
        watch.on_row(state.tables.settings, self._on_setting)
        watch.on_row(state.tables.tenants, self._on_tenant)

    def _wake_on(self, line: Line) -> WakeOn:
        """What could help a line that has just failed to start."""
        if (guess := self._guess(line)) is not WakeOn.ROOM_OR_RULES:
            return guess
        copies, verdicts, _ = self.selector.survey(line.spec)
        if not copies.any():
            return WakeOn.ROOM
        passing = (verdicts >= 0) & (self.selector.columns.values[OPEN] > 0)
        return guess if line.spec.wakes_on_arrivals or passing.any() else WakeOn.RULES

    def _guess(self, line: Line) -> WakeOn:
        """The same without reading the nodes, erring towards needless tries."""
        spec = line.spec
        if self._state.tables.tenants and not line.is_within_quota(self._state):
            return WakeOn.QUOTA
        is_ruled = spec.rules or spec.counted_in or self.selector.columns.taints
        if not is_ruled or capacity.fits_nowhere(self.selector, spec):
            return WakeOn.ROOM
        return WakeOn.ROOM_OR_RULES

    def _catch_up(self) -> None:
        """Bring the queue up to date with the state."""
        self._watch.deliver()
        if started := self._started:
            total = sum(started.values())
            for request in started:
                self.queue.note_start(request.spec, total)
                if request in self.queue:
                    self._requeue(request, activate=bool(request.spec.minimums))
            started.clear()

    def _requeue(self, request: Request, activate: bool) -> None:
        self.queue.update(request, activate)
        if request.unplaced():
            self._left_waiting[request] = None
        else:
            self._left_waiting.pop(request, None)

    def _on_start(self, effect: MemberStarted) -> None:
        member = effect.member
        self._started[member.request] = self._started.get(member.request, 0) + 1
        if member.ends and member.node.held:  # more may now end before a holder could start
            self._note_room(member.node)
        self.has_work = True

    def _on_start_near_pinned(self, effect: MemberStarted) -> None:
        request = effect.member.request
        if request.pins and len(request.members) <= request.spec.min_count:  # they may now go alone
            self._pins.due |= dict.fromkeys(pin.node for pin in request.pins.values())
            self.has_work = True
        if effect.member.request.spec.counted_in:
            self._pins.note_tags()
            self.has_work |= bool(self._pins.due)

    def _on_drop(self, effect: WaitingDropped) -> None:
        if not effect.request.unplaced():
            self._left_waiting.pop(effect.request, None)
        self._pins.due |= dict.fromkeys(pin.node for pin in effect.request.pins.values())
        self.queue.update(effect.request)
        self.has_work = True

    def _on_stop(self, effect: MemberStopped) -> None:
        request = effect.member.request
        self._note_room(effect.member.node)
        self._note_stop(request.spec)
        if effect.waits_again:
            self._requeue(request, activate=True)
        elif request.waiting:
            self.queue.update(request)  # its `min_count` may bind again

    def _on_recall(self, effect: MemberRecalled) -> None:
        self._pins.due[effect.pin.node] = None
        self._on_resume(effect)

    def _on_resume(self, effect: MemberResumed | MemberRecalled) -> None:
        self._requeue(effect.request, activate=True)
        if pin := effect.request.pins.get(effect.index):
            self._pins.due[pin.node] = None
        self.has_work = True

    def _on_home(self, _: str, before: Home | None) -> None:
        state = self._state
        if before and before.room and state.pending and (node := state.nodes.get(before.node)):
            self._note_room(node)
            self._note_quota(before.tenant)

    def _on_stop_confirmed(self, _: str, before: list[UnconfirmedStop] | None) -> None:
        tags = {volume.name for stop in before or () for volume in stop.volumes}
        for spec in self._state.tag_counts.carriers_of_any(tags):
            self.queue.activate(list(self.queue.lines_of(spec)))
            self._pins.note_tags()
            self.has_work = True

    def _on_spec(self, effect: SpecChanged) -> None:
        request = effect.request
        for member in request.members.values():
            self._note_room(member.node, member.destination)
        self._pins.due |= dict.fromkeys(pin.node for pin in request.pins.values())
        self.queue.update(request, activate=True)
        self._note_stop(effect.before)
        self._note_stop(request.spec)
        self.has_work = True

    def _on_node(self, effect: NodeChanged) -> None:
        before, after = effect.before, effect.after
        is_relabelled = bool(
            before and after and any(before.get(n) != after.get(n) for n in ("labels", "facts"))
        )
        self.queue.note_node(effect.node, is_relabelled)
        self._pins.note_tags()
        self.has_work = True
        if after:
            self._note_room(effect.node)

    def _on_move_start(self, effect: MoveStarted) -> None:
        self._note_stop(effect.member.request.spec)  # its tags now count elsewhere too
        self.has_work = True

    def _on_move_end(self, effect: MoveAdvanced) -> None:
        if effect.has_ended:
            move, nodes = effect.move, self._state.nodes
            # A `prune` removes a node in the decision that ends the moves to it.
            self._note_room(*filter(None, map(nodes.get, (move.source, move.to))))
            if request := self._state.requests.get(move.id):
                self._note_stop(request.spec)

    def _on_hold(self, key: str, before: Room | None) -> None:
        state = self._state
        now = state.tables.holds.get(key, {})
        has_shrunk = before and any(amount > now.get(name, 0) for name, amount in before.items())
        if has_shrunk and state.pending and (node := state.nodes.get(node_of(key))):
            self._note_room(node)

    def _on_tenant(self, *_: object) -> None:
        """Under headroom, a guarantee decides whether its work may use the spare room."""
        if self._state.settings.headroom and self._state.pending:
            self._note_room(*self._state.nodes.values())

    def _on_setting(self, name: str, _: object) -> None:
        if name == "headroom":
            self._note_room(*self._state.nodes.values())

    def _on_resize(self, request_id: str, _: object) -> None:
        if request := self._state.requests.get(request_id):
            self._note_quota(request.spec.tenant)

    def _on_overdue(self, request_id: str, before: Overdue | None) -> None:
        tables = self._state.tables
        if before and tables.tenants and request_id not in tables.overdue:
            self._note_quota(before.tenant)

    def _on_reservation(self, _: str, before: Rooms | None) -> None:
        if before and self._barred:
            barred, self._barred = self._barred, {}
            self.queue.activate([line for spec in barred for line in self.queue.lines_of(spec)])
            self._pins.note_tags()
            self.has_work = True

    def _note_quota(self, tenant: str | None) -> None:
        self._eased.add(tenant)
        self.queue.note_tenant(tenant)
        self.queue.note_quota_of_partners()
        self._pins.note_quota(tenant)
        self.has_work = True

    def _note_stop(self, spec: Spec) -> None:
        self.queue.note_stop(spec)
        if self._state.tables.overdue:
            self._eased.add(spec.tenant)
        if self._state.pinned:
            self._pins.note_quota(spec.tenant)
            if spec.counted_in or spec.reads:
                self._pins.note_tags()

    def _note_room(self, *nodes: Node) -> None:
        for node in nodes:
            self._freed[node] = None
            if self._state.pinned:
                self._pins.due[node.id] = None
        self.has_work = True
