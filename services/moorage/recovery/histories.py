"""Carries pools' histories between Redis and an export."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import inf

from moorage.adapters.redis_history import RedisHistory
from moorage.history.catalog import extended
from moorage.history.entries import read_entry
from moorage.history.segments import Mark, PoolHistory
from moorage.messaging.protocol import Announcement, Halt
from moorage.recovery.archive import PoolCopy


async def copy_histories(history: RedisHistory) -> dict[str, PoolHistory]:
    return {pool: await history.copy(pool) for pool in (await history.head()).marks}


def attach_histories(
    pools: Mapping[str, PoolCopy],
    histories: Mapping[str, PoolHistory],
    outbox: Iterable[Announcement],
) -> None:
    """History is a moment behind the rows, and the outbox has the events between."""
    latest: defaultdict[str, list[bytes]] = defaultdict(list)
    for _, name, events in outbox:
        latest[name] += events
    for name, pool in pools.items():
        history = histories.get(name, PoolHistory(Mark(), []))
        events = [each for each in latest[name] if read_entry(each).seq <= pool.seq]
        # Rather than leave a gap: `moorage recover` would find what belongs there in the topic.
        if events and read_entry(events[0]).seq <= history.mark.seq + 1:
            history = extended(name, history, events)
        pool.history = history if history.mark.seq else None


async def restore_histories(history: RedisHistory, pools: Mapping[str, PoolCopy]) -> None:
    """Of those that have none there. Validation cuts them to its own size once it runs."""
    head, catalog = await history.load(inf)
    for name, pool in pools.items():
        if pool.history:
            catalog.restore(name, pool.history)
    changes = catalog.take_changes(time.time())
    if changes.marks and not await history.write(head.turn, changes, head.offset):
        raise Halt("History changed meanwhile, and was not restored. Stop the services first.")
