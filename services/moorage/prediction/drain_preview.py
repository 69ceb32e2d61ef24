"""The dry run of a `drain`: rehearses the real one, and notes what it does."""

from __future__ import annotations

from moorage.model.changes import Emit, Put, Stop
from moorage.model.effects import MoveStarted
from moorage.model.plain_json import Json
from moorage.model.plan_requests import ForDrainPreview, PlanAnswer
from moorage.model.tables import Drain
from moorage.model.terms import text_of
from moorage.model.wire import Command, confirmation_of
from moorage.placement.plan_reports import figures_of, moves_of
from moorage.prediction.rehearsal import Rehearsal
from moorage.search.selector import NodeSelector

MOST_WORK = 3_000_000
MOST_EVICTIONS_LISTED = 1_000


def preview_drain(selector: NodeSelector, asked: ForDrainPreview) -> PlanAnswer:
    state = selector.state
    names = [name for name in asked.nodes if name in state.nodes]
    before, drains = figures_of(selector), state.tables.drains
    with Rehearsal(selector) as rehearsal:
        state.put(state.tables.settings, "paused", None)
        mark, first = state.mark(), len(state.changes)
        for number, move in list(state.tables.moves.items()):
            if move.cause == "drain" and move.state == "moving":  # or its plan could not go on
                rehearsal.send(confirmation_of(state.pool, int(number)))
        if names:
            body = text_of({"node": names, "evict": asked.evict, "avoid": asked.avoid})
            rehearsal.send(Command("drain", state.pool, body=body))
        is_exact = rehearsal.play_out(
            lambda: drains.keys().isdisjoint(names), MOST_WORK, "as placement"
        )
        after, changes = figures_of(selector), state.changes[first:]
        started = [each.move for each in state.journal[mark:] if isinstance(each, MoveStarted)]
        stuck = [name for name in names if name in drains]
    moves = [move for move in started if move.cause == "drain"]
    details = {
        change.event["node"]: change.event["detail"]
        for change in changes
        if isinstance(change, Emit) and change.event["type"] == "drain_blocked"
    }
    unknown = "moves under way must end first" if is_exact else "time ran out for this dry run"
    evicted = [each for each in changes if isinstance(each, Stop) and each.event == "evicted"]
    rows = (each.row for each in changes if isinstance(each, Put) and each.key in names)
    plans = {id(row.plan): row.plan for row in rows if isinstance(row, Drain) and row.plan}
    report = {
        "goal": "drain",
        "dry_run": True,
        **_quality(list(plans.values()), is_whole=not stuck, count=len(moves)),
        **moves_of(state, moves),
        "before": before,
        "after": after,
        "evictions": [{"id": e.id, "index": e.index} for e in evicted[:MOST_EVICTIONS_LISTED]],
        "blocked": [{"node": name, "detail": details.get(name, unknown)} for name in stuck],
    }
    return PlanAnswer(asked.number, work=rehearsal.work, report=report)


def _quality(plans: list[Json], is_whole: bool, count: int) -> Json:
    """No bound is known for a drain that takes several plans, or that is under way."""
    if sum(plan["count"] for plan in plans) != count:
        return {}
    if len(plans) == 1 and is_whole:
        return plans[0]
    seconds = round(sum(plan["seconds"] for plan in plans), 1)
    return {"seconds": seconds, "optimal": is_whole and not plans}
