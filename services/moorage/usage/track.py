"""One member's use of one resource: a moving mean, and a moving variance of its error.

Reports weigh by the time that they cover, so the forecast is the same however often they come.
"""

from __future__ import annotations

from math import exp, expm1, sqrt

from moorage.model.forecasts import Estimate
from moorage.usage.daily import HOUR, Daily, level_at

MEAN_SECONDS = 2100.0
VARIANCE_SECONDS = 9800.0
"""Time constants. Bursts are remembered for longer than the level."""
PEAK_HALF_LIFE_SECONDS = 7 * 86_400.0
FIRST_DEVIATION = {"cpu": (0.2, 0.04), "memory": (0.05, 0.01)}
"""Until more is known, as shares of the first report and of the booking."""
PRIOR_REPORTS = 5
"""That first guess counts as so many reports."""
LEAST_CHANGE = {"cpu": 10, "memory": 4 << 20}
ENOUGH_CHANGE = 0.03
RECENT_SECONDS, MOST_RETICENCE = 300.0, 4.0
"""A row that is newer than that takes more of a change, up to so many times."""
SHORTEST_LIFE_SECONDS = 1200.0
MISSED_REPORTS = 12
"""An estimate runs out after that time, or after so many reports were due, if that is longer."""
LONGEST_SILENCE_SECONDS = 86_400.0
"""After this, what was known of a member says nothing of it."""


class Track:
    __slots__ = (
        "_count", "_daily", "_gap", "_highest", "_mean", "_usual", "_variance", "at", "booked",
        "peak", "since",
    )  # fmt: skip

    def __init__(self, known: Estimate, booked: int, count: int) -> None:
        self._mean, self._variance = float(known.mean), float(known.deviation) ** 2
        self.peak, self.since, self.at = float(known.peak), known.since, known.at
        self.booked = booked
        self._count, self._gap = count, 0.0
        self._highest = float(known.mean)
        """Of the recent reports as they came, believed or not."""
        self._daily = Daily(known.daily)
        self._usual = float(level_at(known.daily, known.at)) if known.daily else None
        """What the mean would be, had each report been just as the pattern has it."""

    @classmethod
    def first(cls, resource: str, amount: int, booked: int, at: float) -> Track:
        of_use, of_booking = FIRST_DEVIATION[resource]
        deviation = round(sqrt((of_use * amount) ** 2 + (of_booking * booked) ** 2))
        track = cls(Estimate(amount, deviation, amount, amount, at, at, at), booked, 1)
        track._daily.add(amount, at)
        return track

    @classmethod
    def resumed(cls, known: Estimate, booked: int) -> Track:
        """From the pool's row, after the stream has restarted."""
        track = cls(known, booked, 1 + int((known.at - known.since) // 60))
        track._gap = (known.until - known.at) / MISSED_REPORTS
        return track

    def is_belied_by(self, reported: int) -> bool:
        """Whether all it knows is one report beyond the booking, which this does not bear out."""
        return self._count == 1 and self._highest > max(self.booked, 2 * reported)

    def add(self, reported: int, at: float) -> None:
        # Use beyond the booking is believed only the second time: once may be a meter's fault.
        amount = min(reported, max(self.booked, self._highest))
        seconds = at - self.at
        self._count += 1
        self._highest = max(reported, self._highest * exp(-seconds / VARIANCE_SECONDS))
        # A repeat does not make a slow sender a fast one, nor an outage a fast one slow for long.
        self._gap, self.at = max(min(seconds, HOUR), self._gap - seconds), at
        # While it is young this is a plain average. One report after a silence is not all of it.
        covered = min(seconds, MEAN_SECONDS)
        weight = max(1 / self._count, -expm1(-covered / MEAN_SECONDS))
        slow = max(1 / (self._count - 1 + PRIOR_REPORTS), -expm1(-covered / VARIANCE_SECONDS))
        error = amount - self._mean
        self._mean += weight * error
        self._variance += slow * (error * error - self._variance)
        self.peak = max(amount, self.peak * 0.5 ** (seconds / PEAK_HALF_LIFE_SECONDS))
        self._daily.add(amount, at)
        if pattern := self._daily.pattern:
            level = level_at(pattern, at)
            usual = level if self._usual is None else self._usual
            self._usual = usual + weight * (level - usual)
        else:
            self._usual = None

    @property
    def life(self) -> float:
        return max(SHORTEST_LIFE_SECONDS, MISSED_REPORTS * self._gap)

    def estimate(self) -> Estimate:
        return Estimate(
            round(self._mean), round(sqrt(self._variance)), round(self._ahead()), round(self.peak),
            self.since, self.at, self.at + self.life, self._daily.pattern,
        )  # fmt: skip

    def has_left(self, told: Estimate, resource: str) -> bool:
        """Whether the pool should hear of it again."""
        margin = ENOUGH_CHANGE * (told.mean + told.deviation) + LEAST_CHANGE[resource]
        margin *= min(max(RECENT_SECONDS / max(self.at - told.at, 1), 1), MOST_RETICENCE)
        return (
            abs(self._mean - told.mean) > margin
            or abs(sqrt(self._variance) - told.deviation) > margin
            or abs(self._ahead() - told.ahead) > margin
            or self.peak > 1.25 * told.peak + margin
            or not self.life / 2 <= told.until - self.at <= 2 * self.life
        )

    def _ahead(self) -> float:
        if self._usual is None:
            return self._mean
        return max(0.0, self._mean + level_at(self._daily.pattern, self.at + HOUR) - self._usual)
