"""The kernels that pick which waiting line goes next.

Lines sit in blocks. All of a block's lines have one tenant and one priority, and its summary is
the least of each column, so a block that cannot win, or of which nothing fits, is never opened.
"""

import numpy as np
from numpy.typing import NDArray

from moorage.search.kernels.compiled import Ints, inner, kernel

LINES = 32
"""In one block."""
AGE, OWED, SECONDS, DEMANDS = range(4)
"""`OWED` is below zero within a guarantee. `SECONDS` is the `runs_for`, rounded down."""
NEVER = 1 << 62
PRIORITY, TENANT = 0, 1


@kernel
def summarise(blocks: Ints, summaries: Ints, block: int) -> None:
    for column in range(blocks.shape[2]):
        least = NEVER
        for line in range(LINES):
            least = min(least, blocks[block, line, column])
        summaries[block, column] = least


@inner
def _fits(entry: Ints, rooms: Ints, seconds: int) -> bool:
    room = rooms[len(rooms) - 1 if entry[OWED] < 0 or entry[SECONDS] <= seconds else 0]
    for column in range(len(room)):  # noqa: SIM110 (Numba has no generator expressions)
        if entry[DEMANDS + column] > room[column]:
            return False
    return True


@kernel
def pick(
    blocks: Ints,
    summaries: Ints,
    owners: Ints,
    shares: NDArray[np.float64],
    rooms: Ints,
    above: int,
    window: int,
) -> int:
    """Of the lines that fit: one within a guarantee, the highest priority, the lowest share, the
    oldest.

    The second of the rooms includes what is held. It is for those within a guarantee, with a
    priority over `above`, or that run for no more than `window` seconds.
    """
    found, best = -1, (NEVER, NEVER, 0.0, NEVER)
    for block in range(len(blocks)):
        rank, share = -owners[block, PRIORITY], shares[owners[block, TENANT]]
        least, seconds = summaries[block], NEVER if owners[block, PRIORITY] > above else window
        is_hopeful = least[AGE] < NEVER and (least[OWED], rank, share, least[AGE]) < best
        if is_hopeful and _fits(least, rooms, seconds):
            for line in range(LINES):
                entry = blocks[block, line]
                key = entry[OWED], rank, share, entry[AGE]
                if entry[AGE] < NEVER and key < best and _fits(entry, rooms, seconds):
                    found, best = block * LINES + line, key
    return found
