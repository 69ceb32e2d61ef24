"""How utilised the nodes are, and how evenly. `Node.utilisation` is the definition."""

from __future__ import annotations

from math import sqrt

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


def shares(columns: Columns) -> NDArray[np.float64]:
    """By weighed resource and slot, the share in use; NaN unless the node is open and has it."""
    return columns.utilisation.read(columns.nodes, weighed(columns))


def utilisations(columns: Columns) -> NDArray[np.float64]:
    """For each slot, the mean of its shares; NaN if it has none."""
    rows = shares(columns)
    counts = np.count_nonzero(~np.isnan(rows), axis=0)
    means: NDArray[np.float64] = np.nansum(rows, axis=0) / np.where(counts, counts, np.nan)
    return means


def unevenness(columns: Columns) -> float:
    """The root mean square of each resource's standard deviation over the open nodes."""
    variances = []
    for row in shares(columns):
        if count := len(known := row[row == row]):
            known -= known.sum() / count
            variances.append(float(np.square(known, out=known).sum()) / count)
    return round(sqrt(sum(variances) / len(variances)), 6) if variances else 0.0
