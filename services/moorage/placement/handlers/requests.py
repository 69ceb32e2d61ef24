"""The commands that place and update requests."""

from __future__ import annotations

import orjson

from moorage.model import checker, commands, homes, updates
from moorage.model.changes import Admit, Drop, Recall, Respec
from moorage.model.cluster_state import ClusterState
from moorage.model.constraints import Bound, stands_for_facts
from moorage.model.entities import Awaiting, Request
from moorage.model.facts import WorkFacts, in_meta
from moorage.model.wire import Command
from moorage.placement import terms, work_facts
from moorage.placement.rejection import (
    Rejection,
    known_request,
    rejected,
    require_bounded,
    require_bounded_events,
)
from moorage.scheduling.cycle import Scheduler
from moorage.scheduling.diagnosis import diagnose
from moorage.scheduling.violations import report_broken_rules
from moorage_schemas import limits


def place(scheduler: Scheduler, command: Command, request_id: str, body: str) -> None:
    state, meta = scheduler.selector.state, command.meta
    if request_id in state.requests:
        return repeat(state, state.requests[request_id], body, meta)
    if state.settings.adds_terms or (meta and state.hosts):
        text = terms.with_settings(orjson.loads(body), state.settings)
        if state.hosts:
            text = work_facts.with_facts(orjson.loads(text), in_meta(meta))
        request = state.admit(Admit(request_id, text, meta, body))
        # Intake has checked this without the settings, which it cannot know.
        require_bounded(request.spec.terms.announced_bytes(request_id, meta))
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
        require_bounded(sum(state.spec(t).terms.announced_bytes(name, None) for name, t in texts))
    if all(request_id in state.requests for request_id, _ in items):
        state.emit("accepted", id=command.id)
    for request_id, text in items:
        if request_id not in state.requests:
            place(scheduler, command, request_id, text)


def update(state: ClusterState, command: Command, body: commands.Update) -> None:
    request = known_request(state, command.id)
    meta = request.meta if command.meta is None else command.meta
    facts, was_movable = _updated_facts(state, request, command.meta), request.spec.movable
    spec = state.spec(work_facts.with_facts(request.spec.fields | body.fields, facts))
    if body.fields.get("movable") and facts.tie:
        raise Rejection("refused", f"it has {facts.tie}, which no other node has")
    if body.fields.get("min_count", 0) > spec.count:
        raise Rejection("refused", f"min_count is above the request's count of {spec.count}")
    require_bounded_events(request, spec, meta)
    members = list(request.members.values())
    before = [(rule := checker.unmet(member)) and rule.source for member in members]
    had = request.spec.terms.facts or work_facts.NONE
    # For history. Lists and objects could be large, so they are only named.
    short = {name: None if isinstance(v, list | dict) else v for name, v in body.fields.items()}
    state.emit("accepted", id=request.id, changed=short | ({"meta": None} if command.meta else {}))
    if objection := updates.respec(state, Respec(request.id, spec.text, meta)):
        raise Rejection("refused", objection)
    if not set(facts.volumes) <= set(had.volumes):
        _require_volumes_free(state, request)
    after = [(rule := checker.unmet(member)) and rule.source for member in members]
    changed = (each for each, was, now in zip(members, before, after, strict=True) if was != now)
    report_broken_rules(state, changed)
    is_freed = body.fields.get("movable") or (spec.movable and not was_movable)
    for index, pin in (
        sorted(request.pins.items()) if is_freed and spec.terms.starts_anywhere else ()
    ):
        homes.abandon_storage(state, request, index)
        if pin.awaiting is Awaiting.ROOM:
            state.apply(Recall(request.id, index))


def _updated_facts(state: ClusterState, request: Request, meta: str | None) -> WorkFacts:
    """A member that runs still has the volumes that its old `meta` named. Each volume means the
    one on the node where the request last ran, if that node has it."""
    facts = before = request.spec.terms.facts or work_facts.NONE
    if not state.hosts or meta is None:
        return facts
    if not request.members:
        facts = work_facts.without(facts, in_meta(request.meta))
    facts = work_facts.bound_as(work_facts.joined(facts, in_meta(meta)), before)
    return work_facts.rebound(facts, homes.nodes_of(state, request), if_there=not request.members)


def _require_volumes_free(state: ClusterState, request: Request) -> None:
    spec = request.spec
    for member in request.members.values():
        if open_still := homes.stop_in_the_way_on(state, spec, member.node):
            raise Rejection("refused", open_still)
        for rule in (
            each for each in spec.rules if isinstance(each, Bound) and stands_for_facts(each)
        ):
            if rule.scope in member.node.domains and rule.overrun(member.node):
                raise Rejection("refused", f"it would break its rule {rule.describe()}")


def repeat(state: ClusterState, request: Request, body: str, meta: str | None) -> None:
    _require_same(request, body, meta)
    state.emit("accepted", id=request.id)


def _require_same(request: Request, body: str, meta: str | None) -> None:
    if (request.asked, request.meta) != (body, meta):
        raise Rejection(
            "conflict",
            f"{request.id!r} is in use by a request with other content; release it or rename this",
        )
