"""One partition's history, in Redis. docs/monitoring.md lists the keys."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from moorage.history.catalog import Catalog, Changes
from moorage.history.segments import (
    FORMAT,
    Mark,
    PoolHistory,
    Segment,
    Unreadable,
    encode,
    read_mark,
    read_segment,
    require_known_format,
)
from moorage.messaging import protocol

READ_TRIES = 5
_POOL = b"pool:"

# The documented ACL has no DEL, so a key is deleted by an expiry in the past.
# ARGV is the turn expected, then steps of four: a command, a key's number, and two arguments.
_WRITE = """
if (redis.call('HGET', KEYS[1], 'turn') or '0') ~= ARGV[1] then return 0 end
for i = 2, #ARGV, 4 do
  local command, key = ARGV[i], KEYS[tonumber(ARGV[i + 1])]
  if command == 'HSET' then redis.call('HSET', key, ARGV[i + 2], ARGV[i + 3])
  elseif command == 'HDEL' then redis.call('HDEL', key, ARGV[i + 2])
  elseif command == 'SET' then redis.call('SET', key, ARGV[i + 2])
  else redis.call('SET', key, '', 'PXAT', 1) end
end
redis.call('HINCRBY', KEYS[1], 'turn', 1)
return 1
"""


class HistoryHead(NamedTuple):
    turn: int
    """Rises with each write, so that of two writers only one can go on."""
    offset: int
    """The events below it in the topic have been taken in."""
    marks: dict[str, Mark]


class RedisHistory:
    """Reading takes only GET and HGETALL, which is all that the web service may do."""

    def __init__(
        self, client: Any, reaching: Callable[[], AbstractContextManager[None]], partition: int
    ) -> None:
        self._client, self._reaching = client, reaching
        self._head = f"moorage:v{protocol.FORMAT}:{{{partition}}}:history"
        self._write = client.register_script(_WRITE)

    async def head(self) -> HistoryHead:
        with self._reaching():
            return self._read_head(await self._client.hgetall(self._head))

    async def index(self, pool: str) -> tuple[Mark, list[Segment]]:
        together = self._client.pipeline(transaction=True).hgetall(self._head)
        with self._reaching():
            head, index = await together.hgetall(self._index(pool)).execute()
        return self._read_head(head).marks.get(pool, Mark()), [*map(read_segment, index.values())]

    async def blobs(self, pool: str, segments: Sequence[Segment]) -> list[bytes | None]:
        """None for one that has been merged or dropped since its index was read."""
        each = self._client.pipeline(transaction=False)
        for segment in segments:
            each.get(self._segment(pool, segment.key))
        with self._reaching():
            return list(await each.execute())

    async def load(self, limit_bytes: float) -> tuple[HistoryHead, Catalog]:
        """If another writes meanwhile, the turn shows it at the next `write`."""
        head, each = await self.head(), self._client.pipeline(transaction=False)
        for pool in head.marks:
            each.hgetall(self._index(pool))
        with self._reaching():
            indexes = zip(head.marks, await each.execute(), strict=True)
        segments = [(pool, read_segment(one)) for pool, index in indexes for one in index.values()]
        return head, Catalog(head.marks, segments, limit_bytes)

    async def copy(self, pool: str) -> PoolHistory:
        blobs: dict[Segment, bytes] = {}
        for _ in range(READ_TRIES):
            mark, segments = await self.index(pool)
            wanted = [each for each in segments if each not in blobs]
            found = zip(wanted, await self.blobs(pool, wanted), strict=True)
            blobs |= {segment: blob for segment, blob in found if blob}
            if missing := [each for each in segments if each not in blobs]:
                continue
            return PoolHistory(mark, [(each, blobs[each]) for each in segments])
        raise Unreadable(f"The history of pool {pool!r} lacks its segment {missing[0].key}.")

    async def write(self, turn: int, changes: Changes, offset: int) -> bool:
        """Apply them, or return False and change nothing."""
        keys, steps = {self._head: 1}, list[object]()

        def step(command: str, key: str, first: object = "", second: object = "") -> None:
            steps.extend((command, keys.setdefault(key, len(keys) + 1), first, second))

        for (pool, key), (segment, blob) in changes.put.items():
            step("SET", self._segment(pool, key), blob)
            step("HSET", self._index(pool), key, encode(segment))
        for pool, key in changes.dropped:
            step("HDEL", self._index(pool), key)
            step("DELETE", self._segment(pool, key))
        for pool, mark in changes.marks.items():
            step("HSET", self._head, _POOL + pool.encode(), encode(mark))
        step("HSET", self._head, "format", FORMAT)
        step("HSET", self._head, "offset", offset)
        with self._reaching():
            return bool(await self._write(list(keys), [turn, *steps]))

    def _index(self, pool: str) -> str:
        return f"{self._head}:index:{pool}"

    def _segment(self, pool: str, key: str) -> str:
        return f"{self._head}:segment:{key}:{pool}"

    def _read_head(self, stored: Mapping[bytes, bytes]) -> HistoryHead:
        try:
            require_known_format(int(stored.get(b"format", FORMAT)))
            marks = {
                name.removeprefix(_POOL).decode(): read_mark(mark)
                for name, mark in stored.items()
                if name.startswith(_POOL)
            }
            return HistoryHead(int(stored.get(b"turn", 0)), int(stored.get(b"offset", 0)), marks)
        except ValueError:
            raise Unreadable(f"The key {self._head!r} in Redis is damaged.") from None
