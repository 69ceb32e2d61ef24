"""Publishes a partition's committed events, again if Kafka loses them."""

import asyncio
from collections import Counter
from contextlib import aclosing
from math import inf

from moorage import observe
from moorage.adapters.log_watch import report
from moorage.adapters.ports import Bus, Store, Unavailable
from moorage.messaging.losses import Loss
from moorage.messaging.protocol import EVENTS, Announcement, Halt, Head
from moorage.validation.partition import require_committed

SURE_SECONDS = 2.0
"""A broker that has answered cannot come back from a crash sooner than this."""


class Publisher:
    def __init__(self, bus: Bus, store: Store, partition: int) -> None:
        self._bus, self._store, self._partition = bus, store, partition
        self.end = 0
        """The offset after the last event that is known to be published."""
        self._sure_at = -inf
        self._unrecorded: int | None = None
        """The last commit that we published, until the store knows of it."""
        self._recorded = 0

    async def catch_up(self) -> Head:
        """Publish all that is committed and not in the topic. Return the head before that."""
        await self.record()
        asked, head = asyncio.get_running_loop().time(), await self._store.head()
        end = await self._bus.end_offset(EVENTS, self._partition)
        published = head.published
        if end < head.events_offset:
            published = await self._take_back(head, end)
        elif end > head.events_offset:
            await self._require_not_behind(head.events_offset, end)
        self.end, self._sure_at, self._recorded = end, asked, published
        await self.publish(await self._store.outbox(published))
        return head

    async def publish(self, outbox: list[Announcement]) -> None:
        """If it raises, `catch_up` must follow."""
        if not outbox:
            return
        if await self.growth(SURE_SECONDS) < 0:  # these would leave a gap
            raise self._shrunk()
        records = []
        for _, pool, events in outbox:
            key = pool.encode()
            records += [(key, event) for event in events]
        asked = asyncio.get_running_loop().time()
        end = await self._bus.send(EVENTS, self._partition, records)
        if (start := end - len(records)) < self.end:  # the broker crashed while this was on its way
            await self.record()
            await self._take_back(await self._store.head(), max(start, 0))
            raise self._shrunk()
        self.end, self._sure_at, self._unrecorded = end, asked, outbox[-1].number
        observe.note_events([event for _, event in records])

    async def growth(self, every_seconds: float) -> int:
        """How far the topic's end is from where we left it. It asks the broker only so often."""
        if (now := asyncio.get_running_loop().time()) - self._sure_at < every_seconds:
            return 0
        growth = await self._bus.end_offset(EVENTS, self._partition) - self.end
        if growth >= 0:
            self._sure_at = now
        return growth

    async def record(self) -> None:
        if self._unrecorded is not None:
            await self._store.trim(self._unrecorded, self.end)
            self._recorded, self._unrecorded = self._unrecorded, None

    def is_taken_back(self, head: Head) -> bool:
        """Whether the store has gone back on what is published, as by a late `unpublish`."""
        return head.published < self._recorded

    def _shrunk(self) -> Unavailable:
        return Unavailable(f"{EVENTS}, partition {self._partition}, which has lost its end")

    async def _take_back(self, head: Head, end: int) -> int:
        """Count as unpublished what may have been after `end`. Return the commit before that."""
        marks, kept = await self._store.pools(), await self._store.outbox()
        # Some of the lost records may have been repeats, so this errs on the early side.
        published, missing = head.published, head.events_offset - end
        for number, _, events in reversed(kept):
            if number <= head.published and missing > 0:
                published, missing = number - 1, missing - len(events)
        counts: Counter[str] = Counter()
        for _, pool, events in kept:
            counts[pool] += len(events)
        has_gap = missing > 0 and any(counts[pool] < mark.seq for pool, mark in marks.items())
        loss = Loss(EVENTS, self._partition, end, head.events_offset, leaves_gap=has_gap)
        await report(self._store, loss)
        await self._store.unpublish(published, end)
        return published

    async def _require_not_behind(self, start: int, end: int) -> None:
        pools = await self._store.pools()  # read after `end`, as another worker may be committing
        found = False
        async with aclosing(self._bus.scan(EVENTS, self._partition, start, end)) as published:
            async for record in published:
                require_committed(record.value, pools)
                found = True
        if not found and not pools:
            raise Halt(
                f"Redis is behind {EVENTS}: it knows of no pool in partition {self._partition}, "
                "where events were published. Run `moorage recover`."
            )
