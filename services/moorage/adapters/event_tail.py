"""Reads the events topic once for all teams, and keeps the latest of it in memory."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial

from aiokafka import TopicPartition

from moorage.adapters.kafka_connection import new_consumer, reaching, take_leave
from moorage.adapters.kafka_group import KafkaFeed
from moorage.adapters.kafka_internals import check_fetching, watch_leader_epochs
from moorage.adapters.log_watch import LOOK_SECONDS
from moorage.adapters.ports import Bus, persist
from moorage.adapters.settings import Settings
from moorage.messaging.leader_epochs import LeaderEpochs
from moorage.messaging.protocol import EVENTS
from moorage.messaging.team_records import Stretch

KEPT_BYTES = 2**20
KEPT_STRETCHES = 256
"""Of each partition. A team that is further behind reads from Kafka by itself."""


class PartitionTail:
    """Good for one leader epoch."""

    def __init__(self, epochs: LeaderEpochs) -> None:
        self.epochs, self.end = epochs, epochs.end
        self._stretches: deque[Stretch] = deque()
        self._size_bytes = 0

    @property
    def start(self) -> int:
        return self._stretches[0].start if self._stretches else self.end

    def add(self, stretch: Stretch) -> None:
        kept, self.end = self._stretches, stretch.end
        while kept and (self._size_bytes > KEPT_BYTES or len(kept) >= KEPT_STRETCHES):
            self._size_bytes -= kept.popleft().size_bytes
        kept.append(stretch)
        self._size_bytes += stretch.size_bytes

    def after(self, offset: int) -> list[Stretch]:
        found = []
        for stretch in reversed(self._stretches):
            if stretch.end <= offset:
                break
            found.append(stretch)
        return found[::-1]


class EventTail:
    def __init__(self, settings: Settings, bus: Bus) -> None:
        self._settings, self._bus = settings, bus
        self.partitions: dict[int, PartitionTail] = {}
        self.grown = asyncio.Event()
        """Set at the next change, and then replaced."""

    async def run(self) -> None:
        consumer = new_consumer(self._settings, fetch_max_wait_ms=100)
        every = [TopicPartition(EVENTS, n) for n in range(self._bus.partitions)]
        feeds = {where: KafkaFeed(self._settings, consumer, where) for where in every}
        watch_leader_epochs(consumer, lambda where, epoch: feeds[where].note_leader_epoch(epoch))
        following: list[asyncio.Task[None]] = []
        try:
            with reaching(self._settings):
                await consumer.start()
                consumer.assign(every)
                consumer.pause(*every)  # or it would fetch from the start meanwhile
                for where, feed in feeds.items():
                    follow = partial(self._follow, feed, partial(consumer.resume, where))
                    following.append(asyncio.create_task(persist(follow)))
                while not (ended := (await asyncio.wait(following, timeout=1))[0]):
                    check_fetching(consumer)
                ended.pop().result()
        finally:
            self.partitions.clear()
            for task in following:
                task.cancel()
            await asyncio.gather(*following, return_exceptions=True)
            await take_leave(consumer.stop())

    async def _follow(self, feed: KafkaFeed, resume: Callable[[], None]) -> None:
        while True:
            tail = PartitionTail(await self._bus.leader_epochs(EVENTS, feed.partition))
            self.partitions[feed.partition] = tail
            await feed.seek(tail.end)
            resume()
            self._wake()
            await self._follow_epoch(feed, tail)

    async def _follow_epoch(self, feed: KafkaFeed, tail: PartitionTail) -> None:
        epoch = tail.epochs.current
        while True:
            if not (records := await feed.read(LOOK_SECONDS)):
                if (await self._bus.end_of_log(EVENTS, feed.partition)).leader_epoch != epoch:
                    return
            elif feed.leader_epoch > epoch or records[0].offset < tail.end:
                return
            else:
                values = ((record.offset, record.value) for record in records)
                tail.add(Stretch(tail.end, records[-1].offset + 1, values))
                self._wake()

    def _wake(self) -> None:
        self.grown.set()
        self.grown = asyncio.Event()
