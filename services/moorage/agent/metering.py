"""Turns the readings of meters into the entries of a `usage` report. No I/O happens here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import inf

from moorage.agent.desired import DesiredState, member_of
from moorage.agent.ports import Json, Member, Reading

_SETTLED = ("running", "adopted", "doubted")


def settled_work(desired: DesiredState) -> list[Json]:
    """What runs here and stays. While work moves, its counters also hold the cost of the copy."""
    return [
        state.work
        for state in desired.members.values()
        if state.work and state.phase in _SETTLED and not (state.departure or state.arrival)
    ]


class Rates:
    """Remembers one meter's last readings, since CPU is the difference between two."""

    def __init__(self) -> None:
        self._last: dict[Member, tuple[object, Reading]] = {}

    def take(self, works: Sequence[Json], readings: Mapping[Member, Reading]) -> dict[Member, Json]:
        """What each has used since its last reading. One that misses a reading starts afresh."""
        before, self._last, used = self._last, {}, {}
        for work in works:
            if (now := readings.get(member := member_of(work))) is None:
                continue
            run = work["generation"], now.run
            self._last[member] = run, now
            last_run, last = before.get(member, (None, now))
            if last_run == run and now.at > last.at and (amounts := _amounts(work, last, now)):
                used[member] = amounts
        return used


def entries(by_meter: Sequence[Mapping[Member, Json]]) -> list[Json]:
    """For each resource, the first meter that has a figure counts."""
    merged: dict[Member, Json] = {}
    for used in by_meter:
        for (name, index), amounts in used.items():
            merged[name, index] = amounts | merged.get((name, index), {"id": name, "index": index})
    return [*merged.values()]


def _amounts(work: Json, last: Reading, now: Reading) -> Json:
    amounts: Json = {}
    if now.cpu_seconds is not None and last.cpu_seconds is not None:
        seconds = now.at - last.at
        ran = (now.cpu_seconds - last.cpu_seconds) / seconds
        waited = (now.waited_seconds - last.waited_seconds) / seconds
        if 0 <= ran < inf:  # or the counter was reset
            amounts["cpu"] = round(_demand(work, ran, waited if waited > 0 else 0), 3)
    if now.memory is not None and 0 <= now.memory < inf:
        amounts["memory"] = int(now.memory)
    return amounts


def _demand(work: Json, ran: float, waited: float) -> float:
    """What ran cannot show how overfull a host is, so waiting counts too.

    It counts only up to the booking: a hundred threads that queue are owed no more than that.
    """
    booked: float = sum(work.get("resources", {}).get(name, 0) for name in ("cpu", "cores"))
    return max(ran, min(ran + waited, booked))
