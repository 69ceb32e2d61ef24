"""Works out a node's row of `pressure` from the demand on it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import sqrt

import numpy as np

from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node, Spec
from moorage.model.forecasts import MEASURED, Forecast, Pressure, booking
from moorage.model.usage import usual_share
from moorage.search.demand import (
    AHEAD,
    CEILING,
    NOW,
    UNITS,
    VARIANCE,
    Demand,
    cautious_share,
    unserved,
)

ENOUGH_DRIFT = 0.01
"""Of a node's capacity. Until its members' forecasts have changed by that, its row stands."""


@dataclass(slots=True)
class Weighed:
    """A node as it was last weighed, by resource. Work that starts later changes none of it."""

    likely: list[list[float]]
    cautious: list[list[float]]
    capacity: list[float]
    short: list[float]
    unused: list[int]

    def pressure(self, state: ClusterState) -> Pressure:
        floors = self._floor(state, 0), self._floor(state, 1)
        return Pressure((round(self.short[0], 3), round(self.short[1], 3)), floors)

    def count(
        self, state: ClusterState, node: Node, spec: Spec, forecast: Forecast, step: int
    ) -> bool:
        """Add a member, or with a step of -1 take it out.

        Far quicker than to weigh all the others again. False if they have to be.
        """
        charge = dict(spec.charge(node))
        for column, name in enumerate(MEASURED):
            if (estimate := forecast.of(name)) and estimate.until >= state.clock:
                unit, booked = UNITS.item(column), booking(spec.terms, node.fields, name)
                ceiling = max(booked, estimate.peak, estimate.mean, estimate.ahead)
                for sums in self.likely[column], self.cautious[column]:
                    sums[NOW] += step * estimate.mean / unit
                    sums[AHEAD] += step * estimate.ahead / unit
                    sums[VARIANCE] += step * (estimate.deviation / unit) ** 2
                    sums[CEILING] += step * ceiling / unit
                self.unused[column] -= step * charge.get(name, 0)
            elif usual_share(state, name) is not None:
                return False
        if step > 0 or round(max(self.short), 3):
            self.short = unserved(np.array(self.likely), np.array(self.capacity)).tolist()
        return True

    def _floor(self, state: ClusterState, column: int) -> int:
        """What would be left to book, once new work had brought it within a deviation of full."""
        share, unit = usual_share(state, MEASURED[column]), UNITS.item(column)
        demand, has = self.cautious[column], self.capacity[column]
        if share is None or not has:
            return 0
        high = max(demand[NOW], demand[AHEAD]) + sqrt(max(demand[VARIANCE], 0))
        spare = (has - high) / cautious_share(share)
        if demand[CEILING] <= has:
            spare = max(spare, has - demand[CEILING])
        step = max(1, int(ENOUGH_DRIFT * has * unit))
        return max(0, round((self.unused[column] - spare * unit) / step) * step)


def weigh(demand: Demand) -> Iterator[Weighed]:
    """Each of its nodes in turn."""
    arrays = demand.likely_on, demand.cautious_on, demand.capacity, demand.unserved()
    unused = ([node.unused(name) for name in MEASURED] for node in demand.nodes)
    likely, cautious, capacity, short = (each.tolist() for each in arrays)
    return map(Weighed, likely, cautious, capacity, short, unused)
