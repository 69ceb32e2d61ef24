"""One partition's trends, in Redis: a hash for each pool and span, with a field for each slot."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from moorage.adapters.ports import off_loop
from moorage.history import trends
from moorage.messaging import protocol


class RedisTrends:
    """Reading takes only HGETALL, which the web service may do."""

    def __init__(
        self, client: Any, reaching: Callable[[], AbstractContextManager[None]], partition: int
    ) -> None:
        self._client, self._reaching = client, reaching
        self._prefix = f"moorage:v{protocol.FORMAT}:{{{partition}}}:trends"

    async def record(self, pool: str, sample: trends.Sample) -> None:
        with self._reaching():
            for name, span in trends.SPANS.items():
                key, slot = self._key(pool, name), span.slot_of(sample.at)
                stored = await self._client.hget(key, slot)
                step = await off_loop(partial(trends.taken_in, stored, span, sample))
                await self._client.hset(key, slot, step)

    async def steps(self, pool: str, span: trends.SpanName) -> list[bytes]:
        with self._reaching():
            return list((await self._client.hgetall(self._key(pool, span))).values())

    async def drop(self, pool: str) -> None:
        with self._reaching():
            for name, span in trends.SPANS.items():
                await self._client.hdel(self._key(pool, name), *range(span.steps))

    def _key(self, pool: str, span: trends.SpanName) -> str:
        return f"{self._prefix}:{span}:{pool}"
