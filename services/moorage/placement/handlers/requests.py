"""The commands that place, adopt, update and end requests."""

from __future__ import annotations

from operator import attrgetter

import orjson

from moorage.model import checker, commands, indexes, room, updates
from moorage.model.changes import Admit, Adopt, Drop, Recall, Respec, StopEvent
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Awaiting, Request, Spec
from moorage.model.equipment import amount_in_words
from moorage.model.terms import text_of, too_much_to_announce
from moorage.model.wire import Command
from moorage.placement import terms
from moorage.placement.rejection import Rejection, known_node, known_request, rejected
from moorage.scheduling.cycle import Scheduler
from moorage.scheduling.diagnosis import diagnose
from moorage.scheduling.violations import (
    at_risk_from,
    report_broken_rules,
    report_violation,
    stop_members,
)
from moorage.search.selector import NodeSelector
from moorage_schemas import limits

MOST_OVERFILLED = 100 * limits.MAX_AMOUNT
"""Adoption has no other bound, and what a node has free must fit in 64 bits."""


def place(scheduler: Scheduler, command: Command, request_id: str, body: str) -> None:
    state, meta = scheduler.selector.state, command.meta
    if request_id in state.requests:
        return _repeat(state, state.requests[request_id], body, meta)
    if state.settings.adds_terms:
        text = terms.with_settings(orjson.loads(body), state.settings)
        request = state.admit(Admit(request_id, text, meta, body))
        # Intake has checked this without the settings, which it cannot know.
        _require_bounded(request.spec.terms.announced_bytes(request_id, meta))
    else:
        request = state.admit(Admit(request_id, body, meta))
    scheduler.try_start(request, request.spec.count)
    if not request.waiting:
        return None
    may_wait, queued = request.spec.terms.wait, len(scheduler.queue)
    if may_wait and queued < limits.MAX_WAITING_REQUESTS:
        return scheduler.enqueue(request)
    detail = diagnose(scheduler.selector, request).detail
    if may_wait:
        detail += f"; it cannot wait, because {queued:,} requests already do"
    state.apply(rejected("no_room", detail, request_id, command.origin, count=request.unplaced()))
    return state.apply(Drop(request_id, None))


def place_spec(scheduler: Scheduler, command: Command, body: commands.PlaceSpec) -> None:
    state = scheduler.selector.state
    items = [(command.id + suffix, text) for suffix, text in body.items]
    for request_id, text in items:
        if request_id in state.requests:
            _require_same(state.requests[request_id], text, command.meta)
    if state.settings.adds_terms:
        texts = ((name, terms.with_settings(orjson.loads(t), state.settings)) for name, t in items)
        _require_bounded(sum(state.spec(t).terms.announced_bytes(name, None) for name, t in texts))
    if all(request_id in state.requests for request_id, _ in items):
        state.emit("accepted", id=command.id)
    for request_id, text in items:
        if request_id not in state.requests:
            place(scheduler, command, request_id, text)


def adopt(selector: NodeSelector, command: Command, body: commands.Adopt) -> None:
    state, request_id = selector.state, command.id
    if request_id in state.requests:
        return _repeat(state, state.requests[request_id], command.body, command.meta)
    node = known_node(state, body.fields.pop("node"))
    fields, grant = terms.as_adopted(body.fields, node)
    spec = state.spec(terms.with_settings(fields, state.settings, adopted=True))
    charge = spec.charge(node, grant)
    for name, amount in charge:
        if amount - node.free.get(name, 0) > MOST_OVERFILLED:
            most = amount_in_words(name, MOST_OVERFILLED)
            raise Rejection("refused", f"it would overfill {node.id} by more than {most}")
    if node.down:
        raise Rejection("refused", f"{node.id} is down, so nothing runs there")
    fits = all(amount <= node.unused(name) for name, amount in charge)
    lack = None if fits else room.lack_of_room(charge, node)
    shared_core = room.grant_objection(spec.cores, [], node, grant)
    sound = [each for each in at_risk_from(selector, [spec], node, 1) if not checker.unmet(each)]
    state.apply(Admit(request_id, spec.text, command.meta, command.body))
    member = state.start(Adopt(request_id, 0, node.id, grant))
    if lack:
        report_violation(state, member, f"it overfills the node: it {lack}")
    if shared_core:
        report_violation(state, member, shared_core)
    return report_broken_rules(state, [*sound, member])


def update(state: ClusterState, command: Command, body: commands.Update) -> None:
    request = known_request(state, command.id)
    spec = state.spec(text_of(request.spec.fields | body.fields))
    if spec.min_count > spec.count:
        raise Rejection("refused", f"min_count is above the request's count of {spec.count}")
    meta = request.meta if command.meta is None else command.meta
    require_bounded_events(request, spec, meta)
    members = list(request.members.values())
    before = [(rule := checker.unmet(member)) and rule.source for member in members]
    state.emit("accepted", id=request.id)
    if objection := updates.respec(state, Respec(request.id, spec.text, meta)):
        raise Rejection("refused", objection)
    after = [(rule := checker.unmet(member)) and rule.source for member in members]
    changed = (each for each, was, now in zip(members, before, after, strict=True) if was != now)
    report_broken_rules(state, changed)
    for index, pin in sorted(request.pins.items()) if spec.movable else ():
        if pin.awaiting is Awaiting.ROOM:
            state.apply(Recall(request.id, index))


def require_bounded_events(request: Request, spec: Spec, meta: str | None) -> None:
    """One that was admitted over the limit may still change, if it does not grow."""
    before = request.spec.terms.announced_bytes(request.id, request.meta)
    after = spec.terms.announced_bytes(request.id, meta)
    if after > before:
        _require_bounded(after)


def _require_bounded(size_bytes: int) -> None:
    if size_bytes > limits.MAX_ANNOUNCED_BYTES:
        raise Rejection("refused", too_much_to_announce(size_bytes))


def end(state: ClusterState, request_id: str, index: int | None, event: StopEvent) -> None:
    """Stop one member or all of them, or take them out of the queue."""
    request = known_request(state, request_id)
    if index is None:
        members = list(request.members.values())
        if len(members) > 1:
            members.sort(key=attrgetter("index"))
        waits = bool(request.waiting or request.pins)
    else:
        members = [request.members[index]] if index in request.members else []
        waits = indexes.holds(request.waiting, index) or index in request.pins
    if not members and not waits:
        raise Rejection("unknown", f"member {index} of {request_id!r} is not running or waiting")
    if waits:
        state.apply(Drop(request_id, index))
    if members:
        stop_members(state, members, event)
    else:
        state.emit("accepted", id=request_id)


def _repeat(state: ClusterState, request: Request, body: str, meta: str | None) -> None:
    _require_same(request, body, meta)
    state.emit("accepted", id=request.id)


def _require_same(request: Request, body: str, meta: str | None) -> None:
    if (request.asked, request.meta) != (body, meta):
        raise Rejection(
            "conflict",
            f"{request.id!r} is in use by a request with other content; release it first",
        )
