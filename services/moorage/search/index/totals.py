"""Counts of the pool's room: what is free in all, and how many copies of a size would fit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from moorage.search.kernels.compiled import Floats, Ints, kernel
from moorage.search.kernels.layout import BLOCK, NUDGE, OPEN, SLOTS

_HIGH, _LOW, _MOST = range(3)
"""Sums are kept in halves, because the whole may overflow 64 bits."""
_ROUNDING = 1 + 1e-6
"""The columns hold the nodes' limits as 32-bit inverses."""


class Free(NamedTuple):
    total: int
    most: int
    """On any one node."""


class Totals:
    """Over the open nodes. Only the blocks that have changed are added up again."""

    def __init__(self) -> None:
        self._rows: dict[int, tuple[int, Ints, Free]] = {}
        """When each row was last added up, its blocks' figures, and the result."""

    def of_row(self, columns: Ints, row: int, log: Ints, now: int) -> Free:
        if known := self._rows.get(row):
            seen, blocks, free = known
            if seen == now:
                return free
        else:
            seen, blocks = -1, np.empty((3, columns.shape[1] // BLOCK), np.int64)
        high, low, most = add_up(columns, row, log, seen, now, blocks)
        free = Free((high << 32) + low, most)
        self._rows[row] = now, blocks, free
        return free


@kernel
def add_up(
    columns: Ints, row: int, log: Ints, seen: int, now: int, blocks: Ints
) -> tuple[int, int, int]:
    count = blocks.shape[1]
    afresh = seen < 0 or now - seen > min(len(log), count)
    for step in range(count if afresh else now - seen):
        block = step if afresh else log[(seen + step) & (len(log) - 1)] // BLOCK
        high = low = most = 0
        for node in range(block * BLOCK, (block + 1) * BLOCK):
            free = max(columns[row, node], 0) * columns[OPEN, node]
            high, low, most = high + (free >> 32), low + (free & 0xFFFFFFFF), max(most, free)
        blocks[_HIGH, block], blocks[_LOW, block], blocks[_MOST, block] = high, low, most
    high = low = most = 0
    for block in range(count):
        high, low = high + blocks[_HIGH, block], low + blocks[_LOW, block]
        most = max(most, blocks[_MOST, block])
    return high, low, most


@kernel
def count_copies(columns: Ints, demands: Ints, parts: Floats) -> int:
    """How many of a size fit, node by node. `demands` has a row and an amount for each resource.

    `parts` is left with the part of one more copy that each node has room for.
    """
    is_open, copies = columns[OPEN], 0
    for term in range(len(demands)):
        free, inverse = columns[demands[term, 0]], np.float32(1 / demands[term, 1])
        for node in range(len(parts)):
            room = np.float32(max(free[node], 0) * is_open[node]) * inverse + np.float32(NUDGE)
            parts[node] = min(parts[node], room) if term else room
    for node in range(len(parts)):
        whole = np.floor(parts[node])
        parts[node] -= whole
        copies += int(min(whole, 2.0**40))
    return copies


@kernel
def count_when_empty(weights: Floats, demands: Ints, slots: Ints, room: Floats) -> int:
    """How many would fit on each of these nodes if it were empty, erring towards hope.

    Returns the position of the first with the least room for any, or -1.
    """
    smallest = -1
    for at in range(len(slots)):
        least = np.float32(SLOTS)
        for term in range(len(demands)):
            weight = weights[demands[term, 0], slots[at]]
            copies = np.float32(_ROUNDING / demands[term, 1]) / weight if weight else np.float32(0)
            least = min(least, copies)
        room[at] = least
        if least >= 1 and (smallest < 0 or least < room[smallest]):
            smallest = at
    return smallest
