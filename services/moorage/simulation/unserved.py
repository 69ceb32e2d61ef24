"""The demand that nodes cannot serve."""

import numpy as np
from numpy.typing import ArrayLike


def unserved(demand: ArrayLike, node_of: ArrayLike, capacity: ArrayLike) -> float:
    """Of one resource at one reading: by how much the members' demand passes their nodes' capacity.

    `node_of` has each member's index into `capacity`, or -1 if it is to be left out.
    """
    nodes, room = np.asarray(node_of, dtype=np.intp), np.asarray(capacity, dtype=float)
    loads = np.bincount(nodes + 1, np.asarray(demand, dtype=float), len(room) + 1)[1:]
    return float(np.maximum(loads - room, 0).sum())
