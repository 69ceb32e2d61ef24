"""Finds requests that are booked far above their use, and the size that would fit."""

from __future__ import annotations

from typing import NamedTuple

from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Request
from moorage.model.forecasts import MEASURED
from moorage.model.usage import current_estimate

DAY_SECONDS = 86_400
USUAL_DAYS = 7.0
"""A week, so that a weekly job has been seen."""
PEAK_FACTOR = 2.5
"""A peak fades to half in a week, so this is a quarter above all that the last week has seen."""
DEVIATIONS = 4
FAR_BELOW = 2 / 3
"""A fitting size above this share of the booking is not worth a resize."""
_CORE, _TENTH_OF_A_CORE, _GIB = 1000, 100, 1 << 30


class Seen(NamedTuple):
    """Of one resource, the worst over all of a request's members, since they share one size."""

    peak: int
    need: int
    seconds: float


class Advice(NamedTuple):
    booked: int
    peak: int
    fits: int
    seconds: float
    """For how long it has been measured."""


def advice_for(state: ClusterState, request: Request) -> dict[str, Advice]:
    """By resource, however briefly it has been measured."""
    spec, found = request.spec, {}
    booked = dict(spec.amounts)
    if spec.ecu or spec.cores:  # the CPU that it uses is then not all booked as `cpu`
        booked.pop("cpu", None)
    for name in MEASURED:
        if booked.get(name) and (seen := _seen(state, request, name)):
            step = _step(name, booked[name], seen.need)
            fits = max(-(-seen.need // step), 1) * step
            if fits <= FAR_BELOW * booked[name]:
                found[name] = Advice(booked[name], seen.peak, fits, seen.seconds)
    return found


def _seen(state: ClusterState, request: Request, resource: str) -> Seen | None:
    """None unless every member runs and reports: one that does not may be the large one."""
    if not request.members or request.stopped or request.unplaced():
        return None
    estimates = []
    for member in request.members.values():
        if (estimate := current_estimate(state, member, resource)) is None:
            return None
        estimates.append(estimate)
    peak = max(each.peak for each in estimates)
    expected = max(max(e.mean, e.ahead) + DEVIATIONS * e.deviation for e in estimates)
    seconds = min(each.at - each.since for each in estimates)
    return Seen(peak, max(round(PEAK_FACTOR * peak), expected), seconds)


def _step(resource: str, booked: int, need: int) -> int:
    """Whole cores stay whole, as a VM's must."""
    if resource == "memory":
        return _GIB if need > 4 * _GIB else _GIB // 8
    return _TENTH_OF_A_CORE if booked % _CORE else _CORE
