"""A worker's place in its consumer group: one task for each partition that it is given."""

import asyncio
from collections.abc import (
    Awaitable,
    Callable,
    Iterable,
    Sequence,
)
from contextlib import suppress
from typing import Any

from aiokafka import ConsumerRebalanceListener
from aiokafka.errors import (
    KafkaError,
)

from moorage.adapters.kafka_connection import (
    RECORDS_A_READ,
    new_consumer,
    reaching,
    take_leave,
)
from moorage.adapters.membership import member_name
from moorage.adapters.ports import Feed, Record
from moorage.adapters.settings import Settings

SESSION_SECONDS = 6
"""How long a dead worker keeps its partitions. Brokers allow no less by default."""
HEARTBEAT_SECONDS = 1
COMMIT_SECONDS = 1


async def serve(
    settings: Settings,
    topic: str,
    group: str,
    work: Callable[[Feed], Awaitable[None]],
    joined: Callable[[], None],
) -> None:
    """Run `work` on each partition that the group gives this worker, until it is taken away."""
    consumer = new_consumer(
        settings,
        client_id=member_name(),
        group_id=group,
        isolation_level="read_committed",
        session_timeout_ms=SESSION_SECONDS * 1000,
        heartbeat_interval_ms=HEARTBEAT_SECONDS * 1000,
        # A partition that was busy when a fetch went out waits this long for the next one.
        fetch_max_wait_ms=100,
    )
    try:
        async with asyncio.TaskGroup() as tasks:
            member = _Member(settings, consumer, tasks, work, joined)
            consumer.subscribe([topic], listener=member)
            try:
                with reaching(settings):
                    await consumer.start()
                while True:
                    await asyncio.sleep(COMMIT_SECONDS)
                    await member.commit()
            finally:
                await take_leave(member.on_partitions_revoked(()))
    finally:
        await take_leave(consumer.stop())


class _Feed:
    def __init__(self, settings: Settings, consumer: Any, where: Any) -> None:
        self.partition: int = where.partition
        self.uncommitted: int | None = None
        self._settings, self._consumer, self._where = settings, consumer, where

    async def seek(self, offset: int) -> None:
        self._consumer.seek(self._where, offset)

    async def read(self, wait_seconds: float) -> Sequence[Record]:
        with reaching(self._settings):
            fetched = await self._consumer.getmany(
                self._where,
                timeout_ms=wait_seconds * 1000,
                max_records=RECORDS_A_READ.get(self._where.topic),
            )
        records: Sequence[Record] = fetched.get(self._where, ())
        return records

    def done(self, offset: int) -> None:
        self.uncommitted = offset


class _Member(ConsumerRebalanceListener):  # type: ignore[misc]
    """Keeps one task running for each assigned partition."""

    def __init__(
        self,
        settings: Settings,
        consumer: Any,
        tasks: asyncio.TaskGroup,
        work: Callable[[Feed], Awaitable[None]],
        joined: Callable[[], None],
    ) -> None:
        self._settings, self._consumer, self._tasks = settings, consumer, tasks
        self._work, self._joined = work, joined
        self._feeds: dict[Any, _Feed] = {}
        self._running: list[asyncio.Task[None]] = []

    async def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        self._feeds = {where: _Feed(self._settings, self._consumer, where) for where in assigned}
        self._running = [self._tasks.create_task(self._run(feed)) for feed in self._feeds.values()]
        self._joined()

    async def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        await self.commit()
        self._feeds, self._running = {}, []

    async def commit(self) -> None:
        offsets = {}
        for where, feed in self._feeds.items():
            if feed.uncommitted is not None:
                offsets[where], feed.uncommitted = feed.uncommitted, None
        if offsets:
            # A lost commit only makes the next owner repeat records, and watermarks drop those.
            with suppress(KafkaError):
                await self._consumer.commit(offsets)

    async def _run(self, feed: _Feed) -> None:
        await self._work(feed)
