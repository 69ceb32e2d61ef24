"""Keeps each request's facts true, so that no rule need be written for it to be placed safely.

Once a node reports facts, a request's `meta` says which volumes and networks it needs. From its
first start, each storage pool that it names means the storage that it was on that node.
"""

from __future__ import annotations

from msgspec.structs import replace

from moorage.model import audit, checker, commands, homes, indexes, room
from moorage.model.changes import Halt, Recall, Respec, Resume, SetNode
from moorage.model.effects import MemberStarted, MemberStopped, NodeChanged
from moorage.model.entities import Awaiting, Node, Request
from moorage.model.facts import NO_FACTS, HostFacts, WorkFacts, in_meta
from moorage.model.nodes import NodeFields
from moorage.model.tables import Home, member_key
from moorage.model.watch import Watch
from moorage.placement import work_facts
from moorage.placement.controllers.base import Controller
from moorage.placement.rejection import Rejection, known_node, known_request, require_in_range
from moorage.scheduling.violations import report_broken_rules, report_violation
from moorage.search.selector import NodeSelector

UNDEFINED = "no definition on record"


class Facts(Controller):
    """Owns `definitions`, and the `facts` of each spec."""

    def __init__(self, selector: NodeSelector, watch: Watch) -> None:
        super().__init__(selector, watch)
        watch.on(MemberStarted, self._on_start, when=self.state.hosts)
        watch.on(MemberStopped, self._on_stop, when=self.state.hosts)
        watch.on(NodeChanged, self._on_node, when=self.state.hosts)

    def observed(self, request_id: str, body: commands.Observed) -> None:
        state, request = self.state, known_request(self.state, request_id)
        node = self._whereabouts(request, body)
        booked, held = request.spec.terms.resources, body.resources or {}
        told = booked if body.booked is None else body.booked
        is_current = all(booked.get(name) == told.get(name) for name in held)
        spec = state.spec(request.spec.resized(held if is_current else {}))
        about = {"id": request_id, "index": body.index, "node": node.id}
        if any(booked.get(name) != amount for name, amount in told.items()):
            about["outdated"] = True
        state.emit("observed", **about, resources=spec.published)
        if spec.published != request.spec.published:
            self._rebook(request, spec.text, body.index)
        self.learn(request, body.index, node, body.facts, body.definition)

    def learn(
        self, request: Request, index: int, node: Node, facts: WorkFacts | None, text: str | None
    ) -> None:
        """Take in what the agent of a member's node says of it, and its definition."""
        state, key = self.state, member_key(request.id, index)
        if text is not None and state.tables.definitions.get(key) != text:
            state.put(state.tables.definitions, key, text)
        if facts is None:
            self._note_if_undefined(request)
            return
        before = _facts_of(request)
        facts = work_facts.joined(facts, in_meta(request.meta))
        if request.spec.count > 1:  # it speaks for one member of several
            facts = work_facts.joined(facts, before)
            here = facts.starts_only_here or before.starts_only_here
            tied_by = facts.tied_by or before.tied_by
            facts = replace(facts, tied_by=tied_by, starts_only_here=here, names=())
        if index not in request.members:
            facts = replace(facts, needs_to_move=())
        facts = work_facts.bound_as(facts, before)
        if facts == before and work_facts.rebound(facts, [node]) == facts:
            return
        facts = work_facts.rebound(facts, homes.nodes_of(state, request) or [node])
        sound = [member for member in request.members.values() if not checker.unmet(member)]
        self._set(request, facts)
        if any(each.scope not in node.domains for each in facts.volumes):
            self._note_open_pools(node, node.fields)
        report_broken_rules(state, sound)

    def _whereabouts(self, request: Request, body: commands.Observed) -> Node:
        state, index = self.state, body.index
        member, phase = request.members.get(index), request.phase(index)
        if member and member.generation == body.generation:
            return member.node
        if phase == "gone":
            raise Rejection("unknown", f"{request.id!r} has no member {index}")
        if body.generation is not None or body.node is None or member:
            raise Rejection("conflict", f"member {index} of {request.id!r} has moved on since")
        node, last = known_node(state, body.node), homes.last_node(state, request, index)
        if last and last != node.id:
            raise Rejection("conflict", f"{request.id!r} last ran on {last}")
        if not last and phase == "stopped":
            key = member_key(request.id, index)
            state.put(state.tables.homes, key, Home(node.id, request.spec.tenant))
        return node

    def _rebook(self, request: Request, text: str, held_by: int) -> None:
        """What a member really holds is booked, even if the room has been given to others."""
        state = self.state
        growth = room.growth(request, state.spec(text))
        for node, more in growth.items():
            require_in_range(node, tuple(more.items()))
        state.apply(Respec(request.id, text, request.meta, is_fact=True))
        for index in sorted(request.members):
            state.emit("resized", id=request.id, index=index, held_by=held_by)
        for _, member in sorted(request.members.items()):
            if over := sorted(audit.overfill(member.node).keys() & growth.get(member.node, {})):
                report_violation(state, member, f"what it really holds overfills the {over[0]}")

    def _set(self, request: Request, facts: WorkFacts) -> None:
        state, was_free = self.state, request.spec.terms.starts_anywhere
        if facts == _facts_of(request):
            return
        text = work_facts.with_facts(request.spec.fields, facts)
        state.apply(Respec(request.id, text, request.meta, is_fact=True))
        is_free = request.spec.terms.starts_anywhere
        if is_free and not was_free:
            for index, pin in sorted(request.pins.items()):
                if pin.awaiting is Awaiting.ROOM:
                    state.apply(Recall(request.id, index))
        elif was_free and not is_free:
            for index in list(indexes.each(request.waiting)):
                if homes.home_of(state, request, index):  # so that it waits for that node
                    state.apply(Halt(request.id, index))
                    state.apply(Resume(request.id, index))

    def _on_start(self, effect: MemberStarted) -> None:
        request = effect.member.request
        if request.spec.terms.facts and self.state.requests.get(request.id) is request:
            node = effect.member.node
            self._set(request, work_facts.bound_to(_facts_of(request), node))
            if any(each.scope not in node.domains for each in _facts_of(request).volumes):
                self._note_open_pools(node, node.fields)

    def _on_stop(self, effect: MemberStopped) -> None:
        """A guest that boots again takes the CPU of its new host."""
        request = effect.member.request
        if _facts_of(request).needs_to_move and self.state.requests.get(request.id) is request:
            self._set(request, replace(_facts_of(request), needs_to_move=()))

    def _on_node(self, effect: NodeChanged) -> None:
        state, node, before = self.state, effect.node, effect.before and effect.before.get("facts")
        if not effect.after or before == effect.after.get("facts"):
            return
        if not before and state.hosts.nodes.total() == 1:
            for request in sorted(state.requests.values(), key=lambda each: each.order):
                if request.meta:
                    self._read_meta(request)
                self._note_if_undefined(request)
            for each in sorted(state.nodes.values(), key=lambda each: each.slot):
                if each is not node and each.members:
                    self._note_open_pools(each, each.fields)
        self._note_open_pools(node, effect.before or node.fields)
        # Storage that is renamed under a guest is still the same. Under none, who knows.
        there = {seat.request for seat in node.members if not seat.move}
        for request in sorted(there, key=lambda each: each.order):
            if (facts := _facts_of(request)).volumes:
                self._set(request, work_facts.rebound(facts, homes.nodes_of(state, request)))

    def _note_if_undefined(self, request: Request) -> None:
        """An inventory, or an agent with no facts, gives no other host a way to start it."""
        facts = _facts_of(request)
        is_defined = request.meta or member_key(request.id, 0) in self.state.tables.definitions
        if is_defined and facts.starts_only_here == UNDEFINED:
            self._set(request, replace(facts, starts_only_here=None))
        elif (
            self.state.hosts
            and not (is_defined or request.spec.terms.facts)
            and request.was_adopted
        ):
            self._set(request, replace(facts, starts_only_here=UNDEFINED))

    def _read_meta(self, request: Request) -> None:
        """For a request that came before the pool had any facts."""
        facts = work_facts.joined(_facts_of(request), in_meta(request.meta))
        self._set(request, work_facts.rebound(facts, homes.nodes_of(self.state, request)))

    def _note_open_pools(self, node: Node, before: NodeFields) -> None:
        """A volume that is open here counts as shared until the node is known to keep it local."""
        state, facts = self.state, node.facts or NO_FACTS
        stops = (s for own in state.tables.stopping.values() for s in own if s.node == node.id)
        volumes = [volume for stop in stops for volume in stop.volumes]
        volumes += [volume for seat in node.members for volume in _facts_of(seat.request).volumes]
        was = HostFacts(before["facts"]) if "facts" in before else NO_FACTS
        was_shared = {*was.shared, *(before.get("may_share", ()) if "facts" in before else ())}
        local = (facts.local.keys() | was.local.keys()) - was_shared
        may_share = sorted({volume.pool for volume in volumes} - facts.shared.keys() - local)
        if may_share != node.fields.get("may_share", []):
            state.apply(SetNode(node.id, node.fields | {"may_share": may_share}))


def _facts_of(request: Request) -> WorkFacts:
    return request.spec.terms.facts or work_facts.NONE
