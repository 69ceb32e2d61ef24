"""Keeps a partition's history a moment behind its events. No commit ever waits for it.

It is handed what this worker publishes, and reads from the topic whatever passed it by.
"""

import asyncio
import logging
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import aclosing, suppress
from functools import partial
from itertools import accumulate

from msgspec import DecodeError

from moorage.adapters.ports import Bus, Store, Unavailable, off_loop
from moorage.adapters.redis_history import RedisHistory
from moorage.history.catalog import Catalog, Changes
from moorage.history.entries import read_entry
from moorage.history.segments import SEGMENT_BYTES, Segment, Unreadable
from moorage.messaging.protocol import EVENTS, Announcement, Halt

PACE_SECONDS = 0.5
RETRY_SECONDS = 5.0
WRITTEN_TOGETHER_BYTES = 4 * 2**20
MOST_HANDED_BYTES = 64 * 2**20

log = logging.getLogger(__name__)

_Events = dict[str, list[bytes]]


class _Overtaken(Exception):
    """Another worker has written since the catalog was loaded."""


class _Missed(Exception):
    """Events are missing that the topic may have below the stored offset, if Kafka lost its end."""


class Recorder:
    def __init__(
        self, bus: Bus, store: Store, history: RedisHistory, partition: int, limit_bytes: int
    ) -> None:
        self._bus, self._store, self._history = bus, store, history
        self._partition, self._limit_bytes = partition, limit_bytes
        self._handed: list[Announcement] = []
        self._handed_bytes = self._start = self._end = 0
        """What was handed over is all that the topic has between those two offsets."""
        self._published: int | None = None
        """A commit whose events are all below `_start`, until history is held against that."""
        self._catalog: Catalog | None = None
        self._turn = self._offset = 0
        self._has_read_all = False
        self._is_due = asyncio.Event()

    def restart(self, number: int, events_offset: int) -> None:
        """Follow the commits after that one, all of whose events are published."""
        self._handed, self._handed_bytes = [], 0
        self._published, self._start, self._end = number, events_offset, events_offset
        self._is_due.set()

    def follow(self, outbox: list[Announcement], events_offset: int) -> None:
        if outbox:
            self._handed += outbox
            self._handed_bytes += sum(sum(map(len, each.events)) for each in outbox)
            self._end = events_offset
            self._is_due.set()
            if self._handed_bytes > MOST_HANDED_BYTES:
                self.restart(outbox[-1].number, events_offset)

    async def run(self) -> None:
        while await self._is_due.wait():
            self._is_due.clear()
            pause = PACE_SECONDS
            try:
                await self.write()
            except Exception as error:  # history's trouble must not stop the commits
                self._is_due.set()
                if not isinstance(error, _Overtaken):
                    is_known = isinstance(error, Unavailable | Unreadable | Halt)
                    said = "History of partition %d waits: %s"
                    log.warning(said, self._partition, error, exc_info=not is_known)
                    pause = RETRY_SECONDS
            await asyncio.sleep(pause)

    async def write(self) -> None:
        handed, start, end, published = self._handed, self._start, self._end, self._published
        self._handed, self._handed_bytes, self._start = [], 0, end
        catalog, self._catalog = self._catalog, None  # it may run ahead of Redis
        if catalog is None:
            head, catalog = await self._history.load(self._limit_bytes)
            self._turn, self._offset = head.turn, head.offset
        with suppress(_Missed):
            return await self._write_all(catalog, handed, start, end, published)
        self._offset = 0
        return await self._write_all(catalog, handed, start, end, published)

    async def _write_all(
        self, catalog: Catalog, handed: list[Announcement], start: int, end: int, number: int | None
    ) -> None:
        self._has_read_all = not self._offset
        await self._read_topic(catalog, start)
        if number is not None:
            await self._skip_lost(catalog, number)
        batch = _Batch()
        for _, pool, events in handed:
            if batch.add(pool, events):
                await self._record(catalog, batch.take(), start)
        await self._record(catalog, batch.take(), end)
        self._catalog = catalog
        if self._published == number:
            self._published = None

    async def _read_topic(self, catalog: Catalog, end: int) -> None:
        if self._offset >= end:
            return
        batch, start = _Batch(), await self._bus.first_offset(EVENTS, self._partition)
        scan = self._bus.scan(EVENTS, self._partition, max(start, self._offset), end)
        async with aclosing(scan) as records:
            async for record in records:
                with suppress(DecodeError, UnicodeDecodeError):  # not one of ours
                    pool = read_entry(event := record.value or b"").pool
                    is_ours = record.key == pool.encode() and b"\n" not in event
                    if is_ours and batch.add(pool, [event]):
                        await self._record(catalog, batch.take(), record.offset + 1)
        await self._record(catalog, batch.take(), end)

    async def _skip_lost(self, catalog: Catalog, number: int) -> None:
        """A reader waits until history has reached its pool's last event."""
        for pool, mark in (await self._store.pools()).items():
            if mark.link.number <= number and mark.seq > catalog.mark(pool).seq:
                if not self._has_read_all:
                    raise _Missed
                catalog.skip_to(pool, mark.seq, time.time())

    async def _record(self, catalog: Catalog, events: _Events, offset: int) -> None:
        for pool, own in () if self._has_read_all else events.items():
            if own and read_entry(own[0]).seq > catalog.mark(pool).seq + 1:
                raise _Missed
        runs = [
            (pool, run, await self._history.blobs(pool, run)) for pool, run in catalog.small_runs()
        ]
        steps = _take_in(catalog, runs, events)
        while (changes := await off_loop(partial(next, steps))) is None:
            pass
        if changes.marks or changes.dropped or offset != self._offset:
            if not await self._history.write(self._turn, changes, offset):
                raise _Overtaken
            self._turn, self._offset = self._turn + 1, offset


class _Batch:
    def __init__(self) -> None:
        self._events: _Events = defaultdict(list)
        self._size_bytes = 0

    def add(self, pool: str, events: list[bytes]) -> bool:
        """Return whether it is full."""
        self._events[pool] += events
        self._size_bytes += sum(map(len, events))
        return self._size_bytes >= WRITTEN_TOGETHER_BYTES

    def take(self) -> _Events:
        events, self._events, self._size_bytes = self._events, defaultdict(list), 0
        return events


def _take_in(
    catalog: Catalog, runs: Iterable[tuple[str, list[Segment], list[bytes | None]]], events: _Events
) -> Iterator[Changes | None]:
    """It pauses after each segment's worth, as a commit may be waiting for the same thread."""
    for run in runs:
        catalog.merge(*run)
    size_bytes = 0
    for pool, own in events.items():
        ends, start = [*accumulate(map(len, own), initial=0)], 0
        while start < len(own):
            stop = min(bisect_left(ends, ends[start] + SEGMENT_BYTES), len(own))
            if size_bytes >= SEGMENT_BYTES:
                size_bytes = 0
                yield None
            catalog.add(pool, own[start:stop])
            size_bytes, start = size_bytes + ends[stop] - ends[start], stop
    yield catalog.take_changes(time.time())
