"""Works out from a partition's proposals which of them were committed. No I/O happens here.

The topic does not say when an epoch was raised. But an epoch's first proposal follows the last
commit, so it voids every earlier proposal of its own number or above.
"""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from moorage.messaging.chain import Assembly, Standing
from moorage.messaging.protocol import (
    PROPOSALS,
    RECORD_FORMAT,
    Halt,
    Head,
    Keyed,
    Link,
    Part,
    Record,
    Unreadable,
    read_part,
)

_NOTE = Link(0, 0)
"""Void to every service, so only a later recovery reads what is sent under it."""


def note(epoch: int, void_from: int | None = None) -> Keyed:
    """What a recovery leaves in the topic or, with no `void_from`, a restore."""
    key = orjson.dumps([RECORD_FORMAT, *_NOTE, 0, 1, False])
    return key, orjson.dumps({"epoch": epoch, "void_from": void_from})


def follows(record: Record, head: Head) -> bool:
    """Whether it can only have been written after that head was committed, or was in flight."""
    try:
        part = read_part(record.key, record.value)
    except Unreadable:
        return False
    return part.link.epoch >= head.epoch and part.link.number > head.number


class Entry(NamedTuple):
    """A whole proposal, without its content."""

    link: Link
    offsets: tuple[int, ...]
    checksum: int


class History:
    """Give it the records from the one before `base.proposals_offset`."""

    def __init__(self, base: Head) -> None:
        self.highest_epoch = base.epoch
        self._base = base
        self._entries: list[Entry] = []
        self._assembly = Assembly()
        self._parts: dict[int, tuple[int, int]] = {}
        self._first_epoch = self._least_epoch = 0

    def add(self, record: Record) -> None:
        try:
            part = read_part(record.key, record.value)
        except Unreadable:
            return
        epoch = self._read_note(part, record.offset) if part.link == _NOTE else part.link.epoch
        self.highest_epoch = max(self.highest_epoch, epoch)
        if record.offset < self._base.proposals_offset:
            self._first_epoch = epoch
        elif part.link.epoch >= max(self._least_epoch, 1):
            if self._assembly.add(part) is Standing.GAP:
                return
            self._parts[part.item] = record.offset, zlib.crc32(part.data)
            if part.item == part.total - 1:
                offsets, sums = zip(*map(self._parts.__getitem__, range(part.total)), strict=True)
                self._entries.append(Entry(part.link, offsets, hash(sums)))
                self._assembly.clear()

    def readings(self, end: int) -> Iterator[tuple[int, list[Entry]]]:
        """Each chain that may be the true one, likeliest first, and the offset where it stops.

        Placement may have gone on from a rolled-back Redis before validation halted. Such epochs
        look like any other, so they are left out one by one until the published events agree.
        """
        chain, forks = self._chain(end)
        yield end, chain
        for fork in reversed(forks):
            yield fork, self._chain(fork)[0]

    def _chain(self, end: int) -> tuple[list[Entry], list[int]]:
        chain: list[Entry] = []
        forks: list[int] = []
        epoch, broken = self._first_epoch, set()
        for entry in self._entries:
            if entry.offsets[0] >= end:
                break
            place = entry.link.number - self._base.number - 1
            if entry.link.epoch < epoch or entry.link.epoch in broken:
                continue
            if not 0 <= place <= len(chain):
                if entry.link.epoch > epoch:
                    broken.add(entry.link.epoch)
            elif entry.link.epoch > epoch or place == len(chain):
                if place < len(chain):
                    forks.append(entry.offsets[0])
                epoch, chain[place:] = entry.link.epoch, [entry]
            elif chain[place].checksum != entry.checksum:
                broken.add(epoch)  # a rolled-back Redis gave this epoch out again
        return chain, forks

    def _read_note(self, part: Part, offset: int) -> int:
        try:
            fields = orjson.loads(part.data)
            epoch, void_from = int(fields["epoch"]), fields["void_from"]
        except (ValueError, TypeError, LookupError):
            return 0
        if offset >= self._base.proposals_offset:
            if void_from is None:
                raise Halt(
                    f"a pool was restored at offset {offset} of {PROPOSALS}, and only a copy made "
                    "after that restore has its rows."
                )
            self._entries = [each for each in self._entries if each.offsets[-1] < void_from]
        self._least_epoch = epoch
        return epoch
