"""The connection to Redis, and what its errors mean."""

import asyncio
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import orjson
from redis import exceptions
from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from moorage.adapters.ports import Unavailable
from moorage.adapters.redis_store import RedisStore
from moorage.adapters.security import untrusted
from moorage.adapters.settings import Settings
from moorage.messaging.protocol import (
    Halt,
    require_known_format,
)
from moorage.model.wire import Json

LAYOUT_KEY = "moorage:layout"
"""The one key without a version, so that any release can find out which format is there."""

SAFE_SETTINGS = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}


class RedisServer:
    """The connection, and what all the partitions share."""

    def __init__(self, settings: Settings) -> None:
        self._address = settings.redis_address
        kind: Any = RedisCluster if settings.redis_is_cluster else Redis
        tls = zip(("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"), settings.redis_tls, strict=True)
        # The shells retry, since they know what a call that may have happened means.
        self.client: Any = kind.from_url(
            settings.redis_url,
            retry=Retry(NoBackoff(), 0),
            socket_connect_timeout=5,
            socket_timeout=60,
            **{option: path for option, path in tls if path},
        )

    def store(self, partition: int) -> RedisStore:
        return RedisStore(self.client, self.reaching, partition)

    async def layout(self) -> Json | None:
        """What was recorded at the first start. Halts if its format is not known."""
        with self.reaching():
            stored = await self.client.get(LAYOUT_KEY)
        if not stored:
            return None
        layout: Json = orjson.loads(stored)
        require_known_format(layout["format"], "The state in Redis")
        return layout

    async def record_layout(self, layout: Json) -> None:
        """Record it, unless another service has been quicker."""
        with self.reaching():
            await self.client.set(LAYOUT_KEY, orjson.dumps(layout), nx=True)

    async def unsafe_settings(self) -> list[str]:
        with self.reaching():
            try:
                found = await self.client.config_get(*SAFE_SETTINGS)
            except exceptions.ResponseError:  # hosted servers often forbid CONFIG
                return []
        return [f"{name} {safe}" for name, safe in SAFE_SETTINGS.items() if found.get(name) != safe]

    async def close(self) -> None:
        await self.client.aclose()

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.RedisError, exceptions.RedisClusterException) as error:
            if isinstance(error, exceptions.MovedError) and isinstance(self.client, Redis):
                raise Halt(
                    f"Redis at {self._address} is a cluster; start MOORAGE_REDIS with "
                    "redis+cluster:// or rediss+cluster://."
                ) from None
            if refusal := _refusal(f"Redis at {self._address}", error):
                raise Halt(refusal) from None
            raise Unavailable(f"Redis at {self._address} (MOORAGE_REDIS): {error}") from error
        finally:
            # The client uses asyncio.wait_for, which on Python 3.11 can swallow a cancellation.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError


def _refusal(where: str, error: BaseException | None) -> str | None:
    """Say what is wrong, if waiting will not mend it. The client wraps the cause in others."""
    while error:
        if isinstance(error, exceptions.AuthenticationError):
            return f"{where} refused the user or password in MOORAGE_REDIS."
        if isinstance(error, exceptions.NoPermissionError):
            return f"{where} denied access ({error}); check the user's ACL."
        if isinstance(error, ssl.SSLCertVerificationError):
            return untrusted(where, "MOORAGE_REDIS", error)
        error = error.__cause__ or error.__context__
    return None
