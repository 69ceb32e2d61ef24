"""The arithmetic of balancing: how uneven the nodes are, and what a move would gain."""

from __future__ import annotations

from math import sqrt

import numpy as np
from numpy.typing import NDArray

from moorage.model.entities import Node
from moorage.model.equipment import Amounts
from moorage.search import loads
from moorage.search.kernels.compiled import Mask
from moorage.search.sandbox import Sandbox


class Levels:
    """The open nodes' utilisation, kept up to date move by move."""

    def __init__(self, box: Sandbox) -> None:
        columns = box.selector.columns
        names = self._resources = loads.weighed(columns)
        shares = loads.utilisations(columns)
        self.counted: Mask = ~np.isnan(shares)
        self.nodes = box.selector.nodes_at(self.counted)
        self.count = len(self.nodes)
        self.weights = {name: np.zeros(len(shares)) for name in names}
        """By slot, what one unit of each resource adds to utilisation."""
        self._terms: dict[Node, dict[str, float]] = {}
        self.at = np.nan_to_num(shares)
        for node in self.nodes:
            limits = {name: limit for name in names if (limit := node.limits.get(name))}
            self._terms[node] = {name: 1 / (limit * len(limits)) for name, limit in limits.items()}
            for name, weight in self._terms[node].items():
                self.weights[name][node.slot] = weight
        self.mean = float(self.at.sum()) / self.count
        self.squares = float(((self.at[self.counted] - self.mean) ** 2).sum())

    def unevenness(self, after_gain: float = 0.0) -> float:
        return sqrt(max(self.squares - after_gain, 0) / self.count)

    def usual_share(self) -> float:
        """What the average member takes of the average node. Moves do not change it."""
        used = [
            1 - sum(node.unused(name) for node in self.nodes) / total
            for name in self.weights
            if (total := sum(node.limits.get(name, 0) for node in self.nodes))
        ]
        members = sum(len(node.members) for node in self.nodes)
        return sum(used) / len(used) * self.count / max(members, 1)

    def share(self, charge: Amounts, node: Node) -> float:
        terms = self._terms[node]
        return sum([amount * terms[name] for name, amount in charge if name in terms])

    def relief(self, node: Node, share: float) -> float:
        """The part of a move's gain that does not depend on where it goes."""
        deviation: float = self.at.item(node.slot) - self.mean
        return share * (2 * deviation - share + share / self.count)

    def burdens(self, charge: Amounts, left: float) -> NDArray[np.float64]:
        """For each slot, the part that is lost by arriving there, having freed the share `left`."""
        added = np.zeros(len(self.at))
        for name, amount in charge:
            if name in self.weights:
                added += self.weights[name] * amount
        halves = added * (0.5 - 0.5 / self.count)
        halves += self.at
        halves += left / self.count - self.mean
        halves *= added
        return halves + halves

    def gain(self, *changed: Node) -> float:
        """What has been gained on these nodes since they were last noted."""
        squares = drift = 0.0
        for node in changed:
            before, after = self.at.item(node.slot) - self.mean, self._read(node) - self.mean
            squares += before * before - after * after
            drift += after - before
        return squares + drift * drift / self.count

    def note(self, *changed: Node) -> None:
        self.squares -= self.gain(*changed)
        for node in changed:
            level = self._read(node)
            self.mean += (level - self.at.item(node.slot)) / self.count
            self.at[node.slot] = level

    def _read(self, node: Node) -> float:
        return node.utilisation(self._resources) or 0.0
