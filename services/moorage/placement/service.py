"""The placement service: commands in, proposals out."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Collection
from functools import partial

from moorage import observe
from moorage.adapters.envelope_reading import read_envelope
from moorage.adapters.host_clock import HostClock
from moorage.adapters.log_watch import LogWatch
from moorage.adapters.ports import Bus, Feed, Store, off_loop, oldest_since, persist, rows_to_load
from moorage.adapters.standby import Standby
from moorage.messaging.clock import Clock
from moorage.messaging.leader_epochs import Position
from moorage.messaging.protocol import (
    COMMANDS,
    PROPOSALS,
    Cursor,
    Damaged,
    Keyed,
    Link,
    Proposal,
    Record,
    split_proposal,
)
from moorage.model.cluster_state import ClusterState
from moorage.placement.partition import Proposer
from moorage.search.queries import ALWAYS_WEIGHED
from moorage.search.selector import NodeSelector

# How often to read the head: when held back by it, with proposals in flight, and with none.
LOOK_HELD_SECONDS = 0.001
LOOK_BUSY_SECONDS = 0.025
LOOK_IDLE_SECONDS = 1.0

log = logging.getLogger(__name__)


class _GoBack(Exception):
    """Why the worker must go back to the last commit."""


def new_standby(bus: Bus, store_of: Callable[[int], Store]) -> Standby[NodeSelector]:
    def prepare(state: ClusterState) -> NodeSelector:
        selector = NodeSelector(state)
        for name in ALWAYS_WEIGHED:
            selector.columns.resource_row(name)
        return selector

    return Standby(bus, store_of, prepare, NodeSelector.sync)


class PlacementWorker:
    """Serves one partition of the commands topic."""

    _clock: Clock

    def __init__(
        self,
        bus: Bus,
        store: Store,
        feed: Feed,
        host: HostClock | None = None,
        standby: Standby[NodeSelector] | None = None,
    ) -> None:
        self._standby = standby
        self._bus, self._store, self._feed, self._host = bus, store, feed, host or HostClock()
        self._proposer = Proposer(bus.partitions)
        self._log = LogWatch(bus, store, COMMANDS, feed.partition)
        self._next_offset = 0
        self._watched: set[str] = set()
        self._ages: deque[tuple[int, int | None]] = deque()
        """For each read that is in the backlog, its last offset and when its oldest was sent."""
        self._unparsed: deque[Record] = deque()
        """The rest of the last read. As commands, it could take tens of megabytes."""

    async def run(self) -> None:
        partition = self._feed.partition
        try:
            await persist(self._set_clock)
            while True:
                try:
                    await persist(self._serve_one_epoch)
                except _GoBack as why:
                    log.info("Partition %d goes back to its last commit: %s.", partition, why)
        finally:
            self._watch_only(())

    async def _serve_one_epoch(self) -> None:
        await self._take_over()
        proposer, loop = self._proposer, asyncio.get_running_loop()
        looked = sent = loop.time()
        flight, cursor = proposer.flight, None
        while True:
            pause = LOOK_BUSY_SECONDS if flight.count else LOOK_IDLE_SECONDS
            wait = proposer.idle_seconds(self._clock.now())
            if wait == 0 and flight.is_full:
                # The longer a commit has taken already, the less one more instant matters.
                pause = wait = min(max(LOOK_HELD_SECONDS, (looked - sent) / 8), pause)
            await self._read(min(wait, max(looked + pause - loop.time(), 0)))
            if not flight.is_full and proposer.idle_seconds(self._clock.now()) == 0:
                await self._work()
                sent = loop.time()
            if loop.time() >= looked + pause:
                head, looked = await self._store.head(), loop.time()
                if why := flight.observe(head.link, looked, proposer.loading_seconds):
                    raise _GoBack(why)
                if head.cursor != cursor:
                    cursor = head.cursor
                    self._feed.done(cursor.offset)  # only so that Kafka's tools show the lag
                for pool in proposer.unload_vacant(head.number):
                    self._watched.discard(pool)
                    observe.WATCHED.remove(pool)
                await self._keep_anchored()

    async def _set_clock(self) -> None:
        anchor, server_time = await self._store.anchor(), await self._store.time()
        self._clock = Clock(anchor, self._host.read(server_time), self._host.uptime)
        self._proposer.leads = self._clock.leads

    async def _keep_anchored(self) -> None:
        if self._clock.needs_anchor:
            reading = self._host.read(await self._store.time())
            await self._store.save_anchor(self._clock.anchor(reading))

    async def _take_over(self) -> None:
        # From here only our proposals can commit, so the reads below agree with each other. If
        # the epoch is raised again they may not, but then nothing built on them commits.
        head = await self._store.raise_epoch()
        pools = await self._store.pools()
        for pool in self._proposer.rewind(head, pools):
            observe.WATCHED.add(ClusterState(pool))  # lets go of its old state
            await self._load(pool, pools[pool].link)
        await self._keep_anchored()
        self._watch_only(self._proposer.loaded)
        self._ages.clear()
        self._unparsed.clear()
        self._proposer.resume_at(cursor := await self._find(head.cursor))
        self._next_offset = cursor.offset
        await self._feed.seek(cursor.offset)

    async def _find(self, cursor: Cursor) -> Cursor:
        """Where to go on. Kafka may have lost the records before the cursor, or those at it."""
        await self._log.renew()
        read = cursor.offset + bool(cursor.item)
        intact = await self._log.intact_below(Position(cursor.leader_epoch, read))
        offset = await self._log.kept_from(min(intact, cursor.offset))
        is_there = intact == read and offset == cursor.offset
        return Cursor(offset, cursor.item if is_there else 0, self._log.epochs.current)

    async def _load(self, pool: str, link: Link) -> None:
        try:
            copy = await self._standby.take(self._feed.partition, pool) if self._standby else None
            stored = copy or (await rows_to_load(self._store, pool)).tables
        except Damaged as why:
            log.error("Pool %r is damaged in the store. Its commands are rejected. %s", pool, why)
            return self._proposer.set_aside(pool, link)
        return await off_loop(partial(self._proposer.load, pool, link, stored, self._clock.take_in))

    async def _read(self, wait: float) -> None:
        """Read on even while held back: the consumer fetches nothing while it holds a record."""
        proposer, feed = self._proposer, self._feed
        if proposer.has_enough:
            return await asyncio.sleep(wait)
        if not self._unparsed:
            await self._fetch(wait)
        while self._unparsed and not proposer.has_enough:
            record = self._unparsed.popleft()
            proposer.receive(record.offset, await read_envelope(self._bus, feed.partition, record))
        return None

    async def _fetch(self, wait: float) -> None:
        records = await self._feed.read(wait)
        if await self._log.has_changed(self._feed.leader_epoch):
            raise _GoBack(f"{COMMANDS} has a new leader")
        if not records:
            return
        expected = self._next_offset
        if records[0].offset > expected and await self._log.kept_from(expected) > expected:
            raise _GoBack("retention has overtaken it")
        self._next_offset = max(expected, records[-1].offset + 1)
        self._ages.append((records[-1].offset, oldest_since(records)))
        self._unparsed += records

    async def _work(self) -> None:
        proposer, partition = self._proposer, self._feed.partition
        for pool in proposer.wanted():
            await self._load(pool, Link(0, 0))
        if made := await off_loop(self._propose):
            proposal, parts = made
            since = self._ages[0][1] if self._ages else None
            while self._ages and self._ages[0][0] < proposal.cursor.offset:
                self._ages.popleft()
            await self._bus.send(PROPOSALS, partition, parts, since)
            self._watch(pools := proposal.pools)
            if any(proposer.state(pool).waiting for pool in pools):
                observe.WATCHED.note_decisions(proposal.decisions)

    def _propose(self) -> tuple[Proposal, list[Keyed]] | None:
        proposal = self._proposer.propose(self._clock.now())
        return proposal and (proposal, split_proposal(proposal, self._bus.part_bytes(PROPOSALS)))

    def _watch(self, pools: Collection[str]) -> None:
        self._watched.update(pools)
        for pool in pools:
            observe.WATCHED.add(self._proposer.state(pool))

    def _watch_only(self, pools: Collection[str]) -> None:
        for pool in self._watched.difference(pools):
            observe.WATCHED.remove(pool)
        self._watched.clear()
        self._watch(pools)
