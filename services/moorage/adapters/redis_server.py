"""The connection to Redis, and what all the partitions share there."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import orjson
from redis import exceptions

from moorage.adapters.ports import Stuck
from moorage.adapters.redis_clients import connect
from moorage.adapters.redis_errors import IS_A_CLUSTER, explain, is_forbidden
from moorage.adapters.redis_history import RedisHistory
from moorage.adapters.redis_store import RedisStore
from moorage.adapters.redis_trends import RedisTrends
from moorage.adapters.settings import Settings
from moorage.messaging.protocol import EVENTS, FORMAT, Halt, require_known_format
from moorage.model.plain_json import Json

LAYOUT_KEY = "moorage:layout"
"""The one key without a version, so that any release can find out which format is there."""

SAFE_SETTINGS = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}


class RedisServer:
    def __init__(self, settings: Settings) -> None:
        self.access = settings.redis
        self._where = f"Redis at {self.access.address}"
        self.client = connect(self.access)

    def store(self, partition: int) -> RedisStore:
        return RedisStore(self.client, partial(self.reaching, partition), partition)

    def history(self, partition: int) -> RedisHistory:
        return RedisHistory(self.client, partial(self.reaching, partition), partition)

    def trends(self, partition: int) -> RedisTrends:
        return RedisTrends(self.client, partial(self.reaching, partition), partition)

    async def layout(self) -> Json | None:
        """What was recorded at the first start. Halts if it is damaged, or of an unknown format."""
        try:
            with self.reaching():
                stored = await self.client.get(LAYOUT_KEY)
                if stored is None:
                    return None
                layout: Json = orjson.loads(stored)
        except Stuck as why:
            if isinstance(why.__cause__, exceptions.ResponseError) and "WRONGTYPE" not in str(why):
                raise
            layout = {}
        match layout:
            case {"format": int(version)}:
                require_known_format(version, "The state in Redis")
                if _lists_topics(layout.get("topics")):
                    return layout
        raise Halt(
            f"{self._where} has a key {LAYOUT_KEY} that is not as Moorage wrote it. "
            "Stop the services, delete that key, and run `moorage recover`."
        )

    async def record_layout(self, layout: Json) -> None:
        """Record it, unless another service has been quicker."""
        with self.reaching():
            await self.client.set(LAYOUT_KEY, orjson.dumps(layout), nx=True)

    async def ask_primaries(self, command: str, *arguments: str) -> dict[str, Any]:
        """Each one's answer, by address. None from one that forbids it, as hosted servers do."""
        answers: dict[str, Any] = {}
        with self.reaching():
            targets: dict[str, dict[str, Any]] = {self.access.address: {}}
            if self.access.topology == "cluster":
                await self.client.initialize()
                targets = {
                    node.name: {"target_nodes": node} for node in self.client.get_primaries()
                }
            for address, target in sorted(targets.items()):
                try:
                    answers[address] = await self.client.execute_command(
                        command, *arguments, **target
                    )
                except exceptions.ResponseError as error:
                    if not is_forbidden(error):
                        raise
                    answers[address] = None
        return answers

    async def durability(self) -> dict[str, dict[str, str]]:
        """By primary, those of SAFE_SETTINGS that it will show."""
        found: dict[str, dict[str, str]] = {}
        for name in SAFE_SETTINGS:  # Redis 6.2 takes one at a time
            for address, answer in (await self.ask_primaries("CONFIG GET", name)).items():
                found.setdefault(address, {}).update(answer or {})
        return found

    async def unsafe_settings(self) -> list[str]:
        """What to set, and on a cluster where."""
        return [
            f"{name} {safe}" + (f" on {address}" if self.access.topology == "cluster" else "")
            for address, found in (await self.durability()).items()
            for name, safe in SAFE_SETTINGS.items()
            if found.get(name, safe) != safe
        ]

    async def close(self) -> None:
        with suppress(exceptions.RedisError):  # a server that does not say goodbye
            await self.client.aclose()

    @contextmanager
    def reaching(self, partition: int | None = None) -> Iterator[None]:
        """Turn the client's errors into `Unavailable`, `Stuck` or `Halt`."""
        try:
            yield
        except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
            if isinstance(error, exceptions.AskError) and self.access.topology != "cluster":
                raise Halt(f"{self._where} {IS_A_CLUSTER}") from None
            trouble = explain(self._where, error)
            raise (_stuck(trouble, partition) if isinstance(trouble, Stuck) else trouble) from error
        except orjson.JSONDecodeError as error:
            raise _stuck(
                f"{self._where} has a value that is not JSON: {error}", partition
            ) from error
        finally:
            # The client uses asyncio.wait_for, which on Python 3.11 can swallow a cancellation.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError


def _stuck(why: object, partition: int | None) -> Stuck:
    """Redis's errors name no key, so say where to look."""
    keys = "" if partition is None else f" (in the keys moorage:v{FORMAT}:{{{partition}}}:*)"
    return Stuck(f"{why}{keys}")


def _lists_topics(topics: object) -> bool:
    return (
        isinstance(topics, dict)
        and EVENTS in topics
        and all(
            isinstance(each, dict) and "id" in each and isinstance(each.get("partitions"), int)
            for each in topics.values()
        )
    )
