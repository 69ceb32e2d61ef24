"""The placement service: commands in, proposals out."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Collection
from functools import partial

from moorage import observe
from moorage.adapters.ports import Bus, Feed, Store, off_loop, oldest_since, persist
from moorage.messaging.protocol import (
    COMMANDS,
    PROPOSALS,
    Halt,
    Keyed,
    Proposal,
    Unreadable,
    split_proposal,
    unpack_commands,
)
from moorage.model.books import Books
from moorage.placement.partition import Proposer

GROUP = "moorage-placement"

# How often to read the head: when held back by it, with proposals in flight, and with none.
LOOK_HELD_SECONDS = 0.001
LOOK_BUSY_SECONDS = 0.025
LOOK_IDLE_SECONDS = 1.0

log = logging.getLogger(__name__)


class PlacementWorker:
    """Serves one partition of the commands topic."""

    def __init__(
        self, bus: Bus, store: Store, feed: Feed, clock: Callable[[], float] = time.time
    ) -> None:
        self._bus, self._store, self._feed, self._clock = bus, store, feed, clock
        self._proposer = Proposer()
        self._watched: set[str] = set()
        self._ages: deque[tuple[int, int | None]] = deque()
        """For each read that is in the backlog, its last offset and when its oldest was sent."""

    async def run(self) -> None:
        partition = self._feed.partition
        try:
            while True:
                why = await persist(self._serve_one_epoch)
                log.info("Partition %d goes back to its last commit: %s.", partition, why)
        finally:
            self._watch_only(())

    async def _serve_one_epoch(self) -> str:
        await self._take_over()
        proposer, loop = self._proposer, asyncio.get_running_loop()
        looked = sent = loop.time()
        flight, cursor = proposer.flight, None
        while True:
            pause = LOOK_BUSY_SECONDS if flight.count else LOOK_IDLE_SECONDS
            idle = proposer.idle_seconds(self._clock())
            if idle == 0 and proposer.is_held_back:
                # The longer a commit has taken already, the less one more instant matters.
                pause = min(max(LOOK_HELD_SECONDS, (looked - sent) / 8), pause)
                if (since := loop.time() - looked) < pause:
                    await self._read(max(pause - since, LOOK_HELD_SECONDS / 2))
            elif idle == 0:
                await self._read(0)
                await self._work()
                sent = loop.time()
            else:
                await self._read(min(pause, idle))
            if loop.time() - looked >= pause:
                head, looked = await self._store.head(), loop.time()
                if why := flight.observe(head.link, looked, proposer.loading_seconds):
                    return why
                if head.cursor != cursor:
                    cursor = head.cursor
                    self._feed.done(cursor.offset)  # only so that Kafka's tools show the lag

    async def _take_over(self) -> None:
        # From here only our proposals can commit, so the reads below agree with each other. If
        # the epoch is raised again they may not, but then nothing built on them commits.
        head = await self._store.raise_epoch()
        pools = await self._store.pools()
        for pool in self._proposer.rewind(head, pools):
            observe.WATCHED.add(Books(pool))  # lets go of its old books
            snapshot = await self._store.snapshot(pool)
            await off_loop(partial(self._proposer.load, pool, pools[pool].link, snapshot.tables))
        self._watch_only(pools)
        self._ages.clear()
        await self._seek(head.cursor.offset)

    async def _seek(self, offset: int) -> None:
        topic = COMMANDS
        first = await self._bus.first_offset(topic, self._feed.partition)
        end = await self._bus.end_offset(topic, self._feed.partition)
        if offset > end:
            raise Halt(
                f"Partition {self._feed.partition} of {topic} ends at offset {end}, but {offset} "
                "was reached before: Kafka has lost records."
            )
        if offset < first:
            log.error(
                "Kafka deleted offsets %d to %d of %s, partition %d, before they were handled.",
                *(offset, first - 1, topic, self._feed.partition),
            )
        await self._feed.seek(max(offset, first))

    async def _read(self, wait: float) -> None:
        """Read on even while held back: the consumer fetches nothing while it holds a record."""
        proposer = self._proposer
        if proposer.has_enough:
            return await asyncio.sleep(wait)
        records = await self._feed.read(wait)
        if records:
            self._ages.append((records[-1].offset, oldest_since(records)))
        for record in records:
            try:
                proposer.receive(record.offset, unpack_commands(record.key, record.value))
            except Unreadable as why:
                where = f"offset {record.offset} of {COMMANDS}, partition {self._feed.partition}"
                log.error("Skipped %s: %s.", where, why)

    async def _work(self) -> None:
        proposer, partition = self._proposer, self._feed.partition
        if made := await off_loop(self._propose):
            proposal, parts = made
            since = self._ages[0][1] if self._ages else None
            while self._ages and self._ages[0][0] < proposal.cursor.offset:
                self._ages.popleft()
            await self._bus.send(PROPOSALS, partition, parts, since)
            pools = {decision[0] for decision in proposal.decisions}
            self._watch(pools)
            if any(proposer.books(pool).waiting for pool in pools):
                observe.WATCHED.note_decisions(proposal.decisions)

    def _propose(self) -> tuple[Proposal, list[Keyed]] | None:
        proposal = self._proposer.propose(self._clock())
        return (proposal, split_proposal(proposal)) if proposal else None

    def _watch(self, pools: Collection[str]) -> None:
        self._watched.update(pools)
        for pool in pools:
            observe.WATCHED.add(self._proposer.books(pool))

    def _watch_only(self, pools: Collection[str]) -> None:
        for pool in self._watched.difference(pools):
            observe.WATCHED.remove(pool)
        self._watched.clear()
        self._watch(pools)
