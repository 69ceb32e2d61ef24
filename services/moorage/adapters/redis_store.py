"""The committed state, in Redis. docs/storage.md lists the keys."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.resources import files
from itertools import compress
from typing import Any, cast

import orjson
from redis.exceptions import ResponseError

from moorage.adapters.commit_arguments import change_arguments, outbox_arguments, read_outbox
from moorage.adapters.ports import Stuck
from moorage.adapters.redis_hashes import read_hashes
from moorage.messaging.leader_epochs import Position
from moorage.messaging.losses import Loss
from moorage.messaging.protocol import (
    FORMAT,
    Announcement,
    Commit,
    Damaged,
    Head,
    Link,
    PoolMark,
    Snapshot,
)
from moorage.model.packed import StoredTable, unpacked
from moorage.model.rows import TABLES

KEPT_EVENT_BYTES = 8 * 2**20
"""The outbox keeps at least this much of what is published, in case Kafka loses it."""

_COMMIT = files(__package__).joinpath("commit.lua").read_text(encoding="utf-8")

_RAISE_EPOCH = """
if ARGV[1] == '' or ARGV[1] == redis.call('HGET', KEYS[1], 'epoch') then
  redis.call('HINCRBY', KEYS[1], 'epoch', 1)
end
return redis.call('HGETALL', KEYS[1])
"""

# After a rollback, moving events_offset on would hide the events that Redis has lost.
# Whenever enough has come since `kept_from` was set, what came before that goes.
_TRIM = """
local head = redis.call('HMGET', KEYS[1], 'number', 'published', 'outbox_bytes', 'kept_from')
if tonumber(head[1] or 0) < tonumber(ARGV[1]) then return end
if tonumber(head[2] or 0) > tonumber(ARGV[1]) then return end
redis.call('HSET', KEYS[1], 'published', ARGV[1], 'events_offset', ARGV[2])
if tonumber(head[3] or 0) >= tonumber(ARGV[3]) and tonumber(head[4] or 0) <= tonumber(ARGV[1]) then
  redis.call('XTRIM', KEYS[2], 'MINID', head[4] or '0')
  redis.call('HSET', KEYS[1], 'kept_from', ARGV[4], 'outbox_bytes', 0)
end
"""


class RedisStore:
    """The `Store` of one partition."""

    def __init__(
        self, client: Any, reaching: Callable[[], AbstractContextManager[None]], partition: int
    ) -> None:
        self._client, self._reaching = client, reaching
        self._prefix = f"moorage:v{FORMAT}:{{{partition}}}"
        self._head = f"{self._prefix}:head"
        self._pools = f"{self._prefix}:pools"
        self._outbox = f"{self._prefix}:outbox"
        self._forwarded = f"{self._prefix}:forwarded"
        self._losses = f"{self._prefix}:losses"
        self._anchor = f"{self._prefix}:anchor"
        self._commit = self._client.register_script(_COMMIT)
        self._raise_epoch = self._client.register_script(_RAISE_EPOCH)
        self._trim = self._client.register_script(_TRIM)

    def table_key(self, pool: str, table: str) -> str:
        # The name comes last, where it can neither spell another key nor change the hash tag.
        return f"{self._prefix}:table:{table}:{pool}"

    async def head(self) -> Head:
        with self._reading(self._head):
            return _read_head(await self._client.hgetall(self._head))

    async def pools(self) -> dict[str, PoolMark]:
        with self._reading(self._pools):
            stored = await self._client.hgetall(self._pools)
            return {pool.decode(): _read_mark(mark) for pool, mark in stored.items()}

    async def mark(self, pool: str) -> PoolMark | None:
        with self._reading(self._pools):
            stored = await self._client.hget(self._pools, pool)
            return _read_mark(stored) if stored else None

    async def pools_with_rows(self, table: str) -> list[str]:
        pools = [pool for pool, mark in (await self.pools()).items() if not mark.is_vacant]
        each = self._client.pipeline(transaction=False)
        for pool in pools:
            each.exists(self.table_key(pool, table))
        with self._reaching():
            return list(compress(pools, await each.execute()))

    async def snapshot(self, pool: str) -> Snapshot:
        return (await self.snapshots([pool]))[0]

    async def snapshots(self, pools: Sequence[str]) -> list[Snapshot]:
        keys = [self._head, *(self.table_key(pool, table) for pool in pools for table in TABLES)]
        with self._reading(self._head):
            found = iter(await read_hashes(self._client, keys))
            if isinstance(stored := next(found), Exception):
                raise stored
            head = _read_head(unpacked(stored))
            return [
                Snapshot(head, {name: self._rows(pool, name, next(found)) for name in TABLES})
                for pool in pools
            ]

    async def table(self, pool: str, table: str) -> StoredTable:
        with self._reaching():
            (reply,) = await read_hashes(self._client, [self.table_key(pool, table)])
            return self._rows(pool, table, reply)

    async def size(self, pool: str) -> int:
        each = self._client.pipeline(transaction=False)
        for table in "nodes", "requests", "allocations":
            each.hlen(self.table_key(pool, table))
        with self._reaching():
            return sum(n for n in await each.execute(raise_on_error=False) if isinstance(n, int))

    async def rows(self, pool: str, keys: Mapping[str, Sequence[str]]) -> list[list[bytes | None]]:
        together = self._client.pipeline(transaction=True)
        for table, wanted in keys.items():
            together.hmget(self.table_key(pool, table), wanted)
        with self._reaching():
            return cast("list[list[bytes | None]]", await together.execute())

    async def raise_epoch(self, only_from: int | None = None) -> Head:
        with self._reading(self._head):
            flat = await self._raise_epoch([self._head], ["" if only_from is None else only_from])
            return _read_head(dict(zip(flat[::2], flat[1::2], strict=True)))

    async def commit(self, commit: Commit) -> bool:
        hashes: dict[str, Mapping[str, bytes | None]] = {
            self.table_key(pool, table): rows
            for pool, tables in commit.rows.items()
            for table, rows in tables.items()
        }
        hashes[self._pools] = {pool: _write_mark(mark) for pool, mark in commit.pools.items()}
        hashes[self._head] = _write_head(commit.head)
        arguments = [*outbox_arguments(commit.outbox), *change_arguments(hashes.values())]
        keys = [self._head, self._outbox, *hashes]
        with self._reaching():
            outcome = await self._commit(keys, [*commit.after, *arguments])
        if not isinstance(outcome, bytes):
            return bool(outcome)
        key = outcome.decode()
        if key == self._pools:
            raise _not_ours(key)
        table, _, pool = key.removeprefix(f"{self._prefix}:table:").partition(":")
        raise self._damaged(pool, table)

    async def outbox(self, after: int = 0) -> list[Announcement]:
        with self._reading(self._outbox):
            return read_outbox(await self._client.xrange(self._outbox, min=after + 1))

    async def trim(self, number: int, events_offset: int) -> None:
        arguments = [number, events_offset, KEPT_EVENT_BYTES, number + 1]
        with self._reaching():
            await self._trim([self._head, self._outbox], arguments)

    async def unpublish(self, number: int, events_offset: int) -> None:
        fields = {"published": number, "events_offset": events_offset}
        with self._reaching():
            await self._client.hset(self._head, mapping=fields)

    async def forwarded(self) -> Position | None:
        with self._reading(self._forwarded):
            stored = await self._client.get(self._forwarded)
            return Position(*map(int, orjson.loads(stored))) if stored else None

    async def save_forwarded(self, position: Position) -> None:
        with self._reaching():
            await self._client.set(self._forwarded, orjson.dumps([*position]))

    async def note_loss(self, loss: Loss) -> bool:
        name = f"{loss.topic}:{loss.start}:{'deleted' if loss.is_retention else 'lost'}"
        with self._reading(self._losses):
            known = await self._client.hget(self._losses, name)
            if known and orjson.loads(known)["end"] >= loss.end:
                return False
        row = orjson.dumps(loss._asdict() | {"at": await self.time()})
        with self._reaching():
            await self._client.hset(self._losses, name, row)
        return True

    async def losses(self) -> list[tuple[float, Loss]]:
        """Each with the time at which it was noticed, oldest first."""
        with self._reading(self._losses):
            rows = map(orjson.loads, (await self._client.hgetall(self._losses)).values())
            return sorted((row.pop("at"), Loss(**row)) for row in rows)

    async def time(self) -> float:
        # The documented ACL grants neither TIME nor DEL. The id of a new stream's entry is the
        # time, and an expiry in the past deletes the last such stream.
        key = f"{self._prefix}:time"
        together = self._client.pipeline(transaction=True).set(key, "", pxat=1)
        with self._reaching():
            _, name = await together.xadd(key, {"": ""}).execute()
        return int(name.partition(b"-")[0]) / 1000

    async def anchor(self) -> bytes | None:
        with suppress(Stuck), self._reaching():  # the next save replaces it
            return cast(bytes | None, await self._client.get(self._anchor))
        return None

    async def save_anchor(self, anchor: bytes) -> None:
        with self._reaching():
            await self._client.set(self._anchor, anchor)

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        try:
            with self._reaching():
                yield
        except (Stuck, TypeError, ValueError, LookupError, AttributeError, zlib.error) as error:
            raise _not_ours(key) from error

    def _damaged(self, pool: str, table: str) -> Damaged:
        message = (
            f"The key {self.table_key(pool, table)!r} in Redis is not a hash. Stop the services, "
            "delete that key, and run `moorage recover`."
        )
        return Damaged(pool, table, message)

    def _rows(self, pool: str, table: str, reply: StoredTable | Exception) -> StoredTable:
        if isinstance(reply, ResponseError) and "WRONGTYPE" in str(reply):
            raise self._damaged(pool, table)
        if isinstance(reply, Exception):
            raise reply
        return reply


def _not_ours(key: str) -> Stuck:
    return Stuck(
        f"The key {key!r} in Redis holds something that Moorage did not write. Put it back, or "
        "stop the services, delete it, and run `moorage recover`."
    )


def _write_mark(mark: PoolMark) -> bytes:
    vacant = {"vacant": True} if mark.is_vacant else {}
    return orjson.dumps({"seq": mark.seq, **mark.link._asdict(), **vacant})


def _read_mark(stored: bytes) -> PoolMark:
    mark = orjson.loads(stored)
    return PoolMark(mark["seq"], Link(mark["epoch"], mark["number"]), "vacant" in mark)


def _write_head(head: Head) -> dict[str, bytes]:
    fields = head.to_json()
    del fields["events_offset"], fields["published"]
    return {name: orjson.dumps(value) for name, value in fields.items()}


def _read_head(stored: Mapping[bytes, bytes]) -> Head:
    return Head.from_json({name.decode(): orjson.loads(value) for name, value in stored.items()})
