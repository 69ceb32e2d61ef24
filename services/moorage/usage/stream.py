"""Turns one pool's reports into the forecasts that the pool should hear of. No I/O happens here."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

from moorage.model.commands import Forecasts, Sample, Usage, read_body
from moorage.model.forecasts import MEASURED, Forecast, no_longer_fits
from moorage.model.principals import Principal
from moorage.model.tables import member_key
from moorage.model.wire import Command, encode
from moorage.usage.seats import Seat
from moorage.usage.track import LONGEST_SILENCE_SECONDS, Track

ABSURD = 2
"""Times all that its node has. Demand may pass that, since it counts waiting for a core."""
ROWS_OF_A_COMMAND = 500
"""A decision commits whole, and the commands behind it wait."""
TIDY_SECONDS = 600.0
OTHER_CLOCK_SECONDS = 30 * 86_400.0

Row = tuple[str, int, int, Forecast]


@dataclass(slots=True)
class _Known:
    """Of one member."""

    generation: int
    tracks: dict[str, Track]
    is_claimed: bool
    is_stored: bool = False
    """The pool has had a row of it."""

    def is_measured(self, now: float) -> bool:
        """Whether someone other than its tenant still reports on it."""
        return not self.is_claimed and any(now <= t.at + t.life for t in self.tracks.values())


class Forecaster:
    """All that it holds may be lost: it goes on from the pool's rows."""

    def __init__(self) -> None:
        self._members: dict[str, _Known] = {}
        self._tidied = 0.0

    @property
    def is_empty(self) -> bool:
        return not self._members

    def take(
        self,
        samples: Sequence[Sample],
        seats: Iterable[Seat | None],
        now: float,
        at: float | None = None,
        by: Principal | None = None,
    ) -> dict[str, Row]:
        """Take in a report that was measured `at` that time. Each sample has its seat in turn."""
        rows: dict[str, Row] = {}
        seen: set[tuple[str, str]] = set()
        is_claim = bool(by and by.role == "member")
        for sample, seat in zip(samples, seats, strict=True):
            if seat is None or (by and not by.speaks_for(seat.node, seat.terms.tenant)):
                continue
            key = member_key(sample.id, sample.index)
            known = self._known(key, seat)
            if is_claim and known.is_measured(now):  # or a team could hide its load
                continue
            if known.is_claimed and not is_claim:
                known.tracks.clear()
            known.is_claimed = is_claim
            for resource, amount in zip(MEASURED, (sample.cpu, sample.memory), strict=True):
                if amount is None or (key, resource) in seen:
                    continue
                seen.add((key, resource))
                if is_claim:  # or a team could drive its neighbours away
                    amount = min(amount, seat.booked(resource))
                _add(known.tracks, seat, resource, amount, now, at)
            if forecast := _news(known, seat.forecast):
                rows[key] = sample.id, sample.index, seat.generation, forecast
        self.tidy(now)
        return rows

    def tidy(self, now: float) -> None:
        """Forget those of whom nothing is heard, the sooner the less was known."""
        if now - self._tidied < TIDY_SECONDS:
            return
        self._tidied = now
        self._members = {
            key: entry
            for key, entry in self._members.items()
            if any(
                now - each.at < each.life + min(each.at - each.since, LONGEST_SILENCE_SECONDS)
                for each in entry.tracks.values()
            )
        }

    def _known(self, key: str, seat: Seat) -> _Known:
        known, row = self._members.get(key), seat.forecast or Forecast()
        # A pool that is made anew counts its generations again, but it has none of the old rows.
        is_dropped = known and known.is_stored and not seat.forecast
        if known is None or is_dropped or known.generation != seat.generation:
            told = ((name, row.of(name)) for name in MEASURED)
            tracks = {name: Track.resumed(each, seat.booked(name)) for name, each in told if each}
            known = self._members[key] = _Known(seat.generation, tracks, row.is_claimed)
        known.is_stored = bool(seat.forecast)
        for resource, track in [*known.tracks.items()]:
            booked = seat.booked(resource)
            if no_longer_fits(track.peak, track.booked, booked):
                del known.tracks[resource]
            track.booked = booked
        return known


def commands_of(pool: str, rows: dict[str, Row]) -> list[Command]:
    """At least one."""
    news, most = [*rows.values()], ROWS_OF_A_COMMAND
    parts = (Forecasts(news[first : first + most]) for first in range(0, len(news) or 1, most))
    return [Command("forecasts", pool, body=encode(part).decode()) for part in parts]


def _add(
    tracks: dict[str, Track], seat: Seat, resource: str, amount: int, now: float, at: float | None
) -> None:
    if amount > ABSURD * seat.host.get("capacity", {}).get(resource, 0):
        return
    track = tracks.get(resource)
    measured = now if at is None else min(at, now)
    if track and at is not None and measured <= track.at:  # late, or a repeat
        return
    if track is None or measured - track.at > LONGEST_SILENCE_SECONDS or track.is_belied_by(amount):
        tracks[resource] = Track.first(resource, amount, seat.booked(resource), measured)
    else:
        track.add(amount, max(measured, track.at))


def _news(known: _Known, told: Forecast | None) -> Forecast | None:
    """It is set against what is committed, so a forecast that was lost on its way comes again."""
    for resource, track in known.tracks.items():
        estimate = told.of(resource) if told and told.is_claimed == known.is_claimed else None
        if estimate is None or track.has_left(estimate, resource):
            estimates = {name: each.estimate() for name, each in known.tracks.items()}
            return Forecast(**estimates, is_claimed=known.is_claimed)
    return None


def samples_of(report: Command) -> list[Sample]:
    return cast(Usage, read_body(report)).members


def live_time(at: float | None, now: float, lead: float) -> float | None:
    """A report's `at` on a pool that keeps real time. A file's own count of seconds is no time."""
    return at + lead if at is not None and now - at - lead < OTHER_CLOCK_SECONDS else None
