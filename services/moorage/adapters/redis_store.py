"""The committed state, in Redis. docs/operations.md lists the keys."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from importlib.resources import files
from itertools import compress
from typing import Any

import orjson

from moorage.messaging.protocol import (
    FORMAT,
    Announcement,
    Commit,
    Cursor,
    Head,
    Link,
    PoolMark,
    Refused,
    Snapshot,
)
from moorage.model.rows import TABLES
from moorage.model.wire import Refusal

_COMMIT = files(__package__).joinpath("commit.lua").read_text(encoding="utf-8")

_RAISE_EPOCH = """
if ARGV[1] == '' or ARGV[1] == redis.call('HGET', KEYS[1], 'epoch') then
  redis.call('HINCRBY', KEYS[1], 'epoch', 1)
end
return redis.call('HGETALL', KEYS[1])
"""

# After a rollback, moving events_offset on would hide the events that Redis has lost.
_TRIM = """
local head = redis.call('HMGET', KEYS[1], 'number', 'events_offset')
if tonumber(head[1] or 0) < tonumber(ARGV[1]) then return end
redis.call('XTRIM', KEYS[2], 'MINID', ARGV[2])
if tonumber(head[2] or 0) < tonumber(ARGV[3]) then
  redis.call('HSET', KEYS[1], 'events_offset', ARGV[3])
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
        self._commit = self._client.register_script(_COMMIT)
        self._raise_epoch = self._client.register_script(_RAISE_EPOCH)
        self._trim = self._client.register_script(_TRIM)

    def table_key(self, pool: str, table: str) -> str:
        # The name comes last, where it can neither spell another key nor change the hash tag.
        return f"{self._prefix}:table:{table}:{pool}"

    async def head(self) -> Head:
        with self._reaching():
            return _read_head(await self._client.hgetall(self._head))

    async def pools(self) -> dict[str, PoolMark]:
        with self._reaching():
            stored = await self._client.hgetall(self._pools)
        return {pool.decode(): _read_mark(mark) for pool, mark in stored.items()}

    async def pools_with_rows(self, table: str) -> list[str]:
        pools, each = await self.pools(), self._client.pipeline(transaction=False)
        for pool in pools:
            each.exists(self.table_key(pool, table))
        with self._reaching():
            return list(compress(pools, await each.execute()))

    async def snapshot(self, pool: str) -> Snapshot:
        together = self._client.pipeline(transaction=True).hgetall(self._head)
        for table in TABLES:
            together.hgetall(self.table_key(pool, table))
        with self._reaching():
            head, *tables = await together.execute()
        return Snapshot(_read_head(head), dict(zip(TABLES, tables, strict=True)))

    async def raise_epoch(self, only_from: int | None = None) -> Head:
        with self._reaching():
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
        entries = [
            (f"{number}-{item}", pool, b"\n".join(events).decode())
            for item, (number, pool, events) in enumerate(commit.outbox)
        ]
        # One JSON argument: the client would spend longer framing each field than Redis parsing.
        changes = orjson.dumps([_sets_and_deletes(rows) for rows in hashes.values()])
        keys = [self._head, self._outbox, *hashes]
        with self._reaching():
            return bool(await self._commit(keys, [*commit.after, orjson.dumps(entries), changes]))

    async def outbox(self) -> list[Announcement]:
        with self._reaching():
            entries = await self._client.xrange(self._outbox)
        return [
            Announcement(
                int(name.partition(b"-")[0]), entry[b"pool"].decode(), entry[b"events"].split(b"\n")
            )
            for name, entry in entries
        ]

    async def trim(self, number: int, events_offset: int) -> None:
        with self._reaching():
            await self._trim([self._head, self._outbox], [number, number + 1, events_offset])


def _sets_and_deletes(rows: Mapping[str, bytes | None]) -> tuple[list[str], list[str]]:
    sets: list[str] = []
    deletes: list[str] = []
    for name, value in rows.items():
        if value is None:
            deletes.append(name)
        else:
            sets += name, value.decode()
    return sets, deletes


def _write_mark(mark: PoolMark) -> bytes:
    return orjson.dumps({"seq": mark.seq, **mark.link._asdict()})


def _read_mark(stored: bytes) -> PoolMark:
    mark = orjson.loads(stored)
    return PoolMark(mark["seq"], Link(mark["epoch"], mark["number"]))


def _write_head(head: Head) -> dict[str, bytes]:
    fields = {
        "epoch": head.epoch,
        "number": head.number,
        "cursor": head.cursor,
        "watermarks": head.watermarks,
        "refused": head.refused,
        "proposals_offset": head.proposals_offset,
    }
    return {
        name: orjson.dumps(value, default=list, option=orjson.OPT_NON_STR_KEYS)
        for name, value in fields.items()
    }


def _read_head(stored: Mapping[bytes, bytes]) -> Head:
    fields = {name.decode(): orjson.loads(value) for name, value in stored.items()}
    refused = fields.get("refused")
    return Head(
        epoch=fields.get("epoch", 0),
        number=fields.get("number", 0),
        cursor=Cursor(*fields.get("cursor", (0, 0))),
        watermarks={int(source): last for source, last in fields.get("watermarks", {}).items()},
        refused=Refused(refused[0], [Refusal(*why) for why in refused[1]]) if refused else None,
        proposals_offset=fields.get("proposals_offset", 0),
        events_offset=fields.get("events_offset", 0),
    )
