"""A set of member indexes, kept as sorted runs so that a gang of 100,000 costs two numbers.

`(0, 3, 7, 8)` holds 0, 1, 2 and 7. Values are immutable, which makes a change easy to undo.
"""

from bisect import bisect_right

Indexes = tuple[int, ...]


def size(runs: Indexes) -> int:
    return sum(runs[1::2]) - sum(runs[::2])


def holds(runs: Indexes, index: int) -> bool:
    return bisect_right(runs, index) % 2 == 1


def toggled(runs: Indexes, index: int) -> Indexes:
    """Add the index if it is absent, else remove it."""
    if runs == (index, index + 1):
        return ()
    at = bisect_right(runs, index)
    before, after = runs[:at], runs[at:]
    before = before[:-1] if before and before[-1] == index else (*before, index)
    after = after[1:] if after and after[0] == index + 1 else (index + 1, *after)
    return before + after
