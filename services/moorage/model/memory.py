"""Garbage collection for processes that hold millions of long-lived objects."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

ROWS_OF_AN_EMPTY_POOL = 50
"""What a state and its search take with nothing in them."""
BLOCKS_A_ROW = 16
"""A few times what a stored row takes once it is loaded."""


def tune_collector() -> None:
    """Make full collections rare: each pauses for a time in proportion to the whole state.

    The state breaks its own cycles when work ends, so reference counts free them.
    """
    gc.freeze()
    gc.set_threshold(2_500, 20_000, 10)
    # glibc maps each large buffer afresh, such as that of every read from a socket, until it has
    # seen a larger one freed.
    bytes(16 << 20)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that leaves no garbage, over which the collector would go again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Reloads:
    """A state that is thrown away whole is full of cycles, which only a full collection frees."""

    def __init__(self) -> None:
        self._pools: set[str] = set()
        self._rows = 0

    def has_had(self, pool: str) -> bool:
        return pool in self._pools

    def make_way(self, pool: str, rows: int) -> None:
        """Before a pool is loaded, collect if earlier copies may be a good part of the heap."""
        if pool in self._pools:
            self._count(rows)
        self._pools.add(pool)

    def let_go(self, pool: str) -> None:
        """The same, for the state of a vacant pool that have just been dropped."""
        self._pools.discard(pool)
        self._count(ROWS_OF_AN_EMPTY_POOL)

    def _count(self, rows: int) -> None:
        self._rows += rows
        if self._rows * BLOCKS_A_ROW > sys.getallocatedblocks():
            gc.collect()
            self._rows = 0


RELOADS = Reloads()
