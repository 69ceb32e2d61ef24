"""The commands that record work which is on a node already: `adopt`, and an agent's `found`."""

from __future__ import annotations

import orjson
from msgspec import convert

from moorage.model import checker, commands, homes, room
from moorage.model.changes import Admit, Adopt, Halt, Resume
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Awaiting, Node, Request
from moorage.model.equipment import read_grant
from moorage.model.facts import WorkFacts, in_meta
from moorage.model.tables import member_key
from moorage.model.wire import Command
from moorage.placement import terms, work_facts
from moorage.placement.controllers.facts import Facts
from moorage.placement.handlers import lifecycle
from moorage.placement.handlers.requests import repeat
from moorage.placement.rejection import Rejection, known_node, known_request, require_in_range
from moorage.scheduling.violations import at_risk_from, report_broken_rules, report_violation
from moorage.search.selector import NodeSelector


def adopt(facts: Facts, command: Command, body: commands.Adopt) -> None:
    state, request_id, fields = facts.state, command.id, body.fields
    if request_id in state.requests:
        return repeat(state, state.requests[request_id], command.body, command.meta)
    node = known_node(state, fields.pop("node"))
    is_stopped, definition = fields.pop("stopped", False), fields.pop("definition", None)
    fields.pop("recovered", None)
    reported = convert(fields.pop("facts"), WorkFacts) if "facts" in fields else None
    if node.down and not is_stopped:
        raise Rejection("refused", f"{node.id} is down, so nothing runs there")
    if reported and (booked := _booked_by_name(state, node, reported.names)):
        state.emit("accepted", id=booked.id, node=node.id)
        if _is_on(state, booked, node):
            facts.learn(booked, 0, node, reported, definition)
        return None
    fields, grant = terms.as_adopted(fields, node)
    known = reported or work_facts.NONE
    meta = command.meta
    if not reported and node.facts and (same := _known_as(state, node, request_id)):
        # Its agent knows its size and its power state better than an inventory does.
        is_stopped, meta = not same.members, meta or same.meta
        resources = fields["resources"] | same.spec.terms.resources
        fields = same.spec.fields | fields | {"resources": resources}
        known = same.spec.terms.facts or known
        definition = state.tables.definitions.get(member_key(same.id, 0))
        lifecycle.end(state, same.id, None, "forgotten")
        _confirm_stop_on(state, same.id, node)
    if state.hosts:
        known = work_facts.joined(known, in_meta(meta))
    fields = orjson.loads(terms.with_settings(fields, state.settings, adopted=True))
    text = work_facts.with_facts(fields, work_facts.bound_to(known, node))
    _confirm_stop_on(state, request_id, node)  # of the copy that was forgotten
    request = state.admit(Admit(request_id, text, meta, command.body))
    if is_stopped:
        book_stopped(state, request, node, grant)
    else:
        _book_running(facts.selector, request, Adopt(request_id, 0, node.id, grant))
    return facts.learn(request, 0, node, request.spec.terms.facts, definition)


def found(selector: NodeSelector, request_id: str, body: commands.Found) -> None:
    state, index = selector.state, body.index
    request, node = known_request(state, request_id), known_node(state, body.node)
    if body.if_adopted and not request.was_adopted:
        raise Rejection("conflict", f"{request_id!r} is in use by a request that was not adopted")
    if member := request.members.get(index):
        if node not in (member.node, member.destination):
            raise Rejection("conflict", f"{member.name} is placed on {member.node.id}")
        seat = member if member.node is node else member.target or member
        booked = {"generation": member.generation, "resources": request.spec.published}
        about = {"id": request_id, "index": index, "node": node.id}
        return state.emit("accepted", **about, **booked, **read_grant(seat.grant).shown)
    if request.phase(index) == "gone":
        raise Rejection("unknown", f"{request_id!r} has no member {index}")
    if node.down:
        raise Rejection("refused", f"{node.id} is down, so nothing runs there")
    pin, stops = request.pins.get(index), state.tables.stopping.get(member_key(request_id, index))
    if stops or (pin and pin.awaiting is Awaiting.STOP):
        raise Rejection("conflict", f"the last stop of {request_id!r} has yet to be confirmed")
    if request.phase(index) == "stopped":
        state.apply(Resume(request_id, index))
    home = homes.give_back_storage(state, request, index)
    grant = selector.grant(request.spec, node) if request.spec.equipped else None
    grant = homes.with_own_disks(grant, home if home and home.node == node.id else None)
    return _book_running(selector, request, Adopt(request_id, index, node.id, grant, True))


def _book_running(selector: NodeSelector, request: Request, change: Adopt) -> None:
    state, spec = selector.state, request.spec
    node = state.nodes[change.node]
    charge = spec.charge(node, change.grant)
    require_in_range(node, charge)
    fits = all(amount <= node.unused(name) for name, amount in charge)
    lack = None if fits else room.lack_of_room(charge, node)
    shared_core = room.grant_objection(spec.cores, [], node, change.grant)
    sound = [each for each in at_risk_from(selector, [spec], node, 1) if not checker.unmet(each)]
    member = state.start(change)
    if lack:
        report_violation(state, member, f"it overfills the node: it {lack}")
    if shared_core:
        report_violation(state, member, shared_core)
    report_broken_rules(state, [*sound, member])


def book_stopped(state: ClusterState, request: Request, node: Node, grant: str | None) -> None:
    home = homes.home_at(node, request.spec, grant)
    require_in_range(node, tuple(home.room.items()))
    state.emit("accepted", id=request.id, node=node.id, stopped=True)
    state.apply(Halt(request.id, 0))
    state.put(state.tables.homes, member_key(request.id, 0), home)


def _booked_by_name(state: ClusterState, node: Node, names: tuple[str, ...]) -> Request | None:
    """The request that an inventory has made for the workload which its host knows by these."""
    for name in names:
        request = state.requests.get(name)
        if request and was_adopted(request):
            known = (request.spec.terms.facts or work_facts.NONE).names
            # All its names tell it apart on any node, as when a restore has it on an old one.
            if set(known) == set(names) if known else _is_on(state, request, node):
                return request
    return None


def _known_as(state: ClusterState, node: Node, name: str) -> Request | None:
    """The request that the node's agent has made for the workload which it knows by this name."""
    there = [seat.request for seat in node.members]
    for request in [*there, *(each for each, _ in homes.members_at_home_on(state, node.id))]:
        facts = request.spec.terms.facts
        if facts and name in facts.names and was_adopted(request):
            if request.unplaced() or any(each.move for each in request.members.values()):
                what = f"{name!r} is booked as {request.id!r}"
                raise Rejection("conflict", f"{what}, which is starting or moving; try again later")
            return request
    return None


def _is_on(state: ClusterState, request: Request, node: Node) -> bool:
    if member := request.members.get(0):
        return node in (member.node, member.destination)
    return homes.last_node(state, request, 0) == node.id


def was_adopted(request: Request) -> bool:
    return request.was_adopted and request.spec.count == 1


def _confirm_stop_on(state: ClusterState, request_id: str, node: Node) -> None:
    table, key = state.tables.stopping, member_key(request_id, 0)
    if key in table:
        state.put(table, key, [stop for stop in table[key] if stop.node != node.id] or None)
