"""The usage service: reports in, forecasts out. It reads from Redis only the rows that it needs."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import NamedTuple

from moorage.adapters.faust_agent import Inbox
from moorage.adapters.host_clock import HostClock
from moorage.adapters.ports import Bus, Store, Stuck, persist
from moorage.messaging.clock import ANCHOR_SECONDS, Clock
from moorage.messaging.envelopes import Sender, pack_commands, read_label, unpack_commands
from moorage.messaging.leader_epochs import is_after
from moorage.messaging.protocol import COMMANDS, USAGE, Record, Unreadable
from moorage.model import reports
from moorage.model.commands import Sample
from moorage.model.wire import Command
from moorage.usage.backlog import Backlog
from moorage.usage.seats import Seat, StoredSeats, rows_wanted
from moorage.usage.stream import Forecaster, Row, commands_of, live_time, samples_of

READ_SECONDS = 1.0
GATHER_SECONDS = 0.25
"""Reports that come within this time share their round trips, and their decision."""
BATCH_BYTES = 128 * 1024
CATCH_UP_SECONDS = 20.0
LOOK_SECONDS = 0.05

log = logging.getLogger(__name__)


class _Report(NamedTuple):
    command: Command
    samples: list[Sample]
    sender: Sender | None
    waited: float


class UsageWorker:
    """Serves one partition of the usage topic."""

    def __init__(self, bus: Bus, store_of: Callable[[int], Store], inbox: Inbox) -> None:
        self._bus, self._store_of, self._inbox = bus, store_of, inbox
        self._forecasters: dict[str, Forecaster] = {}
        self._clocks: dict[int, tuple[float, Clock]] = {}
        """By the partition of a pool: when its clock was read, and that clock."""
        self._host = HostClock()
        self._backlog = Backlog()

    async def run(self) -> None:
        while True:
            records = await self._read()
            for pool, batch in _by_pool(records, self._backlog).items():
                await persist(partial(self._take, pool, batch))
            if records:
                self._inbox.uncommitted = records[-1].offset + 1
            self._forget_idle()

    async def _read(self) -> list[Record]:
        clock, records, size = asyncio.get_running_loop().time, [], 0
        until = clock() + READ_SECONDS
        while size < BATCH_BYTES and (record := await self._inbox.take(until)):
            until = min(until, clock() + GATHER_SECONDS)
            records.append(record)
            size += len(record.value or b"")
        return records

    async def _take(self, pool: str, batch: list[_Report]) -> None:
        bus, partition = self._bus, self._bus.partition_of(pool)
        store, samples = self._store_of(partition), [s for each in batch for s in each.samples]
        try:
            is_behind = await _is_behind(store, batch)
            seats = await _seats(store, pool, samples)
            if is_behind and not all(seats):  # as when a file adopts members and reports on them
                await _catch_up(store, batch)
                seats = await _seats(store, pool, samples)
            clock = await self._clock(partition)
        except Stuck as why:  # placement says so too, and the other pools go on
            return log.debug("Skipped reports for pool %r: %s", pool, why)
        if not any(seats):
            return None
        forecaster = self._forecasters.setdefault(pool, Forecaster())
        rows: dict[str, Row] = {}
        lead, first = clock.leads.get(pool, 0), 0
        now = clock.now() + lead
        for command, own, _, waited in batch:
            at = live_time(command.at, now, lead)
            if at is None and waited:  # or old reports would pass for news after an outage
                at = now - waited
            rows |= forecaster.take(own, seats[first : first + len(own)], now, at, command.by)
            first += len(own)
        if rows:
            envelopes = [*pack_commands(commands_of(pool, rows), bus.part_bytes(COMMANDS))]
            await persist(partial(bus.send, COMMANDS, partition, envelopes))
        return None

    async def _clock(self, partition: int) -> Clock:
        """Placement's, by the anchor that it keeps."""
        read, clock = self._clocks.get(partition, (-inf, None))
        if clock is None or self._host.uptime() - read > ANCHOR_SECONDS:
            store = self._store_of(partition)
            anchor, reading = await store.anchor(), self._host.read(await store.time())
            clock = Clock(anchor, reading, self._host.uptime)
            self._clocks[partition] = reading.uptime, clock
        return clock

    def _forget_idle(self) -> None:
        for pool, forecaster in [*self._forecasters.items()]:
            _, clock = self._clocks[self._bus.partition_of(pool)]
            forecaster.tidy(clock.now() + clock.leads.get(pool, 0))
            if forecaster.is_empty:
                del self._forecasters[pool]


def _by_pool(records: Sequence[Record], backlog: Backlog) -> dict[str, list[_Report]]:
    found, now = defaultdict(list), time.time()
    for record in records:
        waited = backlog.waited(record.timestamp, now)  # Faust gives it in seconds
        try:
            commands, sender = unpack_commands(read_label(record.key), record.value)
            for each in commands:
                if each.kind == "usage" and reports.is_heard(each):
                    found[each.pool].append(_Report(each, samples_of(each), sender, waited))
        except (Unreadable, ValueError) as why:
            log.error("Skipped offset %d of %s: %s.", record.offset, USAGE, why)
    return found


async def _seats(store: Store, pool: str, samples: list[Sample]) -> list[Seat | None]:
    if not samples:
        return []
    try:
        stored = StoredSeats(*await store.rows(pool, rows_wanted(samples)))
        [nodes] = await store.rows(pool, {"nodes": stored.nodes}) if stored.nodes else [[]]
        return stored.on(nodes)
    except ValueError as error:
        raise Stuck(f"its rows cannot be read ({error})") from None


async def _is_behind(store: Store, batch: list[_Report]) -> bool:
    """Whether a command that was sent before one of these is not yet committed."""
    awaited = [(s.source, s.after) for _, _, s, _ in batch if s and s.after]
    head = await store.head() if awaited else None
    return bool(head and any(is_after(after, head.watermark(source)) for source, after in awaited))


async def _catch_up(store: Store, batch: list[_Report]) -> None:
    for _ in range(int(CATCH_UP_SECONDS / LOOK_SECONDS)):
        if not await _is_behind(store, batch):
            return
        await asyncio.sleep(LOOK_SECONDS)
