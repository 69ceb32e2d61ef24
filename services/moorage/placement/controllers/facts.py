"""Keeps each request's facts true, so that no rule need be written for it to be placed safely.

Once a node reports facts, a request's `meta` says which volumes and networks it needs. From its
first start, each storage pool that it names means the storage that it was on that node.
"""

from __future__ import annotations

from itertools import chain

from msgspec.structs import replace

from moorage.model import audit, checker, commands, homes, indexes, room
from moorage.model.changes import Halt, Recall, Respec, Resume
from moorage.model.effects import MemberStarted, MemberStopped, NodeChanged
from moorage.model.entities import Awaiting, Node, Pin, Request
from moorage.model.facts import WorkFacts
from moorage.model.tables import Home, member_key
from moorage.model.watch import Watch
from moorage.placement import work_facts
from moorage.placement.controllers.base import Controller
from moorage.placement.rejection import Rejection, known_node, known_request, require_in_range
from moorage.scheduling.violations import report_broken_rules, report_violation
from moorage.search.selector import NodeSelector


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
            self._rebook(request, spec.text)
        self.learn(request, body.index, node, body.facts, body.definition)

    def learn(
        self, request: Request, index: int, node: Node, facts: WorkFacts | None, text: str | None
    ) -> None:
        """Take in what the agent of a member's node says of it, and its definition."""
        state, key = self.state, member_key(request.id, index)
        if text is not None and state.tables.definitions.get(key) != text:
            state.put(state.tables.definitions, key, text)
        if facts is None:
            return
        before = _facts_of(request)
        facts = work_facts.joined(facts, work_facts.in_meta(request.meta))
        if request.spec.count > 1:  # it speaks for one member of several
            facts = work_facts.joined(facts, before)
            here = facts.starts_only_here or before.starts_only_here
            tied_by = facts.tied_by or before.tied_by
            facts = replace(facts, tied_by=tied_by, starts_only_here=here, names=())
        if index not in request.members:
            facts = replace(facts, needs_to_move=())
        facts = work_facts.bound_as(facts, before)
        facts = work_facts.rebound(facts, self._nodes_of(request) or [node])
        sound = [member for member in request.members.values() if not checker.unmet(member)]
        self._set(request, facts)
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
        node, home = known_node(state, body.node), homes.home_of(state, request, index)
        if (last := home or request.pins.get(index)) and last.node != node.id:
            raise Rejection("conflict", f"{request.id!r} last ran on {last.node}")
        if not last and phase == "stopped":
            key = member_key(request.id, index)
            state.put(state.tables.homes, key, Home(node.id, request.spec.tenant))
        return node

    def _rebook(self, request: Request, text: str) -> None:
        """What a member really holds is booked, even if the room has been given to others."""
        state = self.state
        growth = room.growth(request, state.spec(text))
        for node, more in growth.items():
            require_in_range(node, tuple(more.items()))
        state.apply(Respec(request.id, text, request.meta, is_fact=True))
        for index in sorted(request.members):
            state.emit("resized", id=request.id, index=index)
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
            self._set(request, work_facts.bound_to(_facts_of(request), effect.member.node))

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
        there = [seat.request for seat in node.members if not seat.move]
        there += [request for request, _ in homes.members_at_home_on(state, node.id)]
        there += [request for request, _ in state.pinned.get(Pin(node.id, Awaiting.ROOM), ())]
        for request in sorted(set(there), key=lambda each: each.order):
            # Storage that is renamed under a guest is still the same. Under none, who knows.
            if _facts_of(request).volumes and (request.members or _facts_of(request).tie):
                self._set(request, work_facts.rebound(_facts_of(request), self._nodes_of(request)))

    def _read_meta(self, request: Request) -> None:
        """For a request that came before the pool had any facts."""
        facts = work_facts.joined(_facts_of(request), work_facts.in_meta(request.meta))
        self._set(request, work_facts.rebound(facts, self._nodes_of(request)))

    def _nodes_of(self, request: Request) -> list[Node]:
        """Those on which its members run, or last ran."""
        state = self.state
        last = {member.node.id for member in request.members.values()}
        last |= {pin.node for pin in request.pins.values()}
        for index in chain(indexes.each(request.stopped), indexes.each(request.waiting)):
            if home := homes.home_of(state, request, index):
                last.add(home.node)
        # One that has been removed counts as a node of which nothing is known.
        return [state.nodes.get(each) or Node(each, {"slot": 0}) for each in sorted(last)]


def _facts_of(request: Request) -> WorkFacts:
    return request.spec.terms.facts or work_facts.NONE
