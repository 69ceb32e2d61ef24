"""The answers of `/v1/why` and `/v1/try`."""

from __future__ import annotations

import numpy as np

from moorage.model import indexes, room
from moorage.model.entities import Request, Spec
from moorage.model.reservations import lifted_for
from moorage.model.wire import Command, invalid_because
from moorage.prediction.draft import Fix
from moorage.prediction.dry_run import dry_run
from moorage.prediction.expected_start import expected_start
from moorage.prediction.fixes import find_fixes, find_hints
from moorage.prediction.rehearsal import Rehearsal
from moorage.scheduling.capacity import free_on_open_nodes
from moorage.scheduling.diagnosis import diagnose
from moorage.search.kernels.layout import OPEN
from moorage.search.selector import NodeSelector, Survey
from moorage.web import lifecycle, shapes
from moorage_schemas.quantities import readable

NEAREST = 5


def why(selector: NodeSelector, request_id: str) -> shapes.Why:
    request = selector.state.requests[request_id]
    if not request.unplaced():
        return _nothing_waits(selector, request_id, request)
    with Rehearsal(selector) as rehearsal:
        return _why(rehearsal, request)


class NeedsSolver(Exception):
    """A view must be read again with `solves`, on a copy that nothing else waits for."""


def try_place(selector: NodeSelector, command: Command, solves: bool = True) -> shapes.Trial:
    """What a `place` would do. Raises ValueError if the command is none, or would be refused."""
    if command.kind != "place":
        raise ValueError(invalid_because(command) or 'only a "place" can be tried')
    with Rehearsal(selector) as rehearsal:
        request, rejection, moves, evicted, is_exact = dry_run(
            rehearsal, command, "as placement" if solves else "chains"
        )
        if rehearsal.gaps and not solves:
            raise NeedsSolver
        if rejection and rejection.reason == "refused":
            raise ValueError(rejection.detail)
        if request and request.unplaced():
            answer = _why(rehearsal, request)
        else:
            answer = _nothing_waits(selector, command.id, request)
        if rejection and not request:
            answer["detail"] = rejection.detail
        members = sorted(request.members.items()) if request else []
        return {
            **answer,
            "exact": is_exact,
            "rejected": rejection.reason if rejection else None,
            "placements": [{"index": index, "node": member.node.id} for index, member in members],
            "moves": [{"id": m.id, "index": m.index, "from": m.source, "to": m.to} for m in moves],
            "evictions": [
                {"id": m.request.id, "index": m.index, "node": m.node.id} for m in evicted
            ],
        }


def _nothing_waits(selector: NodeSelector, request_id: str, request: Request | None) -> shapes.Why:
    stopped = indexes.size(request.stopped) if request else 0
    return {
        "seq": selector.state.seq,
        "id": request_id,
        "waiting": 0,
        "running": len(request.members) if request else 0,
        "stopped": stopped,
        "failure": lifecycle.last_failure(selector.state, request_id),
        "reason": None,
        "detail": "what is stopped runs again on `start`" if stopped else "nothing of it waits",
        "expected_start": None,
        "nodes": len(selector.state.nodes),
        "ruled_out": [],
        "nearest": [],
        "remedies": [],
        "fixes": [],
        "hints": [],
    }


def _why(rehearsal: Rehearsal, request: Request) -> shapes.Why:
    selector = rehearsal.selector
    answer, diagnosis = _nothing_waits(selector, request.id, request), diagnose(selector, request)
    answer |= {
        "waiting": request.unplaced(),
        "reason": diagnosis.reason,
        "detail": diagnosis.detail,
    }
    if selector.state.tables.is_half_imported:  # it may need no fix at all
        return answer
    if request.waiting:
        with lifted_for(selector.state, request):
            survey = selector.survey(request.spec)
            answer["ruled_out"] = _ruled_out(selector, request.spec, survey)
            answer["nearest"] = _nearest(selector, request.spec, survey)
    answer["fixes"] = list(map(_shown, find_fixes(rehearsal, request)))
    answer["hints"] = list(map(_shown, find_hints(rehearsal, request)))
    answer["remedies"] = [fix["detail"] for fix in answer["fixes"]]
    answer["expected_start"] = expected_start(rehearsal, request)
    return answer


def _shown(fix: Fix) -> shapes.Fix:
    return {"detail": fix.detail, "commands": fix.commands}


def _ruled_out(selector: NodeSelector, spec: Spec, survey: Survey) -> list[shapes.RuledOut]:
    """A node counts under each resource that it lacks, and under the first rule that it fails."""
    columns = selector.columns
    is_open = columns.values[OPEN] > 0
    counts = {"cordoned, down or unreachable": len(selector.state.nodes) - int(is_open.sum())}
    short = np.zeros(len(is_open), np.bool_)
    for name, amount in spec.amounts:
        lacking = is_open & (free_on_open_nodes(selector, name) < amount)
        counts[f"less than {readable(name, amount)} {name} free"] = int(lacking.sum())
        short |= lacking
    counts["too little free of its cores, ECU or devices"] = int(
        (is_open & ~short & (survey.copies == 0)).sum()
    )
    for number, count in enumerate(np.bincount(~survey.verdicts[survey.verdicts < 0]).tolist()):
        cause = survey.query.cause(number)
        counts[cause] = counts.get(cause, 0) + count
    worst_first = sorted(counts.items(), key=lambda item: -item[1])
    return [{"cause": cause, "nodes": count} for cause, count in worst_first if count]


def _nearest(selector: NodeSelector, spec: Spec, survey: Survey) -> list[shapes.Miss]:
    columns = selector.columns
    distance = (survey.verdicts < 0) + (survey.copies == 0) * 1e-3
    for name, amount in spec.amounts:
        distance += np.maximum(1 - free_on_open_nodes(selector, name) / amount, 0)
    distance[(columns.values[OPEN] == 0) | (distance == 0)] = np.inf
    misses: list[shapes.Miss] = []
    for slot in np.argsort(distance, kind="stable")[:NEAREST].tolist():
        if distance[slot] < np.inf and (node := columns.nodes[slot]):
            causes = [room.misfit(spec, node, selector.grant(spec, node))]
            if survey.verdicts[slot] < 0:
                causes.append(f"{survey.query.cause(~int(survey.verdicts[slot]))} rules it out")
            misses.append({"node": node.id, "detail": "; ".join(filter(None, causes))})
    return misses
