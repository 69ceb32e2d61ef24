"""The backend over Kafka and Redis. It holds no state of its own, so any number may run."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from functools import partial
from itertools import groupby
from typing import TypeVar

from moorage.adapters.kafka_bus import partition_for
from moorage.adapters.ports import Stuck, Unavailable, off_loop
from moorage.adapters.redis_server import RedisServer
from moorage.adapters.settings import Settings
from moorage.client.errors import EventsGone, MoorageError
from moorage.client.kafka import KafkaTransport
from moorage.history.search import Query
from moorage.history.segments import Unreadable
from moorage.history.trends import SpanName
from moorage.messaging.protocol import EVENTS, Damaged, Halt, PoolMark
from moorage.model import reports
from moorage.model.cluster_state import ClusterState
from moorage.model.plain_json import encoded
from moorage.model.principals import Principal, Token
from moorage.model.rows import StoredRows, take_state
from moorage.request.intake import read_command
from moorage.search.selector import NodeSelector
from moorage.web.backend import Backend, Down, Gone
from moorage.web.history import read_history
from moorage.web.replicas import PoolReplica
from moorage.web.tokens import by_digest
from moorage_schemas.commands.tokens import ACCESS_POOL

T = TypeVar("T")

ANSWER_SECONDS = 8.0
"""Under the client's own limit, so that it is told why."""
REDIS_SECONDS = 5.0
IDLE_SECONDS = 300.0
MOST_REPLICAS = 64


@asynccontextmanager
async def open_stack(settings: Settings) -> AsyncIterator[Backend]:
    """It connects at first use, so HTTP can say which server is down."""
    backend = StackBackend(settings)
    try:
        yield backend
    finally:
        await backend.close()


def _pool_of_quiet_report(by: Principal, record: bytes) -> str | None:
    """Of a `usage` command that will get no event to wait for."""
    if b'"usage"' not in record:
        return None
    command = read_command(record, (), by=by)
    return command.pool if command.kind == "usage" and not reports.receipt(command) else None


class StackBackend:
    def __init__(self, settings: Settings) -> None:
        self._redis, self._redis_address = RedisServer(settings), settings.redis_address
        self._kafka = KafkaTransport(settings.kafka, ANSWER_SECONDS)
        self._partitions = 0
        self._tokens: tuple[PoolMark | None, Mapping[str, Token]] = None, {}
        self._replicas: dict[str, PoolReplica] = {}
        """The least recently read comes first."""

    async def close(self) -> None:
        replicas = (replica.close() for replica in self._replicas.values())
        await asyncio.gather(self._kafka.close(), self._redis.close(), *replicas)

    async def submit(self, records: Sequence[bytes], by: Principal) -> list[bytes]:
        answers: list[bytes] = []
        with self._translating():
            for pool, run in groupby(records, partial(_pool_of_quiet_report, by)):
                if pool is None:
                    answers += map(encoded, await self._kafka.submit([*run], by))
                    continue
                mark = await self._mark(pool)
                for record in run:
                    await self._kafka.post(pool, record, by)
                    answers.append(
                        reports.acknowledgement(pool, mark.seq if mark else 0, time.time())
                    )
        return answers

    async def tokens(self) -> Mapping[str, Token]:
        """Redis is asked each time, but they are loaded again only after a change."""
        with self._translating():
            mark = await self._mark(ACCESS_POOL)
            if mark is None or mark == self._tokens[0]:
                return self._tokens[1] if mark else {}
            async with asyncio.timeout(REDIS_SECONDS):
                store = self._redis.store(partition_for(ACCESS_POOL.encode(), self._partitions))
                state = take_state(ACCESS_POOL, (await store.snapshot(ACCESS_POOL)).tables)
            tokens = by_digest(state)
            self._tokens = mark, tokens
            return tokens

    async def pools(self) -> list[str]:
        with self._translating():
            async with asyncio.timeout(REDIS_SECONDS):
                stores = map(self._redis.store, range(await self._count_partitions()))
                marks = [each for store in stores for each in (await store.pools()).items()]
                return sorted(pool for pool, mark in marks if not mark.is_vacant)

    async def rows(self, pool: str) -> StoredRows:
        with self._translating():
            store = self._redis.store(partition_for(pool.encode(), await self._count_partitions()))
            return (await store.snapshot(pool)).tables

    async def view(self, pool: str, read: Callable[[NodeSelector], T]) -> T:
        with self._translating():
            # Events are published after their commit, so this mark covers every answer so far.
            if (mark := await self._mark(pool)) is None:
                return await off_loop(lambda: read(NodeSelector(ClusterState(pool))))
            replica = self._replica(pool)
            try:
                return await replica.view(mark, read)
            finally:
                await self._drop_idle()

    async def events(self, pool: str, after: int | None) -> AsyncGenerator[list[bytes]]:
        with self._translating():
            latest = partial(self.seq, pool)
            async with aclosing(self._kafka.events(pool, after, latest=latest)) as stream:
                async for events in stream:
                    yield [*map(encoded, events)]

    async def history(self, pool: str, query: Query) -> bytes:
        with self._translating():
            mark = await self._mark(pool)
            history = self._redis.history(partition_for(pool.encode(), self._partitions))
            async with asyncio.timeout(ANSWER_SECONDS):
                return await read_history(history, pool, query, mark.seq if mark else 0)

    async def trends(self, pool: str, span: SpanName) -> list[bytes]:
        with self._translating():
            async with asyncio.timeout(REDIS_SECONDS):
                partition = partition_for(pool.encode(), await self._count_partitions())
                return await self._redis.trends(partition).steps(pool, span)

    async def seq(self, pool: str) -> int:
        with self._translating():
            return mark.seq if (mark := await self._mark(pool)) else 0

    async def ready(self) -> bool:
        with suppress(Down), self._translating():
            await self._mark("default")
            await self._kafka.ping()
            return True
        return False

    async def _count_partitions(self) -> int:
        if not self._partitions:
            if (layout := await self._redis.layout()) is None:
                raise Down("No service has started on this Redis; run `moorage service all`.")
            self._partitions = layout["topics"][EVENTS]["partitions"]
        return self._partitions

    async def _mark(self, pool: str) -> PoolMark | None:
        async with asyncio.timeout(REDIS_SECONDS):
            store = self._redis.store(partition_for(pool.encode(), await self._count_partitions()))
            return (await store.pools()).get(pool)

    def _replica(self, pool: str) -> PoolReplica:
        partition = partition_for(pool.encode(), self._partitions)
        if pool in self._replicas:
            replica = self._replicas.pop(pool)
        else:
            replica = PoolReplica(pool, self._kafka, self._redis.store(partition), partition)
        self._replicas[pool] = replica
        replica.used = time.monotonic()
        return replica

    async def _drop_idle(self) -> None:
        replicas, long_ago = self._replicas, time.monotonic() - IDLE_SECONDS
        while replicas:
            oldest = next(iter(replicas))
            if len(replicas) <= MOST_REPLICAS and replicas[oldest].used > long_ago:
                return
            await replicas.pop(oldest).close()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except EventsGone as error:
            raise Gone(str(error)) from error
        except (MoorageError, Halt, Damaged, Stuck, Unreadable) as error:
            raise Down(str(error)) from error
        except (Unavailable, TimeoutError) as error:
            raise Down(
                f"Redis at {self._redis_address} does not answer; check MOORAGE_REDIS, "
                "and that it runs."
            ) from error
