"""The client library, made to stay with the primary and to share a few connections."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from math import inf
from typing import Any
from weakref import WeakKeyDictionary

from redis import exceptions
from redis.asyncio import (
    BlockingConnectionPool,
    Connection,
    Redis,
    RedisCluster,
    SSLConnection,
    UnixDomainSocketConnection,
)
from redis.asyncio.client import Pipeline
from redis.asyncio.cluster import ClusterPipeline
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from moorage.adapters.redis_access import RedisAccess
from moorage.adapters.redis_errors import is_forbidden
from moorage.adapters.redis_sentinels import Sentinels

ROLE_SECONDS = 0.1
"""How long a connection is trusted to lead to a primary."""
REPLICATION_MILLISECONDS = 2000
COUNT_SECONDS = 1.0
"""How long a count of a primary's replicas is used."""
MOST_LAG_SECONDS = 5
"""A replica reports each second. Redis itself lists a dead one as online for a minute."""
BARRIER_KEY = "moorage:barrier"
SMALLEST_LIMIT_BYTES = 1 << 20
"""The least to which Redis can limit an argument or a command."""


class Irregular(Exception):
    """Ask again through the library, which follows redirections and words errors."""


def connect(access: RedisAccess) -> Any:
    # The shells retry, since they know what a call that may have happened means.
    options = {**access.options, **(access.tls or {}), "retry": Retry(NoBackoff(), 0)}
    if access.topology == "cluster":
        return _ClusterClient(access, options)
    return _PrimaryClient(access, options)


class _PrimaryPool(BlockingConnectionPool):
    """Callers wait for a connection, and get only one that leads to a primary."""

    def __init__(self, sentinels: Sentinels | None, **options: Any) -> None:
        super().__init__(timeout=None, **options)
        self._sentinels = sentinels
        self._checked: WeakKeyDictionary[Any, float] = WeakKeyDictionary()

    async def ensure_connection(self, connection: Any) -> None:
        if self._sentinels:
            primary = (await self._sentinels.view()).primary
            if (connection.host, connection.port) != primary:
                await connection.disconnect(nowait=True)
                connection.host, connection.port = primary
        if connection.is_connected:
            await super().ensure_connection(connection)
            if time.monotonic() - self._checked.get(connection, -inf) < ROLE_SECONDS:
                return
            with suppress(TimeoutError, exceptions.ConnectionError):
                async with asyncio.timeout(connection.socket_connect_timeout):
                    return await self._require_primary(connection)
        # The name may lead elsewhere by now.
        await super().ensure_connection(connection)
        await self._require_primary(connection)

    async def _require_primary(self, connection: Any) -> None:
        if await _is_replica(connection):
            await connection.disconnect(nowait=True)
            raise exceptions.ConnectionError("it is a replica, and Moorage needs the primary")
        self._checked[connection] = time.monotonic()


async def _is_replica(connection: Any) -> bool:
    """A demoted node answers reads as before. HELLO tells its role, and needs no permission."""
    await connection.send_command("HELLO")
    try:
        about = await connection.read_response()
    except exceptions.ResponseError as error:
        if is_forbidden(error):  # a proxy
            return False
        raise
    fields = about if isinstance(about, dict) else dict(zip(about[::2], about[1::2], strict=True))
    return bool(fields.get(b"role") == b"replica")


def replicas_in_sync(info: bytes) -> int:
    """By the answer to INFO replication."""
    lags = re.findall(rb"^slave\d+:.*\bstate=online\b.*\blag=(\d+)", info, re.MULTILINE)
    return sum(int(lag) <= MOST_LAG_SECONDS for lag in lags)


class _PrimaryClient(Redis):
    """Of one server, or of whichever the sentinels name."""

    def __init__(self, access: RedisAccess, options: dict[str, Any]) -> None:
        self._sentinels = Sentinels(access) if access.topology == "sentinel" else None
        self._least_replicas = access.replicas
        self._in_sync, self._counted_at = 0, -inf
        self._sizes = _SizeWatch(super().execute_command)
        if access.socket_path:
            where = {"connection_class": UnixDomainSocketConnection, "path": access.socket_path}
        else:
            kind = Connection if access.tls is None else SSLConnection
            where = {"connection_class": kind, **access.servers[0]._asdict()}
        super().__init__(connection_pool=_PrimaryPool(self._sentinels, **where, **options))

    async def execute_command(self, *args: Any, **options: Any) -> Any:
        async with self.until_failover():
            return await self._sizes.execute(*args, **options)

    def pipeline(self, transaction: bool = True, shard_hint: str | None = None) -> Pipeline:
        return _PrimaryPipeline(self, transaction)

    @asynccontextmanager
    async def connection_for(self, key: str) -> AsyncIterator[Any]:
        async with self.until_failover():
            connection = await self.connection_pool.get_connection()  # type: ignore[no-untyped-call]
            try:
                yield connection
            finally:
                await self.connection_pool.release(connection)

    def until_failover(self) -> AbstractAsyncContextManager[None]:
        return self._sentinels.until_failover() if self._sentinels else nullcontext()

    async def parse_response(self, connection: Any, command_name: Any, **options: Any) -> Any:
        """Hand over nothing that may be announced until the replicas have it too."""
        response = await super().parse_response(connection, command_name, **options)
        if command_name in ("EVALSHA", "SET"):
            await self._await_replicas(connection, has_written=True)
        elif command_name == "XRANGE" and response:  # the outbox, perhaps of a wait that failed
            await self._await_replicas(connection, has_written=False)
        return response

    async def _await_replicas(self, connection: Any, has_written: bool) -> None:
        wanted = self._least_replicas
        if self._sentinels:
            wanted = max(wanted or 0, (await self._sentinels.view()).replicas)
        elif wanted is None:
            wanted = await self._count_replicas(connection)
        if not wanted:
            return
        if not has_written:  # WAIT covers what came before this connection's last write
            await connection.send_command("SET", BARRIER_KEY, "")
            await connection.read_response()
        await connection.send_command("WAIT", wanted, REPLICATION_MILLISECONDS)
        if (reached := await connection.read_response()) < wanted:
            raise exceptions.TimeoutError(f"a write has reached {reached} of {wanted} replicas")

    async def _count_replicas(self, connection: Any) -> int:
        if (now := time.monotonic()) - self._counted_at >= COUNT_SECONDS:
            await connection.send_command("INFO", "replication")
            try:
                self._in_sync = replicas_in_sync(await connection.read_response())
            except exceptions.ResponseError as error:
                if not is_forbidden(error):  # `moorage doctor` warns of that
                    raise
                self._in_sync = 0
            self._counted_at = now
        return self._in_sync

    async def aclose(self, close_connection_pool: bool | None = None) -> None:
        if self._sentinels:
            await self._sentinels.close()
        await super().aclose(close_connection_pool=True)


class _PrimaryPipeline(Pipeline):
    def __init__(self, client: _PrimaryClient, transaction: bool) -> None:
        super().__init__(client.connection_pool, client.response_callbacks, transaction, None)
        self._until_failover = client.until_failover

    async def execute(self, raise_on_error: bool = True) -> list[Any]:
        async with self._until_failover():
            return await super().execute(raise_on_error)


class _ClusterClient(RedisCluster):
    """The library fails a call that finds every connection busy, so calls take turns here."""

    def __init__(self, access: RedisAccess, options: dict[str, Any]) -> None:
        most = options["max_connections"]
        # Apart, because a pipeline follows a redirection with a command.
        self._command_turns, self.pipeline_turns = asyncio.Semaphore(most), asyncio.Semaphore(most)
        self._sizes = _SizeWatch(super().execute_command)
        # The rest are for the library's own questions about slots.
        options = options | {"max_connections": 3 * most, "ssl": access.tls is not None}
        super().__init__(*access.servers[0], **options)

    async def execute_command(self, *args: Any, **options: Any) -> Any:
        async with self._command_turns:
            return await self._sizes.execute(*args, **options)

    def pipeline(self, transaction: Any = None, shard_hint: Any = None) -> ClusterPipeline:
        return _ClusterPipeline(self, transaction)  # type: ignore[abstract]

    @asynccontextmanager
    async def connection_for(self, key: str) -> AsyncIterator[Any]:
        await self.initialize()
        try:
            async with self.pipeline_turns:
                node = self.nodes_manager.get_node_from_slot(self.keyslot(key))
                connection = node.acquire_connection()
                try:
                    yield connection
                finally:
                    node.release(connection)
        except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
            raise Irregular from error  # another node may have taken the slot over


class _ClusterPipeline(ClusterPipeline):
    cluster_client: _ClusterClient

    async def execute(self, *args: Any, **options: Any) -> list[Any]:
        async with self.cluster_client.pipeline_turns:
            return await super().execute(*args, **options)


class _SizeWatch:
    """Redis just hangs up on a command that is too large, which looks like an outage."""

    def __init__(self, execute: Callable[..., Awaitable[Any]]) -> None:
        self._execute = execute
        self._dropped: set[str] = set()
        """The first keys of large scripts that were dropped by a server that still answers."""

    async def execute(self, *args: Any, **options: Any) -> Any:
        if args[0] != "EVALSHA":
            return await self._execute(*args, **options)
        key = args[3]
        try:
            response = await self._execute(*args, **options)
        except (exceptions.ConnectionError, exceptions.ResponseError) as error:
            size = sum(len(each) for each in args if isinstance(each, bytes))
            if size < SMALLEST_LIMIT_BYTES:
                raise
            if isinstance(error, exceptions.ConnectionError):
                await self._execute("EXISTS", key)
                if key not in self._dropped:  # once may be a failover
                    self._dropped.add(key)
                    raise
            elif "invalid bulk length" not in str(error):
                raise
            self._dropped.add(key)
            raise exceptions.DataError(
                f"it hangs up on a write of {size:,} bytes to {key}. Raise its "
                "proto-max-bulk-len and client-query-buffer-limit."
            ) from None
        self._dropped.discard(key)
        return response
