"""The kernels that pick which waiting line goes next.

Lines sit in blocks. All of a block's lines have one tenant and one priority, and its summary is
the least of each column, so a block that cannot win, or of which nothing fits, is never opened.
"""

import numpy as np
from numpy.typing import NDArray

from moorage.search.kernels.compiled import Ints, inner, kernel

LINES = 32
"""In one block."""
AGE, DEMANDS = 0, 1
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
def _fits(entry: Ints, room: Ints) -> bool:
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
) -> int:
    """Of the lines that fit: the highest priority, then the lowest share, then the oldest.

    Lines with a priority over `above` may use the second of the rooms, which includes what is held.
    """
    found, best = -1, (NEVER, 0.0, NEVER)
    for block in range(len(blocks)):
        rank, share = -owners[block, PRIORITY], shares[owners[block, TENANT]]
        oldest, room = summaries[block, AGE], rooms[int(owners[block, PRIORITY] > above)]
        if oldest < NEVER and (rank, share, oldest) < best and _fits(summaries[block], room):
            for line in range(LINES):
                age = blocks[block, line, AGE]
                if age < NEVER and (rank, share, age) < best and _fits(blocks[block, line], room):
                    found, best = block * LINES + line, (rank, share, age)
    return found
