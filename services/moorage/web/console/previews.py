"""The answer of `/v1/preview`, and the digest by which `/v1/apply` knows an old plan."""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import sha256
from typing import Any, cast

import orjson

from moorage.model import indexes
from moorage.model.effects import MemberStopped
from moorage.model.entities import Request
from moorage.model.moves import Move
from moorage.model.plain_json import Json, encoded
from moorage.model.principals import Principal
from moorage.model.tables import PlanStep
from moorage.model.wire import Command, invalid_because
from moorage.placement.plan_reports import figures_of
from moorage.prediction.preview import Outcome, rehearse
from moorage.prediction.rehearsal import Effort, Rehearsal
from moorage.request.intake import read_command
from moorage.scheduling.diagnosis import diagnose
from moorage.search.selector import NodeSelector
from moorage.web.console import attention
from moorage.web.console.scope import phases_of
from moorage.web.console.shapes import Preview, Result
from moorage.web.why import NeedsSolver

MOST_LISTED = 1000
_PLANNING = "rebalance", "drain"
_MOVING = (*_PLANNING, "move", "node_down")
_NOT_PREVIEWED = "schedule", "usage", "check_failover", "remove_pool", "token", "revoke_token"


def preview(
    selector: NodeSelector,
    by: Principal,
    commands: list[Json],
    about: Sequence[str] = (),
    solves: bool = True,
) -> Preview:
    """Raises ValueError for a command that is not valid, and NeedsSolver unless it `solves`."""
    for fields, command in zip(commands, _read(commands, by), strict=True):
        if cause := invalid_because(command):
            raise ValueError(cause)
        if command.kind in _NOT_PREVIEWED or fields.get("dry_run"):
            raise ValueError(f'this "{command.kind}" has nothing to preview')
        if command.pool != selector.state.pool:
            raise ValueError(f"every command must be for the pool {selector.state.pool!r}")
    searches = [each for each in commands if each["type"] in _PLANNING and not each.get("moves")]
    if searches and not solves and by.role in ("admin", "operator"):
        raise NeedsSolver
    answer, outcome = _rehearsed(selector, by, commands, about, solves)
    if searches == commands[:1] == commands and outcome.steps and not outcome.stops:
        moves = [*map(_route, outcome.steps)]
        fixed, _ = _rehearsed(selector, by, [commands[0] | {"moves": moves}], about, solves)
        return answer if fixed["rejected"] else fixed  # as a plan too long for one record is
    return answer


def _read(commands: list[Json], by: Principal) -> list[Command]:
    return [read_command(encoded(each), (), by=by) for each in commands]


def _rehearsed(
    selector: NodeSelector, by: Principal, commands: list[Json], about: Sequence[str], solves: bool
) -> tuple[Preview, Outcome]:
    state, kinds = selector.state, {each["type"] for each in commands}
    has_figures = by.sees_all and not kinds.isdisjoint(_MOVING)
    before, moves_before = figures_of(selector) if has_figures else None, state.moves

    with Rehearsal(selector) as rehearsal:
        effort: Effort = "as placement" if solves else "chains"
        known = [name for name in about if _may_see(by, state.requests.get(name))]
        outcome = rehearse(rehearsal, _read(commands, by), known, effort)
        if rehearsal.gaps and not solves:
            raise NeedsSolver
        rejection = outcome.rejection
        lists = _effects(selector, by, Outcome([]) if rejection else outcome)
        after = figures_of(selector) if has_figures and not rejection else None
        if after and after["violations"]:
            lists["violations"] = [*attention.broken_rules(state), *attention.overfilled(state)]

    # Where a member starts, and who else then can, may change without making the plan another.
    promised = [
        commands,
        rejection and rejection.reason,
        [each | {"detail": None} for each in lists["results"]],
        *(sorted(map(encoded, lists[name])) for name in ("stops", "moves")),
        [each["node"] for each in lists["blocked"]],
        "rebalance" in kinds and (moves_before if lists["moves"] else before),
    ]
    if before and after:
        before, after = _with_payoff(outcome, lists["moves"], before, after)
    answer = {
        "seq": state.seq,
        "plan": sha256(orjson.dumps(promised, bytes.decode, orjson.OPT_SORT_KEYS)).hexdigest()[:32],
        "commands": commands,
        "rejected": rejection and {"reason": rejection.reason, "detail": rejection.detail},
        "exact": outcome.is_exact,
        "paused": state.settings.paused,
        **{name: items[:MOST_LISTED] for name, items in lists.items()},
        "counts": {name: len(items) for name, items in lists.items()},
        "before": before,
        "after": after,
    }
    return cast(Preview, answer), outcome


def _with_payoff(
    outcome: Outcome, moves: list[Json], before: Json, after: Json
) -> tuple[Json, Json]:
    """Of balancing by use: each move gains its `why`, and the figures what goes unserved."""
    reasons = {(s.id, s.index, s.to): s.reasons["why"] for s in outcome.steps if s.reasons}
    for move in moves:
        if why := reasons.get((move["id"], move["index"], move["to"])):
            move["why"] = why
    for event in outcome.events:
        if event["type"] == "planned" and "unserved" in event["before"]:
            before = before | {"unserved": event["before"]["unserved"]}
            after = after | {"unserved": event["after"]["unserved"]}
    return before, after


def _may_see(by: Principal, request: Request | None) -> bool:
    return by.sees_all or (request is not None and request.spec.tenant == by.tenant)


def _effects(selector: NodeSelector, by: Principal, outcome: Outcome) -> dict[str, list[Any]]:
    """While the rehearsal still stands."""
    find = selector.state.requests.get
    # A repeat with a `once` key is not refused, though its id may have passed to another tenant.
    subjects = (name for name in outcome.subjects if not find(name) or _may_see(by, find(name)))
    return {
        "results": [_result(selector, name) for name in subjects],
        "starts": [
            {"id": each.id, "index": each.index, "node": each.node}
            for each in outcome.starts
            if _may_see(by, find(each.id))
        ],
        "stops": [_ending(each) for each in outcome.stops if _may_see(by, each.member.request)],
        "moves": [_route(each) for each in outcome.moves if _may_see(by, find(each.id))],
        "blocked": _blocked(selector, outcome) if by.sees_all else [],
        "violations": [],
    }


def _route(move: Move | PlanStep) -> Json:
    return {"id": move.id, "index": move.index, "from": move.source, "to": move.to}


def _result(selector: NodeSelector, name: str) -> Result:
    if (request := selector.state.requests.get(name)) is None:
        nothing = dict.fromkeys(("running", "waiting", "stopped"), 0)
        return cast(Result, {"id": name, **nothing, "resources": {}, "detail": None})
    detail = diagnose(selector, request).detail if request.unplaced() else None
    if name in selector.state.tables.resizes:
        detail = "its new size waits for room"
    shown = {"id": name, **phases_of(request), "resources": request.spec.published}
    return cast(Result, shown | {"detail": detail})


def _ending(stop: MemberStopped) -> Json:
    member = stop.member
    is_kept = stop.event == "released" and indexes.holds(member.request.stopped, member.index)
    how = "stopped" if is_kept else stop.event
    return {"id": member.request.id, "index": member.index, "node": member.node.id, "how": how}


def _blocked(selector: NodeSelector, outcome: Outcome) -> list[Json]:
    details = {e["node"]: e["detail"] for e in outcome.events if e["type"] == "drain_blocked"}
    drains = selector.state.tables.drains
    return [{"node": name, "detail": text} for name, text in details.items() if name in drains]
