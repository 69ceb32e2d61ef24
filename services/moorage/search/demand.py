"""What members are expected to ask of their nodes, and how much of that would go unserved.

A node's use is taken to be normal, with the sum of its members' means and of their variances.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Member, Node
from moorage.model.forecasts import MEASURED, Forecast, booking
from moorage.model.tables import member_key
from moorage.model.usage import nodes_left_by, physical, usual_share

Array = NDArray[np.float64]

UNITS = np.array([1000.0, 1 << 30])
"""Cores and GiB. A GiB that is lacking counts as much as a core."""
NOW, AHEAD, VARIANCE, CEILING = range(4)
"""The terms of a demand. Use has never passed its ceiling: the booking, or a higher report."""
SOFTNESS = 0.6
"""With this many deviations as its scale, a softplus is close to a normal's expected excess."""
CAUTION, LEAST_SHARE = 1.5, 0.1
GIB_OF_A_SECOND_PRICE = 50
"""A member with so much memory to copy costs twice `move_price`."""
PRICE_OF_MOVING_AGAIN = 3
"""Times the usual one, for a member that has already moved by use in the last day."""
_DEVIATION, _UNTIL, _BOOKED = 2, 4, 5
"""Among the cells of an estimate. The first four become the terms of its demand."""
_UNKNOWN = 0, 0, 0, 0, -1.0
_NO_FORECAST = Forecast()


def unserved(demand: Array, capacity: Array) -> Array:
    """By resource, the expected excess: the mean of that now and that in an hour."""
    scale = np.maximum(SOFTNESS * np.sqrt(np.maximum(demand[..., VARIANCE], 0)), 1e-6)
    now = np.logaddexp(0, (demand[..., NOW] - capacity) / scale)
    ahead = np.logaddexp(0, (demand[..., AHEAD] - capacity) / scale)
    most = np.maximum(demand[..., CEILING] - capacity, 0)
    excess: Array = np.minimum(scale * (now + ahead) / 2, most)
    return excess


def cautious_share(usual: float) -> float:
    """The part of its booking that a member is taken to use when nothing is known of it."""
    return min(max(CAUTION * usual, LEAST_SHARE), 1.0)


class Demand:
    """Of some nodes and their members. Each array ends in the axes resource and term.

    Where reports are lacking there are two views. What a move relieves is judged by the `likely`
    one and what it burdens by the `cautious` one, so that silence is never a reason to move.
    """

    def __init__(
        self, state: ClusterState, nodes: Iterable[Node], bound_for: Mapping[str, str] | None = None
    ) -> None:
        """A moving member counts at its destination, as does one that is `bound_for` a node."""
        self._state, self.nodes = state, list(nodes)
        self.row_of = {node: row for row, node in enumerate(self.nodes)}
        self.members: list[Member] = []
        cells: list[float] = []
        homes, claims, forecasts = [], [], state.tables.forecasts
        for node in self.nodes:
            for seat in node.members:
                if seat.target:
                    continue
                key, terms = member_key(seat.request.id, seat.index), seat.request.spec.terms
                home = state.nodes.get(bound_for.get(key, ""), node) if bound_for else node
                self.members.append(seat.allocation)
                homes.append(self.row_of.get(home, self.row_of[node]))
                forecast = forecasts.get(key, _NO_FORECAST)
                claims.append(forecast.is_claimed)
                for resource, e in zip(MEASURED, (forecast.cpu, forecast.memory), strict=True):
                    cells += (e.mean, e.ahead, e.deviation, e.peak, e.until) if e else _UNKNOWN
                    cells.append(booking(terms, node.fields, resource))
        self.homes, self.is_claimed = np.array(homes, np.int64), np.array(claims, np.bool_)
        self._read(np.array(cells, np.float64).reshape(-1, len(MEASURED), 6))
        amounts = [[physical(node, name) for name in MEASURED] for node in self.nodes]
        self.capacity: Array = np.array(amounts, np.float64).reshape(-1, len(MEASURED)) / UNITS
        self.likely_on, self.cautious_on = self._sums(self.likely), self._sums(self.cautious)

    def _read(self, cells: Array) -> None:
        state, until = self._state, cells[..., _UNTIL]
        figures = cells / UNITS[:, None]
        self.booked = figures[..., _BOOKED]
        self.is_known, self.is_current = until >= 0, until >= state.clock
        known = figures[..., :4].copy()
        known[..., VARIANCE] **= 2
        level = np.maximum(known[..., NOW], known[..., AHEAD])
        ceiling = known[..., CEILING] = np.maximum(
            np.maximum(self.booked, known[..., CEILING]), level
        )
        self.likely: Array = known
        self.cautious: Array = known
        if self.is_current.all():
            return
        shares = [usual_share(state, name) for name in MEASURED]
        usual = self.booked * [share or 0.0 for share in shares]
        guess = self.booked * [0.0 if share is None else cautious_share(share) for share in shares]
        typical = np.stack([usual, usual, (usual / 2) ** 2, ceiling], axis=-1)
        self.likely = np.where(self.is_known[..., None], known, typical)
        high = np.minimum(np.maximum(level + figures[..., _DEVIATION], guess), ceiling)
        wary = np.stack([high, high, self.likely[..., VARIANCE], ceiling], axis=-1)
        self.cautious = np.where(self.is_current[..., None], known, wary)

    def _sums(self, demands: Array) -> Array:
        sums = np.zeros((len(self.nodes), *demands.shape[1:]))
        np.add.at(sums, self.homes, demands)
        return sums

    def unserved(self) -> Array:
        """By node and resource."""
        return unserved(self.likely_on, self.capacity)

    def prices(self) -> Array:
        """What moving each member must save."""
        state, gib = self._state, self.booked[:, MEASURED.index("memory")]
        prices: Array = state.settings.move_price * (1 + gib / GIB_OF_A_SECOND_PRICE)
        if state.tables.left:
            prices[[bool(nodes_left_by(state, m)) for m in self.members]] *= PRICE_OF_MOVING_AGAIN
        return prices

    def relief(self, members: int | NDArray[np.int64]) -> Array:
        """By resource, how much less would go unserved on their nodes without each of them."""
        homes = self.homes[members]
        there, capacity = self.likely_on[homes], self.capacity[homes]
        return unserved(there, capacity) - unserved(there - self.likely[members], capacity)

    def burden(self, member: int, rows: int | NDArray[np.int64]) -> Array:
        """By resource, how much more would go unserved on each of these nodes with it."""
        there, capacity = self.cautious_on[rows], self.capacity[rows]
        return unserved(there + self.cautious[member], capacity) - unserved(there, capacity)

    def move(self, member: int, row: int) -> None:
        for sums, demands in (self.likely_on, self.likely), (self.cautious_on, self.cautious):
            sums[self.homes[member]] -= demands[member]
            sums[row] += demands[member]
        self.homes[member] = row


def planned_demand(state: ClusterState, node_ids: Iterable[str]) -> Demand:
    """Of these nodes and those in plans under way, as the plans will leave them."""
    rows = sorted(state.tables.steps.items(), key=lambda item: [*map(int, item[0].split("/"))])
    wanted = dict.fromkeys([*node_ids, *(each for _, s in rows for each in (s.source, s.to))])
    bound_for = {member_key(step.id, step.index): step.to for _, step in rows}
    return Demand(state, filter(None, map(state.nodes.get, wanted)), bound_for)
