"""Export and restore on Kafka and Redis."""

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from itertools import dropwhile

from moorage.adapters.kafka_bus import KafkaBus
from moorage.adapters.kafka_topics import KafkaTopics
from moorage.adapters.layout import establish_layout
from moorage.adapters.ports import Bus, Store
from moorage.adapters.redis_server import RedisServer
from moorage.adapters.settings import Settings
from moorage.history.entries import read_entry
from moorage.messaging.protocol import (
    EVENTS,
    PROPOSALS,
    Announcement,
    Commit,
    Halt,
    Head,
    PoolMark,
)
from moorage.model.packed import unpacked
from moorage.model.rows import Rows, load_state
from moorage.model.teams import TEAM_PREFIX, Team
from moorage.model.vacancy import is_vacant
from moorage.recovery.archive import Archive, PoolCopy
from moorage.recovery.histories import attach_histories, copy_histories, restore_histories
from moorage.recovery.history import note
from moorage.recovery.replay import published_events
from moorage.validation.mirror import Mirror
from moorage.validation.publisher import Publisher
from moorage_schemas.commands.tokens import ACCESS_POOL

COPY_TRIES, SPARING_TRIES = 6, 3
BUSY = "Partition {} changed meanwhile. Stop the services, and run this again."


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
async def open_bus(
    settings: Settings, partitions: int, record_limits: Mapping[str, int] | None = None
) -> AsyncIterator[KafkaBus]:
    bus = KafkaBus(settings, partitions, record_limits)
    try:
        await bus.start()
        yield bus
    finally:
        await bus.close()


async def copy_partition(store: Store, partition: int) -> tuple[Head, dict[str, PoolCopy]]:
    """All its pools as of one commit.

    Commits wait for each read, so it reads pools one by one, and then together those that have
    changed meanwhile. Only if others keep joining those does it read all together.
    """
    pools: dict[str, PoolCopy] = {}
    read_at: dict[str, int] = {}
    busy: set[str] = set()
    for tries in range(COPY_TRIES):
        head = await store.head()
        outbox, marks = await store.outbox(head.published), await store.pools()
        stale = [name for name, mark in marks.items() if mark.link.number > read_at.get(name, -1)]
        if not stale:
            return head, _with_outbox(pools, outbox)
        busy.update(marks if tries >= SPARING_TRIES else read_at.keys() & stale)
        reads = [[name] for name in stale if name not in busy] + ([sorted(busy)] if busy else [])
        for names in reads:
            for name, (head, tables) in zip(names, await store.snapshots(names), strict=True):
                kept = {table: unpacked(rows) for table, rows in tables.items() if rows}
                pools[name] = PoolCopy(kept, [], partition)
                read_at[name] = max(head.number, marks[name].link.number)
        # `head` is that of the last read, so those pools may go on changing.
        outbox, marks = await store.outbox(head.published), await store.pools()
        others = marks.keys() - reads[-1]
        if all(marks[name].link.number <= read_at.get(name, -1) for name in others):
            return head, _with_outbox(pools, [each for each in outbox if each[0] <= head.number])
    raise Halt(f"Partition {partition} keeps getting new pools. Pause placement, and try again.")


def _with_outbox(pools: dict[str, PoolCopy], outbox: list[Announcement]) -> dict[str, PoolCopy]:
    for _, name, events in outbox:
        if numbered := [*dropwhile(lambda event: not read_entry(event).seq, events)]:
            pools[name].unpublished += numbered
    return pools


async def export(settings: Settings, with_history: bool = False) -> Archive:
    redis = RedisServer(settings)
    try:
        if (layout := await redis.layout()) is None:
            raise Halt("Redis holds no Moorage state. If it was lost, run `moorage recover`.")
        archive = Archive(topics=layout["topics"])
        for partition in range(layout["topics"][EVENTS]["partitions"]):
            store = redis.store(partition)
            # Read first, so that no pool's history is ahead of its rows.
            histories = await copy_histories(redis.history(partition)) if with_history else None
            archive.heads[partition], pools = await copy_partition(store, partition)
            if histories is not None:
                attach_histories(pools, histories, await store.outbox())
            archive.pools |= pools
        return archive
    finally:
        await redis.close()


async def restore(settings: Settings, pools: Mapping[str, PoolCopy]) -> None:
    """Add pools that this stack lacks. Every partition is checked before any is written."""
    async with (
        connected(settings) as (topics, redis),
        open_bus(
            settings, await establish_layout(topics, redis), await topics.record_limits()
        ) as bus,
    ):
        shared: defaultdict[int, dict[str, PoolCopy]] = defaultdict(dict)
        for name, pool in pools.items():
            shared[bus.partition_of(name)][name] = pool
        heads = {at: await _room_for(own, bus, redis.store(at), at) for at, own in shared.items()}
        if tokens := pools.get(ACCESS_POOL):
            await _require_no_records(_teams_in(tokens), topics, bus)
        for partition, old in heads.items():
            end = await bus.send(PROPOSALS, partition, [note(old.epoch + 1)])
            new = replace(old, epoch=old.epoch + 1, number=old.number + 1, proposals_offset=end)
            if not await redis.store(partition).commit(commit_of(old, {}, new, shared[partition])):
                raise Halt(BUSY.format(partition))
            await restore_histories(redis.history(partition), shared[partition])
            await _copy_to_kafka(bus, redis.store(partition), partition)


def _teams_in(tokens: PoolCopy) -> list[Team]:
    table = load_state(ACCESS_POOL, tokens.tables).tables.tokens
    return [Team(token.team) for token in table.values() if token.team]


async def _require_no_records(teams: list[Team], topics: KafkaTopics, bus: Bus) -> None:
    """Commands there would be carried out again, and events there would hide those to come."""
    names = [name for team in teams for name in (team.requests, team.events)]
    for name in sorted(await topics.describe(names)) if names else ():
        if await bus.end_offset(name, 0) > await bus.first_offset(name, 0):
            raise Halt(
                f"{name} has records from before this restore. Delete the topics that start with "
                f'"{TEAM_PREFIX}". The services make them again, and their ACLs still hold.'
            )


async def _copy_to_kafka(bus: Bus, store: Store, partition: int) -> None:
    """As validation would soon do. Until then, no topic has the restored rows."""
    publisher, mirror = Publisher(bus, store, partition), Mirror(bus, store, partition)
    mirror.restart(await publisher.catch_up(), publisher.end)
    await publisher.record()
    await mirror.write()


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


def commit_of(
    old: Head, stored: Mapping[str, PoolCopy], new: Head, pools: Mapping[str, PoolCopy]
) -> Commit:
    """What turns the stored pools into these."""
    rows = {name: _changes(stored.get(name, PoolCopy()), pool) for name, pool in pools.items()}
    marks = {
        name: PoolMark(pool.seq, new.link, _is_vacant(name, pool)) for name, pool in pools.items()
    }
    outbox = [
        Announcement(new.number, name, pool.unpublished)
        for name, pool in pools.items()
        if pool.unpublished and new.number > old.number  # or else Redis has them
    ]
    return Commit(old.link, new, marks, rows, outbox)


def _is_vacant(name: str, pool: PoolCopy) -> bool:
    is_large = pool.tables.get("nodes") or pool.tables.get("requests")
    return not is_large and is_vacant(load_state(name, pool.tables))


def _changes(old: PoolCopy, new: PoolCopy) -> Rows:
    rows: Rows = {}
    for table in old.tables.keys() | new.tables.keys():
        before, after = old.tables.get(table, {}), new.tables.get(table, {})
        keys = [key for key in before.keys() | after.keys() if before.get(key) != after.get(key)]
        if keys:
            rows[table] = {key.decode(): after.get(key) for key in keys}
    return rows
