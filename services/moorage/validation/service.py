"""The validation service: proposals in, commits and events out."""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import aclosing
from functools import partial

from moorage import observe
from moorage.adapters.ports import Bus, Record, Store, off_loop, oldest_since, persist
from moorage.messaging.chain import Assembly, Standing, standing
from moorage.messaging.protocol import (
    EVENTS,
    PROPOSALS,
    Announcement,
    Commit,
    Halt,
    Head,
    Part,
    Proposal,
    Unreadable,
    read_part,
)
from moorage.validation.partition import Ledger, require_committed

log = logging.getLogger(__name__)


class ValidationWorker:
    """Serves one partition of the proposals topic."""

    def __init__(self, bus: Bus, store: Store, partition: int) -> None:
        self._bus, self._store, self._partition = bus, store, partition
        self._assembly = Assembly()
        self._ledger: Ledger | None = None
        """None whenever the store or the outbox may hold something that we have not seen to."""
        self._untrimmed: tuple[int, int] | None = None
        """The last commit that we published, and the offset after its events."""
        self._has_loaded = False
        self._turn = asyncio.Lock()

    async def handle(self, record: Record) -> None:
        async with self._turn:
            try:
                part = read_part(record.key, record.value)
                await persist(partial(self._handle, part, record))
            except Unreadable as why:
                where = f"offset {record.offset} of {PROPOSALS}, partition {self._partition}"
                log.error("Skipped %s: %s.", where, why)

    async def sweep(self) -> None:
        """Publish what another worker left, and trim. Call on assignment and on a timer."""
        async with self._turn:
            await persist(self._catch_up)
            await persist(self._trim)
            if not self._has_loaded:
                await persist(self._load_all)

    async def keep_mirrored(self) -> None:
        """Run for as long as the partition is assigned."""
        await asyncio.Event().wait()

    async def _load_all(self) -> None:
        """Load the pools while placement does, rather than after its first proposal."""
        await self._load(await self._catch_up(), await self._store.pools())
        self._has_loaded = True

    async def _load(self, ledger: Ledger, pools: Iterable[str]) -> None:
        for pool in ledger.missing(pools):
            snapshot = await self._store.snapshot(pool)
            if not await off_loop(partial(ledger.load, pool, snapshot.tables)):
                mark = (await self._store.pools()).get(pool)
                ledger.set_aside(pool, mark.seq if mark else 0)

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
        await self._load(ledger, {decision[0] for decision in proposal.decisions})
        commit = await off_loop(partial(ledger.judge, proposal, record.offset))
        if await self._store.commit(commit):
            await self._publish(commit.outbox)
            self._ledger = ledger
            _measure(proposal, commit, oldest_since([record]))

    async def _catch_up(self) -> Ledger:
        head, ledger = await self._store.head(), self._ledger
        if ledger and ledger.head.number == head.number:
            ledger.head = head
            return ledger
        self._ledger = None
        await self._trim()
        await self._require_not_behind(head)
        await self._publish(await self._store.outbox())
        self._ledger = Ledger(head)
        return self._ledger

    async def _require_not_behind(self, head: Head) -> None:
        end = await self._bus.end_offset(EVENTS, self._partition)
        if end <= head.events_offset:
            return
        pools = await self._store.pools()  # read after `end`, as another worker may be committing
        published = self._bus.scan(EVENTS, self._partition, head.events_offset, end)
        found = False
        async with aclosing(published):
            async for record in published:
                require_committed(record.value, pools)
                found = True
        if not found and not pools:
            raise Halt(
                f"Redis is behind {EVENTS}: it knows of no pool in partition {self._partition}, "
                "where events were published. Run `moorage recover`."
            )

    async def _publish(self, outbox: list[Announcement]) -> None:
        if outbox:
            records = []
            for _, pool, events in outbox:
                key = pool.encode()
                records += [(key, event) for event in events]
            end = await self._bus.send(EVENTS, self._partition, records)
            self._untrimmed = outbox[-1].number, end
            observe.note_events([event for _, _, events in outbox for event in events])

    async def _trim(self) -> None:
        if self._untrimmed:
            await self._store.trim(*self._untrimmed)
            self._untrimmed = None


def _measure(proposal: Proposal, commit: Commit, since: int | None) -> None:
    if commit.head.epoch != commit.after.epoch:
        observe.note_refusal()
    elif since:
        timers = sum(isinstance(source, str) for source in proposal.sources)
        observe.note_latency(time.time() - since / 1000, len(proposal.sources) - timers)
