"""How utilised the nodes are, and how evenly. `Node.utilisation` is the definition."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from moorage.search.index.columns import Columns
from moorage.search.queries import ALWAYS_WEIGHED

MOST_WEIGHED = 8


def weighed(columns: Columns) -> list[str]:
    """The resources that make up utilisation: CPU and memory, or in a pool with neither, others."""
    columns.sync()
    present = sorted(name for name, total in columns.capacity.items() if total)
    return [name for name in ALWAYS_WEIGHED if name in present] or present[:MOST_WEIGHED]


def utilisations(columns: Columns) -> NDArray[np.float64]:
    """For each slot, its node's utilisation; NaN unless that is open and has such a resource."""
    return columns.utilisation.read(columns.nodes, weighed(columns))


def unevenness(columns: Columns) -> float:
    """The standard deviation of the open nodes' utilisation."""
    shares = utilisations(columns)
    shares = shares[~np.isnan(shares)]
    return round(float(shares.std()), 6) if len(shares) else 0.0
