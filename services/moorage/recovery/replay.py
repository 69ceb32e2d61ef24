"""Replays a partition's proposals through the validator, and holds them against its events."""

from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import orjson

from moorage.adapters.ports import Bus
from moorage.messaging.protocol import (
    EVENTS,
    PROPOSALS,
    Commit,
    Halt,
    Head,
    Proposal,
    Unreadable,
    join_parts,
    read_part,
)
from moorage.model.rows import copy_of
from moorage.recovery.archive import PoolCopy
from moorage.recovery.history import Entry, History, follows
from moorage.validation.events import untimed
from moorage.validation.partition import Ledger

Published = Mapping[str, Mapping[int, int]]
"""By pool and `seq`, the hash of each event."""


class Rebuilt(NamedTuple):
    head: Head
    pools: dict[str, PoolCopy]
    void_from: int
    """No proposal from this offset on counts."""


class _Disagreement(Exception):
    """This chain of proposals is not the one behind the published events."""


async def published_events(
    bus: Bus, partition: int, start: int, end: int
) -> AsyncIterator[tuple[str, int, bytes]]:
    async with aclosing(bus.scan(EVENTS, partition, start, end)) as records:
        async for record in records:
            try:
                fields = orjson.loads(text := record.value or b"")
            except orjson.JSONDecodeError:
                continue
            match fields:
                case {"pool": str(pool), "seq": int(seq)} if seq:
                    yield pool, seq, text


async def rebuild(bus: Bus, partition: int, base: Head, pools: dict[str, PoolCopy]) -> Rebuilt:
    """Bring a copy of a partition up to date, or halt. It writes nothing."""
    events_end = await bus.end_offset(EVENTS, partition)
    end = await bus.end_offset(PROPOSALS, partition)
    base = replace(base, proposals_offset=await _start_after(bus, partition, base, end))
    history, first = History(base), end
    scan = bus.scan(PROPOSALS, partition, max(0, base.proposals_offset - 1), end)
    async with aclosing(scan):
        async for record in scan:
            first = min(first, record.offset)
            history.add(record)
    # Without the events, nothing would show whether those proposals had been committed.
    if first > base.proposals_offset and (
        await bus.first_offset(EVENTS, partition) > base.events_offset
    ):
        raise Halt(
            f"Kafka has deleted offsets {base.proposals_offset} to {first - 1} of {PROPOSALS}."
        )
    published: defaultdict[str, dict[int, int]] = defaultdict(dict)
    async for pool, seq, text in published_events(bus, partition, base.events_offset, events_end):
        if published[pool].setdefault(seq, hash(text)) != hash(text):
            raise Halt(f"{EVENTS} has two different events {seq} of pool {pool!r}.")
    objections = []
    for void_from, chain in history.readings(end):
        replay = _Replay(base, deepcopy(pools), published)
        try:
            async with aclosing(_proposals(bus, partition, chain)) as proposals:
                async for proposal, offset in proposals:
                    if not replay.take(proposal, offset):
                        void_from = offset
                        break
            replay.finish()
        except _Disagreement as objection:
            objections.append(objection)
            continue
        head = replace(replay.ledger.head, events_offset=events_end)
        epoch = max(head.epoch, history.highest_epoch)
        return Rebuilt(replace(head, epoch=epoch), replay.pools, void_from)
    raise Halt(f"the proposals do not account for {EVENTS}: {objections[0]}.")


async def _start_after(bus: Bus, partition: int, base: Head, end: int) -> int:
    """Where the proposals after that head start: earlier than it says, if Kafka lost its own."""
    at = base.proposals_offset
    if at <= await bus.first_offset(PROPOSALS, partition):
        return at
    async with aclosing(bus.scan(PROPOSALS, partition, at - 1, min(at, end))) as records:
        async for record in records:
            if not follows(record, base):
                return at
    async with aclosing(bus.scan(PROPOSALS, partition, 0, end)) as records:
        async for record in records:
            if follows(record, base):
                return record.offset
    return end


async def _proposals(
    bus: Bus, partition: int, chain: list[Entry]
) -> AsyncGenerator[tuple[Proposal, int]]:
    if not chain:
        return
    wanted, parts = {offset for entry in chain for offset in entry.offsets}, []
    async with aclosing(bus.scan(PROPOSALS, partition, min(wanted), max(wanted) + 1)) as records:
        async for record in records:
            if record.offset in wanted:
                parts.append(read_part(record.key, record.value))
                if len(parts) == parts[0].total:
                    try:
                        proposal = join_parts(parts)
                    except Unreadable:
                        return
                    yield proposal, record.offset
                    parts = []


class _Replay:
    def __init__(self, base: Head, pools: dict[str, PoolCopy], published: Published) -> None:
        self.ledger, self.pools, self._published = Ledger(replace(base, epoch=0)), pools, published
        self._last = {pool: max(events) for pool, events in published.items()}

    def take(self, proposal: Proposal, offset: int) -> bool:
        """Commit it, unless a refusal has ended its epoch or the one before it is missing."""
        ledger, link = self.ledger, proposal.link
        if link.epoch < ledger.head.epoch or link.number != ledger.head.number + 1:
            return False
        ledger.head = replace(ledger.head, epoch=link.epoch)
        for name in ledger.missing(proposal.pools):
            if not ledger.load(name, copy_of(self.pools.get(name, PoolCopy()).tables)):
                raise Halt(f"The rows of pool {name!r} are damaged.")
        self._apply(ledger.judge([(proposal, offset)]))
        return True

    def finish(self) -> None:
        for name, last in self._last.items():
            pool = self.pools.get(name, PoolCopy())
            if last > pool.seq:
                raise _Disagreement(
                    f"event {last} of pool {name!r} was published, and they end at {pool.seq}"
                )
            del pool.unpublished[: max(0, len(pool.unpublished) - (pool.seq - last))]

    def _apply(self, commit: Commit) -> None:
        for name, tables in commit.rows.items():
            pool = self.pools.setdefault(name, PoolCopy())
            for table, rows in tables.items():
                stored = pool.tables.setdefault(table, {})
                for key, row in rows.items():
                    if row is None:
                        stored.pop(key.encode(), None)
                    else:
                        stored[key.encode()] = row
        for _, name, events in (each for each in commit.outbox if each.pool in commit.pools):
            pool, known = self.pools[name], self._published.get(name, {})
            for seq, event in enumerate(events, pool.seq - len(events) + 1):
                if seq in known and known[seq] not in (hash(event), hash(untimed(event))):
                    raise _Disagreement(f"event {seq} of pool {name!r} differs")
                if seq > self._last.get(name, 0):
                    pool.unpublished.append(event)
                else:
                    pool.unpublished.clear()
