"""Turns one pool's reports into the forecasts that the pool should hear of. No I/O happens here."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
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


class Forecaster:
    """All that it holds may be lost: it goes on from the pool's rows."""

    def __init__(self) -> None:
        self._members: dict[str, tuple[int, dict[str, Track]]] = {}
        """The generation of each, and its tracks."""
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
        for sample, seat in zip(samples, seats, strict=True):
            if seat is None or (by and not by.speaks_for(seat.node, seat.terms.tenant)):
                continue
            key = member_key(sample.id, sample.index)
            tracks = self._tracks(key, seat)
            for resource, amount in zip(MEASURED, (sample.cpu, sample.memory), strict=True):
                if amount is None or (key, resource) in seen:
                    continue
                seen.add((key, resource))
                if by and by.role == "member":  # or a team could drive its neighbours away
                    amount = min(amount, seat.booked(resource))
                _add(tracks, seat, resource, amount, now, at)
            if forecast := _news(tracks, seat.forecast):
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
                for each in entry[1].values()
            )
        }

    def _tracks(self, key: str, seat: Seat) -> dict[str, Track]:
        entry = self._members.get(key)
        if entry is None or entry[0] != seat.generation:
            known = ((name, (seat.forecast or Forecast()).of(name)) for name in MEASURED)
            tracks = {name: Track.resumed(each, seat.booked(name)) for name, each in known if each}
            entry = self._members[key] = seat.generation, tracks
        tracks = entry[1]
        for resource, track in [*tracks.items()]:
            booked = seat.booked(resource)
            if no_longer_fits(track.peak, track.booked, booked):
                del tracks[resource]
            track.booked = booked
        return tracks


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


def _news(tracks: dict[str, Track], told: Forecast | None) -> Forecast | None:
    """It is set against what is committed, so a forecast that was lost on its way comes again."""
    for resource, track in tracks.items():
        estimate = told.of(resource) if told else None
        if estimate is None or track.has_left(estimate, resource):
            return Forecast(**{name: each.estimate() for name, each in tracks.items()})
    return None


def samples_of(report: Command) -> list[Sample]:
    return cast(Usage, read_body(report)).members


def live_time(at: float | None, now: float, lead: float) -> float | None:
    """A report's `at` on a pool that keeps real time. A file's own count of seconds is no time."""
    return at + lead if at is not None and now - at - lead < OTHER_CLOCK_SECONDS else None
