"""A cache of `Node.utilisation` by resource and slot. A reading asks only changed nodes."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from moorage.model.entities import Node


class UtilisationCache:
    def __init__(self, slots: int) -> None:
        self.current = bytearray(slots)
        """Zero for each slot whose node has changed since it was read."""
        self._resources: list[str] = []
        self._shares = np.empty((0, slots))

    def read(self, nodes: list[Node | None], resources: list[str]) -> NDArray[np.float64]:
        current = np.frombuffer(self.current, np.bool_)
        if resources != self._resources:
            self._resources, self._shares = resources, np.empty((len(resources), len(current)))
            current.fill(False)
        for slot in np.flatnonzero(~current).tolist():
            node = nodes[slot]
            for row, name in enumerate(resources):
                share = node.utilisation((name,)) if node and node.open else None
                self._shares[row, slot] = np.nan if share is None else share
        current.fill(True)
        return self._shares.copy()
