"""The validation service: proposals in, commits and events out."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile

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
from moorage.messaging.chain import Assembly, Standing, next_run, standing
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

Proposals = Sequence[tuple[Proposal, int]]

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

    async def handle(self, records: Sequence[Record]) -> None:
        """Proposals that come together share one commit."""
        async with self._turn:
            backlog: list[tuple[Part, Record]] = []
            for record in records:
                with self._skipping(record):
                    backlog.append((read_part(record.key, record.value), record))
            while backlog:
                handled = 1
                with self._skipping(backlog[0][1]):
                    handled = await persist(partial(self._handle, backlog))
                del backlog[:handled]
            if self._read and (last := records[-1].offset) >= self._read.offset:
                self._read = Position(self._read.leader_epoch, last + 1)

    @contextmanager
    def _skipping(self, record: Record) -> Iterator[None]:
        try:
            yield
        except Unreadable as why:
            where = f"offset {record.offset} of {PROPOSALS}, partition {self._partition}"
            log.error("Skipped %s: %s.", where, why)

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
        if self._publisher.is_taken_back(ledger.head) or await self._publisher.growth(LOOK_SECONDS):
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

    async def _handle(self, backlog: Sequence[tuple[Part, Record]]) -> int:
        """Return how many parts at its front have been dealt with."""
        ledger, first = self._ledger, backlog[0][0].link
        if ledger is None or standing(first, ledger.head.link) is not Standing.NEXT:
            ledger = await self._catch_up()
        standings = (standing(part.link, ledger.head.link) for part, _ in backlog)
        if void := len([*takewhile(lambda each: each is Standing.VOID, standings)]):
            return void
        parts = ((part, record.offset) for part, record in backlog)
        run = next_run(parts, ledger.head.link, self._assembly)
        if not run.parts:
            log.info("Partition %d missed a proposal, and raises the epoch.", self._partition)
            await self._store.raise_epoch(only_from=first.epoch)
            return 1
        if run.proposals:
            if (commit := await self._confirm(ledger, run.proposals)) is None:
                return 0  # another worker may have committed only the first of them
            _measure(run.proposals, commit, {record.offset: record for _, record in backlog})
        self._assembly = run.rest
        return run.parts

    async def _confirm(self, ledger: Ledger, proposals: Proposals) -> Commit | None:
        """Commit before announcing: a crash may repeat an event but cannot lose one."""
        self._ledger = None
        await self._load(ledger, {pool for proposal, _ in proposals for pool in proposal.pools})
        commit = await off_loop(partial(ledger.judge, proposals))
        try:
            if not await self._store.commit(commit):
                return None
        except Damaged:  # both services load the pool again, and set it aside
            await self._store.raise_epoch(only_from=commit.after.epoch)
            return None
        await self._publisher.publish(commit.outbox)
        self._mirror.follow(commit, self._publisher.end)
        if self._recorder:
            self._recorder.follow(commit.outbox, self._publisher.end)
        self._ledger = ledger
        return commit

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


def _measure(proposals: Proposals, commit: Commit, records: Mapping[int, Record]) -> None:
    if commit.head.epoch != commit.after.epoch:
        observe.note_refusal()
        proposals = proposals[: commit.head.number - commit.after.number - 1]
    for proposal, offset in proposals:
        if since := oldest_since([records[offset]]):
            timers = [*map(type, proposal.sources)].count(str)
            observe.note_latency(time.time() - since / 1000, len(proposal.sources) - timers)
