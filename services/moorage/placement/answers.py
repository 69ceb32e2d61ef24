"""Takes a planner's answer: rehearses it against the books as they are now, then acts on it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import orjson

from moorage.model import audit, checker, shares
from moorage.model.requests import Request
from moorage.model.wire import Json
from moorage.placement import explain, resizing
from moorage.placement.desk import Desk
from moorage.placement.plans import SELF_CONTAINED, Amounts
from moorage.placement.searches import EARNED_BY_PLAN, LEAST_WORK
from moorage.search import gangs, loads
from moorage.search.sandbox import Sandbox
from moorage_schemas.quantities import published

EVENT_BYTES = 256 * 1024
"""A longer list is spread over several events."""
SEARCHES_FOR_ONE_REBALANCE = 3
NAMED = 10


def plan(desk: Desk, key: str, body: str, meta: str | None) -> None:
    books, answer = desk.books, orjson.loads(body)
    ask = books.records["asks"].get(key)
    if ask is None or ask["number"] != answer["number"]:
        return
    books.apply(("put", "asks", key, None))
    desk.searches.wanted = True
    if "error" in answer and not ask["subject"] and not ask.get("automatic"):
        desk.reject("", "internal", f"the {ask['cause']} search failed: {answer['error']}")
    elif ask["cause"] == "failover":
        failures = answer["failures"]
        summary = {"scope": ask["scope"], "domains": answer["domains"], "survives": not failures}
        _say_in_parts(desk, "failover_checked", "failures", list(_cut(failures)), summary)
    elif answer.get("victims"):
        _preempt(desk, ask, answer["victims"])
    elif ask["cause"] == "resize":
        _resize(desk, ask, answer.get("steps", []))
    elif ask["cause"] in SELF_CONTAINED:
        _rebalance(desk, ask, answer.get("steps", []))
    elif not (_make_room if ask["cause"] == "make_room" else _drain)(
        desk, ask, answer.get("steps", [])
    ):
        desk.searches.allowance -= answer.get("work", 0) + LEAST_WORK


def _rehearse(box: Sandbox, moves: list[list[Any]]) -> list[list[Any]]:
    """Make the moves that still can be made, and return them as a plan's steps."""
    books, steps = box.books, []
    mark = box.mark()
    for request_id, index, to in moves:
        member, node = books.member(request_id, index), books.nodes.get(to)
        if member and node and box.movable(member) and box.allows(member, node):
            source, frees = member.node.id, dict(member.charge)
            box.shift(member, node)
            steps.append([request_id, index, source, to, frees, dict(member.charge)])
            if box.sound(mark):
                mark = box.mark()
    box.rewind(mark)  # moves whose partners could not follow
    return steps[: len(box.steps)]


def _make_room(desk: Desk, ask: Json, moves: list[list[Any]]) -> bool:
    request = desk.books.requests.get(ask["subject"])
    if not (request and request.waiting and moves and desk.books.settings["make_room"]):
        return False
    with Sandbox(desk.finder) as box:
        box.lift_holds_for(request)
        steps = _rehearse(box, moves)
        claims = _claims(desk, request)
    if steps and claims is not None:
        for node in {*claims, *(step[3] for step in steps)}:
            desk.waiting.patience.release_where(node=node)
        desk.waiting.patience.release(request)
        desk.plans.begin(ask["number"], _fields(ask, claims), steps)
        desk.searches.earn(EARNED_BY_PLAN)
        desk.searches.note_waiting(desk.queue.line_of(request))  # the next in its line
    else:
        desk.searches.note_change()  # stale; the allowance bounds how often that can be
    return bool(steps) and claims is not None


def _preempt(desk: Desk, ask: Json, named: list[list[Any]]) -> None:
    """Evict them only if they still are as the planner saw them, and the request then starts."""
    books, request = desk.books, desk.books.requests.get(ask["subject"])
    if request is None or not request.waiting:
        return
    found = [(books.member(name, index), generation) for name, index, generation in named]
    victims = [
        member
        for member, generation in found
        if member and member.generation == generation
        if member.request.spec.evictable and member.request.spec.priority < request.spec.priority
    ]
    with Sandbox(desk.finder) as box:
        victims = list(filter(box.settled, victims))  # the room that a plan makes is the plan's
        box.lift_holds_for(request)
        for victim in victims:
            books.apply(("stop", victim.request.id, victim.index, "released"))
        enough = (
            shares.quota_room(books, request.spec) >= request.need()
            and _claims(desk, request) is not None
        )
    if len(victims) < len(named) or not enough or desk.waiting.give_turn(request):
        desk.searches.note_stale()
        desk.searches.note_change()
        return
    desk.stop(victims, "evicted")
    if not desk.waiting.give_turn(request):
        raise RuntimeError("the evictions did not let the request start")
    if request in desk.queue:
        desk.searches.note_waiting(desk.queue.line_of(request))


def _claims(desk: Desk, request: Request) -> dict[str, Amounts] | None:
    """Start the request on trial, and see what room it takes."""
    need, running = request.need(), len(request.members)
    if not gangs.start_members(desk.finder, request, need, need, 0):
        return None
    claims: dict[str, Counter[str]] = {}
    for member in list(request.members.values())[running:]:
        claims.setdefault(member.node.id, Counter()).update(dict(member.charge))
    return {node: dict(amounts) for node, amounts in claims.items()}


def _resize(desk: Desk, ask: Json, moves: list[list[Any]]) -> None:
    wanted = desk.books.records["resizes"].get(request_id := ask["subject"])
    if (
        not wanted
        or wanted["resources"] != ask["resources"]
        or ("resize", request_id) in desk.plans.serving
    ):
        return
    request = desk.books.requests[request_id]
    spec = resizing.resized(desk, request, wanted["resources"])
    with Sandbox(desk.finder) as box:
        steps = _rehearse(box, moves)
        lack = checker.lack_to_resize(request, spec)
        claims = {node.id: more for node, more in checker.growth(request, spec).items()}
    if steps and not lack:
        desk.plans.begin(ask["number"], _fields(ask, claims), steps)
    else:
        resizing.conclude(desk, request_id, search_again=bool(moves))


def _drain(desk: Desk, ask: Json, moves: list[list[Any]]) -> bool:
    books, node_id = desk.books, ask["subject"]
    if node_id not in books.records["drains"]:
        return True
    node, present = books.nodes[node_id], len(books.nodes[node_id].members)
    with Sandbox(desk.finder) as box:
        steps = _rehearse(box, moves)
        helps = len(node.members) < present
    if helps:
        desk.plans.begin(ask["number"], _fields(ask, {}), steps)
    elif moves:
        desk.searches.note_change()  # stale; the allowance bounds how often that can be
    else:
        _report_stuck(desk, node_id)
    return helps


def _report_stuck(desk: Desk, node_id: str) -> None:
    books = desk.books
    with Sandbox(desk.finder) as box:
        members = sorted(books.nodes[node_id].members, key=lambda member: member.generation)
        # What is on its way out, or in another plan, is not stuck.
        stuck = [
            m for m in members if not m.twin and (box.movable(m) or not m.request.spec.movable)
        ]
        names = [member.name for member in stuck]
        causes = [f"{member.name} {explain.why_stuck(box, member)}" for member in stuck[:NAMED]]
    if len(stuck) > NAMED:
        causes.append(f"and {len(stuck) - NAMED} more")
    if stuck and books.records["drains"][node_id].get("stuck") != [len(names), *names[:NAMED]]:
        books.apply(("put", "drains", node_id, {"stuck": [len(names), *names[:NAMED]]}))
        desk.say("drain_blocked", node=node_id, detail="; ".join(causes))


def _rebalance(desk: Desk, ask: Json, moves: list[list[Any]]) -> None:
    books, goal = desk.books, ask["cause"]
    before = _figures(desk)
    with Sandbox(desk.finder) as box:
        steps = _rehearse(box, moves)
        after = _figures(desk) if steps else before
    if 2 * len(steps) < len(moves) and (tries := ask.get("tries", 1)) < SEARCHES_FOR_ONE_REBALANCE:
        terms = {name: ask[name] for name in ask.keys() - {"number", "since", "cause", "subject"}}
        return desk.searches.ask(goal, **terms | {"tries": tries + 1})
    measure = {"balance": "unevenness", "consolidate": "nodes_in_use", "repair": "violations"}[goal]
    if after[measure] >= before[measure]:
        steps, after = [], before
    if ask.get("automatic"):
        if not steps:
            return None
        for request_id, index, *_ in steps:
            books.apply(("put", "balanced", f"{request_id}/{index}", books.clock))
    moved: Counter[str] = Counter()
    for request_id, *_ in steps:
        moved.update(dict(books.requests[request_id].spec.usage))
    cost = {name: published(name, amount) for name, amount in moved.items()} | {"moves": len(steps)}
    dry_run = ask.get("dry_run", False)
    summary = {"goal": goal, "dry_run": dry_run, "count": len(steps), "cost": cost}
    listed = [dict(zip(("id", "index", "from", "to"), step, strict=False)) for step in steps]
    _say_in_parts(desk, "planned", "moves", listed, summary | {"before": before, "after": after})
    if steps and not dry_run:
        desk.plans.begin(ask["number"], _fields(ask, {}), steps)
    return None


def _figures(desk: Desk) -> Json:
    return {
        "unevenness": loads.unevenness(desk.finder.columns),
        "nodes_in_use": sum(bool(node.members) for node in desk.books.nodes.values()),
        "violations": audit.faults(desk.books),
    }


def _fields(ask: Json, claims: dict[str, Amounts]) -> Json:
    return {"cause": ask["cause"], "subject": ask["subject"], "claims": claims}


def _cut(failures: list[Json]) -> Iterator[Json]:
    """A domain with very much stuck is listed several times."""
    for failure in failures:
        for first in range(0, len(failure["stuck"]), 100):
            yield failure | {"stuck": failure["stuck"][first : first + 100]}


def in_parts(items: list[Json]) -> list[list[Json]]:
    parts: list[list[Json]] = [[]]
    size = 0
    for item in items:
        if size > EVENT_BYTES:
            parts.append([])
            size = 0
        parts[-1].append(item)
        size += len(orjson.dumps(item))
    return parts


def _say_in_parts(desk: Desk, kind: str, name: str, items: list[Json], fields: Json) -> None:
    parts = in_parts(items)
    for number, part in enumerate(parts, 1):
        desk.say(kind, **fields, **{name: part}, part=number, parts=len(parts))
