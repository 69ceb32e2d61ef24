"""Committed state for HTTP to read: loaded from Redis once, then kept up from the proposals."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, TypeVar

from aiokafka import TopicPartition

from moorage.adapters.kafka_connection import RECORDS_A_READ
from moorage.adapters.ports import Store, off_loop
from moorage.client.errors import Unreachable
from moorage.client.kafka import KafkaTransport
from moorage.messaging.committed_copy import CommittedCopy, Lost
from moorage.messaging.protocol import PROPOSALS, PoolMark, Record, Snapshot
from moorage.search.selector import NodeSelector

T = TypeVar("T")

FOLLOW_SECONDS = 2.0
"""How long to catch up before loading the pool again."""

log = logging.getLogger(__name__)


class PoolReplica:
    """One pool. It moves only when it is read, and never past a commit."""

    def __init__(self, pool: str, kafka: KafkaTransport, store: Store, partition: int) -> None:
        self.used = time.monotonic()
        self._pool, self._kafka, self._store = pool, kafka, store
        self._where = TopicPartition(PROPOSALS, partition)
        self._loaded: tuple[CommittedCopy, NodeSelector] | None = None
        self._consumer: Any = None
        self._unread: Sequence[Record] = ()
        self._opened = AsyncExitStack()
        self._turn = asyncio.Lock()

    async def view(self, mark: PoolMark, read: Callable[[NodeSelector], T]) -> T:
        """Run `read` on a state that holds at least the commit of that mark."""
        async with self._turn:
            # Left unset if this is interrupted half way.
            loaded, self._loaded = self._loaded, None
            if loaded is None or not await self._catch_up(*loaded, mark):
                await self._hang_up()
                loaded = await off_loop(partial(self._load, await self._store.snapshot(self._pool)))
            self._loaded = loaded
            return await off_loop(partial(read, loaded[1]))

    async def close(self) -> None:
        async with self._turn:
            self._loaded = None
            await self._hang_up()

    async def _hang_up(self) -> None:
        self._consumer, self._unread = None, ()
        await self._opened.aclose()

    def _load(self, snapshot: Snapshot) -> tuple[CommittedCopy, NodeSelector]:
        log.debug("Loading pool %r.", self._pool)
        copy = CommittedCopy(self._pool, snapshot)
        return copy, NodeSelector(copy.state)

    async def _catch_up(self, copy: CommittedCopy, selector: NodeSelector, mark: PoolMark) -> bool:
        def follow(records: Sequence[Record]) -> Sequence[Record]:
            taken = copy.follow(records, mark)
            selector.sync()
            return records[taken:]

        try:
            async with asyncio.timeout(FOLLOW_SECONDS):
                while copy.is_behind(mark):
                    records = self._unread or await self._fetch(copy.offset)
                    self._unread = await off_loop(partial(follow, records))
        except (TimeoutError, Unreachable, Lost):
            return False
        return True

    async def _fetch(self, start: int) -> Sequence[Record]:
        if self._consumer is None:
            self._consumer = await self._opened.enter_async_context(self._kafka.consumer())
            self._consumer.assign([self._where])
            self._consumer.seek(self._where, start)
        return await self._kafka.fetch(self._consumer, RECORDS_A_READ[PROPOSALS])
