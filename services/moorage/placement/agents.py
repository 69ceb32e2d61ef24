"""What agents tell a pool: that they are there, what failed or ended, and what really runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import orjson

from moorage.model import shares
from moorage.model.nodes import NODE, RESTING, STOPPING
from moorage.model.requests import Member, Request
from moorage.model.wire import Json
from moorage.placement.rejection import Rejection

if TYPE_CHECKING:
    from moorage.placement.desk import Desk

FIRST_REST_SECONDS, LONGEST_REST_SECONDS = 1, 300
FAILURES_FORGOTTEN_SECONDS = 900


def start_failed(desk: Desk, request_id: str, body: str, meta: str | None) -> None:
    books, member = desk.books, _running(desk, request_id, terms := orjson.loads(body))
    desk.stop(
        [member], "start_failed", {"generation": member.generation, "detail": terms["detail"]}
    )
    before = books.records["failures"].get(request_id)
    if before and before["until"] is not None:
        return  # others of it are resting already; one bad node is not many failures
    rest = FIRST_REST_SECONDS
    if before and books.clock - before["at"] < FAILURES_FORGOTTEN_SECONDS:
        rest = min(2 * before["rest"], LONGEST_REST_SECONDS)
    failure = {"at": books.clock, "rest": rest, "until": books.clock + rest}
    books.apply(("put", "failures", request_id, failure))


def exited(desk: Desk, request_id: str, body: str, meta: str | None) -> None:
    member = _running(desk, request_id, terms := orjson.loads(body))
    desk.stop([member], "exited", {name: terms[name] for name in terms.keys() - {"index"}})
    desk.note_ended(member.request)


def stopped(desk: Desk, request_id: str, body: str, meta: str | None) -> None:
    desk.say("accepted", id=request_id)
    request, index = desk.books.requests.get(request_id), orjson.loads(body).get("index", 0)
    if request and request.stranded.get(index, "").startswith(STOPPING):
        _recall(desk, request, index)


def action_failed(desk: Desk, request_id: str, body: str, meta: str | None) -> None:
    desk.say("action_failed", **{"id": request_id, "index": 0} | orjson.loads(body))


def report(desk: Desk, _: str, body: str, meta: str | None) -> None:
    books, terms = desk.books, orjson.loads(body)
    node = desk.node(terms["node"])
    desk.say("accepted", node=node.id)
    seen = {(each["id"], each.get("index", 0)): each.get("generation") for each in terms["running"]}
    found = [
        (seat.request.id, seat.index, "missing", "it is on the books here, but does not run")
        for seat in node.members
        if not seat.twin and (seat.request.id, seat.index) not in seen
    ]
    for (request_id, index), generation in seen.items():
        if (member := books.member(request_id, index)) is None:
            found.append((request_id, index, "unbooked", "it runs here, but is not on the books"))
        elif node not in (member.node, member.destination):
            found.append((request_id, index, "elsewhere", f"the books have it on {member.node.id}"))
        elif generation not in (None, member.generation):
            detail = f"generation {generation} runs, and the books have {member.generation}"
            found.append((request_id, index, "stale", detail))
    known = books.records["drift"].get(node.id, [])
    reported = set(map(tuple, known))
    for request_id, index, kind, detail in sorted(found):
        if (request_id, index, kind) not in reported:
            fields = {"node": node.id, "id": request_id, "index": index, "detail": detail}
            books.apply(("say", {"type": "drift", "kind": kind, **fields}))
    if (now := sorted([*each[:3]] for each in found)) != known:
        books.apply(("put", "drift", node.id, now or None))


def note_fenced(desk: Desk, node_id: str) -> None:
    """Nothing runs on a node that is down or gone, so no stop is left to confirm."""
    stopping = desk.books.stranded.get(STOPPING + node_id, ())
    for request, index in sorted(stopping, key=lambda each: (each[0].order, each[1])):
        _recall(desk, request, index)


def end_rests(desk: Desk) -> None:
    """Members whose back-off is over try the other nodes first."""
    books, finder = desk.books, desk.finder
    for request_id, failure in sorted(books.records["failures"].items()):
        if failure["until"] is None or failure["until"] > books.clock:
            continue
        books.apply(("put", "failures", request_id, failure | {"until": None}))
        request = books.requests[request_id]
        for index, where in sorted(request.stranded.items()):
            if not where.startswith(RESTING):
                continue
            _recall(desk, request, index)
            failed, spec = books.nodes.get(where.removeprefix(RESTING)), request.spec
            if not (failed and spec.movable and shares.quota_room(books, spec)):
                continue
            if node := finder.find(spec, 0, ~finder.beside(failed, NODE)):
                finder.start(request, node, index)
                desk.queue.note_start(spec, 1)
                desk.waiting.requeue(request)


def _recall(desk: Desk, request: Request, index: int) -> None:
    desk.books.apply(("recall", request.id, index))
    desk.queue.update(request, rouse=True)
    desk.queue.roused = True
    desk.waiting.unsettled[request] = None


def _running(desk: Desk, request_id: str, terms: Json) -> Member:
    index, generation = terms.get("index", 0), terms["generation"]
    member = desk.request(request_id).members.get(index)
    if member is None or member.generation != generation:
        what = f"generation {generation} of member {index} of {request_id!r}"
        raise Rejection("unknown", f"{what} is not running")
    if member.twin:
        raise Rejection("refused", f"{member.name} is moving; settle move {member.move} first")
    return member
