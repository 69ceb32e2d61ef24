"""Rebuilds a lost, rolled-back or damaged Redis from Kafka."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from moorage.adapters.kafka_topics import TOPICS
from moorage.adapters.layout import check_layout, establish_layout, topic_change
from moorage.adapters.log_watch import report
from moorage.adapters.ports import Bus, Store
from moorage.adapters.settings import Settings
from moorage.adapters.state_reading import read_state
from moorage.messaging.losses import Loss
from moorage.messaging.protocol import EVENTS, PROPOSALS, STATE, Halt, Head, PoolMark
from moorage.messaging.state_records import StateReader
from moorage.recovery.archive import Archive, PoolCopy
from moorage.recovery.histories import restore_histories
from moorage.recovery.history import note
from moorage.recovery.live import BUSY, commit_of, connected, copy_partition, open_bus
from moorage.recovery.recount import recount
from moorage.recovery.replay import Rebuilt, rebuild


class _Copy(NamedTuple):
    """A partition as of one commit."""

    name: str
    head: Head
    pools: dict[str, PoolCopy]


async def recover(settings: Settings, archive: Archive | None) -> list[str]:
    """Rebuild every partition, then write them. Return a line for each that changed."""
    async with connected(settings) as (topics, redis):
        found = await topics.describe()
        if missing := sorted(TOPICS.keys() - found.keys()):
            raise Halt(f"Kafka has no topic {missing[0]}. To start anew, use `moorage restore`.")
        if archive and (not archive.topics or topic_change(archive.topics, found)):
            raise Halt("That is not a whole export of this stack. Use `moorage restore` for it.")
        if await redis.layout():
            await check_layout(topics, redis)
        await topics.create_state(count := found[EVENTS]["partitions"])
        async with open_bus(settings, count) as bus:
            said = await recover_partitions(bus, [*map(redis.store, range(count))], archive)
        if archive:
            for partition in range(count):
                await restore_histories(redis.history(partition), archive.pools_in(partition))
        await establish_layout(topics, redis)
        return said


async def recover_partitions(bus: Bus, stores: list[Store], archive: Archive | None) -> list[str]:
    plans, said = [], []
    for partition, store in enumerate(stores):
        stored = _Copy("Redis", *await copy_partition(store, partition))
        bases = await _read_checkpoint(bus, partition)
        least = max(each.head.number for each in (stored, *bases))
        if archive:
            bases.insert(
                0, _Copy("the export", archive.heads[partition], archive.pools_in(partition))
            )
        marks = await store.pools()
        if marks and _is_whole(stored, marks):
            bases.append(stored)
        bases.append(_Copy("the start", Head(), {}))
        base, rebuilt = await _rebuild(bus, partition, bases, least, marks)
        if rebuilt.head.number:
            plans.append((partition, stored, base, rebuilt))
    for partition, stored, base, rebuilt in plans:
        await _write(bus, stores[partition], partition, stored, base, rebuilt)
        said.append(
            f"Partition {partition}: pools {len(rebuilt.pools)}, from {base.name}, "
            f"proposals replayed {rebuilt.head.number - base.head.number}."
        )
    return said


async def _read_checkpoint(bus: Bus, partition: int) -> list[_Copy]:
    state = await read_state(bus, partition, await bus.end_offset(STATE, partition), StateReader())
    if state.checkpoint is None:
        return []
    for (pool, table, key, _), piece in sorted(state.further_pieces.items()):
        if key in (rows := state.rows.get(pool, {}).get(table, {})):
            rows[key] += piece
    pools = {
        name: PoolCopy(
            {
                table: {key.encode(): row for key, row in rows.items()}
                for table, rows in tables.items()
                if rows
            }
        )
        for name, tables in state.rows.items()
    }
    return [_Copy(STATE, state.checkpoint.head, pools)]


def _is_whole(copy: _Copy, marks: Mapping[str, PoolMark]) -> bool:
    return all(
        pool.seq >= marks[name].seq and copy.head.number >= marks[name].link.number
        for name, pool in copy.pools.items()
    )


async def _rebuild(
    bus: Bus, partition: int, bases: list[_Copy], least: int, marks: Mapping[str, PoolMark]
) -> tuple[_Copy, Rebuilt]:
    """From the first base that is sound and leads to at least that commit and those marks."""
    objections = []
    for base in bases:
        try:
            rebuilt = await rebuild(bus, partition, base.head, base.pools)
            if rebuilt.head.number < least:
                raise Halt(f"it leads to commit {rebuilt.head.number}, and {least} was reached")
            for name, mark in marks.items():
                if rebuilt.pools.get(name, PoolCopy()).seq < mark.seq:
                    raise Halt(f"it does not lead to event {mark.seq} of pool {name!r}")
            for name, pool in rebuilt.pools.items():
                if (finding := recount(name, pool)[0]).level == "fault":
                    raise Halt(finding.text)
            return base, rebuilt
        except Halt as why:
            objections.append(f"From {base.name}: {str(why).rstrip('.')}.")
    raise Halt(
        f"Partition {partition} cannot be rebuilt. {' '.join(objections)} Nothing was changed. "
        "Stop any service that still runs, or give a later export."
    )


async def _write(
    bus: Bus, store: Store, partition: int, stored: _Copy, base: _Copy, rebuilt: Rebuilt
) -> None:
    old, (head, pools, void_from) = stored.head, rebuilt
    if (await store.head()).link != old.link:
        raise Halt(BUSY.format(partition))
    epoch = max(head.epoch, old.epoch) + 1
    end = await bus.send(PROPOSALS, partition, [note(epoch, void_from)])
    new = replace(head, epoch=epoch, proposals_offset=end)
    if not await store.commit(commit_of(old, stored.pools, new, pools)):
        raise Halt(BUSY.format(partition))
    if new.number > old.number:  # else Redis has the events, and validation sees to them
        await store.unpublish(old.number, head.events_offset)
        if (reached := base.head.events_offset) > head.events_offset:
            loss = Loss(EVENTS, partition, head.events_offset, reached, leaves_gap=True)
            await report(store, loss)
