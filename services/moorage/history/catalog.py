"""What one store of history holds, and what must be written to keep it current and bounded."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from itertools import takewhile

from msgspec import Struct, field
from msgspec.structs import replace

from moorage.history.entries import Entry, Series, read_entries
from moorage.history.segments import (
    SEGMENT_BYTES,
    Mark,
    Packed,
    PoolHistory,
    Segment,
    Unreadable,
    merge,
    pack,
    unpack,
)

DEFAULT_SIZE_BYTES = 64 * 2**20
PROMISED_SECONDS = 90 * 86_400
"""Nothing younger is dropped while anything older is kept."""
MERGED_TOGETHER = 8
TRIMMED_TO = 0.99

_Owner = tuple[str, int]
"""A pool and a series."""


class Changes(Struct):
    """To be written whole, or not at all. Segments are named by pool and key."""

    marks: dict[str, Mark] = field(default_factory=dict)
    put: dict[tuple[str, str], Packed] = field(default_factory=dict)
    dropped: list[tuple[str, str]] = field(default_factory=list)


class Catalog:
    """It runs ahead of its store. If the changes cannot be written, load a new one."""

    def __init__(
        self, marks: Mapping[str, Mark], segments: Iterable[tuple[str, Segment]], limit_bytes: float
    ) -> None:
        self.marks, self.size_bytes, self._limit_bytes = dict(marks), 0, limit_bytes
        self._series: dict[_Owner, deque[Segment]] = {}
        self._sizes: Counter[_Owner] = Counter()
        self._grown: dict[_Owner, None] = {}
        self._changes = Changes()
        for pool, segment in sorted(segments, key=lambda each: each[1].first):
            self._list(pool, segment)

    def mark(self, pool: str) -> Mark:
        return self.marks.get(pool, Mark())

    def segments(self, pool: str) -> list[Segment]:
        return [each for series in Series for each in self._series.get((pool, series), ())]

    def add(self, pool: str, events: list[bytes], floor: int | None = None) -> None:
        """Take in those that are new. With a `floor`, only chatter is missing after that `seq`."""
        mark, entries = self.mark(pool), read_entries(events)
        seq, runs = mark.seq, {series: _Run() for series in Series}
        for entry, event in zip(entries, events, strict=True):
            if entry.seq <= seq:
                continue
            if (missed := entry.seq - 1 if floor is None else floor) > seq:
                self._note_missing(pool, missed, entry.at)
            seq = entry.seq
            if (series := entry.series()) is not None:
                run = runs[series]
                run.entries.append(entry)
                run.events.append(event)
                run.size_bytes += len(event)
                if run.size_bytes >= SEGMENT_BYTES:
                    self._put(pool, pack(series, run.entries, run.events))
                    runs[series] = _Run()
        for series, run in runs.items():
            if run.events:
                self._put(pool, pack(series, run.entries, run.events))
        if seq:
            self._set_mark(pool, replace(self.mark(pool), seq=seq))

    def skip_to(self, pool: str, seq: int, at: float | None) -> None:
        """The events up to there are not to be had."""
        if seq > self.mark(pool).seq:
            self._note_missing(pool, seq, at)
            self._set_mark(pool, replace(self.mark(pool), seq=seq))

    def restore(self, pool: str, history: PoolHistory) -> None:
        """Take an export's history of a pool, unless there is one."""
        if pool in self.marks:
            return
        for packed in sorted(history.segments, key=lambda each: each[0].first):
            self._put(pool, packed)
        self._set_mark(pool, history.mark)

    def small_runs(self) -> list[tuple[str, list[Segment]]]:
        """Stored segments to pass to `merge`. A quiet pool's come an event or two at a time."""
        grown, self._grown, runs = self._grown, {}, []
        for owner in grown:
            latest = reversed(self._series.get(owner, ()))
            run = [*takewhile(lambda each: each.plain_bytes < SEGMENT_BYTES // 2, latest)][::-1]
            if len(run) >= MERGED_TOGETHER:
                runs.append((owner[0], run))
        return runs

    def merge(self, pool: str, run: Sequence[Segment], blobs: Sequence[bytes | None]) -> None:
        """Call it before anything is added. What is damaged is given up."""
        whole: list[tuple[Segment, bytes]] = []
        for segment, blob in zip(run, blobs, strict=True):
            self._drop((pool, segment.series), -1)
            try:
                whole.append((segment, unpack(segment, blob)))
            except Unreadable:
                self._note_missing(pool, segment.last, segment.until)
        if whole:
            self._put(pool, merge(*zip(*whole, strict=True)))

    def take_changes(self, now: float) -> Changes:
        if self.size_bytes > self._limit_bytes:
            self._trim(now)
        changes, self._changes = self._changes, Changes()
        # A key that is written again must not be deleted after.
        changes.dropped = [name for name in changes.dropped if name not in changes.put]
        return changes

    def _trim(self, now: float) -> None:
        """What is past the promise goes first, and then the oldest of the largest series."""

        def turn(owner: _Owner) -> tuple[bool, float, _Owner]:
            until = self._series[owner][0].until
            is_promised = until > now - PROMISED_SECONDS
            return is_promised, -self._sizes[owner] if is_promised else until, owner

        heapify(turns := [*map(turn, self._series)])
        while self.size_bytes > self._limit_bytes * TRIMMED_TO:
            owner = heappop(turns)[-1]
            segment = self._drop(owner, 0)
            self._note_missing(owner[0], segment.last, segment.until)
            if owner in self._series:
                heappush(turns, turn(owner))

    def _note_missing(self, pool: str, seq: int, at: float | None) -> None:
        if seq > (mark := self.mark(pool)).whole_after:
            self._set_mark(pool, replace(mark, whole_after=seq, whole_since=at or None))

    def _set_mark(self, pool: str, mark: Mark) -> None:
        if mark != self.mark(pool):
            self.marks[pool] = self._changes.marks[pool] = mark

    def _list(self, pool: str, segment: Segment) -> None:
        owner = pool, segment.series
        self._series.setdefault(owner, deque()).append(segment)
        self._sizes[owner] += segment.size_bytes
        self.size_bytes += segment.size_bytes
        self._grown[owner] = None

    def _put(self, pool: str, packed: Packed) -> None:
        self._list(pool, packed[0])
        self._changes.put[pool, packed[0].key] = packed

    def _drop(self, owner: _Owner, end: int) -> Segment:
        """The first of a series, or with -1 the last."""
        segments = self._series[owner]
        segment = segments.pop() if end else segments.popleft()
        self._sizes[owner] -= segment.size_bytes
        self.size_bytes -= segment.size_bytes
        if not segments:
            del self._series[owner], self._sizes[owner]
        self._changes.put.pop((owner[0], segment.key), None)
        self._changes.dropped.append((owner[0], segment.key))
        return segment


class _Run(Struct):
    entries: list[Entry] = field(default_factory=list)
    events: list[bytes] = field(default_factory=list)
    size_bytes: int = 0


def extended(
    pool: str, history: PoolHistory, events: list[bytes], floor: int | None = None
) -> PoolHistory:
    """With events that its store had yet to take in."""
    catalog = Catalog({pool: history.mark}, (), float("inf"))
    catalog.add(pool, events, floor)
    added = catalog.take_changes(0).put.values()
    return PoolHistory(catalog.mark(pool), [*history.segments, *added])
