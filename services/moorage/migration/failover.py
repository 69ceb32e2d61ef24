"""Fails each domain in turn, on trial, and sees whether its work could restart elsewhere."""

from __future__ import annotations

from collections import deque
from heapq import heappop, heappush

from moorage.model import shares
from moorage.model.nodes import Node
from moorage.model.requests import Member, Request, Spec
from moorage.model.wire import Json
from moorage.search import gangs, policy
from moorage.search.finder import Finder
from moorage.search.sandbox import Sandbox


def check_failover(finder: Finder, scope: str) -> tuple[int, list[Json]]:
    """How many domains were checked, and those whose work could not all restart at once.

    Moves that might then make room are not counted on.
    """
    domains: dict[str, list[Node]] = {}
    for node in finder.books.nodes.values():
        if scope in node.domains and not node.fields.get("down"):
            domains.setdefault(node.domains[scope], []).append(node)
    failures = []
    with Sandbox(finder) as box:
        finder.set_policy(policy.terms(finder.columns))
        for domain, nodes in sorted(domains.items()):
            mark = box.mark()
            if stuck := _stuck_without(finder, nodes):
                failures.append({"domain": domain, "count": len(stuck), "stuck": stuck})
            box.rewind(mark)
    return len(domains), failures


def _stuck_without(finder: Finder, nodes: list[Node]) -> list[Json]:
    books = finder.books
    # One that is moving runs on at its other end.
    lost = [member for node in nodes for member in node.members if member.twin is None]
    if not lost:
        return []
    lost.sort(key=lambda member: (member.request.order, member.index))
    for member in lost:
        books.apply(("stop", member.request.id, member.index, "lost"))
    for node in nodes:
        books.apply(("node", node.id, node.fields | {"down": True}))
    waiting = [request for request in _requests(lost) if request.spec.movable]
    # Whoever wants company may find it among those who restart after it.
    while waiting and _restart(finder, waiting):
        waiting = [r for r in waiting if r.waiting and (r.spec.watchful or r.spec.feeds)]
    stuck = [member for member in lost if member.index not in member.request.members]
    reasons = {spec: _reason(finder, spec) for spec in {m.request.spec for m in stuck}}
    return [
        {"id": member.request.id, "index": member.index, "reason": reasons[member.request.spec]}
        for member in stuck
    ]


def _requests(members: list[Member]) -> list[Request]:
    return list(dict.fromkeys(member.request for member in members))


def _restart(finder: Finder, oldest_first: list[Request]) -> bool:
    """Give each request its turn, as the queue does. Returns whether anything started."""
    lines: dict[str, deque[Request]] = {}
    for request in oldest_first:
        lines.setdefault(request.spec.tenant, deque()).append(request)

    def turn(tenant: str) -> tuple[float, int, str]:
        share = shares.weighted_share(finder.books, tenant) if len(lines) > 1 else 0
        return share, lines[tenant][0].order, tenant

    turns, progressed = sorted(map(turn, lines)), False
    while turns:
        tenant = heappop(turns)[2]
        line = lines[tenant]
        started = _start(finder, line[0]) > 0
        progressed |= started
        if not started or not line[0].waiting:
            line.popleft()
        if line:
            heappush(turns, turn(tenant))
    return progressed


def _start(finder: Finder, request: Request) -> int:
    room = shares.quota_room(finder.books, request.spec)
    need, most = request.need(), min(gangs.turn_size(request), room)
    return gangs.start_members(finder, request, need, most, 0) if need <= most else 0


def _reason(finder: Finder, spec: Spec) -> str:
    if not spec.movable:
        return "it is not movable, so it waits for its node"
    copies, verdicts, query = finder.survey(spec)
    if not copies.any():
        return "no other open node has room for it"
    if len(broken := verdicts[(copies > 0) & (verdicts < 0)]):
        return f"there is room elsewhere, but {query.cause(~int(broken.max()))} forbids it"
    return "there is room elsewhere, but not with the company that rules ask for"
