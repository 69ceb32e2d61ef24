"""The validation service: proposals in, commits and events out."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from functools import partial

from moorage import observe
from moorage.adapters.log_watch import LOOK_SECONDS, LogWatch
from moorage.adapters.ports import (
    Bus,
    Store,
    Unavailable,
    off_loop,
    oldest_since,
    persist,
    rows_to_load,
)
from moorage.adapters.redis_trends import RedisTrends
from moorage.adapters.standby import Standby
from moorage.history import trends
from moorage.messaging.chain import Assembly, Standing, standing
from moorage.messaging.leader_epochs import UNKNOWN, Position
from moorage.messaging.protocol import (
    PROPOSALS,
    Commit,
    Damaged,
    Part,
    Proposal,
    Record,
    Unreadable,
    read_part,
)
from moorage.model.cluster_state import ClusterState
from moorage.model.rows import follow_unread_counts
from moorage.validation.mirror import Mirror
from moorage.validation.partition import Ledger, require_counters
from moorage.validation.publisher import Publisher
from moorage.validation.recorder import Recorder

log = logging.getLogger(__name__)


def new_standby(bus: Bus, store_of: Callable[[int], Store]) -> Standby[ClusterState]:
    return Standby(bus, store_of, follow_unread_counts, ClusterState.forget_changes)


class ValidationWorker:
    """Serves one partition of the proposals topic."""

    def __init__(
        self,
        bus: Bus,
        store: Store,
        partition: int,
        recorder: Recorder | None = None,
        trend_store: RedisTrends | None = None,
        standby: Standby[ClusterState] | None = None,
    ) -> None:
        self._recorder, self._trend_store, self._standby = recorder, trend_store, standby
        self._store, self._partition = store, partition
        self._publisher = Publisher(bus, store, partition)
        self._mirror = Mirror(bus, store, partition)
        self._log = LogWatch(bus, store, PROPOSALS, partition)
        self._assembly = Assembly()
        self._ledger: Ledger | None = None
        """None whenever the store or the outbox may hold something that we have not seen to."""
        self._read: Position | None = None
        """The end of what has been handled, once a sweep has said where to start."""
        self._has_loaded = asyncio.Event()
        self._turn = asyncio.Lock()

    async def handle(self, record: Record) -> None:
        async with self._turn:
            try:
                part = read_part(record.key, record.value)
                await persist(partial(self._handle, part, record))
            except Unreadable as why:
                where = f"offset {record.offset} of {PROPOSALS}, partition {self._partition}"
                log.error("Skipped %s: %s.", where, why)
            if self._read and record.offset >= self._read.offset:
                self._read = Position(self._read.leader_epoch, record.offset + 1)

    async def sweep(self) -> int | None:
        """Publish what another worker left or Kafka lost. Call on assignment and on a timer.

        If it returns an offset, the proposals must be read on from there.
        """
        async with self._turn:
            await persist(self._keep_up)
            if not self._has_loaded.is_set():
                await persist(self._load_all)
            return await persist(self._find_place)

    async def keep_mirrored(self) -> None:
        """Run for as long as the partition is assigned."""
        await self._has_loaded.wait()  # its first comparison would halve the speed of the load
        await self._mirror.run()

    async def keep_recorded(self) -> None:
        """Run beside `keep_mirrored`."""
        if self._recorder:
            await self._recorder.run()

    async def keep_sampled(self) -> None:
        """Run beside `keep_mirrored`. A sample that cannot be stored is a gap in the trends."""
        sampled: set[str] = set()
        while store := self._trend_store:
            await asyncio.sleep(trends.SAMPLE_SECONDS)
            try:
                samples = await self._samples()
                for pool, sample in samples.items():
                    await store.record(pool, sample)
                for pool in sampled - samples.keys():
                    if (mark := await self._store.mark(pool)) is None or mark.is_vacant:
                        await store.drop(pool)
                sampled = set(samples)
            except Unavailable as why:
                log.debug("Partition %d has a gap in its trends: %s", self._partition, why)

    async def _samples(self) -> dict[str, trends.Sample]:
        async with self._turn:
            await persist(self._load_all)
            ledger, now = self._ledger, time.time()
            states = filter(None, map(ledger.state_of, await self._store.pools())) if ledger else ()
            return await off_loop(
                lambda: {each.pool: trends.for_storing(each, now) for each in states if each.nodes}
            )

    async def _keep_up(self) -> None:
        ledger = await self._catch_up()
        if await self._publisher.growth(LOOK_SECONDS):
            await self._start_over(ledger)
        await self._publisher.record()

    async def _find_place(self) -> int | None:
        if self._read and not await self._log.has_changed():
            return None
        committed = (await self._store.head()).proposals_offset
        read = self._read or Position(UNKNOWN, committed)
        await self._log.renew()
        # A record's own epoch is not known here, so only the watch may report a loss.
        intact = self._log.epochs.intact_below(read)
        is_first, self._read = self._read is None, Position(self._log.epochs.current, intact)
        if is_first:
            await self._log.intact_below(read)
        return intact if is_first or intact < read.offset else None

    async def _load_all(self) -> None:
        """Load the pools while placement does, rather than after its first proposal."""
        marks = await self._store.pools()
        await self._load(
            await self._catch_up(), (pool for pool in marks if not marks[pool].is_vacant)
        )
        self._has_loaded.set()

    async def _load(self, ledger: Ledger, pools: Iterable[str]) -> None:
        for pool in ledger.missing(pools):
            mark = await self._store.mark(pool)
            seq = mark.seq if mark else 0
            try:
                if self._standby and (state := await self._standby.take(self._partition, pool)):
                    self._mirror.note_damaged(pool, False)
                    ledger.adopt(state)
                    continue
                tables = (await rows_to_load(self._store, pool)).tables
                require_counters(pool, tables, seq)
                is_whole, has_counters = await off_loop(partial(ledger.load, pool, tables)), True
            except Damaged as why:
                log.error("Pool %r is damaged in the store. Only rejections pass. %s", pool, why)
                is_whole, has_counters = False, why.table != "pool"
            self._mirror.note_damaged(pool, not is_whole)
            if not is_whole:
                ledger.set_aside(pool, seq, has_counters)

    async def _handle(self, part: Part, record: Record) -> None:
        ledger = self._ledger
        if ledger is None or standing(part.link, ledger.head.link) is not Standing.NEXT:
            ledger = await self._catch_up()
        verdict = standing(part.link, ledger.head.link)
        if verdict is Standing.NEXT:
            verdict = self._assembly.add(part)
        if verdict is Standing.GAP:
            log.info("Partition %d missed a proposal, and raises the epoch.", self._partition)
            await self._store.raise_epoch(only_from=part.link.epoch)
        elif verdict is Standing.NEXT and (proposal := self._assembly.whole()):
            await self._confirm(ledger, proposal, record)
            self._assembly.clear()

    async def _confirm(self, ledger: Ledger, proposal: Proposal, record: Record) -> None:
        """Commit before announcing: a crash may repeat an event but cannot lose one."""
        self._ledger = None
        await self._load(ledger, proposal.pools)
        commit = await off_loop(partial(ledger.judge, proposal, record.offset))
        try:
            is_committed = await self._store.commit(commit)
        except Damaged:  # both services load the pool again, and set it aside
            is_committed = False
            await self._store.raise_epoch(only_from=proposal.link.epoch)
        if is_committed:
            await self._publisher.publish(commit.outbox)
            self._mirror.follow(commit, self._publisher.end)
            if self._recorder:
                self._recorder.follow(commit.outbox, self._publisher.end)
            self._ledger = ledger
            _measure(proposal, commit, oldest_since([record]))

    async def _catch_up(self) -> Ledger:
        if ledger := self._ledger:
            head = await self._store.head()
            if ledger.head.number == head.number:
                ledger.head = head
                return ledger
        return await self._start_over(None)

    async def _start_over(self, ledger: Ledger | None) -> Ledger:
        """The ledger is kept if it is still at the head."""
        self._ledger = None
        head = await self._publisher.catch_up()
        self._mirror.restart(head, self._publisher.end)
        if self._recorder:
            self._recorder.restart(head.number, self._publisher.end)
        if ledger is None or ledger.head.number != head.number:
            ledger = Ledger(head)
        self._ledger, ledger.head = ledger, head
        return ledger


def _measure(proposal: Proposal, commit: Commit, since: int | None) -> None:
    if commit.head.epoch != commit.after.epoch:
        observe.note_refusal()
    elif since:
        timers = sum(isinstance(source, str) for source in proposal.sources)
        observe.note_latency(time.time() - since / 1000, len(proposal.sources) - timers)
