"""Decides which shapes of request keep their keys."""

from __future__ import annotations

import numpy as np

from moorage.search.index.columns import Columns
from moorage.search.kernels.compiled import Ints
from moorage.search.kernels.layout import BLOCK, STALE_PART

CACHE_BYTES = 96 << 20
CACHE_SHAPES = 4096
FEW_SHAPES = 8
"""So many keep their keys, however seldom they come."""
Name = tuple[int, ...]


class Shape:
    """The cached keys of every node, shared by all queries that differ only in tag rules."""

    __slots__ = ("keys", "policy", "seen")

    def __init__(self, keys: Ints) -> None:
        self.keys: Ints | None = keys
        """None once another shape has taken them over."""
        self.seen = -1
        self.policy = b""
        """The one that they were scored by."""


class Shapes:
    """Rare shapes would be scored afresh each time anyway. They take turns with one array, which
    stays in the processor's cache."""

    def __init__(self, columns: Columns) -> None:
        self._columns, self._layout = columns, -1
        self._kept: dict[Name, Shape] = {}
        self._passing: tuple[Name, Shape] | None = None
        self._passed_at: dict[Name, int] = {}

    def get(self, name: Name) -> Shape:
        columns, kept = self._columns, self._kept
        if self._layout != columns.layout:
            self._layout, self._passing = columns.layout, None
            kept.clear()
        if shape := kept.get(name):
            return shape
        if self._passing and self._passing[0] == name:
            return self._passing[1]
        if len(kept) < FEW_SHAPES or self._is_recent(self._passed_at.get(name)):
            shape = kept[name] = self._in_place_of(self._evicted())
            return shape
        if len(self._passed_at) >= CACHE_SHAPES:
            self._passed_at.clear()
        self._passed_at[name] = columns.now
        self._passing = name, self._in_place_of(self._passing[1] if self._passing else None)
        return self._passing[1]

    def _is_recent(self, seen: int | None) -> bool:
        columns = self._columns
        return seen is not None and columns.now - seen <= len(columns.nodes) // STALE_PART

    def _evicted(self) -> Shape | None:
        """The oldest, if its keys are stale or the cache is full. Else it goes to the back."""
        kept, most = self._kept, min(CACHE_SHAPES, CACHE_BYTES // (8 * len(self._columns.nodes)))
        if len(kept) < min(FEW_SHAPES, most):
            return None
        oldest = kept.pop(name := next(iter(kept)))
        if len(kept) + 1 >= most or not self._is_recent(oldest.seen):
            return oldest
        kept[name] = oldest
        return None

    def _in_place_of(self, other: Shape | None) -> Shape:
        if other is None or (keys := other.keys) is None:
            slots = len(self._columns.nodes)
            return Shape(np.empty(slots + slots // BLOCK, np.int64))
        other.keys = None
        return Shape(keys)
