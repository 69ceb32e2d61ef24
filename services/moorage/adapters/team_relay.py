"""Copies one team's share of the events topic to its own, again if Kafka loses the copies."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from math import inf

from moorage.adapters.event_tail import EventTail, PartitionTail
from moorage.adapters.ports import Bus, Unavailable
from moorage.messaging.leader_epochs import Position
from moorage.messaging.protocol import EVENTS, Keyed
from moorage.messaging.team_records import Bookmark, Stretch
from moorage.model.principals import Principal
from moorage.model.teams import Team

SURE_SECONDS = 2.0
"""A broker that has answered cannot come back from a crash sooner than this."""
STRETCH_BYTES = 256 * 1024

Bookmarks = dict[tuple[str, int], Bookmark]
"""By topic and partition."""

log = logging.getLogger(__name__)


class Relay:
    """A bookmark moves only once all before it is written, so a successor can only repeat."""

    def __init__(
        self,
        bus: Bus,
        team: Team,
        reader: Principal,
        bookmarks: Bookmarks,
        require_token: Callable[[], Awaitable[None]],
    ) -> None:
        self._bus, self._topic, self._reader = bus, team.events, reader
        self._bookmarks, self._require_token = bookmarks, require_token
        self._sure_at = -inf

    async def run(self, tail: EventTail) -> None:
        while True:
            grown = tail.grown
            await self._check_written()
            for partition, latest in list(tail.partitions.items()):
                await self._copy(partition, latest)
            with suppress(TimeoutError):
                async with asyncio.timeout(SURE_SECONDS):
                    await grown.wait()

    async def _copy(self, partition: int, latest: PartitionTail) -> None:
        # An events topic that was made again has no offsets, and all that it holds is news.
        mark = self._bookmarks.setdefault((EVENTS, partition), Bookmark.at(Position(-1, 0)))
        epoch, (seen_epoch, offset) = latest.epochs.current, mark.reached
        if seen_epoch > epoch:  # the tail has yet to learn of that leader
            return
        if seen_epoch < epoch:
            offset = latest.epochs.intact_below(mark.reached)
            self._bookmarks[EVENTS, partition] = Bookmark(
                Position(epoch, offset), min(mark.began, offset)
            )
        while offset < latest.start:
            offset = await self._catch_up(partition, Position(epoch, offset), latest.start)
        if stretches := latest.after(offset):
            records = [r for each in stretches for r in each.share_of(self._reader, offset)]
            await self._write(partition, records, stretches[-1].end)

    async def _catch_up(self, partition: int, start: Position, end: int) -> int:
        """Copy what the tail no longer has."""
        if (first := await self._bus.first_offset(EVENTS, partition)) > start.offset:
            log.warning("Kafka deleted events before they were copied to %s.", self._topic)

        async def copy(until: int) -> None:
            if (await self._bus.end_of_log(EVENTS, partition)).leader_epoch != start.leader_epoch:
                raise Unavailable(f"{EVENTS}, partition {partition}, which has a new leader")
            await self._write(partition, Stretch(0, until, read).share_of(self._reader, 0), until)

        read: list[tuple[int, bytes | None]] = []
        size_bytes = 0
        async with aclosing(
            self._bus.scan(EVENTS, partition, max(first, start.offset), end)
        ) as scan:
            async for record in scan:
                read.append((record.offset, record.value))
                if (size_bytes := size_bytes + len(record.value or b"")) >= STRETCH_BYTES:
                    await copy(record.offset + 1)
                    read, size_bytes = [], 0
        await copy(end)
        return end

    async def _write(self, partition: int, records: list[Keyed], until: int) -> None:
        if records:
            await self._require_token()
            await self._check_written()
            written = self._bookmarks[self._topic, 0].reached
            end = written._replace(offset=await self._bus.send(self._topic, 0, records))
            if end.offset - len(records) < written.offset:
                raise self._start_again(end)
            self._bookmarks[self._topic, 0] = Bookmark.at(end)
        mark = self._bookmarks[EVENTS, partition]
        reached = mark.reached._replace(offset=until)
        self._bookmarks[EVENTS, partition] = mark._replace(reached=reached)

    async def _check_written(self) -> None:
        """Raise if the team's topic has lost its end. It asks the broker only so often."""
        if (now := asyncio.get_running_loop().time()) - self._sure_at < SURE_SECONDS:
            return
        end = await self._bus.end_of_log(self._topic, 0)
        if (mark := self._bookmarks.get((self._topic, 0))) is None:  # it was made again
            raise self._start_again(end)
        if end.leader_epoch != mark.reached.leader_epoch or end.offset < mark.reached.offset:
            epochs = await self._bus.leader_epochs(self._topic, 0)
            if epochs.intact_below(mark.reached) < mark.reached.offset:
                raise self._start_again(end)
        self._bookmarks[self._topic, 0], self._sure_at = Bookmark.at(end), now

    def _start_again(self, end: Position) -> Unavailable:
        """Which events the lost records were is not known, so all are copied again."""
        self._bookmarks |= {where: mark.rewound() for where, mark in self._bookmarks.items()}
        self._bookmarks[self._topic, 0] = Bookmark.at(end)
        return Unavailable(f"{self._topic}, which has lost records. Its events are copied again.")
