"""The request service: records in, envelopes of commands out, routed by pool."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial

from moorage import observe
from moorage.adapters.log_watch import LogWatch
from moorage.adapters.ports import Bus, Feed, Store, Stuck, Unavailable, persist
from moorage.messaging.leader_epochs import UNKNOWN, Position
from moorage.messaging.protocol import COMMANDS, REQUESTS, USAGE, Halt, Head, Keyed, Record
from moorage.model.principals import Principal
from moorage.request.forwarding import Forwarder

LOOK_SECONDS = 1.0
"""How often to see what has been answered."""
HEAD_SECONDS = 0.5
SEND_SECONDS = 3.0
"""How long one partition of the commands topic may hold up the others."""
TEAM_COMMANDS = 1000
TEAM_BYTES = 2**20
TURN_SECONDS = 0.02
UNSENT_REPORT_BYTES = 32 * 2**20

log = logging.getLogger(__name__)


async def forward(bus: Bus, store_of: Callable[[int], Store], feed: Feed) -> None:
    """Serve one partition of the requests topic."""
    await _RequestWorker(bus, store_of, feed, REQUESTS, feed.partition).run()


async def forward_team(
    store_of: Callable[[int], Store], bus: Bus, feed: Feed, topic: str, source: int, team: Principal
) -> None:
    """Serve a team's requests topic."""
    await _TeamWorker(bus, store_of, feed, topic, source, team).run()


class _Reports:
    """Sends to the usage topic in the background. No command waits for a report, or fails by it."""

    def __init__(self, bus: Bus) -> None:
        self._bus, self._bytes = bus, 0
        self._unsent: dict[int, list[Keyed]] = {}
        self._sending: asyncio.Task[None] | None = None

    def offer(self, reports: Iterable[tuple[str, Keyed]]) -> None:
        for pool, record in reports:
            if self._bytes < UNSENT_REPORT_BYTES:
                self._bytes += len(record[1])
                self._unsent.setdefault(self._bus.usage_partition_of(pool), []).append(record)
        if self._sending and self._sending.done():
            self._sending.result()
            self._sending = None
        self._sending = self._sending or asyncio.create_task(self._send())

    def close(self) -> None:
        if self._sending:
            self._sending.cancel()

    async def _send(self) -> None:
        while self._unsent:
            records = self._unsent.pop(partition := next(iter(self._unsent)))
            self._bytes -= sum(len(value) for _, value in records)
            try:
                await self._bus.send(USAGE, partition, records)
            except Unavailable as why:
                log.warning("Dropped %d usage reports: %s", len(records), why)
                await asyncio.sleep(SEND_SECONDS)


class _RequestWorker:
    def __init__(
        self,
        bus: Bus,
        store_of: Callable[[int], Store],
        feed: Feed,
        topic: str,
        source: int,
        team: Principal | None = None,
    ) -> None:
        self._topic, self._source, self._team = topic, source, team
        self._bus, self._feed, self._store = bus, feed, store_of(feed.partition)
        self._targets = [*map(store_of, range(bus.partitions))]
        self._watch = LogWatch(bus, self._store, topic, feed.partition)
        self._reports = _Reports(bus)
        self._answered: Position | None = None
        self._saved: Position | None = None
        self._late: dict[int, asyncio.Task[int]] = {}
        """The sends that have yet to end, by partition."""
        self._left_out: set[int] = set()
        """Those of their partitions for which more has come. It is read again afterwards."""

    async def run(self) -> None:
        where = f"Partition {self._feed.partition} of {self._topic}"
        with closing(self._reports):
            while True:
                log.info("%s is read again: %s.", where, await persist(self.serve))

    async def serve(self) -> str:
        """Forward from the first command that has no answer. Return why that must be done anew."""
        forwarder = await self._resume()
        try:
            return await self._forward(forwarder)
        finally:
            for sending in self._late.values():
                sending.cancel()
            self._late, self._left_out = {}, set()

    async def _forward(self, forwarder: Forwarder) -> str:
        feed, loop = self._feed, asyncio.get_running_loop()
        looked = loop.time()
        while True:
            records = await self._read(forwarder)
            # A transaction's marker takes an offset too, and is never delivered.
            reached = records[0].offset if records else await feed.position()
            if await self._watch.has_changed(feed.leader_epoch):
                return "it has a new leader"
            if reached > forwarder.next_offset:
                await self._watch.kept_from(forwarder.next_offset)
                forwarder.next_offset = reached
            for target in [target for target, sending in self._late.items() if sending.done()]:
                self._late.pop(target).result()
                if target in self._left_out:
                    return f"partition {target} of {COMMANDS} takes records again"
            if records:
                await self._send(forwarder, records)
            if loop.time() - looked >= LOOK_SECONDS:
                if await self._follow_answers(forwarder):
                    return f"{COMMANDS} has lost some of its commands"
                looked = loop.time()

    async def _read(self, forwarder: Forwarder) -> Sequence[Record]:
        return await self._feed.read(LOOK_SECONDS)

    async def _last_saved(self) -> Position | None:
        return await self._store.forwarded()

    async def _save(self, answered: Position) -> None:
        await self._store.save_forwarded(answered)

    async def _resume(self) -> Forwarder:
        bus, watch, source = self._bus, self._watch, self._source
        # Read before the log, so that none of these can lie beyond it unless it has lost records.
        seen = self._answered
        with suppress(Stuck):  # the next save replaces it
            seen = seen or await self._last_saved()
        heads = await self._heads(range(bus.partitions))
        watermarks = [head.watermark(source) for head in heads.values()]
        start = await self._feed.position() if seen is None else seen.offset
        await watch.renew()
        for epoch, offset in watermarks:
            if await watch.intact_below(Position(epoch, offset + 1)) <= offset and epoch == UNKNOWN:
                raise Halt(
                    f"Partition {source} of {REQUESTS} has lost records that an earlier version "
                    "answered, so new ones would pass for repeats. Export, delete the topics and "
                    "the keys, and restore."
                )
        if seen:
            start = await watch.intact_below(seen)
        elif (last := max(watermarks, default=None)) and last.offset >= 0:
            # The group's offset may be of records that are lost, or ahead of a recovered Redis.
            start = min(start, await watch.intact_below(last._replace(offset=last.offset + 1)))
        start = await watch.kept_from(min(start, watch.epochs.end))
        self._answered = Position(watch.epochs.current, start)
        await self._feed.seek(start)
        part_bytes = bus.part_bytes(COMMANDS)
        return Forwarder(source, start, watch.epochs, bus.partition_of, part_bytes, self._team)

    async def _send(self, forwarder: Forwarder, records: Sequence[Record]) -> None:
        """A batch is on the broker before the next is sent, or that one would be turned away."""
        since = min((each.timestamp for each in records if each.timestamp > 0), default=None)
        started = {}
        for target, envelopes in forwarder.route(records).items():
            if target in self._late:
                self._left_out.add(target)
            else:
                send = partial(self._bus.send, COMMANDS, target, envelopes, since)
                started[target] = self._late[target] = asyncio.create_task(persist(send))
        if forwarder.reports:
            self._reports.offer(forwarder.reports)
            forwarder.reports = []
        if started:
            await asyncio.wait(started.values(), timeout=SEND_SECONDS)
        for target, sending in started.items():
            if sending.done():
                self._late.pop(target).result()
        observe.note_commands(len(records))

    async def _follow_answers(self, forwarder: Forwarder) -> bool:
        """Save how far all is answered. Return whether a command was lost on its way."""
        is_lost = False
        targets = [target for target in forwarder.unanswered if target not in self._late]
        for target, head in (await self._heads(targets, HEAD_SECONDS)).items():
            if forwarder.note_head(target, head):
                with suppress(Unavailable, TimeoutError):
                    async with asyncio.timeout(HEAD_SECONDS):
                        end = await self._bus.end_of_log(COMMANDS, target)
                    is_lost |= forwarder.was_lost(target, head, end)
        answered = self._answered = forwarder.answered
        if answered != self._saved:
            await self._save(answered)
            self._saved = answered
            self._feed.done(answered.offset)
        return is_lost

    async def _heads(self, targets: Iterable[int], seconds: float | None = None) -> dict[int, Head]:
        """Those that can be read. The workers of any other say why, and the rest go on."""
        heads = {}

        async def read(target: int) -> None:
            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(seconds):
                    heads[target] = await self._targets[target].head()

        await asyncio.gather(*map(read, targets))
        return heads


class _TeamWorker(_RequestWorker):
    """A team has only so much under way, so its backlog stays in its own topic."""

    _commands = _size_bytes = 0

    async def _read(self, forwarder: Forwarder) -> Sequence[Record]:
        if self._commands >= TEAM_COMMANDS or self._size_bytes >= TEAM_BYTES:
            await asyncio.sleep(TURN_SECONDS)
            for target, head in (await self._heads(forwarder.unanswered, HEAD_SECONDS)).items():
                forwarder.note_head(target, head)
            if forwarder.unanswered:
                return ()
            self._commands = self._size_bytes = 0
        records = await super()._read(forwarder)
        self._commands += len(records)
        self._size_bytes += sum(len(each.value or b"") for each in records)
        return records

    async def _last_saved(self) -> None:
        """Its feed starts at what is answered, and the watermarks tell of any loss."""

    async def _save(self, answered: Position) -> None:
        pass
