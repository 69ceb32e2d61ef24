"""The commands about work: placing, adopting, updating and ending it."""

from __future__ import annotations

import orjson

from moorage.model import checker, indexes
from moorage.model.equipment import amount_in_words, grant_objection
from moorage.model.requests import Request, text_of
from moorage.placement import explain, terms
from moorage.placement.desk import Desk
from moorage.placement.rejection import Rejection
from moorage_schemas import limits

MOST_OVERFILLED = 100 * limits.MAX_AMOUNT
"""Adoption has no other bound, and what a node has free must fit in 64 bits."""


def place(desk: Desk, request_id: str, body: str, meta: str | None) -> None:
    books = desk.books
    if request_id in books.requests:
        return _repeat(desk, books.requests[request_id], body, meta)
    if desk.adds_terms:
        text = terms.with_settings(orjson.loads(body), books.settings)
        books.apply(("admit", request_id, text, meta, body))
    else:
        books.apply(("admit", request_id, body, meta, None))
    request = books.requests[request_id]
    desk.waiting.start(request, request.spec.count)
    if not request.waiting:
        return None
    if request.spec.wait and len(desk.queue) < limits.MAX_WAITING_REQUESTS:
        return desk.waiting.keep(request)
    detail, count = explain.obstacle(desk.finder, request).detail, indexes.size(request.waiting)
    if request.spec.wait:
        detail += f"; it cannot wait, because {len(desk.queue):,} requests already do"
    desk.reject(request_id, "no_room", detail, count=count)
    return books.apply(("drop", request_id, None))


def place_spec(desk: Desk, prefix: str, body: str, meta: str | None) -> None:
    items = [(prefix + suffix, text) for suffix, text in orjson.loads(body)["items"]]
    requests = desk.books.requests
    for request_id, text in items:
        if request_id in requests:
            _require_same(requests[request_id], text, meta)
    if all(request_id in requests for request_id, _ in items):
        desk.say("accepted", id=prefix)
    for request_id, text in items:
        if request_id not in requests:
            place(desk, request_id, text, meta)


def update(desk: Desk, request_id: str, body: str, meta: str | None) -> None:
    request = desk.request(request_id)
    spec = desk.books.spec(text_of(request.spec.fields | orjson.loads(body)))
    members = list(request.members.values())
    before = [(rule := checker.unmet(member)) and rule.source for member in members]
    desk.say("accepted", id=request_id)
    desk.respec(request, spec, request.meta if meta is None else meta, None)
    after = [(rule := checker.unmet(member)) and rule.source for member in members]
    desk.report_broken(m for m, was, now in zip(members, before, after, strict=True) if was != now)


def adopt(desk: Desk, request_id: str, body: str, meta: str | None) -> None:
    books = desk.books
    if request_id in books.requests:
        return _repeat(desk, books.requests[request_id], body, meta)
    node = desk.node(orjson.loads(body)["node"])
    fields, grant = terms.as_adopted(body, books.nodes)
    spec = books.spec(text := terms.with_settings(fields, books.settings, adopted=True))
    charge = spec.charge(node, grant)
    for name, amount in charge:
        if amount - node.free.get(name, 0) > MOST_OVERFILLED:
            most = amount_in_words(name, MOST_OVERFILLED)
            raise Rejection("refused", f"it would overfill {node.id} by more than {most}")
    if node.fields.get("down"):
        raise Rejection("refused", f"{node.id} is down, so nothing runs there")
    fits = all(amount <= node.unused(name) for name, amount in charge)
    lack = None if fits else checker.lack_of_room(charge, node)
    shared = grant_objection(spec.cores, [], node, grant)
    neighbours = [near for near in desk.concerned_by([spec], node, 1) if not checker.unmet(near)]
    books.apply(("admit", request_id, text, meta, body))
    books.apply(("adopt", request_id, 0, node.id, grant))
    member = books.requests[request_id].members[0]
    if lack:
        desk.violation(member, f"it overfills the node: it {lack}")
    if shared:
        desk.violation(member, shared)
    desk.report_broken([*neighbours, member])
    return desk.queue.note_start(spec, 1)


def release(desk: Desk, request_id: str, body: str, meta: str | None) -> None:
    index = None if body == "{}" else orjson.loads(body).get("index")
    _end(desk, desk.request(request_id), index, "released")


def forget(desk: Desk, request_id: str, body: str, meta: str | None) -> None:
    _end(desk, desk.request(request_id), None, "forgotten")


def _end(desk: Desk, request: Request, index: int | None, event: str) -> None:
    if index is None:
        members = list(request.members.values())
        if len(members) > 1:
            members.sort(key=lambda member: member.index)
        waits = bool(request.waiting or request.stranded)
    else:
        members = [request.members[index]] if index in request.members else []
        waits = indexes.holds(request.waiting, index) or index in request.stranded
    if not members and not waits:
        raise Rejection("unknown", f"member {index} of {request.id!r} is not running or waiting")
    if waits:
        desk.books.apply(("drop", request.id, index))
    if members:
        desk.stop(members, event)
    else:
        desk.say("accepted", id=request.id)
    if waits or desk.books.records["resizes"] or desk.books.records["failures"]:
        desk.note_ended(request)


def _repeat(desk: Desk, request: Request, body: str, meta: str | None) -> None:
    _require_same(request, body, meta)
    desk.say("accepted", id=request.id)


def _require_same(request: Request, body: str, meta: str | None) -> None:
    if (request.asked, request.meta) != (body, meta):
        raise Rejection(
            "conflict",
            f"{request.id!r} is in use by a request with other content; release it first",
        )
