"""The shell of a service that answers jobs: proposals in, commands out. It stores nothing."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from math import inf

from moorage import observe
from moorage.adapters.kafka_connection import RECORDS_A_READ
from moorage.adapters.ports import Bus, Feed, Store, aside, persist, rows_to_load
from moorage.messaging.envelopes import pack_commands
from moorage.messaging.follower import Follower, Job
from moorage.messaging.protocol import (
    COMMANDS,
    PROPOSALS,
    Damaged,
    Keyed,
    Part,
    Record,
    Unreadable,
    read_part,
)
from moorage.model.tables import PLAN_REQUESTS

READ_SECONDS = 1.0
READ_GAP_SECONDS, IDLE_GAP_SECONDS = 0.02, 0.15
"""Between reads that bring no ask, while some pool has asked of late, and while none has.
Following each small proposal alone would slow the other services."""
RESTART_SECONDS = 0.2
FIRST_LOOK_SECONDS = 0.005
LONGEST_LOOK_SECONDS = 0.25

log = logging.getLogger(__name__)


class AnsweringWorker:
    """Serves one partition of the proposals topic."""

    def __init__(self, bus: Bus, store: Store, feed: Feed, follower: Follower) -> None:
        self._bus, self._store, self._feed = bus, store, feed
        self._follower = follower
        self._offset = 0

    async def run(self) -> None:
        while True:
            await persist(self._serve_one_chain)
            await asyncio.sleep(RESTART_SECONDS)  # a gap stays until validation has met it too

    async def _serve_one_chain(self) -> None:
        follower, loop, read_at = self._follower, asyncio.get_running_loop(), -inf
        await self._start_from_commit()
        while not follower.is_lost:
            for pool in sorted(follower.wanted):
                await self._load(pool)
            if not follower.next_job():
                gap = READ_GAP_SECONDS if follower.replicas else IDLE_GAP_SECONDS
                await asyncio.sleep(read_at + gap - loop.time())
                is_behind = await self._read() >= RECORDS_A_READ[PROPOSALS]
                read_at = -inf if is_behind else loop.time()
                follower.drop_idle(loop.time())
                continue
            read_at = -inf
            await self._catch_up()
            # Even if the chain is lost by now, or a run of new epochs would starve every search.
            if job := follower.next_job():
                await self._answer(job)

    async def _start_from_commit(self) -> None:
        head = await self._store.head()
        # Read after the head: a job that this misses is in a proposal that is still to come.
        self._follower.restart(head.link, await self._store.pools_with_rows(self._follower.table))
        self._offset = min(head.proposals_offset, await self._end_offset())
        await self._feed.seek(self._offset)

    async def _load(self, pool: str) -> None:
        follower, pause = self._follower, FIRST_LOOK_SECONDS
        while not follower.can_load_at((await self._store.head()).link):
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_LOOK_SECONDS)
        try:
            snapshot = await rows_to_load(self._store, pool)
        except Damaged:  # placement says so
            return follower.wanted.discard(pool)
        now = asyncio.get_running_loop().time()
        return await aside(partial(follower.load, pool, snapshot, now))

    async def _catch_up(self) -> None:
        end = await self._end_offset()
        while self._offset < end and not self._follower.is_lost and await self._read():
            pass

    async def _read(self) -> int:
        """Follow what has arrived, and return how many records that was."""
        if not (records := await self._feed.read(READ_SECONDS)):
            return 0
        follower, parts = self._follower, self._parts(records)
        if any(map(follower.needs, parts)):
            await aside(partial(self._follow, parts))
        else:
            self._follow(parts)
        # Only the store can tell a new epoch from the late proposal of a replaced worker.
        epoch = follower.link.epoch
        if any(part.link.epoch != epoch for part in parts):
            follower.is_lost |= (await self._store.head()).epoch != epoch
        self._offset = records[-1].offset + 1
        self._feed.done(self._offset)  # only so that Kafka's tools show the lag
        return len(records)

    def _parts(self, records: Sequence[Record]) -> list[Part]:
        parts = []
        for record in records:
            try:
                parts.append(read_part(record.key, record.value))
            except Unreadable as why:
                self._skip(f"offset {record.offset}", why)
        return parts

    def _follow(self, parts: list[Part]) -> None:
        for part in parts:
            try:
                self._follower.follow(part)
            except Unreadable as why:
                self._skip(f"proposal {part.link.number}", why)

    def _skip(self, what: str, why: Unreadable) -> None:
        log.error("Skipped %s of %s, partition %d: %s.", what, PROPOSALS, self._feed.partition, why)

    async def _answer(self, job: Job) -> None:
        clock = asyncio.get_running_loop().time
        began = clock()
        if envelopes := await aside(partial(self._search, job)):
            await persist(partial(self._bus.send, COMMANDS, self._feed.partition, envelopes))
        self._follower.note_answered(job, began, clock())

    def _search(self, job: Job) -> list[Keyed]:
        with observe.timing_search("plan" if self._follower.table == PLAN_REQUESTS else "schedule"):
            plan = self._follower.search(job)
        return [*pack_commands([plan], self._bus.part_bytes(COMMANDS))] if plan else []

    async def _end_offset(self) -> int:
        return await self._bus.end_offset(PROPOSALS, self._feed.partition)
