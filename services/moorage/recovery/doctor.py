"""Recounts the books, and checks that the servers are set to keep them."""

from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from moorage.adapters.kafka_topics import KafkaTopics
from moorage.adapters.layout import check_layout
from moorage.adapters.redis_server import RedisServer
from moorage.adapters.settings import Settings
from moorage.messaging.protocol import EVENTS, Halt
from moorage.model import shares
from moorage.model.rows import load_books
from moorage.recovery.archive import PoolCopy
from moorage.recovery.findings import Finding
from moorage.recovery.kafka_checks import check_kafka
from moorage.recovery.live import connected, open_bus
from moorage.recovery.redis_checks import check_redis
from moorage.recovery.replay import published_events


def recount(name: str, pool: PoolCopy) -> list[Finding]:
    try:
        faults = [Finding("fault", f"Pool {name!r}: {each}.") for each in _miscounts(name, pool)]
    except Exception as error:
        return [Finding("fault", f"Pool {name!r}: its rows do not load: {error!r}.")]
    return faults or [Finding("ok", f"Pool {name!r} equals its recount, at event {pool.seq}.")]


def _miscounts(name: str, pool: PoolCopy) -> Iterator[str]:
    def rows(table: str) -> Iterator[tuple[str, Any]]:
        return ((k.decode(), orjson.loads(row)) for k, row in pool.tables.get(table, {}).items())

    def some(amounts: Mapping[str, object]) -> object:
        return {resource: amount for resource, amount in amounts.items() if amount}

    books = load_books(name, pool.tables)
    for node_id, row in rows("nodes"):
        stored, counted = some(row["used"]), some(_as_stored(books.nodes[node_id].used()))
        if stored != counted:
            yield f"node {node_id!r} is stored as using {stored}, and its members use {counted}"
    for key, count in rows("tags"):
        tenant, tag, scope, domain = orjson.loads(key)
        tally = books.tallies.all.get((tag, scope, ((tenant,), False)))
        if tally and count != tally.at.get(domain, 0):
            yield f"the tag count {key} is stored as {count}, and is {tally.at.get(domain, 0)}"
    standings = dict(rows("shares"))
    for tenant in sorted(standings.keys() | books.usage.keys()):
        if standings.get(tenant) != _as_stored(shares.standing(books, tenant) or None):
            yield f"the stored share of tenant {tenant!r} differs from its recount"


def _as_stored(value: object) -> Any:
    return orjson.loads(orjson.dumps(value))


async def examine(settings: Settings) -> list[Finding]:
    async with connected(settings) as (topics, redis):
        found = await check_redis(redis) + await check_kafka(topics)
        try:
            return found + await _books(settings, topics, redis)
        except Halt as why:
            return [*found, Finding("fault", str(why))]


async def _books(settings: Settings, topics: KafkaTopics, redis: RedisServer) -> list[Finding]:
    found, count = [], await check_layout(topics, redis)
    async with open_bus(settings, count) as bus:
        for partition in range(count):
            store, end = redis.store(partition), await bus.end_offset(EVENTS, partition)
            start, marks = (await store.head()).events_offset, await store.pools()
            events = published_events(bus, partition, start, end)
            lost = {name async for name, seq, _ in events if seq > marks.get(name, (0,))[0]}
            for name in sorted(lost):
                text = f"Redis is behind the events of pool {name!r}. Run `moorage recover`."
                found.append(Finding("fault", text))
            for name, mark in sorted(marks.items()):
                tables = (await store.snapshot(name)).tables
                pool = PoolCopy({table: dict(rows) for table, rows in tables.items()})
                if pool.seq < mark.seq:
                    found.append(Finding("fault", f"Pool {name!r} has lost rows."))
                else:
                    found += recount(name, pool)
    return found
