"""Keeps the state topic a little behind Redis, so that Kafka alone is enough to recover from."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

from moorage.adapters.log_watch import report
from moorage.adapters.ports import Bus, Store, Unavailable, persist
from moorage.adapters.state_reading import read_state
from moorage.messaging.losses import Loss
from moorage.messaging.protocol import STATE, Commit, Damaged, Halt, Head, PoolMark
from moorage.messaging.state_records import (
    Checkpoint,
    HashReader,
    RowName,
    StateRecord,
    count_pieces,
    row_key,
    row_records,
)
from moorage.model.packed import PackedDict, StoredTable, drain
from moorage.model.rows import TABLES, Rows
from moorage.validation.partition import require_counters

CHECKPOINT_SECONDS = 15.0
LAST_WRITE_SECONDS = 3.0
MOST_CHANGED_ROWS = 300_000
"""With this many in memory, it does not wait for its time."""
RECORDS_A_SEND = 2000
"""Commits take their turn between sends."""
RECORDS_AT_LEISURE, LEISURE_SECONDS = 200, 0.008
"""Unless it is pressed it sends so few, with a pause after each, that no commit notices."""

log = logging.getLogger(__name__)


class _OutOfStep(Exception):
    """The topic or the store has been changed by someone else."""


class Mirror:
    """Writes the rows that commits have changed. When in doubt, it compares the two first."""

    def __init__(self, bus: Bus, store: Store, partition: int) -> None:
        self._bus, self._store, self._partition = bus, store, partition
        self._head: Head | None = None
        """As of the last commit that is published. None if any has passed us by."""
        self._changed: dict[str, Rows] = {}
        self._changed_rows = 0
        self._is_due = asyncio.Event()
        self._end: int | None = None
        """Where the topic ends, if it holds all but `_changed`."""
        self._written: Head | None = None
        """That of the last checkpoint, if nothing has come after it."""
        self._pieces: dict[RowName, int] = {}
        self._damaged: set[str] = set()
        self._restarts = 0
        self._has_leisure = False

    def restart(self, head: Head, events_offset: int) -> None:
        """Follow the commits after this head, all of whose events are published."""
        if self._head is None or self._head.number != head.number:
            self._end = None if head.number else 0  # before the first commit there are no rows
            self._changed, self._changed_rows = {}, 0
            self._restarts += 1
        self._head = _published(head, events_offset)

    def follow(self, commit: Commit, events_offset: int) -> None:
        self._head = _published(commit.head, events_offset)
        for pool, tables in commit.rows.items():
            changed = self._changed.setdefault(pool, {})
            # Even where Redis has no table to take it, as in a damaged pool.
            changed.setdefault("pool", {})["seq"] = b"%d" % commit.pools[pool].seq
            for table, rows in tables.items():
                known = changed.setdefault(table, {})
                self._changed_rows -= len(known)
                known |= rows
                self._changed_rows += len(known)
        if self._changed_rows > MOST_CHANGED_ROWS:
            self._is_due.set()

    def note_damaged(self, pool: str, is_damaged: bool) -> None:
        (self._damaged.add if is_damaged else self._damaged.discard)(pool)

    async def run(self) -> None:
        writing: asyncio.Task[None] | None = None
        self._has_leisure = True
        # Partitions take turns, since together they would hold the commits up.
        pause = CHECKPOINT_SECONDS * (1 - self._partition / self._bus.partitions)
        try:
            while True:
                timer = asyncio.get_running_loop().call_later(pause, self._is_due.set)
                await self._is_due.wait()
                timer.cancel()
                await asyncio.shield(writing := asyncio.create_task(persist(self.write)))
                self._is_due.clear()
                pause = CHECKPOINT_SECONDS
        except asyncio.CancelledError:
            # The services may stay down until the proposals since the last checkpoint expire.
            self._has_leisure = False
            await asyncio.create_task(self._write_last(writing))
            raise
        finally:
            if writing:
                writing.cancel()

    async def _write_last(self, writing: asyncio.Task[None] | None) -> None:
        with suppress(Unavailable, TimeoutError, Halt):
            async with asyncio.timeout(LAST_WRITE_SECONDS):
                if writing and not writing.done():
                    await writing
                await self.write()

    async def write(self) -> None:
        if self._head is None or not self._head.number:
            return
        end, self._end, restarts = self._end, None, self._restarts  # unknown, should this fail
        found = await self._bus.end_offset(STATE, self._partition)
        if end is not None and found < end:
            await report(self._store, Loss(STATE, self._partition, found, end))
        try:
            if found != end:
                await self._compare(found, restarts)
            end = await self._write_changes(found, restarts)
        except _OutOfStep:
            return
        except Damaged as why:
            self._changed, self._changed_rows = {}, 0  # the comparison will find them again
            log.error("Partition %d of %s is not being renewed. %s", self._partition, STATE, why)
            return
        if restarts == self._restarts:
            self._end = end

    async def _write_changes(self, end: int, restarts: int) -> int:
        head, changed = self._head, self._changed
        if restarts != self._restarts or head is None:
            raise _OutOfStep
        if self._written and _offsets(head) == _offsets(self._written) and not changed:
            return end
        is_many = self._changed_rows > MOST_CHANGED_ROWS
        self._changed, self._changed_rows = {}, 0
        records = chain.from_iterable(self._records(*each) for each in changed.items())
        while True:
            is_pressed = (
                is_many or not self._has_leisure or 2 * self._changed_rows > MOST_CHANGED_ROWS
            )
            most = RECORDS_A_SEND if is_pressed else RECORDS_AT_LEISURE
            if some := list(islice(records, most)):
                end = await self._append(some, end)
            if len(some) < most:
                break
            if not is_pressed:
                await asyncio.sleep(LEISURE_SECONDS)
        end = await self._append([Checkpoint(end, head).record()], end)
        self._written = head
        return end

    async def _append(self, records: list[StateRecord], end: int) -> int:
        if await self._bus.send(STATE, self._partition, records) != end + len(records):
            raise _OutOfStep
        return end + len(records)

    def _records(self, pool: str, tables: Rows) -> Iterator[StateRecord]:
        most, pieces = self._bus.part_bytes(STATE), self._pieces
        for table, rows in tables.items():
            while rows:  # each is freed once it is sent, as the next changes pile up meanwhile
                key, row = rows.popitem()
                had = pieces.pop(RowName(pool, table, key), 1) if pieces else 1
                if had == 1 and (row is None or len(row) <= most):
                    yield row_key(pool, table, key), row
                    continue
                if (count := count_pieces(row, most)) > 1:
                    pieces[RowName(pool, table, key)] = count
                yield from row_records(pool, table, key, row, most, had)

    async def _compare(self, end: int, restarts: int) -> None:
        """Add to `_changed` each row in which the topic differs from the store.

        Commits go on meanwhile. A row that one of them touches is in `_changed` already, and any
        other is the same whenever it is read.
        """
        topic = await read_state(self._bus, self._partition, end, HashReader())
        marks, head = await self._store.pools(), await self._store.head()
        written = topic.checkpoint.head.number if topic.checkpoint else -1
        if written > head.number:
            raise Halt(
                f"Redis is behind {STATE}: partition {self._partition} had reached commit "
                f"{written}, and Redis ends at {head.number}. Run `moorage recover`."
            )
        stale = topic.unsettled
        if await self._bus.first_offset(STATE, self._partition):  # which compaction leaves at 0
            stale |= marks.keys()
        stale |= {pool for pool, mark in marks.items() if mark.link.number > written}
        self._pieces = {}
        for name in topic.further_pieces:
            row = name._replace(piece=0)
            self._pieces[row] = max(self._pieces.get(row, 1), name.piece + 1)
        for pool in sorted(stale):
            await self._compare_pool(pool, marks.get(pool), topic)
        # What was read may hold a commit that we have yet to hear of, and may never.
        latest = (await self._store.head()).number
        for _ in range(50):
            if restarts != self._restarts or (self._head and self._head.number >= latest):
                break
            await asyncio.sleep(0.1)
        else:
            raise _OutOfStep
        self._written = None if stale or not topic.checkpoint else topic.checkpoint.head

    async def _compare_pool(self, pool: str, mark: PoolMark | None, topic: HashReader) -> None:
        for table in TABLES:
            stored = await self._store.table(pool, table)
            if pool in self._damaged:
                raise Damaged(pool, table, f"Pool {pool!r} is damaged. Run `moorage recover`.")
            if table == "pool" and mark:
                require_counters(pool, {table: stored}, mark.seq)
            differing: dict[str, bytes | None] = {}
            hashes = topic.hashes.pop((pool, table), PackedDict())
            for known, rows in hashes.beside(await _by_key(stored)):
                for key, row in rows.items():
                    # A row in pieces is written again, as `known` has only its first.
                    if known.pop(key, None) != hash(row) or (pool, table, key, 0) in self._pieces:
                        differing[key] = row
                differing |= dict.fromkeys(known)
                if rows:
                    await asyncio.sleep(0)
            differing |= {
                name.key: None
                for name in self._pieces
                if name[:2] == (pool, table) and name.key not in differing
            }
            if differing:
                changed = self._changed.setdefault(pool, {})
                changed[table] = differing | changed.get(table, {})


async def _by_key(stored: StoredTable) -> PackedDict[bytes]:
    rows = PackedDict[bytes]()
    for done, (key, row) in enumerate(drain(stored), 1):
        rows.put(key.decode(), row)
        if not done % RECORDS_A_SEND:
            await asyncio.sleep(0)
    return rows


def _published(head: Head, events_offset: int) -> Head:
    return replace(head, events_offset=events_offset, published=head.number)


def _offsets(head: Head) -> tuple[int, int, int]:
    return head.number, head.proposals_offset, head.events_offset
