"""The arithmetic of one exchange: which sizes to evict from a node, and which to put there."""

from __future__ import annotations

import numba
import numpy as np
from numpy.typing import NDArray

from moorage.search.kernels.compiled import Ints

Reals = NDArray[np.float64]

MOST_EVICTED = 8
MOST_KINDS_TAKEN = 4
FILL_STEPS = 1500
"""Steps of the search for one choice of evictions."""


@numba.njit(cache=True, nogil=True)
def best_exchange(
    sizes: Ints, free: Ints, prices: Reals,
    held: Ints, held_counts: Ints, losses: Reals,
    offered: Ints, offered_counts: Ints, gains: Reals,
) -> tuple[Ints, Ints]:  # fmt: skip
    """How many of each held size to evict, and of each offered size to take, to gain most.

    `held` and `offered` are rows of `sizes`. At most two sizes are evicted. Room is taken to be
    worth no more than `prices`, which bounds the search.
    """
    evict, take = np.zeros(len(held), np.int64), np.zeros(len(offered), np.int64)
    wanted = sizes[offered]
    best = _fill(wanted, offered_counts, gains, free.copy(), prices, 0.0, take)
    room = free.copy()
    for total in range(1, MOST_EVICTED + 1):
        for first in range(len(held)):
            for second in range(first, len(held)):
                for some in range(total if first == second else 1, total + (first == second)):
                    rest = total - some
                    if some > held_counts[first] or rest > held_counts[second]:
                        continue
                    for r in range(len(room)):
                        freed = some * sizes[held[first], r] + rest * sizes[held[second], r]
                        room[r] = free[r] + freed
                    floor = best + some * losses[first] + rest * losses[second]
                    gain = _fill(wanted, offered_counts, gains, room, prices, floor, take)
                    if gain > floor:
                        best += gain - floor
                        evict[:] = 0
                        evict[first] = some
                        evict[second] += rest
    return evict, take


@numba.njit(cache=True, nogil=True)
def _fill(
    sizes: Ints, counts: Ints, gains: Reals, room: Ints, prices: Reals, floor: float, take: Ints
) -> float:
    """The most gain found within `room`. `take` is rewritten only if that is above `floor`."""
    worth = 0.0
    for r in range(len(room)):
        worth += room[r] * prices[r]
    if worth <= floor:
        return floor
    kinds, copies = np.zeros((2, MOST_KINDS_TAKEN), np.int64)
    depth, kind, gain = 0, 0, 0.0
    for _ in range(FILL_STEPS):
        if kind < len(sizes) and depth < MOST_KINDS_TAKEN:
            change = counts[kind]
            for r in range(len(room)):
                if sizes[kind, r] > room[r]:
                    change = 0
                    break
                if sizes[kind, r] * change > room[r]:
                    change = room[r] // sizes[kind, r]
            if not change:
                kind += 1
                continue
            kinds[depth], copies[depth] = kind, change
            depth += 1
        elif depth:
            kind, change = kinds[depth - 1], -1
            copies[depth - 1] -= 1
            if not copies[depth - 1]:
                depth -= 1
        else:
            break
        for r in range(len(room)):
            room[r] -= change * sizes[kind, r]
        gain += change * gains[kind]
        kind += 1
        if gain > floor + 1e-9:
            floor = gain
            take[:] = 0
            for level in range(depth):
                take[kinds[level]] = copies[level]
    return floor
