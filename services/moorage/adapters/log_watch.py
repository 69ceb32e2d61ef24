"""Notices when a partition's log has been led anew, and so may have lost its end."""

import asyncio
import logging
from contextlib import suppress
from math import inf

from moorage.adapters.ports import Bus, Store, Stuck
from moorage.messaging.leader_epochs import LeaderEpochs, Position
from moorage.messaging.losses import Loss
from moorage.messaging.protocol import Halt

LOOK_SECONDS = 5.0

log = logging.getLogger(__name__)


async def report(store: Store, loss: Loss) -> None:
    """Log it once, and keep it for the doctor."""
    is_news = True
    with suppress(Stuck):  # the doctor's note is no reason to stop
        is_news = await store.note_loss(loss)
    if is_news:
        log.log(logging.WARNING if loss.is_mended else logging.ERROR, "%s", loss)


class LogWatch:
    def __init__(self, bus: Bus, store: Store, topic: str, partition: int) -> None:
        self._bus, self._store, self._topic, self._partition = bus, store, topic, partition
        self.epochs = LeaderEpochs((), 0)
        self._seen: Position | None = None
        """The end of the log at the last look."""
        self._looked = -inf

    async def renew(self) -> None:
        self._looked = asyncio.get_running_loop().time()
        self.epochs = await self._bus.leader_epochs(self._topic, self._partition)
        if self._seen:
            await self.intact_below(self._seen)
        self._seen = Position(self.epochs.current, self.epochs.end)

    async def has_changed(self, fetched_epoch: int = -1) -> bool:
        """Whether to `renew`, and find one's place again. It seldom asks the broker."""
        if fetched_epoch > self.epochs.current:
            return True
        if (now := asyncio.get_running_loop().time()) - self._looked < LOOK_SECONDS:
            return False
        end = await self._bus.end_of_log(self._topic, self._partition)
        if end.leader_epoch != self.epochs.current or end.offset < self.epochs.end:
            return True
        self._seen, self._looked = end, now
        return False

    async def intact_below(self, seen: Position) -> int:
        """Up to where the log is still as it was when that position was reached."""
        if self.epochs.went_back(seen):
            raise Halt(
                f"Partition {self._partition} of {self._topic} is older than Redis remembers it, "
                "as after a broker's disk was restored. Export, delete the topics and the keys, "
                "and restore."
            )
        if (intact := self.epochs.intact_below(seen)) < seen.offset:
            await report(self._store, Loss(self._topic, self._partition, intact, seen.offset))
        return intact

    async def kept_from(self, offset: int) -> int:
        """That offset, or the first after it that retention has left."""
        if (first := await self._bus.first_offset(self._topic, self._partition)) > offset:
            await report(self._store, Loss(self._topic, self._partition, offset, first, True))
        return max(first, offset)
