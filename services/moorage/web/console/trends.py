"""A pool's or a tenant's trends, up to this moment."""

from __future__ import annotations

from collections.abc import Iterable

from moorage.history import trends
from moorage.search.selector import NodeSelector
from moorage.web.console.shapes import Point, Trends


def present(selector: NodeSelector, now: float) -> tuple[int, trends.Sample]:
    return selector.state.seq, trends.sample(selector.state, now)


def over(
    span: trends.Span, stored: Iterable[bytes], seq: int, now: trends.Sample, tenant: str | None
) -> Trends:
    """The last point is the state as it stands, so that a new pool has something to show."""
    points, moves = [], None
    for step in trends.steps_in(stored, span, now.at):
        started = step.last_moves - (step.first_moves if moves is None else moves)
        levels = step.pool if tenant is None else step.of_tenant(tenant)
        points.append(_point(step.start, levels, started, tenant))
        moves = step.last_moves
    levels = now.pool if tenant is None else now.tenants.get(tenant, trends.Levels())
    points.append(_point(now.at, levels, 0 if moves is None else now.moves - moves, tenant))
    since = span.start_of(now.at) - (span.steps - 1) * span.step_seconds
    return {"seq": seq, "step": span.step_seconds, "since": since, "points": points}


def _point(at: float, levels: trends.Levels, moves: int, tenant: str | None) -> Point:
    return {
        "at": at,
        "booked": dict(levels.booked),
        "used": dict(levels.used),
        "capacity": dict(levels.capacity),
        "waiting": levels.waiting,
        "longest_wait": levels.longest_wait,
        "moving": levels.moving,
        "moves": max(moves, 0) if tenant is None else None,  # a restore can lower the count
    }
