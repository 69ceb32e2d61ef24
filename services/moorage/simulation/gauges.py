"""Reads a pool's load at even steps of a clock whose end is not known beforehand."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from moorage.search import loads
from moorage.search.index.columns import Columns
from moorage.search.kernels.layout import MEMBERS

MOST_READINGS = 1600
PLOTTED = 200


class Reading(NamedTuple):
    unevenness: float
    utilisation: float
    nodes_in_use: int
    waiting: int
    moves: int


def nodes_in_use(columns: Columns) -> int:
    columns.sync()
    return int(np.count_nonzero(columns.values[MEMBERS]))


def reading(columns: Columns, waiting: int, moves: int) -> Reading:
    shares = loads.utilisations(columns)
    shares = shares[~np.isnan(shares)]
    load = (loads.unevenness(columns), float(shares.mean())) if len(shares) else (0.0, 0.0)
    return Reading(*load, nodes_in_use(columns), waiting, moves)


class Gauges:
    """When there are too many readings, every other one is dropped and the step doubles."""

    def __init__(self, start: float) -> None:
        self.next_at = self._start = start
        self._step = 0.0
        self._readings: list[Reading] = []
        self._queues: list[tuple[float, int]] = []

    def read(self, steady: Reading, until: float) -> None:
        """Record that the pool has stayed so until then."""
        span = until - self._start
        self._step = self._step or span / PLOTTED or span
        while span > self._step * MOST_READINGS:
            self._readings, self._step = self._readings[::2], self._step * 2
        self._readings += [steady] * (math.ceil(span / self._step) - len(self._readings))
        self.next_at = self._start + self._step * len(self._readings)

    def note_waiting(self, count: int, at: float) -> None:
        """A queue may come and go between two readings, and is plotted all the same."""
        self._queues.append((at, count))

    def means(self, last: Reading) -> dict[str, float]:
        """So far. If no time has passed, the last state is the only reading."""
        means = np.mean(self._readings or [last], axis=0)
        return dict(zip(Reading._fields, means.round(6).tolist(), strict=True))

    def series(self, last: Reading, end: float) -> dict[str, list[float]]:
        count = len(self._readings)
        picked = np.linspace(0, count, min(count + 1, PLOTTED)).round().astype(int)
        rows = np.array([*self._readings, last], dtype=float)[picked]
        columns = dict(zip(Reading._fields, rows.T.round(6), strict=True))
        times = np.minimum(self._start + self._step * picked, end)
        times[-1] = end
        if self._queues and count:
            when, lengths = np.array(self._queues).T
            points = np.searchsorted(times[:-1], when, side="right") - 1
            np.maximum.at(columns["waiting"], points, lengths)
        return {name: values.tolist() for name, values in ({"time": times} | columns).items()}
