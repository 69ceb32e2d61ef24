"""The commands about moves, drains and lost nodes."""

from __future__ import annotations

import orjson

from moorage.model import checker, floors
from moorage.model.nodes import NODE
from moorage.model.rules import describe
from moorage.model.wire import Json
from moorage.placement import agents, fleet
from moorage.placement.desk import Desk
from moorage.placement.rejection import Rejection

AVOID_SECONDS = 120
"""How long no plan sends work to a node after a move to it has failed."""
MOST_OPEN_SEARCHES = 100


def move(desk: Desk, request_id: str, body: str, meta: str | None) -> None:
    fields, books = orjson.loads(body), desk.books
    request, index = desk.request(request_id), fields.get("index", 0)
    if (member := request.members.get(index)) is None:
        raise Rejection("unknown", f"member {index} of {request_id!r} is not running")
    to = desk.node(fields["to"])
    if books.settings["paused"]:
        raise Rejection("refused", "the pool is paused, and starts no move")
    if detail := checker.move_ban(member, to):
        raise Rejection("refused", detail)
    if detail := checker.misfit(request.spec, to, desk.finder.grant(request.spec, to)):
        raise Rejection("no_room", f"{member.name}: {detail}")
    if detail := desk.move_objection(member, to) or desk.plans.too_busy(member.node.id, to.id):
        raise Rejection("refused", detail)
    at_stake = floors.stakes(member, to)
    if not desk.plans.start_move(member, to.id, "move"):
        # Started only to see who suffers: the rejection takes it back.
        books.apply(("move", request_id, index, books.moves + 1, to.id, None, "move", None, ()))
        short = floors.broken(at_stake)[0]
        rule = checker.unmet(short) or short.request.spec.floors[0]
        raise Rejection("refused", f"{short.name} would be left without its rule {describe(rule)}")


def move_done(desk: Desk, _: str, body: str, meta: str | None) -> None:
    _settle(desk, orjson.loads(body)["move"], "done")


def move_failed(desk: Desk, _: str, body: str, meta: str | None) -> None:
    terms = orjson.loads(body)
    _settle(desk, terms["move"], "failed", terms.get("detail"))


def drain(desk: Desk, _: str, body: str, meta: str | None) -> None:
    node = desk.node(orjson.loads(body)["node"])
    fleet.cordon(desk, "", body, None)
    desk.books.apply(("put", "drains", node.id, {"stuck": None}))
    desk.freed[node] = None
    desk.searches.note_drain(node.id)


def node_down(desk: Desk, _: str, body: str, meta: str | None) -> None:
    named = orjson.loads(body)["node"]
    nodes = [
        desk.node(name) for name in dict.fromkeys([named] if isinstance(named, str) else named)
    ]
    desk.say("accepted", **({"node": named} if isinstance(named, str) else {}))
    for node in nodes:
        desk.describe(node.id, node.fields | {"down": True})
        agents.note_fenced(desk, node.id)
    members = {seat.itself: None for node in nodes for seat in node.members}
    in_order = sorted(members, key=lambda member: member.generation)
    for member in in_order:
        if member.twin:
            desk.advance(member.move, "node_down", "one of its nodes is down")
    desk.stop([member for member in in_order if not member.twin], "lost")


def rebalance(desk: Desk, _: str, body: str, meta: str | None) -> None:
    terms: Json = orjson.loads(body)
    _ask(desk, terms.pop("goal", "balance"), terms)


def check_failover(desk: Desk, _: str, body: str, meta: str | None) -> None:
    scope = orjson.loads(body).get("scope", NODE)
    if scope != NODE and not any(scope in node.domains for node in desk.books.nodes.values()):
        raise Rejection("unknown", f"no node has the label {scope!r}")
    _ask(desk, "failover", {"scope": scope})


def _ask(desk: Desk, cause: str, terms: Json) -> None:
    if len(desk.books.records["asks"]) >= MOST_OPEN_SEARCHES:
        raise Rejection("refused", f"{MOST_OPEN_SEARCHES} searches already wait for an answer")
    desk.say("accepted")
    desk.searches.ask(cause, **terms)


def _settle(desk: Desk, number: int, happening: str, detail: str | None = None) -> None:
    books = desk.books
    if (move := books.records["moves"].get(str(number))) is None:
        what = "has already ended" if number <= books.moves else "has not started"
        raise Rejection("unknown", f"move {number} {what}")
    member = books.requests[move["id"]].members[move["index"]]
    failed = happening == "failed"
    # Lower bounds have counted on its arrival since the move began.
    relying = checker.dependants([member.twin]) if failed and member.twin else {}
    if failed and not checker.unmet(member):
        relying[member] = None
    desk.advance(number, happening, detail)
    if not books.records["notes"].get("executor"):
        books.apply(("put", "notes", "executor", True))
    if failed:
        books.apply(("put", "avoided", move["to"], books.clock + AVOID_SECONDS))
    if member.node.fields.get("down"):
        relying.pop(member, None)
        desk.stop([member], "lost")
    desk.report_broken(relying)
