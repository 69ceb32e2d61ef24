"""Replays one pool's decisions against the committed state, and makes their events."""

from __future__ import annotations

from typing import assert_never

from moorage.model import checker, evictions, homes, lifecycle, minimums, room, shares, updates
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
from moorage.model.cluster_state import ClusterState
from moorage.model.effects import RequestAdmitted
from moorage.model.entities import Awaiting, Member, Node, Pin, Request, Spec
from moorage.model.plain_json import Json, encoded
from moorage.model.tables import PlanStep, member_key
from moorage.model.vacancy import is_stray
from moorage.model.wire import DECISION_VERSION, Decision, Refusal
from moorage.validation import events
from moorage.validation.notices import Notices
from moorage.validation.objection import Objection
from moorage.validation.owners import Owners
from moorage.validation.writes import Writes


class Validator:
    def __init__(self, state: ClusterState) -> None:
        self.state, self._owners = state, Owners(state)
        self._start_afresh()

    def replay(self, decision: Decision) -> list[bytes] | Refusal:
        """Apply all of a decision and return its events, or apply none of it and say why."""
        state, ref = self.state, decision.ref
        texts: list[bytes] = []
        seq, clock_before = state.seq, state.clock
        if decision.clock != clock_before:  # else its requests share the float that is there
            state.clock = decision.clock
        self._is_current = decision.version >= DECISION_VERSION
        by, step = decision.by, 1 if seq or not is_stray(decision) else 0
        try:
            for change in decision.changes:
                if event := self._check_and_apply(change):
                    seq += step
                    event["pool"], event["seq"] = decision.pool, seq
                    if ref is not None:
                        event["ref"], ref = ref, None
                    event["at"] = decision.clock  # `events.untimed` cuts off from here
                    if by:
                        event["by"] = by.name
                        if by.tenant:
                            event["by_tenant"] = by.tenant
                    if "tenant" not in event:
                        self._owners.name_tenant(event, by, is_first=not texts)
                    texts.append(encoded(event))
            if self._has_more_to_check:
                self._check_end(decision)
        except Objection as objection:
            refusal = Refusal(*objection.args)
        except Exception as error:  # a proposal that makes no sense must not stop the pool
            refusal = Refusal("", f"the proposal does not match the pool's state: {error!r}")
        else:
            state.seq = seq
            if self._owners.is_in_use:
                self._owners.clear()
            state.settle()
            return texts
        state.rewind()
        state.settle()
        state.clock = clock_before
        self._start_afresh()
        return refusal

    def _start_afresh(self) -> None:
        self._notices, self._writes = Notices(self.state), Writes(self.state)
        self._owners.clear()
        self._has_more_to_check = False
        self._gangs: dict[Request, int] = {}
        """How many members each must have when the decision ends."""
        self._due: list[Member] = []
        """Those whose minimum counts must hold by then."""
        self._moves_to_end: list[int] = []
        """Those of members that have been stopped."""
        self._evicted: list[Spec] = []
        """Of each member that has been evicted for a start that is still to come."""
        self._broken: dict[Request, int] = {}
        """Those that run `together` and have lost a member, and the generation at that time."""
        self._starting: Request | None = None
        """The last to start under a quota. What is reserved was weighed for its first member."""

    def _check_and_apply(self, change: Change) -> Json | None:
        state = self.state
        match change:  # the commonest first, and by a guard, which takes a third of the time
            case _ if type(change) is Admit:
                if change.id in state.requests:
                    raise Objection(change.id, "the id is in use")
                state.admit(change)
                return None
            case _ if type(change) is Start:
                return self._start(change)
            case Stop():
                return self._stop(change)
            case Emit():
                return self._notices.checked(change.event)
            case Put():
                self._has_more_to_check |= self._writes.check(change)
                self._owners.note_write(change)
                if self._evicted and change.table == state.tables.steps.name and change.row:
                    self._note_step(state.tables.steps.typed(change.row))
            case SetNode():
                self._check_node(change)
            case Adopt():
                return self._adopt(change)
            case Drop():
                return self._drop(change)
            case Halt():
                self._able_to(change.id, change.index, "stop", "waiting")
            case Resume():
                self._resume(change)
            case StartMove():
                return self._start_move(change)
            case AdvanceMove():
                return self._advance_move(change)
            case Respec():
                self._respec(change)
                return None
            case Recall():
                if change.index not in state.requests[change.id].pins:
                    raise Objection(change.id, f"member {change.index} is not pinned")
            case Shift():
                raise Objection(change.id, "a member can move only by a move that is announced")
            case _:
                assert_never(change)
        state.apply(change)
        return None

    def _check_end(self, decision: Decision) -> None:
        if self._evicted:
            raise Objection("", "work would be evicted, and nothing with the right to it started")
        while self._broken:
            request, generation = self._broken.popitem()
            left = sum(each.generation <= generation for each in request.members.values())
            if 0 < left < request.spec.min_count:
                raise Objection(request.id, "fewer than its min_count would be left running")
        for request, least in self._gangs.items():
            if len(request.members) < least:
                raise Objection(request.id, f"fewer than {least} members would start together")
        for member in self._due:
            if member in member.node.members and (rule := checker.unmet(member)):
                detail = f"{member.name} on {member.node.id} would lack {rule.describe()}"
                raise Objection(member.request.id, detail)
        while self._moves_to_end:
            if str(number := self._moves_to_end.pop()) in self.state.tables.moves:
                raise Objection("", f"move {number} would outlast its member")
        self._notices.check_end()
        self._writes.check_end(decision.changes, self._is_current)
        self._gangs.clear()
        self._due.clear()
        self._has_more_to_check = False

    def _check_node(self, change: SetNode) -> None:
        node = self.state.nodes.get(change.id)
        if change.fields is None:
            if node and node.members:
                raise Objection(change.id, "the node is not empty")
            self._writes.note_removed(change.id)
            self._has_more_to_check = True
        elif change.fields["slot"] != (node.slot if node else self.state.spare_slot()):
            raise Objection(change.id, "the node would take the wrong slot")

    def _start(self, change: Start) -> Json:
        state, request_id = self.state, change.id
        request, node = state.requests[request_id], state.nodes[change.node]
        if not request.waiting or request.waiting[0] != change.index:  # it is nearly always first
            self._able_to(request_id, change.index, "placed")
        spec = request.spec
        if (
            request.pins
            and (pin := request.pins.get(change.index))
            and pin != Pin(node.id, Awaiting.ROOM)
        ):
            raise Objection(
                request_id, f"it may not start on {node.id}: it is pinned to {pin.node}"
            )
        if not node.open:
            raise Objection(request_id, f"{node.id} takes no new work")
        if detail := room.misfit(spec, node, change.grant):
            raise Objection(request_id, detail)
        if state.tables.reservations:
            self._writes.check_start(request)
        if state.tables.tenants:
            is_first, self._starting = request is not self._starting, request
            if over := shares.overdrafts_to_start(state, request, 1, minds_reserved=is_first):
                raise Objection(request_id, str(over[0]))
        if spec.counted_in or spec.rules or node.taints or node.physical:
            after = self._due[0].generation - 1 if self._due else state.generation
            self._object(request, node, checker.objection(spec, node, after=after))
        if state.tables.stopping and (detail := homes.stop_in_the_way_on(state, spec, node)):
            raise Objection(request_id, detail)
        if self._evicted and evictions.justifies(
            state, evictions.claim_of(state, request), self._evicted
        ):
            self._evicted = []
        if spec.min_count > 1 and not request.members and self._is_current:
            self._gangs[request], self._has_more_to_check = request.need(), True
        member = state.start(change)
        if spec.depends_on:
            self._due.append(member)
            self._has_more_to_check = True
        event = events.placed(member, state.tables.definitions)
        if member.node.facts:
            event |= events.rights(member, shares.terms_of(state, spec.tenant))
            event |= events.kept_terms(member)
        if state.tables.homes or self._owners.is_in_use:
            self._owners.name_last_node(event, member)
        return event

    def _adopt(self, change: Adopt) -> Json:
        request = self._able_to(change.id, change.index, "placed")
        last = self.state.journal[-1] if self.state.journal else None
        is_new = isinstance(last, RequestAdmitted) and last.request is request
        is_known_to_run = change.was_found or (is_new and request.spec.count == 1)
        if not is_known_to_run or self.state.nodes[change.node].down:
            raise Objection(change.id, "only a new request can be adopted, on a node that is up")
        member = self.state.start(change)
        event = events.placed(member, {}) | {"adopted": True}
        if member.node.facts:
            event |= events.kept_terms(member)
        self._owners.name_last_node(event, member)
        return event

    def _drop(self, change: Drop) -> Json | None:
        event = None
        self._owners.note_end(self.state.requests[change.id])
        if change.index is not None:
            request = self._able_to(change.id, change.index, "released", "waiting", "stopped")
            if change.event and (home := homes.home_of(self.state, request, change.index)):
                event = events.dropped(change, home)
        self.state.apply(change)
        return event

    def _resume(self, change: Resume) -> None:
        request = self.state.requests[change.id]
        is_new = request.phase(change.index) == "gone" and 0 <= change.index < request.spec.count
        self._able_to(change.id, change.index, "scale" if is_new else "start")

    def _stop(self, change: Stop) -> Json:
        member = self.state.requests[change.id].members[change.index]
        if change.event == "lost" and (member.target or not member.node.down):
            raise Objection(change.id, f"{member.name} may still be running")
        if change.event in ("lost", "evicted") and not change.then:
            self._note_loss(member, is_evicted=change.event == "evicted")
        facts = member.request.spec.terms.facts
        if facts and facts.volumes and change.event in lifecycle.STILL_RUNS_AFTER:
            stops = self.state.tables.stopping.get(member_key(change.id, change.index), ())
            held = {stop.node for stop in stops if stop.volumes == facts.volumes}
            if member.node.facts and not member.node.down and member.node.id not in held:
                raise Objection(change.id, "its volumes would be free before it has stopped")
        if change.details and not change.details.keys() <= events.STOP_DETAILS:
            raise Objection(change.id, f"{change.event} has no such fields")
        if member.target:
            self._moves_to_end.append(member.move)
            self._has_more_to_check = True
        self._owners.note_end(member.request)
        self.state.stop(change)
        return events.stopped(member, change)

    def _note_step(self, step: PlanStep) -> None:
        """A member that must leave a node may evict as a start would, if its drain says so."""
        state = self.state
        member, drain = state.member(step.id, step.index), state.tables.drains.get(step.source)
        is_leaving = drain and drain.evict and member and member.node.id == step.source
        spec = state.requests[step.id].spec
        if is_leaving and evictions.justifies(state, evictions.Claim(spec, 0), self._evicted):
            self._evicted = []

    def _note_loss(self, member: Member, is_evicted: bool) -> None:
        request, spec = member.request, member.request.spec
        is_taken_along = request in self._broken and len(request.members) < spec.min_count
        if is_evicted and not is_taken_along and (not spec.evictable or member.target):
            raise Objection(request.id, f"{member.name} may not be evicted")
        if is_evicted and (not is_taken_along or spec in self._evicted):
            self._evicted.append(spec)
        if spec.terms.together:
            self._broken[request] = self.state.generation
        self._has_more_to_check = True

    def _object(self, request: Request, node: Node, detail: str | None) -> None:
        if detail and (self._is_current or detail != room.oversize(request.spec, node)):
            raise Objection(request.id, detail)

    def _start_move(self, change: StartMove) -> Json:
        state = self.state
        member, node = state.requests[change.id].members[change.index], state.nodes[change.node]
        if change.number != state.moves + 1:
            raise Objection(change.id, f"move {state.moves + 1} is next, not {change.number}")
        self._object(member.request, node, checker.move_objection(member, node, change.grant))
        self._object(member.request, node, checker.too_many_moving(member.request))
        self._writes.check_reserved_room_is_held(member.request)
        at_stake = minimums.stakes(member, node)
        state.apply(change)
        if at_stake and minimums.moves_to_mend(state, at_stake, change.later) is None:
            raise Objection(change.id, f"moving {member.name} would leave a minimum count unmet")
        if change.reasons and not change.reasons.keys() <= events.MOVE_REASONS:
            raise Objection(change.id, "a move's reasons would rewrite its event")
        event = events.move_started(member, change.number, state.tables.moves[str(change.number)])
        return event | change.reasons if change.reasons else event

    def _advance_move(self, change: AdvanceMove) -> Json | None:
        move = self.state.tables.moves[str(change.number)]
        if (move.id, move.index) != (change.id, change.index):
            raise Objection(change.id, f"move {change.number} is another member's")
        self.state.apply(change)
        return events.move_advanced(move, change)

    def _respec(self, change: Respec) -> None:
        state = self.state
        request, spec = state.requests[change.id], state.spec(change.spec)
        if _fixed(spec) != _fixed(request.spec):
            raise Objection(change.id, "a request keeps its tenant, cores and devices")
        if any(request.phase(index) != "gone" for index in range(spec.count, request.spec.count)):
            raise Objection(change.id, "it would have members beyond its count")
        if change.is_fact:
            self._notices.expect_resized(request, spec)
            self._has_more_to_check = True
            state.apply(change)
            return
        if room.growth(request, spec):
            self._writes.check_start(request)
        self._notices.expect_resized(request, spec)
        self._has_more_to_check = True
        if over := shares.overdrafts_to_resize(state, request, spec):
            raise Objection(change.id, str(over[0]))
        lack = room.lack_to_resize if self._is_current else room.lack_of_room_to_grow
        if detail := lack(request, spec) or updates.respec(state, change):
            raise Objection(change.id, detail)

    def _able_to(
        self, request_id: str, index: int, trigger: lifecycle.Trigger, *only_from: lifecycle.Phase
    ) -> Request:
        request = self.state.requests[request_id]
        phase = request.phase(index)
        if (phase, trigger) not in lifecycle.TRANSITIONS or (only_from and phase not in only_from):
            wanted = "stopped" if trigger == "start" else "waiting"
            raise Objection(request_id, f"member {index} is not {wanted}")
        return request


def _fixed(spec: Spec) -> tuple[object, ...]:
    return spec.tenant, spec.cores, spec.claims
