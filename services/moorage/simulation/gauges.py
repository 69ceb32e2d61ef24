"""Reads a pool's load at even steps of a clock whose end is not known beforehand."""

from __future__ import annotations

import math

import numpy as np

from moorage.search import loads
from moorage.search.index.columns import Columns
from moorage.search.kernels.layout import MEMBERS

MOST_READINGS = 1600
PLOTTED = 200
NAMES = ("unevenness", "utilisation", "nodes_in_use", "waiting")


def nodes_in_use(columns: Columns) -> int:
    columns.sync()
    return int(np.count_nonzero(columns.values[MEMBERS]))


class Gauges:
    """When there are too many readings, every other one is dropped and the step doubles."""

    def __init__(self, start: float) -> None:
        self.next_at = self._start = start
        self._step = 0.0
        self._readings: list[tuple[float, ...]] = []

    def read(self, columns: Columns, waiting: int, until: float) -> None:
        """Record that the pool has stayed as it is until then."""
        span = until - self._start
        self._step = self._step or span / PLOTTED or span
        while span > self._step * MOST_READINGS:
            self._readings, self._step = self._readings[::2], self._step * 2
        if (missing := math.ceil(span / self._step) - len(self._readings)) > 0:
            self._readings += [_reading(columns, waiting)] * missing
        self.next_at = self._start + self._step * len(self._readings)

    def close(self, columns: Columns, waiting: int) -> None:
        """The last state is one reading, and the only one if no time has passed."""
        self._readings.append(_reading(columns, waiting))

    def means(self) -> dict[str, float]:
        means = np.mean(self._readings[:-1] or self._readings, axis=0)
        return dict(zip(NAMES, means.round(6).tolist(), strict=True))

    def series(self) -> dict[str, list[float]]:
        count = len(self._readings)
        picked = np.linspace(0, count - 1, min(count, PLOTTED)).round().astype(int)
        columns = np.array(self._readings)[picked].T.round(6).tolist()
        times = self._start + self._step * picked
        return {"time": times.tolist()} | dict(zip(NAMES, columns, strict=True))


def _reading(columns: Columns, waiting: int) -> tuple[float, ...]:
    shares = loads.utilisations(columns)
    shares = shares[~np.isnan(shares)]
    load = (loads.unevenness(columns), float(shares.mean())) if len(shares) else (0.0, 0.0)
    return *load, nodes_in_use(columns), waiting
