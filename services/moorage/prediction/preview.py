"""What some commands would do: rehearses them, and notes what starts, stops and moves."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import orjson

from moorage.model.changes import Change, Emit, Put, Start, StartMove
from moorage.model.cluster_state import ClusterState
from moorage.model.effects import MemberStopped, MoveStarted
from moorage.model.moves import Move
from moorage.model.plain_json import Json
from moorage.model.plan_requests import ForRebalance
from moorage.model.tables import Plan, PlanStep
from moorage.model.wire import Command
from moorage.placement.rejection import Rejection
from moorage.prediction import answers
from moorage.prediction.drain_preview import MOST_WORK
from moorage.prediction.rehearsal import Effort, Rehearsal

_NOT_ABOUT_A_REQUEST = ("node", "tenant", "place_spec")


@dataclass
class Outcome:
    subjects: list[str]
    """The requests that the commands name, and those whose members they lose."""
    rejection: Rejection | None = None
    starts: list[Start] = field(default_factory=list)
    stops: list[MemberStopped] = field(default_factory=list)
    moves: list[Move | PlanStep] = field(default_factory=list)
    """A step is one that cannot start yet, as in a paused pool."""
    steps: list[PlanStep] = field(default_factory=list)
    """Of the plans of a `rebalance` or a `drain`, in their order."""
    events: list[Json] = field(default_factory=list)
    """Those that placement words itself."""
    is_exact: bool = True


def rehearse(
    rehearsal: Rehearsal, commands: Sequence[Command], about: Iterable[str], effort: Effort
) -> Outcome:
    """The rehearsal is left as they would leave the pool, once their moves were done."""
    state = rehearsal.state
    named = (each.id for each in commands if each.id and each.kind not in _NOT_ABOUT_A_REQUEST)
    outcome = Outcome([*dict.fromkeys((*about, *named))])
    mark, first = state.mark(), len(state.changes)
    earlier_plans, earlier_moves = set(state.tables.plans), state.moves
    earlier_asks = state.tables.counters.get("asks", 0)
    try:
        for command in commands:
            rehearsal.send(command)
            while key := _open_rebalance(state, earlier_asks):
                rehearsal.send(answers.answer(rehearsal.selector, key))
    except Rejection as rejection:
        outcome.rejection = rejection
        return outcome
    lost = (e for e in state.journal[mark:] if isinstance(e, MemberStopped) and e.event == "lost")
    outcome.subjects = [*dict.fromkeys((*outcome.subjects, *(e.member.request.id for e in lost)))]
    drained = {name for each in commands if each.kind == "drain" for name in _nodes_of(each)}

    def is_done() -> bool:
        tables, requests = state.tables, map(state.requests.get, outcome.subjects)
        return not (
            any(int(number) > earlier_moves for number in tables.moves)
            or drained & tables.drains.keys()
            or any(each and (each.unplaced() or each.id in tables.resizes) for each in requests)
        )

    outcome.is_exact = rehearsal.play_out(is_done, MOST_WORK, effort)
    changes, effects = state.changes[first:], state.journal[mark:]
    outcome.starts = [each for each in changes if isinstance(each, Start)]
    outcome.stops = [each for each in effects if isinstance(each, MemberStopped)]
    outcome.moves = [each.move for each in effects if isinstance(each, MoveStarted)]
    started = {each.step for each in changes if isinstance(each, StartMove)}
    outcome.moves += (
        step
        for key, step in state.tables.steps.items()
        if key not in started and key.partition("/")[0] not in earlier_plans
    )
    outcome.steps = _own_steps(changes, drained)
    outcome.events = [each.event for each in changes if isinstance(each, Emit)]
    for event in outcome.events:  # such as a resize for which no room was found
        if event["type"] == "rejected" and event.get("id") in (None, *outcome.subjects):
            outcome.rejection = Rejection(event["reason"], event["detail"])
    return outcome


def _open_rebalance(state: ClusterState, after: float) -> str | None:
    asked = state.tables.plan_requests.items()
    return next((k for k, a in asked if isinstance(a, ForRebalance) and a.number > after), None)


def _nodes_of(drain: Command) -> list[str]:
    names = orjson.loads(drain.body)["node"]
    return [names] if isinstance(names, str) else names


def _own_steps(changes: Sequence[Change], drained: set[str]) -> list[PlanStep]:
    puts = [each for each in changes if isinstance(each, Put)]
    plans = {
        put.key
        for put in puts
        if isinstance(put.row, Plan)
        and (put.row.subject in drained if put.row.cause == "drain" else not put.row.subject)
    }
    steps = {put.key: put.row for put in puts if isinstance(put.row, PlanStep)}
    return [step for key, step in steps.items() if key.partition("/")[0] in plans]
