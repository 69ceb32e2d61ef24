"""The Faust agent that feeds a service's topic to its workers.

Its one stream only sorts records into an inbox for each partition, so that none waits for another.
"""

import asyncio
import tempfile
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from aiokafka.errors import KafkaError

from moorage.adapters import faust_app
from moorage.adapters.kafka_connection import reaching, take_leave
from moorage.adapters.kafka_group import COMMIT_SECONDS
from moorage.adapters.ports import persist
from moorage.adapters.settings import Settings
from moorage.adapters.worker import Worker
from moorage.messaging.protocol import Halt, Record

INBOX_BYTES = 16 * 1024 * 1024
"""Past this, Faust fetches no more of that partition."""
RECORD_BYTES = 1024
"""What a record takes beside its value."""


class Inbox:
    """The records of one partition that Faust has delivered, and its worker has yet to handle."""

    def __init__(self, consumer: Any, where: Any) -> None:
        self.uncommitted: int | None = None
        self._consumer, self._where = consumer, where
        self._records: deque[Record] = deque()
        self._bytes = 0
        self._arrived = asyncio.Event()

    def put(self, record: Record) -> None:
        self._records.append(record)
        self._bytes += _size(record)
        self._arrived.set()
        if self._bytes > INBOX_BYTES:
            # Unlike `pause_partitions`, this drops none that has been fetched.
            self._consumer.on_buffer_full(self._where)

    async def take(self, until: float) -> Record | None:
        """The next record, or None if there is none by that time on the loop's clock."""
        if not self._records:
            self._arrived.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(until):
                    await self._arrived.wait()
        if not self._records:
            return None
        record = self._records.popleft()
        self._bytes -= _size(record)
        if self._bytes <= INBOX_BYTES // 2:
            self._consumer.on_buffer_drop(self._where)
        return record

    async def take_some(self, until: float, size_bytes: int) -> list[Record]:
        """As `take`, with those that have come after it, until they are of that size."""
        records: list[Record] = []
        while size_bytes > 0 and (self._records or not records):
            if (record := await self.take(until)) is None:
                break
            records.append(record)
            size_bytes -= _size(record)
        return records

    async def seek(self, offset: int) -> None:
        self._records.clear()
        self._bytes, self.uncommitted = 0, offset
        self._consumer.on_buffer_drop(self._where)
        await self._consumer.seek_wait({self._where: offset})


def _size(record: Record) -> int:
    return RECORD_BYTES + len(record.value or b"")


Serve = Callable[[int, Inbox], Coroutine[Any, Any, None]]
"""Serves the partition of that number, for as long as it is assigned."""


async def run_agent(settings: Settings, worker: Worker, serve: Serve) -> None:
    """Serve the partitions that the group gives this process, until cancelled or halted."""
    await persist(partial(_run_app, settings, worker, serve))


async def _run_app(settings: Settings, worker: Worker, serve: Serve) -> None:
    """Faust gives up when a broker goes away at the wrong moment. Then a new app takes over."""
    inboxes: dict[Any, Inbox] = {}
    rebalanced = asyncio.Event()

    async def sort(stream: Any) -> None:
        async for event in stream.events():
            if inbox := inboxes.get(event.message.tp):
                inbox.put(event.message)

    async def on_assigned(_: object, partitions: set[Any], **__: object) -> None:
        inboxes.update({where: Inbox(app.consumer, where) for where in partitions})

    async def on_revoked(*_: object, **__: object) -> None:
        rebalanced.clear()
        inboxes.clear()
        await worker.revoke()

    async def start_and_follow_assignments() -> None:
        await faust_app.start(app)
        while await rebalanced.wait():
            rebalanced.clear()
            await worker.revoke()
            jobs = {
                where.partition: partial(serve, where.partition, inbox)
                for where, inbox in inboxes.items()
            }
            worker.assign(jobs)

    async def commit() -> None:
        offsets = {}
        for where, inbox in inboxes.items():
            if inbox.uncommitted is not None:
                offsets[where], inbox.uncommitted = inbox.uncommitted, None
        if offsets:
            await faust_app.commit(app, offsets)

    with tempfile.TemporaryDirectory(prefix="moorage-faust-") as folder:
        app = faust_app.new_app(settings.kafka, worker, folder, rebalanced.set)
        app.agent(app.topic(worker.topic, acks=False), name=worker.service, concurrency=1)(sort)
        app.on_partitions_assigned.connect(on_assigned)
        app.on_partitions_revoked.connect(on_revoked)
        try:
            with reaching(settings):
                following = asyncio.create_task(start_and_follow_assignments())
                try:
                    while not (app.crashed or following.done()):
                        await faust_app.check(app)
                        await commit()
                        await asyncio.wait([following], timeout=COMMIT_SECONDS)
                finally:
                    following.cancel()
                reason = app.crash_reason or following.exception()
                raise (
                    reason if isinstance(reason, KafkaError) else Halt(f"Faust stopped: {reason!r}")
                )
        finally:
            await worker.revoke()
            await take_leave(commit())
            await faust_app.stop(app)
