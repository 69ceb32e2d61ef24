"""Dry runs of `rebalance`: the moves that would mend the rules, or even out the load."""

from __future__ import annotations

from collections.abc import Sequence

from moorage.audit.failures import newly_at_risk
from moorage.audit.findings import Failover, Plan
from moorage.audit.measured import overloaded
from moorage.audit.subject import Subject
from moorage.migration.planner import Planner
from moorage.model.changes import Destination, Emit
from moorage.model.plain_json import Json
from moorage.model.plan_requests import ForRebalance
from moorage.model.wire import answer_to


def planned(subject: Subject, fields: Json, keep_headroom: bool = False) -> Json:
    """The event that answers such a `rebalance`, with the moves of all its parts as `steps`."""
    state = subject.state
    with subject.rehearsal() as rehearsal:
        if keep_headroom and not state.settings.headroom:
            rehearsal.send(subject.command({"type": "configure", "headroom": {}}))
        # An export has one sample of each workload's use, which is too little to move it by.
        rehearsal.send(subject.command({"type": "configure", "balance_by": "bookings"}))
        first = len(state.changes)
        rehearsal.send(subject.command({"type": "rebalance", "dry_run": True} | fields))
        asks = state.tables.plan_requests
        while asked := next((a for a in asks.values() if isinstance(a, ForRebalance)), None):
            answer = Planner(subject.selector, subject.solver_share).search(asked)
            rehearsal.send(answer_to(state.pool, asked.number, answer))
        events = (each.event for each in state.changes[first:] if isinstance(each, Emit))
        parts = [each for each in events if each["type"] == "planned" and each["dry_run"]]
    steps: list[Destination] = [(m["id"], m["index"], m["to"]) for p in parts for m in p["moves"]]
    return parts[0] | {"steps": steps}


def plan(subject: Subject, goal: str, max_moves: int | None, failovers: Sequence[Failover]) -> Plan:
    """Rules come before N+1, but evenness does not spend it."""
    keep_headroom = goal == "balance" and not failovers[0].remedy
    event = planned(subject, {"goal": goal, "max_moves": max_moves}, keep_headroom)
    overloads = overloaded(subject.state)
    with subject.after(event["steps"]) as moves:
        return Plan(
            moves=moves,
            before=event["before"],
            after=event["after"],
            optimal=event.get("optimal", False),
            puts_at_risk=newly_at_risk(subject, failovers) if moves else [],
            overloads=sorted(overloaded(subject.state) - overloads),
        )
