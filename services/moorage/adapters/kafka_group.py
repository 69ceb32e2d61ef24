"""A worker's place in its consumer group, and a feed for each partition that it is given."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from aiokafka import ConsumerRebalanceListener
from aiokafka.errors import KafkaError

from moorage.adapters.kafka_connection import RECORDS_A_READ, new_consumer, reaching, take_leave
from moorage.adapters.kafka_internals import check_consumer, pace_fetches, watch_leader_epochs
from moorage.adapters.membership import member_name
from moorage.adapters.ports import Feed, persist
from moorage.adapters.settings import Settings
from moorage.adapters.worker import Worker
from moorage.messaging.protocol import REQUESTS, Record

SESSION_SECONDS = 6
"""How long a dead worker keeps its partitions. Brokers allow no less by default."""
HEARTBEAT_SECONDS = 0.5
"""A spare hears of a death only in the answer to one."""
POLL_SECONDS = 100 * 365 * 86_400
"""A consumer leaves its group after this long without a read. But a spare never reads, nor does a
worker that waits for Redis or a search, so `Worker` judges progress instead."""
COMMIT_SECONDS = 1
GATHER_SECONDS = 0.004
"""Between batches of requests, each of which costs every service a round trip. It is about the
time of one, so a producer that waits for its answers is not held up."""

Work = Callable[[Feed], Coroutine[Any, Any, None]]


async def serve(settings: Settings, worker: Worker, work: Work) -> None:
    """Run `work` on each partition that the group gives this worker, until it is taken away."""
    await persist(partial(_serve_with_one_consumer, settings, worker, work))


async def _serve_with_one_consumer(settings: Settings, worker: Worker, work: Work) -> None:
    consumer = new_consumer(
        settings,
        client_id=member_name(),
        group_id=worker.group,
        isolation_level="read_committed",
        session_timeout_ms=SESSION_SECONDS * 1000,
        heartbeat_interval_ms=int(HEARTBEAT_SECONDS * 1000),
        max_poll_interval_ms=POLL_SECONDS * 1000,
        # A partition that was busy when a fetch went out waits this long for the next one.
        fetch_max_wait_ms=100,
    )
    member = _Member(settings, consumer, worker, work)
    watch_leader_epochs(consumer, member.note_leader_epoch)
    if worker.topic == REQUESTS:
        pace_fetches(consumer, GATHER_SECONDS)
    consumer.subscribe([worker.topic], listener=member)
    try:
        with reaching(settings):
            await consumer.start()
            while True:
                await asyncio.sleep(COMMIT_SECONDS)
                await check_consumer(consumer)
                await member.commit()
    finally:
        member.is_leaving = True
        await worker.revoke()
        await take_leave(member.commit())
        await take_leave(consumer.stop())


class KafkaFeed:
    """The consumer holds one fetch of a partition that is not read, and goes on with the others."""

    def __init__(self, settings: Settings, consumer: Any, where: Any) -> None:
        self.partition: int = where.partition
        self.leader_epoch = -1
        self.uncommitted: int | None = None
        self._settings, self._consumer, self._where = settings, consumer, where
        self._most_records = RECORDS_A_READ.get(where.topic)
        self._has_fetched = asyncio.Event()

    async def seek(self, offset: int) -> None:
        self._consumer.seek(self._where, offset)

    async def position(self) -> int:
        with reaching(self._settings):
            async with asyncio.timeout(SESSION_SECONDS):
                return int(await self._consumer.position(self._where))

    async def read(self, wait_seconds: float) -> Sequence[Record]:
        """The consumer's own wait would wake the feed of every partition, at each fetch."""
        until = asyncio.get_running_loop().time() + wait_seconds
        while not (records := await self._take()) and wait_seconds > 0:
            try:
                async with asyncio.timeout_at(until):
                    await self._has_fetched.wait()
            except TimeoutError:
                break
        return records

    async def _take(self) -> Sequence[Record]:
        self._has_fetched.clear()
        with reaching(self._settings):
            fetched = await self._consumer.getmany(self._where, max_records=self._most_records)
        records: Sequence[Record] = fetched.get(self._where, ())
        return records

    def done(self, offset: int) -> None:
        self.uncommitted = offset

    def note_leader_epoch(self, epoch: int) -> None:
        self.leader_epoch = max(self.leader_epoch, epoch)
        self._has_fetched.set()


class _Member(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, settings: Settings, consumer: Any, worker: Worker, work: Work) -> None:
        self.is_leaving = False
        self._settings, self._consumer, self._worker, self._work = settings, consumer, worker, work
        self._feeds: dict[Any, KafkaFeed] = {}

    async def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        if not self.is_leaving:
            self._feeds = {at: KafkaFeed(self._settings, self._consumer, at) for at in assigned}
            feeds = self._feeds.values()
            self._worker.assign({feed.partition: partial(self._work, feed) for feed in feeds})

    async def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        if not self.is_leaving:
            await self._worker.revoke()
            await self.commit()
            self._feeds = {}

    def note_leader_epoch(self, where: Any, epoch: int) -> None:
        if feed := self._feeds.get(where):
            feed.note_leader_epoch(epoch)

    async def commit(self) -> None:
        offsets = {}
        for where, feed in self._feeds.items():
            if feed.uncommitted is not None:
                offsets[where], feed.uncommitted = feed.uncommitted, None
        if offsets:
            # A lost commit only makes the next owner repeat records, and watermarks drop those.
            with suppress(KafkaError):
                await self._consumer.commit(offsets)
