"""The hottest nodes and members, and the requests that are booked far above their use."""

from __future__ import annotations

from collections.abc import Iterable
from heapq import nsmallest

from moorage.model import heat, right_sizing
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Member, Request
from moorage.model.right_sizing import DAY_SECONDS, Advice
from moorage.model.usage import current_estimate, has_reports
from moorage.search import loads
from moorage.search.selector import NodeSelector
from moorage.web import measured, shapes, summaries, views
from moorage_schemas.quantities import published

ROWS = 10


def top(
    selector: NodeSelector,
    by: str = "cpu",
    limit: int = ROWS,
    node: str | None = None,
    tenant: str | None = None,
    with_nodes: bool = True,
) -> shapes.Top:
    """Nodes by their share, and members by their amount. An unknown node raises KeyError."""
    state, weighed = selector.state, loads.weighed(selector.columns)
    nodes = [*state.nodes.values()] if node is None else [state.nodes[node]]
    members = [
        member
        for each in nodes
        for member in each.members
        if not member.incoming and tenant in (None, member.request.spec.tenant)
    ]
    known = [(e.mean, m) for m in members if (e := current_estimate(state, m, by))]
    largest = nsmallest(limit, known, lambda pair: (-pair[0], pair[1].request.id, pair[1].index))
    heats = ((each.id, heat.heat_of(state, each)) for each in nodes if with_nodes and not each.down)
    hottest = nsmallest(limit, ((-found[by].share, name) for name, found in heats if by in found))
    return {
        "seq": state.seq,
        "by": by,
        "reporting": len(known),
        "silent": len(members) - len(known),
        "nodes": [summaries.node_summary(state, state.nodes[name], weighed) for _, name in hottest],
        "members": [_member(state, member) for _, member in largest],
    }


def oversized(
    selector: NodeSelector,
    days: float = right_sizing.USUAL_DAYS,
    limit: int = views.PAGE,
    tenant: str | None = None,
) -> shapes.Oversized:
    """First those that would free most of the pool."""
    state, found, too_new = selector.state, [], 0
    for request in state.requests.values() if has_reports(state) else ():
        if tenant in (None, request.spec.tenant):
            advice = right_sizing.advice_for(state, request)
            if sure := {n: a for n, a in advice.items() if a.seconds >= days * DAY_SECONDS}:
                found.append((request, sure))
            else:
                too_new += bool(advice)

    def rank(pair: tuple[Request, dict[str, Advice]]) -> tuple[float, str]:
        shares = (n / (state.capacity.get(name) or 1) for name, n in _freed([pair]).items())
        return -sum(shares), pair[0].id

    return {
        "seq": state.seq,
        "days": days,
        "count": len(found),
        "too_new": too_new,
        "frees": {name: measured.total(name, amount) for name, amount in _freed(found).items()},
        "items": [_item(state, *pair) for pair in nsmallest(limit, found, rank)],
    }


def _member(state: ClusterState, member: Member) -> shapes.HotMember:
    spec = member.request.spec
    return {
        "id": member.request.id,
        "index": member.index,
        "node": member.node.id,
        "tenant": spec.tenant,
        "resources": spec.published,
        **measured.of_member(state, member),
    }


def _freed(found: Iterable[tuple[Request, dict[str, Advice]]]) -> dict[str, int]:
    freed: dict[str, int] = {}
    for request, advice in found:
        for name, each in advice.items():
            freed[name] = freed.get(name, 0) + (each.booked - each.fits) * len(request.members)
    return freed


def _item(
    state: ClusterState, request: Request, advice: dict[str, Advice]
) -> shapes.OversizedRequest:
    fits = {name: published(name, each.fits) for name, each in advice.items()}
    return {
        "id": request.id,
        "tenant": request.spec.tenant,
        "running": len(request.members),
        "resources": request.spec.published,
        "peak": {name: published(name, each.peak) for name, each in advice.items()},
        "fits": fits,
        "days": round(min(each.seconds for each in advice.values()) / DAY_SECONDS, 1),
        "command": {"type": "resize", "pool": state.pool, "id": request.id, "resources": fits},
    }
