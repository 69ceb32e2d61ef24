"""Recounts the state, and checks that the servers are set to keep it."""

from moorage.adapters.kafka_topics import KafkaTopics
from moorage.adapters.layout import check_layout
from moorage.adapters.ports import Bus, Store, Stuck
from moorage.adapters.redis_server import RedisServer
from moorage.adapters.settings import Settings
from moorage.messaging.protocol import EVENTS, REQUESTS, STATE, Damaged, Halt, Head
from moorage.model.rows import copy_of
from moorage.recovery.archive import PoolCopy
from moorage.recovery.findings import Finding
from moorage.recovery.kafka_checks import check_kafka
from moorage.recovery.live import connected, open_bus
from moorage.recovery.log_checks import check_losses, check_state
from moorage.recovery.recount import recount
from moorage.recovery.redis_checks import check_redis
from moorage.recovery.replay import published_events


async def examine(settings: Settings) -> list[Finding]:
    async with connected(settings) as (topics, redis):
        found = await check_redis(redis) + await check_kafka(topics)
        try:
            return found + await _state(settings, topics, redis)
        except Halt as why:
            return [*found, Finding("fault", str(why))]


async def _state(settings: Settings, topics: KafkaTopics, redis: RedisServer) -> list[Finding]:
    count = await check_layout(topics, redis)
    described = await topics.describe([REQUESTS, STATE])
    sources = described[REQUESTS]["partitions"]
    stores = [*map(redis.store, range(max(count, sources)))]
    found: list[Finding] = []
    heads: dict[int, Head] = {}
    async with open_bus(settings, count) as bus:
        for partition, store in enumerate(stores[:count]):
            try:
                found += await _pools(bus, store, partition)
                heads[partition] = await store.head()
            except Stuck as why:
                found.append(Finding("fault", f"Partition {partition} is stuck: {why}"))
        try:
            found += await check_losses(bus, stores, heads, sources)
        except Stuck as why:
            found.append(Finding("fault", str(why)))
        if STATE in described:
            found += await check_state(bus, {at: stores[at] for at in heads})
    return found


async def _pools(bus: Bus, store: Store, partition: int) -> list[Finding]:
    found, end = [], await bus.end_offset(EVENTS, partition)
    head, marks = await store.head(), await store.pools()
    await store.outbox(head.number)  # only to see that it can be read
    events = published_events(bus, partition, head.events_offset, end)
    lost = {name async for name, seq, _ in events if seq > marks.get(name, (0,))[0]}
    for name in sorted(lost):
        text = f"Redis is behind the events of pool {name!r}. Run `moorage recover`."
        found.append(Finding("fault", text))
    for name, mark in sorted(marks.items()):
        try:
            pool = PoolCopy(copy_of((await store.snapshot(name)).tables))
        except Damaged as why:
            found.append(Finding("fault", f"Pool {name!r} is damaged. {why}"))
            continue
        if pool.seq < mark.seq:
            found.append(Finding("fault", f"Pool {name!r} has lost rows. Run `moorage recover`."))
        elif not mark.is_vacant:
            found += recount(name, pool)
    return found
