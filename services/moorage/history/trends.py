"""Trends: samples of a pool, gathered into a fixed number of steps for each span of time.

A step is stored under a slot that a later one takes over, so a store never grows.
"""

from __future__ import annotations

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from heapq import nlargest
from typing import Literal, NamedTuple

from msgspec import DecodeError, Raw, Struct, field, json

from moorage.model import shares
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Request
from moorage.model.forecasts import MEASURED
from moorage.model.usage import current_estimate, has_reports
from moorage.model.wire import encode
from moorage_schemas.quantities import published

FORMAT = 1
SAMPLE_SECONDS = 30
MOST_TENANTS = 1000
"""Those with the largest shares have trends of their own."""

SpanName = Literal["hour", "day", "week", "month"]


class Span(NamedTuple):
    step_seconds: int
    steps: int

    def start_of(self, at: float) -> int:
        return int(at) // self.step_seconds * self.step_seconds

    def slot_of(self, at: float) -> int:
        return int(at) // self.step_seconds % self.steps


SPANS: dict[SpanName, Span] = {
    "hour": Span(60, 60),
    "day": Span(900, 96),
    "week": Span(7200, 84),
    "month": Span(28_800, 90),
}


class Levels(Struct, omit_defaults=True):
    """Of a pool or a tenant. Over a step, the last three are the highest, and the rest means."""

    booked: dict[str, float] = field(default_factory=dict)
    used: dict[str, float] = field(default_factory=dict)
    capacity: dict[str, float] = field(default_factory=dict)
    waiting: int = 0
    longest_wait: float = 0
    moving: int = 0


class Sample(NamedTuple):
    at: float
    moves: int
    """How many the pool has ever started."""
    pool: Levels
    tenants: dict[str, Levels]


class Step(Struct):
    format: int
    start: int
    samples: int
    first_moves: int
    last_moves: int
    pool: Levels
    tenants: dict[str, Raw]
    """`Levels`, of which a reader wants at most one."""

    def of_tenant(self, tenant: str) -> Levels:
        text = self.tenants.get(tenant)
        return Levels() if text is None else json.decode(text, type=Levels)


def sample(state: ClusterState, now: float, measured: Iterable[Request]) -> Sample:
    """A tenant's levels are of its own work, without that of the tenants under it.

    Use is slow to add up, so only that of the `measured` requests is.
    """
    pool, tenants = Levels(capacity=_published(state.capacity)), defaultdict[str, Levels](Levels)
    for tenant, usage in state.usage.items():
        if booked := _published(usage):
            tenants[tenant].booked = booked
            _add(pool.booked, booked)
    for tenant, used in _used(state, measured).items():
        tenants[tenant].used = {name: float(published(name, n)) for name, n in used.items()}
        _add(pool.used, tenants[tenant].used)
    for request in state.pending:
        for levels in pool, tenants[request.spec.tenant]:
            levels.waiting += request.unplaced()
            levels.longest_wait = max(levels.longest_wait, round(now - request.since))
    for move in state.tables.moves.values():
        pool.moving += 1
        if mover := state.requests.get(move.id):
            tenants[mover.spec.tenant].moving += 1
    return Sample(now, state.moves, pool, dict(tenants))


def _used(state: ClusterState, requests: Iterable[Request]) -> dict[str, Counter[str]]:
    """By tenant, what its members that report are measured to use."""
    used = defaultdict[str, Counter[str]](Counter)
    for request in requests if has_reports(state) else ():
        for member in request.members.values():
            for name in MEASURED:
                if estimate := current_estimate(state, member, name):
                    used[request.spec.tenant][name] += estimate.mean
    return used


def for_storing(state: ClusterState, now: float) -> Sample:
    whole = sample(state, now, state.requests.values())
    if len(whole.tenants) <= MOST_TENANTS:
        return whole
    largest = nlargest(MOST_TENANTS, whole.tenants, lambda name: shares.dominant(state, name)[0])
    return whole._replace(tenants={name: whole.tenants[name] for name in largest})


def taken_in(stored: bytes | None, span: Span, new: Sample) -> bytes:
    """What the sample's slot holds from now on."""
    start, step = span.start_of(new.at), _read(stored)
    if step is None or step.start != start:
        step = Step(FORMAT, start, 0, new.moves, new.moves, Levels(), {})
    names = [*{**new.tenants, **step.tenants}][:MOST_TENANTS]
    step.tenants = {
        name: Raw(encode(_merged(step.of_tenant(name), step.samples, new.tenants.get(name))))
        for name in names
    }
    step.pool = _merged(step.pool, step.samples, new.pool)
    step.samples, step.last_moves = step.samples + 1, new.moves
    return zlib.compress(encode(step), 1)


def steps_in(stored: Iterable[bytes], span: Span, now: float) -> list[Step]:
    """Those of the span that ends now, oldest first."""
    last = span.start_of(now)
    first = last - (span.steps - 1) * span.step_seconds
    steps = (step for step in map(_read, stored) if step and first <= step.start <= last)
    return sorted(steps, key=lambda step: step.start)


def _read(stored: bytes | None) -> Step | None:
    """A step that cannot be read is a gap."""
    try:
        step = json.decode(zlib.decompress(stored or b""), type=Step)
    except (zlib.error, DecodeError):
        return None
    return step if step.format == FORMAT else None


def _merged(old: Levels, samples: int, new: Levels | None) -> Levels:
    new = new or Levels()

    def mean(before: Mapping[str, float], now: Mapping[str, float]) -> dict[str, float]:
        return {
            name: round((before.get(name, 0) * samples + now.get(name, 0)) / (samples + 1), 3)
            for name in {**before, **now}
        }

    return Levels(
        booked=mean(old.booked, new.booked),
        # Use that nobody has reported is unknown, and not zero.
        used=mean(new.used | old.used, old.used | new.used),
        capacity=mean(old.capacity, new.capacity),
        waiting=max(old.waiting, new.waiting),
        longest_wait=max(old.longest_wait, new.longest_wait),
        moving=max(old.moving, new.moving),
    )


def _published(amounts: Mapping[str, int]) -> dict[str, float]:
    """Every pool with CPU has ECU too, which says nothing more."""
    return {name: float(published(name, n)) for name, n in amounts.items() if n and name != "ecu"}


def _add(total: dict[str, float], amounts: Mapping[str, float]) -> None:
    for name, amount in amounts.items():
        total[name] = total.get(name, 0) + amount
