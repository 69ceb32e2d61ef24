"""A pool's or a tenant's trends, up to this moment."""

from __future__ import annotations

from collections.abc import Iterable

from moorage.history import trends
from moorage.search.selector import NodeSelector
from moorage.web import measured
from moorage.web.console.shapes import Point, Trends


def present(selector: NodeSelector, now: float, tenant: str | None) -> tuple[int, trends.Sample]:
    """The whole pool's use comes from the sum that the overview's other views share."""
    state = selector.state
    own = (spec for spec in state.specs.values() if spec.tenant == tenant)
    sample = trends.sample(state, now, (each for spec in own for each in spec.requests))
    if tenant is None:
        uses = measured.of_pool(state).get("measured", {})
        sample.pool.used = {name: float(use["used"]) for name, use in uses.items()}
    return state.seq, sample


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
