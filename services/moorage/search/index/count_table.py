"""A hash table of integers that kernels can read: the search's copy of the tag counts."""

import numpy as np

from moorage.search.kernels.compiled import Ints, inner, kernel

DOMAIN_BITS = 26
"""A key is the id of some counts, then the code of a domain. Zero marks an empty cell."""


@inner
def _cell(cells: Ints, key: int) -> int:
    last = len(cells) - 2
    at = ((key * 0x2545F4914F6CDD1D) >> 32) & last
    while cells[at] != key and cells[at] != 0:
        at = (at + 2) & last
    return at


@inner
def look_up(cells: Ints, counts: int, domain: int) -> int:
    return int(cells[_cell(cells, counts << DOMAIN_BITS | domain) + 1])


@kernel
def _store(cells: Ints, key: int, value: int) -> bool:
    at = _cell(cells, key)
    new = bool(cells[at] == 0)
    cells[at], cells[at + 1] = key, value
    return new


@kernel
def _copy(old: Ints, cells: Ints) -> None:
    for at in range(0, len(old), 2):
        if old[at + 1]:
            _store(cells, old[at], old[at + 1])


class CountTable:
    def __init__(self) -> None:
        self.cells: Ints = np.zeros(64, np.int64)
        self._spare = 16

    def store(self, counts: int, domain: int, value: int) -> None:
        if _store(self.cells, counts << DOMAIN_BITS | domain, value):
            self._spare -= 1
            if not self._spare:
                self._rebuild()

    def _rebuild(self) -> None:
        """Leave out what has fallen to zero, and come out at most a quarter full."""
        old = self.cells
        live = int(np.count_nonzero(old[1::2]))
        self.cells = np.zeros(8 << max(live, 8).bit_length(), np.int64)
        self._spare = len(self.cells) // 4 - live
        _copy(old, self.cells)
