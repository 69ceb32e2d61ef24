"""The request service: records in, envelopes of commands out, routed by pool."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from moorage import observe
from moorage.adapters.log_watch import LogWatch
from moorage.adapters.ports import Bus, Feed, Record, Store, Stuck, persist
from moorage.messaging.leader_epochs import UNKNOWN, Position
from moorage.messaging.protocol import COMMANDS, REQUESTS, Halt, Head
from moorage.request.forwarding import Forwarder

LOOK_SECONDS = 1.0
"""How often to see what has been answered."""

log = logging.getLogger(__name__)


async def forward(bus: Bus, store_of: Callable[[int], Store], feed: Feed) -> None:
    """Serve one partition of the requests topic."""
    worker = _RequestWorker(bus, store_of, feed)
    while True:
        why = await persist(worker.serve)
        log.info("Partition %d of %s is read again: %s.", feed.partition, REQUESTS, why)


class _RequestWorker:
    def __init__(self, bus: Bus, store_of: Callable[[int], Store], feed: Feed) -> None:
        self._bus, self._feed, self._store = bus, feed, store_of(feed.partition)
        self._targets = [*map(store_of, range(bus.partitions))]
        self._watch = LogWatch(bus, self._store, REQUESTS, feed.partition)
        self._answered: Position | None = None
        self._saved: Position | None = None

    async def serve(self) -> str:
        """Forward from the first command that has no answer. Return why that must be done anew."""
        feed, loop = self._feed, asyncio.get_running_loop()
        forwarder, looked = await self._resume(), loop.time()
        while True:
            records = await feed.read(LOOK_SECONDS)
            if records and self._answered is None:  # where the group had got to
                epoch = max(feed.leader_epoch, self._watch.epochs.current)
                self._answered = Position(epoch, records[0].offset)
            if await self._watch.has_changed(feed.leader_epoch):
                return "it has a new leader"
            if records:
                expected = forwarder.next_offset
                if expected is not None and records[0].offset > expected:
                    await self._watch.kept_from(expected)
                await self._send(forwarder, records)
            if loop.time() - looked >= LOOK_SECONDS:
                if await self._follow_answers(forwarder):
                    return f"{COMMANDS} has lost some of its commands"
                looked = loop.time()

    async def _resume(self) -> Forwarder:
        bus, watch, source = self._bus, self._watch, self._feed.partition
        # Read before the log, so that none of these can lie beyond it unless it has lost records.
        seen = self._answered
        with suppress(Stuck):  # the next save replaces it
            seen = seen or await self._store.forwarded()
        heads = [await self._head(target) for target in range(bus.partitions)]
        await watch.renew()
        for epoch, offset in (head.watermark(source) for head in heads if head):
            if await watch.intact_below(Position(epoch, offset + 1)) <= offset and epoch == UNKNOWN:
                raise Halt(
                    f"Partition {source} of {REQUESTS} has lost records that an earlier version "
                    "answered, so new ones would pass for repeats. Export, delete the topics and "
                    "the keys, and restore."
                )
        forwarder = Forwarder(source, watch.epochs, bus.partition_of, bus.part_bytes(COMMANDS))
        if seen:
            forwarder.next_offset = await watch.kept_from(await watch.intact_below(seen))
            await self._feed.seek(forwarder.next_offset)
        elif all(heads):  # the consumer group has the place, and would pass over a gap in silence
            await watch.kept_from(max(head.watermark(source) for head in heads if head).offset + 1)
        return forwarder

    async def _send(self, forwarder: Forwarder, records: Sequence[Record]) -> None:
        """A batch is on the broker before the next is sent, or that one would be turned away."""
        since = min((each.timestamp for each in records if each.timestamp > 0), default=None)
        async with asyncio.TaskGroup() as sends:
            for target, envelopes in forwarder.route(records).items():
                send = partial(self._bus.send, COMMANDS, target, envelopes, since)
                sends.create_task(persist(send))
        observe.note_commands(len(records))

    async def _follow_answers(self, forwarder: Forwarder) -> bool:
        """Save how far all is answered. Return whether a command was lost on its way."""
        is_lost = False
        for target in list(forwarder.unanswered):
            if (head := await self._head(target)) and forwarder.note_head(target, head):
                end = await self._bus.end_of_log(COMMANDS, target)
                is_lost |= forwarder.was_lost(target, head, end)
        answered = self._answered = forwarder.answered or self._answered
        if answered and answered != self._saved:
            await self._store.save_forwarded(answered)
            self._saved = answered
            self._feed.done(answered.offset)
        return is_lost

    async def _head(self, target: int) -> Head | None:
        with suppress(Stuck):  # its own workers say so, and the other partitions go on
            return await self._targets[target].head()
        return None
