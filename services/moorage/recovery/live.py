"""Export, restore and recovery on Kafka and Redis."""

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from moorage.adapters.kafka_bus import KafkaBus
from moorage.adapters.kafka_topics import TOPICS, KafkaTopics
from moorage.adapters.layout import check_layout, establish_layout
from moorage.adapters.ports import Bus, Store
from moorage.adapters.redis_server import RedisServer
from moorage.adapters.settings import Settings
from moorage.messaging.protocol import (
    EVENTS,
    PROPOSALS,
    Announcement,
    Commit,
    Halt,
    Head,
    PoolMark,
)
from moorage.model.rows import Rows
from moorage.recovery.archive import Archive, PoolCopy
from moorage.recovery.history import note
from moorage.recovery.replay import published_events, rebuild

COPY_TRIES = 5
_BUSY = "Partition {} changed meanwhile. Stop the services, and run this again."


@asynccontextmanager
async def connected(settings: Settings) -> AsyncIterator[tuple[KafkaTopics, RedisServer]]:
    async with AsyncExitStack() as opened:
        redis, topics = RedisServer(settings), KafkaTopics(settings)
        opened.push_async_callback(redis.close)
        opened.push_async_callback(topics.close)
        await redis.layout()  # halts on an unknown format
        await topics.start()
        yield topics, redis


@asynccontextmanager
async def open_bus(settings: Settings, partitions: int) -> AsyncIterator[KafkaBus]:
    bus = KafkaBus(settings, partitions)
    try:
        await bus.start()
        yield bus
    finally:
        await bus.close()


async def copy_partition(store: Store, partition: int) -> tuple[Head, dict[str, PoolCopy]]:
    """All its pools as of one commit. Only those that change meanwhile are read again."""
    pools: dict[str, PoolCopy] = {}
    read_at: dict[str, int] = {}
    for _ in range(COPY_TRIES):
        head, outbox, marks = await store.head(), await store.outbox(), await store.pools()
        stale = [name for name, mark in marks.items() if mark.link.number > read_at.get(name, -1)]
        if not stale:
            return head, _with_outbox(pools, outbox)
        for name in stale:
            head, tables = await store.snapshot(name)
            kept = {table: dict(rows) for table, rows in tables.items() if rows}
            pools[name] = PoolCopy(kept, [], partition)
            read_at[name] = max(head.number, marks[name].link.number)
        # `head` is that of the last snapshot, so that pool itself may go on changing.
        outbox, marks = await store.outbox(), await store.pools()
        others = marks.keys() - {stale[-1]}
        if all(marks[name].link.number <= read_at.get(name, -1) for name in others):
            return head, _with_outbox(pools, [each for each in outbox if each[0] <= head.number])
    raise Halt(
        f"Several pools of partition {partition} keep changing. Pause placement, and try again."
    )


def _with_outbox(pools: dict[str, PoolCopy], outbox: list[Announcement]) -> dict[str, PoolCopy]:
    for _, name, events in outbox:
        pools[name].unpublished += events
    return pools


async def export(settings: Settings) -> Archive:
    redis = RedisServer(settings)
    try:
        if (layout := await redis.layout()) is None:
            raise Halt("Redis holds no Moorage state. If it was lost, run `moorage recover`.")
        archive = Archive(topics=layout["topics"])
        for partition in range(layout["topics"][EVENTS]["partitions"]):
            archive.heads[partition], pools = await copy_partition(
                redis.store(partition), partition
            )
            archive.pools |= pools
        return archive
    finally:
        await redis.close()


async def restore(settings: Settings, pools: Mapping[str, PoolCopy]) -> None:
    """Add pools that this stack lacks. Every partition is checked before any is written."""
    async with (
        connected(settings) as (topics, redis),
        open_bus(settings, await establish_layout(topics, redis)) as bus,
    ):
        shared: defaultdict[int, dict[str, PoolCopy]] = defaultdict(dict)
        for name, pool in pools.items():
            shared[bus.partition_of(name)][name] = pool
        heads = {at: await _room_for(own, bus, redis.store(at), at) for at, own in shared.items()}
        for partition, old in heads.items():
            end = await bus.send(PROPOSALS, partition, [note(old.epoch + 1)])
            new = replace(old, epoch=old.epoch + 1, number=old.number + 1, proposals_offset=end)
            if not await redis.store(partition).commit(_commit(old, {}, new, shared[partition])):
                raise Halt(_BUSY.format(partition))


async def _room_for(pools: Mapping[str, PoolCopy], bus: Bus, store: Store, partition: int) -> Head:
    end = await bus.end_offset(EVENTS, partition)
    head, marks = await store.head(), await store.pools()
    if taken := sorted(pools.keys() & marks.keys()):
        raise Halt(f"Redis already has pool {taken[0]!r}, and a restore overwrites nothing.")
    async for name, seq, _ in published_events(bus, partition, head.events_offset, end):
        if name not in marks or seq > marks[name].seq:
            raise Halt(
                f"Event {seq} of pool {name!r} was published, and Redis does not know of it, so a "
                "restore could use a seq twice. Run `moorage recover` with this export instead."
            )
    if end and not marks:
        raise Halt(f"Redis has lost partition {partition}. Run `moorage recover` instead.")
    return head


async def recover(settings: Settings, archive: Archive | None) -> list[str]:
    """Rebuild every partition, then write them. Return a line for each that changed."""
    async with connected(settings) as (topics, redis):
        found = await topics.describe()
        if missing := sorted(TOPICS.keys() - found.keys()):
            raise Halt(f"Kafka has no topic {missing[0]}. To start anew, use `moorage restore`.")
        if archive and archive.topics != found:
            raise Halt("That is not a whole export of this stack. Use `moorage restore` for it.")
        if await redis.layout():
            await check_layout(topics, redis)
        count = found[EVENTS]["partitions"]
        async with open_bus(settings, count) as bus:
            said = await recover_partitions(bus, [*map(redis.store, range(count))], archive)
        await establish_layout(topics, redis)
        return said


async def recover_partitions(bus: Bus, stores: list[Store], archive: Archive | None) -> list[str]:
    plans, said = [], []
    for partition, store in enumerate(stores):
        old, stored = await copy_partition(store, partition)
        base = (archive.heads[partition], archive.pools_in(partition)) if archive else (old, stored)
        try:
            if not archive:
                _require_whole(old, stored, await store.pools())
            rebuilt = await rebuild(bus, partition, *base)
            if rebuilt.head.number < old.number:
                raise Halt("Redis is ahead of the export and the topics. Leave out the export.")
        except Halt as why:
            raise Halt(f"Partition {partition}: {why} Nothing was changed.") from None
        if rebuilt.head.number:
            plans.append((partition, old, stored, rebuilt, rebuilt.head.number - base[0].number))
    for partition, old, stored, (head, pools, void_from), replayed in plans:
        epoch, store = max(head.epoch, old.epoch) + 1, stores[partition]
        if (await store.head()).link != old.link:
            raise Halt(_BUSY.format(partition))
        end = await bus.send(PROPOSALS, partition, [note(epoch, void_from)])
        new = replace(head, epoch=epoch, proposals_offset=end)
        if not await store.commit(_commit(old, stored, new, pools)):
            raise Halt(_BUSY.format(partition))
        await store.trim(0, head.events_offset)
        said.append(f"Partition {partition}: pools {len(pools)}, proposals replayed {replayed}.")
    return said


def _require_whole(
    head: Head, pools: Mapping[str, PoolCopy], marks: Mapping[str, PoolMark]
) -> None:
    for name, pool in pools.items():
        if pool.seq < marks[name].seq or head.number < marks[name].link.number:
            raise Halt(
                f"Pool {name!r} has lost keys in Redis, or a service is still writing it. Stop "
                "the services, and give an export."
            )


def _commit(
    old: Head, stored: Mapping[str, PoolCopy], new: Head, pools: Mapping[str, PoolCopy]
) -> Commit:
    """What turns the stored pools into these."""
    rows = {name: _changes(stored.get(name, PoolCopy()), pool) for name, pool in pools.items()}
    marks = {name: PoolMark(pool.seq, new.link) for name, pool in pools.items()}
    outbox = [
        Announcement(new.number, name, pool.unpublished)
        for name, pool in pools.items()
        if pool.unpublished and new.number > old.number  # or else Redis has them
    ]
    return Commit(old.link, new, marks, rows, outbox)


def _changes(old: PoolCopy, new: PoolCopy) -> Rows:
    rows: Rows = {}
    for table in old.tables.keys() | new.tables.keys():
        before, after = old.tables.get(table, {}), new.tables.get(table, {})
        keys = [key for key in before.keys() | after.keys() if before.get(key) != after.get(key)]
        if keys:
            rows[table] = {key.decode(): after.get(key) for key in keys}
    return rows
