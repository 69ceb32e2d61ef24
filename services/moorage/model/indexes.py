"""A set of member indexes, kept as sorted runs so that a gang of 100,000 costs two numbers.

`(0, 3, 7, 8)` holds 0, 1, 2 and 7. Values are immutable, which makes a change easy to undo. A set
of many runs is a tree of short tuples, so that a change copies only a few of them.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import islice

LONGEST_TUPLE = 64


class Split:
    """The indexes below `pivot`, and the rest. Neither is empty. It reads as one tuple of runs."""

    __slots__ = ("high", "low", "pivot", "size")

    def __init__(self, low: Indexes, pivot: int, high: Indexes, size: int) -> None:
        self.low, self.pivot, self.high, self.size = low, pivot, high, size

    def __iter__(self) -> Iterator[int]:
        low, high = iter(self.low), iter(self.high)
        last = next(low)
        for edge in low:
            yield last
            last = edge
        if last != (first := next(high)):  # else one run goes on across the pivot
            yield from (last, first)
        yield from high

    def __getitem__(self, position: int) -> int:
        return next(islice(self, position, None)) if position else self.low[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | Split) and tuple(self) == tuple(other)


Indexes = tuple[int, ...] | Split


def size(runs: Indexes) -> int:
    if isinstance(runs, Split):
        return runs.size
    if len(runs) <= 2:
        return runs[1] - runs[0] if runs else 0
    return sum(runs[1::2]) - sum(runs[::2])


def holds(runs: Indexes, index: int) -> bool:
    while isinstance(runs, Split):
        runs = runs.low if index < runs.pivot else runs.high
    return bisect_right(runs, index) % 2 == 1


def each(runs: Indexes) -> Iterator[int]:
    edges = iter(runs)
    for first, end in zip(edges, edges, strict=True):
        yield from range(first, end)


def toggled(runs: Indexes, index: int) -> Indexes:
    """Add the index if it is absent, else remove it."""
    if isinstance(runs, Split):
        return _toggled_in_half(runs, index)
    if runs == (index, index + 1):
        return ()
    if len(runs) > LONGEST_TUPLE:
        return _toggled_in_half(_split(runs), index)
    at = bisect_right(runs, index)
    before, after = runs[:at], runs[at:]
    before = before[:-1] if before and before[-1] == index else (*before, index)
    after = after[1:] if after and after[0] == index + 1 else (index + 1, *after)
    return before + after


def _toggled_in_half(runs: Split, index: int) -> Indexes:
    low, high = runs.low, runs.high
    if index < runs.pivot:
        low = toggled(low, index)
    else:
        high = toggled(high, index)
    return Split(low, runs.pivot, high, size(low) + size(high)) if low and high else low or high


def _split(runs: tuple[int, ...]) -> Split:
    """Cut at the highest bit in which the indexes differ: the tree stays shallow in any order."""
    last = runs[-1] - 1
    bit = (runs[0] ^ last).bit_length() - 1
    pivot = last >> bit << bit
    low, high = runs[: bisect_left(runs, pivot)], runs[bisect_right(runs, pivot) :]
    return Split(
        low + (pivot,) * (len(low) % 2), pivot, (pivot,) * (len(high) % 2) + high, size(runs)
    )
