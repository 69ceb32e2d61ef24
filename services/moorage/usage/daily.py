"""Learns a member's use by the hour of the day, and whether that repeats."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from math import isnan, nan

HOUR, HOURS = 3600, 24
DAY_WEIGHT = 0.35
"""Of the latest day, in each hour's level."""
FADE = 1 - 1 / (3 * HOURS)
LEAST_HOURS = 6
LEAST_LIKENESS = 0.6
"""How much of its rise and fall a day must share with those before it."""
_RECALLED_HOURS = 12


class Daily:
    __slots__ = ("_count", "_hour", "_levels", "_products", "_tested", "_total", "pattern")

    def __init__(self, known: Sequence[int] = ()) -> None:
        self._levels = array("f", map(float, known) if known else [nan] * HOURS)
        self._hour, self._total, self._count = -1, 0.0, 0
        self.pattern = tuple(known)
        """The level of each hour, or nothing if its days are not alike."""
        spread = _RECALLED_HOURS * _variance(known) if known else 0.0
        self._products = spread, spread, spread
        """Fading sums of squares of what was expected and what came, and of their product."""
        self._tested = _RECALLED_HOURS if known else 0

    def add(self, amount: float, at: float) -> None:
        if (hour := int(at // HOUR)) != self._hour:
            if self._count:
                self._close(self._hour % HOURS, self._total / self._count)
            self._hour, self._total, self._count = hour, 0.0, 0
        self._total += amount
        self._count += 1

    def _close(self, hour: int, level: float) -> None:
        levels = self._levels
        if isnan(levels[hour]):
            levels[hour] = level
            return
        seen = [each for each in levels if not isnan(each)]
        usual = sum(seen) / len(seen)
        x, y = levels[hour] - usual, level - usual
        xx, yy, xy = (FADE * each for each in self._products)
        xx, yy, xy = self._products = xx + x * x, yy + y * y, xy + x * y
        self._tested += 1
        levels[hour] += DAY_WEIGHT * (level - levels[hour])
        repeats = self._tested >= LEAST_HOURS and xy > LEAST_LIKENESS * max(xx, yy)
        self.pattern = tuple(round(usual if isnan(n) else n) for n in levels) if repeats else ()


def level_at(pattern: Sequence[int], at: float) -> int:
    return pattern[int(at // HOUR) % HOURS]


def _variance(levels: Sequence[int]) -> float:
    mean = sum(levels) / len(levels)
    return sum((each - mean) ** 2 for each in levels) / len(levels)
