"""Committed state for HTTP to read: loaded from Redis once, then kept up from the proposals."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, NoReturn, TypeVar

from aiokafka import TopicPartition

from moorage.adapters.kafka_connection import RECORDS_A_READ
from moorage.adapters.ports import Record, Store, off_loop
from moorage.client.errors import Unreachable
from moorage.client.kafka import KafkaTransport
from moorage.messaging.follower import Follower
from moorage.messaging.protocol import PROPOSALS, PoolMark, Snapshot, Unreadable, read_part
from moorage.model.cluster_state import ClusterState
from moorage.model.tables import PLAN_REQUESTS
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
        self._follower = Follower(PLAN_REQUESTS, lambda _: _never_asked)
        self._selector: NodeSelector | None = None
        self._offset = 0
        self._consumer: Any = None
        self._unread: Sequence[Record] = ()
        self._opened = AsyncExitStack()
        self._turn = asyncio.Lock()

    async def view(self, mark: PoolMark, read: Callable[[NodeSelector], T]) -> T:
        """Run `read` on a state that holds at least the commit of that mark."""
        async with self._turn:
            # Left unset if this is interrupted half way.
            selector, self._selector = self._selector, None
            if selector is None or not await self._catch_up(selector.state, mark):
                await self._hang_up()
                selector = await off_loop(
                    partial(self._load, await self._store.snapshot(self._pool))
                )
            self._selector = selector
            return await off_loop(partial(read, selector))

    async def close(self) -> None:
        async with self._turn:
            self._selector = None
            await self._hang_up()

    async def _hang_up(self) -> None:
        self._consumer, self._unread = None, ()
        await self._opened.aclose()

    def _load(self, snapshot: Snapshot) -> NodeSelector:
        log.debug("Loading pool %r.", self._pool)
        # A new one, since an interrupted call may still be moving the last.
        self._follower = follower = Follower(PLAN_REQUESTS, lambda _: _never_asked)
        follower.restart(snapshot.head.link, ())
        follower.load(self._pool, snapshot, 0.0)
        self._offset = snapshot.head.proposals_offset
        return NodeSelector(follower.replicas[self._pool].state)

    async def _catch_up(self, state: ClusterState, mark: PoolMark) -> bool:
        follower = self._follower
        if mark.link.number <= follower.link.number:
            return mark.seq <= state.seq
        # Within one epoch, every proposal up to a commit was committed whole.
        if mark.link.epoch != follower.link.epoch:
            return False
        try:
            async with asyncio.timeout(FOLLOW_SECONDS):
                while follower.link != mark.link and not follower.is_lost:
                    records = self._unread or await self._fetch()
                    self._unread = await off_loop(partial(_follow, follower, records, mark))
        except (TimeoutError, Unreachable, Unreadable):
            return False
        state.seq = mark.seq
        return not follower.is_lost and self._pool in follower.replicas

    async def _fetch(self) -> Sequence[Record]:
        if self._consumer is None:
            self._consumer = await self._opened.enter_async_context(self._kafka.consumer())
            self._consumer.assign([self._where])
            self._consumer.seek(self._where, self._offset)
        return await self._kafka.fetch(self._consumer, RECORDS_A_READ[PROPOSALS])


def _follow(follower: Follower, records: Sequence[Record], mark: PoolMark) -> Sequence[Record]:
    """Follow up to the mark, and return the records after it."""
    for done, record in enumerate(records, 1):
        follower.follow(read_part(record.key, record.value))
        if follower.link == mark.link:
            return records[done:]
    return ()


def _never_asked(key: str) -> NoReturn:
    raise AssertionError(f"a replica for reading was asked to search for {key!r}")
