"""The arithmetic of balancing: how uneven the nodes are, and what a move would gain."""

from __future__ import annotations

from math import sqrt

import numpy as np
from numpy.typing import NDArray

from moorage.model.entities import Node
from moorage.model.equipment import Amounts
from moorage.search import loads
from moorage.search.kernels.compiled import Ints, Mask, kernel
from moorage.search.sandbox import Sandbox

Reals = NDArray[np.float64]
Shares = tuple[float, ...]
"""For each resource that is weighed, a part of one node."""
ROUNDING = 1e-9
NO_ROOM = 1e30
"""The burden of a node that cannot take the member. Kernels know no infinity."""


class _Level:
    """One resource's share in use, on the open nodes that have it."""

    def __init__(self, name: str, shares: Reals, nodes: list[Node], resources: int) -> None:
        self.name = name
        has_it = ~np.isnan(shares)
        self.count = int(has_it.sum())
        self.at: Reals = np.nan_to_num(shares)
        self.per_unit: Reals = np.zeros(len(shares))
        for node in nodes:
            self.per_unit[node.slot] = 1 / limit if (limit := node.limits.get(name)) else 0
        self.mean = float(self.at.sum()) / self.count
        self.weight = len(nodes) / self.count / resources
        self.squares = float(((self.at[has_it] - self.mean) ** 2).sum()) * self.weight

    def read(self, node: Node) -> float:
        return node.utilisation((self.name,)) or 0.0


class Levels:
    """The open nodes' use of each resource, kept up to date move by move."""

    def __init__(self, box: Sandbox) -> None:
        columns = box.selector.columns
        shares = loads.shares(columns)
        self.counted: Mask = ~np.isnan(loads.utilisations(columns))
        self.nodes = box.selector.nodes_at(self.counted)
        rows = dict(zip(loads.weighed(columns), shares, strict=True))
        rows = {name: row for name, row in rows.items() if not np.isnan(row).all()}
        self._levels = [_Level(name, row, self.nodes, len(rows)) for name, row in rows.items()]
        self._squares = sum(level.squares for level in self._levels)
        self._fullest: Reals = np.max([level.at for level in self._levels], axis=0)
        self._at, self._per_unit = np.empty((2, len(rows), len(self.counted)))
        for level, at, per_unit in zip(self._levels, self._at, self._per_unit, strict=True):
            at[:], per_unit[:] = level.at, level.per_unit
            level.at, level.per_unit = at, per_unit
        self._highest: Reals = np.empty(len(self.counted))
        self._columns = columns
        self._demands: dict[Amounts, Ints] = {}

    def unevenness(self, after_gain: float = 0.0) -> float:
        return sqrt(max(self._squares - after_gain, 0) / len(self.nodes))

    def usual_share(self) -> float:
        """What the average member takes of the average node. Moves do not change it."""
        used = [
            1
            - sum(node.unused(level.name) for node in self.nodes)
            / sum(node.limits.get(level.name, 0) for node in self.nodes)
            for level in self._levels
        ]
        members = sum(len(node.members) for node in self.nodes)
        return sum(used) / len(used) * len(self.nodes) / max(members, 1)

    def shares(self, charge: Amounts, node: Node) -> Shares:
        amounts, slot = dict(charge), node.slot
        return tuple([amounts.get(e.name, 0) * e.per_unit.item(slot) for e in self._levels])

    def relief(self, node: Node, shares: Shares) -> float:
        """The part of a move's gain that does not depend on where it goes."""
        relief = 0.0
        for level, share in zip(self._levels, shares, strict=True):
            deviation = level.at.item(node.slot) - level.mean
            relief += level.weight * share * (2 * deviation - share + share / level.count)
        return relief

    def gains(self, charge: Amounts, source: Node, targets: Mask) -> tuple[Reals, float]:
        """For each slot, what a move there would gain, or zero if it lacks room or gets too full.

        Also the least burden: the part of a gain that is lost by arriving, on any slot with room.
        """
        columns, amounts, left = self._columns, dict(charge), self.shares(charge, source)
        columns.sync()
        if (demands := self._demands.get(charge)) is None:
            demands = self._demands[charge] = columns.demands(charge).reshape(-1, 2)
        terms = [
            (amounts.get(e.name, 0), 0.5 - 0.5 / e.count, share / e.count - e.mean, 2 * e.weight)
            for e, share in zip(self._levels, left, strict=True)
        ]
        gains = np.zeros(len(targets))
        least = _weigh_moves(
            columns.values, demands, targets, self._at, self._per_unit, np.array(terms),
            self._fullest, source.slot, self.relief(source, left), self._highest, gains,
        )  # fmt: skip
        return gains, least

    def spares(self, source: Node, to: Node) -> bool:
        """Whether a move just made has left the fullest weighed resource of the two no fuller."""
        ceiling = max(self._fullest.item(source.slot), self._fullest.item(to.slot)) + ROUNDING
        return all(level.read(to) <= ceiling for level in self._levels)

    def gain(self, *changed: Node) -> float:
        """What has been gained on these nodes since they were last noted."""
        gain = 0.0
        for level in self._levels:
            squares = drift = 0.0
            for node in changed:
                before, after = level.at.item(node.slot) - level.mean, level.read(node) - level.mean
                squares += before * before - after * after
                drift += after - before
            gain += level.weight * (squares + drift * drift / level.count)
        return gain

    def note(self, *changed: Node) -> None:
        self._squares -= self.gain(*changed)
        for node in changed:
            for level in self._levels:
                share = level.read(node)
                level.mean += (share - level.at.item(node.slot)) / level.count
                level.at[node.slot] = share
            self._fullest[node.slot] = max(level.at.item(node.slot) for level in self._levels)


@kernel
def _weigh_moves(
    columns: Ints, demands: Ints, targets: Mask, at: Reals, per_unit: Reals, terms: Reals,
    fullest: Reals, source: int, relief: float, highest: Reals, gains: Reals,
) -> float:  # fmt: skip
    """`gains` comes as zeros, and holds the burdens until the last loop."""
    for slot in range(len(gains)):
        highest[slot] = 0
    for level in range(len(terms)):
        amount, half, offset = terms[level, 0], terms[level, 1], terms[level, 2]
        weight, shares, units = terms[level, 3], at[level], per_unit[level]
        for slot in range(len(gains)):
            added = units[slot] * amount
            highest[slot] = max(highest[slot], shares[slot] + added)
            gains[slot] += (added * half + shares[slot] + offset) * added * weight
    for demand in range(len(demands)):
        free, wanted = columns[demands[demand, 0]], demands[demand, 1]
        for slot in range(len(gains)):
            gains[slot] = gains[slot] if free[slot] >= wanted else NO_ROOM
    least, ceiling = NO_ROOM, fullest[source]
    for slot in range(len(gains)):
        burden = gains[slot] if targets[slot] else NO_ROOM
        least = min(least, burden)
        is_spared = highest[slot] <= max(fullest[slot], ceiling) + ROUNDING
        gains[slot] = max(relief - burden, 0.0) if is_spared else 0.0
    return least


def fullest(node: Node) -> float:
    """The highest share in use of any resource, weighed or not."""
    return max([1 - node.unused(name) / n for name, n in node.limits.items() if n], default=0)
