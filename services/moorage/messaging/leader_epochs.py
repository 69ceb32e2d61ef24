"""Tells which offsets of a Kafka partition still hold the records that they once held.

A broker that loses the end of a log gives those offsets out again. But it does so under a new
leader epoch, and it knows at which offset each epoch began.
"""

from bisect import bisect_right
from math import inf
from operator import attrgetter
from typing import NamedTuple

UNKNOWN = -1
"""The leader epoch of a position that was stored without one."""


class Position(NamedTuple):
    """An offset, and the leader epoch in which it was seen. A later record's is always greater."""

    leader_epoch: int
    offset: int


class LeaderEpochs(NamedTuple):
    """A partition at one instant."""

    starts: tuple[Position, ...]
    """Where each epoch began, oldest first, as far back as the records that are kept."""
    end: int

    @property
    def current(self) -> int:
        return self.starts[-1].leader_epoch if self.starts else UNKNOWN

    def of(self, offset: int) -> int:
        """The epoch in which the record that is now at this offset was written."""
        after = bisect_right(self.starts, offset, key=attrgetter("offset"))
        return self.starts[after - 1].leader_epoch if after else UNKNOWN

    def next_start(self, offset: int) -> float:
        """Where the epoch of that record ends."""
        return next((start.offset for start in self.starts if start.offset > offset), inf)

    def intact_below(self, seen: Position) -> int:
        """Of the records that were below that position, those below this offset were not lost."""
        if seen.leader_epoch == UNKNOWN:
            return min(seen.offset, self.end)
        later = (start.offset for start in self.starts if start.leader_epoch > seen.leader_epoch)
        return min(seen.offset, next(later, self.end))

    def went_back(self, seen: Position) -> bool:
        """Whether the epochs themselves were rolled back, as by a restore of a broker's disk."""
        if UNKNOWN in (seen.leader_epoch, self.current):
            return False
        return (self.current, self.end) < seen


def is_after(position: tuple[int, int], watermark: tuple[int, int]) -> bool:
    """Whether that record came after the one at the watermark. A plain pair is quicker to make."""
    if position[0] == UNKNOWN or watermark[0] == UNKNOWN:
        return position[1] > watermark[1]
    return position > watermark
