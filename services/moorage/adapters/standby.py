"""Keeps a copy of a large pool that another worker serves, to take it over with no load.

The copy is only a cache. Whenever it is in doubt it is dropped, and the pool is loaded as usual.
"""

import asyncio
import gc
import logging
from collections.abc import Callable, Collection
from contextlib import aclosing, suppress
from functools import partial
from math import inf
from typing import Generic, NamedTuple, TypeVar

from moorage.adapters.kafka_connection import RECORDS_A_READ
from moorage.adapters.ports import Bus, Store, Unavailable, aside, rows_to_load
from moorage.messaging.committed_copy import CommittedCopy, Lost
from moorage.messaging.protocol import PROPOSALS, Damaged, Record, Snapshot
from moorage.model.cluster_state import ClusterState
from moorage.model.rows import counter_rows, forget_unread_counts

T = TypeVar("T")

LARGE_ROWS = 50_000
"""Of nodes, requests and allocations. A smaller pool loads in a fraction of a second."""
FOLLOW_SECONDS = 1.0
SURVEY_SECONDS = 5.0
RELOAD_SECONDS = 120.0
"""The least between two loads, for each of which Redis pauses."""
_NOT_IN_KAFKA = "Kafka no longer has the proposals that it needs"

log = logging.getLogger(__name__)


class _Where(NamedTuple):
    partition: int
    pool: str


class Standby(Generic[T]):
    """A worker that serves no large pool stands by for the largest. So it needs no more memory
    than it would on taking that pool over."""

    def __init__(
        self,
        bus: Bus,
        store_of: Callable[[int], Store],
        prepare: Callable[[ClusterState], T],
        refresh: Callable[[T], None],
    ) -> None:
        """`prepare` makes what the service takes over, and `refresh` has that note changes."""
        self._bus, self._stores = bus, [*map(store_of, range(bus.partitions))]
        self._prepare, self._refresh = prepare, refresh
        self._where: _Where | None = None
        self._kept: tuple[CommittedCopy, T] | None = None
        self._loaded_at = -inf
        self._served: Callable[[], Collection[int] | None] = tuple
        self._turn = asyncio.Lock()

    async def run(self, served: Callable[[], Collection[int] | None]) -> None:
        """`served` gives this worker's partitions, or None during a rebalance."""
        self._served = served
        clock, before, survey_at = asyncio.get_running_loop().time, None, inf
        while True:
            await asyncio.sleep(FOLLOW_SECONDS)
            if (own := served()) != before or own is None:  # a new owner takes the copy first
                before, survey_at = own, clock() + SURVEY_SECONDS
                continue
            with suppress(Unavailable):
                if clock() >= survey_at:
                    survey_at = clock() + SURVEY_SECONDS
                    await self._choose(own)
                async with self._turn:
                    if self._where and self._where.partition not in own and own == served():
                        await self._keep_up(self._where)

    async def take(self, partition: int, pool: str) -> T | None:
        """The pool as it is committed now, if this is the one that is kept."""
        where = _Where(partition, pool)
        if where != self._where:
            await self._make_way_for(where)
            return None
        async with self._turn:
            if where != self._where or not (kept := await self._caught_up(where)):
                return None
            copy, prepared = kept
            stored = await self._stores[partition].table(pool, "pool")
            self._where, self._kept, self._loaded_at = None, None, -inf
        if {name.decode(): row for name, row in stored.items()} != counter_rows(copy.state):
            return None
        forget_unread_counts(copy.state)
        log.info("Took pool %r over from its standby copy.", pool)
        return prepared

    async def _choose(self, own: Collection[int]) -> None:
        sizes = {}
        for partition, store in enumerate(self._stores):
            for pool, mark in (await store.pools()).items():
                # No event leaves more than two such rows.
                if 2 * mark.seq >= LARGE_ROWS and (rows := await store.size(pool)) >= LARGE_ROWS:
                    sizes[_Where(partition, pool)] = rows
        largest = max(sizes, key=sizes.__getitem__, default=None)
        if any(where.partition in own for where in sizes):
            largest = None
        elif largest and self._where in sizes and 2 * sizes[self._where] > sizes[largest]:
            return
        await self._stand_by_for(largest)

    async def _make_way_for(self, loading: _Where) -> None:
        """Or memory would hold a large pool that this worker serves, and a copy of another."""
        if not self._where or self._where.partition in (loading.partition, *(self._served() or ())):
            return
        if await self._stores[loading.partition].size(loading.pool) >= LARGE_ROWS:
            await self._stand_by_for(None)

    async def _stand_by_for(self, where: _Where | None) -> None:
        async with self._turn:
            self._where = where
            if self._kept:
                self._kept = None
                await aside(gc.collect)  # a state is full of cycles

    async def _keep_up(self, where: _Where) -> None:
        now = asyncio.get_running_loop().time()
        if await self._caught_up(where) or now < self._loaded_at + RELOAD_SECONDS:
            return
        self._loaded_at = now
        with suppress(Damaged):  # its owner says so
            snapshot = await rows_to_load(self._stores[where.partition], where.pool)
            self._kept = await aside(partial(self._load, where.pool, snapshot))

    def _load(self, pool: str, snapshot: Snapshot) -> tuple[CommittedCopy, T] | None:
        try:
            copy = CommittedCopy(pool, snapshot)
            prepared = self._prepare(copy.state)
        except Exception:
            log.exception("Pool %r is damaged in the store. It gets no standby copy.", pool)
            return None
        log.info("Keeping a standby copy of pool %r.", pool)
        return copy, prepared

    async def _caught_up(self, where: _Where) -> tuple[CommittedCopy, T] | None:
        if not (kept := self._kept):
            return None
        self._kept = None  # left so if this is cancelled, as a thread may still be changing it
        try:
            await self._follow(where, *kept)
        except Unavailable:
            self._kept = kept
            raise
        except Exception as why:
            log.info("Dropped the standby copy of pool %r: %s.", where.pool, why)
            return None
        self._kept = kept
        return kept

    async def _follow(self, where: _Where, copy: CommittedCopy, prepared: T) -> None:
        store = self._stores[where.partition]
        before = await store.head()
        if (mark := await store.mark(where.pool)) is None:
            raise Lost("the pool is gone")
        if not copy.is_behind(mark):
            return copy.skip_to(before, mark)
        end = (await store.head()).proposals_offset
        if await self._bus.end_offset(PROPOSALS, where.partition) < end:  # a scan would wait
            raise Lost(_NOT_IN_KAFKA)
        records: list[Record] = []

        def follow() -> None:
            if copy.is_behind(mark):
                copy.follow(records, mark)
                self._refresh(prepared)
            records.clear()

        async with aclosing(self._bus.scan(PROPOSALS, where.partition, copy.offset, end)) as scan:
            async for record in scan:
                records.append(record)
                if len(records) == RECORDS_A_READ[PROPOSALS]:
                    await aside(follow)
        await aside(follow)
        if copy.is_behind(mark):
            raise Lost(_NOT_IN_KAFKA)
        return None
