"""The bus, on Kafka."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import (
    InvalidTimestampError,
    MessageSizeTooLargeError,
    RecordListTooLargeError,
)
from aiokafka.partitioner import murmur2

from moorage.adapters.kafka_calls import end_of_epoch, end_of_log
from moorage.adapters.kafka_connection import (
    NO_TIMESTAMP,
    RECORDS_A_READ,
    client_options,
    connect,
    new_consumer,
    reaching,
    take_leave,
)
from moorage.adapters.kafka_internals import NO_CODEC, ZSTD, BatchBuilder, Producer, check_fetching
from moorage.adapters.ports import SINCE_HEADER, Stuck, Unavailable
from moorage.adapters.settings import Settings
from moorage.messaging.leader_epochs import LeaderEpochs, Position
from moorage.messaging.protocol import PART_BYTES, STATE, Record

USUAL_RECORD_LIMIT = 1_000_000
"""Just under Kafka's default."""
SEND_SECONDS = 30
"""The producer itself would try for ever, and say nothing."""
COMPRESSED_ABOVE = 32 * 1024
SCAN_WAIT_MS = 50
"""A scan's last fetch finds nothing, and the next scan's first waits behind it."""
IDLE_SCANNER_SECONDS = 5.0
"""A consumer with nothing to read holds connections, and keeps asking for metadata."""

Records = Sequence[tuple[bytes, bytes | None]]


@lru_cache(maxsize=1 << 14)
def partition_for(key: bytes, partitions: int) -> int:
    """As Kafka's own partitioner has it. Its hash is slow in Python."""
    return (int(murmur2(key)) & 0x7FFFFFFF) % partitions


class KafkaBus:
    def __init__(
        self,
        settings: Settings,
        partitions: int,
        record_limits: Mapping[str, int] | None = None,
        usage_partitions: int = 1,
    ) -> None:
        """`record_limits` has each topic's `max.message.bytes`. Left out, Kafka's default."""
        self._settings, self._record_limits = settings, record_limits or {}
        self.partitions, self._usage_partitions = partitions, usage_partitions
        self._producers = _Producers(settings)
        self._offsets = new_consumer(settings)
        self._scanners = _Scanners(settings)
        self._timestamp: int | None = None
        """None is this host's time."""

    async def start(self) -> None:
        with reaching(self._settings):
            async with self._producers.borrow():
                await self._offsets.start()

    async def close(self) -> None:
        await asyncio.gather(
            self._producers.close(), self._scanners.close(), take_leave(self._offsets.stop())
        )

    def partition_of(self, pool: str) -> int:
        return partition_for(pool.encode(), self.partitions)

    def usage_partition_of(self, pool: str) -> int:
        return partition_for(pool.encode(), self._usage_partitions)

    def part_bytes(self, topic: str) -> int:
        return min(PART_BYTES, self._most_bytes(topic))

    async def send(
        self, topic: str, partition: int, records: Records, since: int | None = None
    ) -> int:
        end, headers = 0, [(SINCE_HEADER, b"%d" % since)] if since else []
        where = f"{topic}, partition {partition},"
        batches = record_batches(
            records, self._codec(topic, records), self.part_bytes(topic), headers, self._timestamp
        )
        with reaching(self._settings):
            try:
                async with self._producers.borrow() as producer:
                    # One batch at a time, so that none can arrive after one that failed.
                    for batch in batches:
                        async with asyncio.timeout(SEND_SECONDS):
                            receipt = await producer.send_batch(batch, topic, partition=partition)
                            end = (await receipt).offset + batch.record_count()
            except (MessageSizeTooLargeError, RecordListTooLargeError) as error:
                raise Stuck(f"{where} refused a record. Raise its max.message.bytes.") from error
            except InvalidTimestampError as error:
                self._timestamp = NO_TIMESTAMP
                raise Unavailable(f"{where} which finds this host's clock far off") from error
        return end

    async def end_offset(self, topic: str, partition: int) -> int:
        return (await self.end_of_log(topic, partition)).offset

    async def end_of_log(self, topic: str, partition: int) -> Position:
        with reaching(self._settings):
            return await end_of_log(self._offsets, TopicPartition(topic, partition))

    async def first_offset(self, topic: str, partition: int) -> int:
        where = TopicPartition(topic, partition)
        with reaching(self._settings):
            return int((await self._offsets.beginning_offsets([where]))[where])

    async def leader_epochs(self, topic: str, partition: int) -> LeaderEpochs:
        where = TopicPartition(topic, partition)
        epoch, end = await self.end_of_log(topic, partition)
        first, starts = await self.first_offset(topic, partition), list[Position]()
        with reaching(self._settings):
            while epoch >= 0 and (not starts or starts[0].offset > first):
                earlier, start = (
                    await end_of_epoch(self._offsets, where, epoch - 1) if epoch else (-1, 0)
                )
                starts.insert(0, Position(epoch, max(start, 0)))
                epoch = earlier
        if starts and starts[-1][0] != (await self.end_of_log(topic, partition)).leader_epoch:
            raise Unavailable(f"{topic}, partition {partition}, which is changing its leader")
        return LeaderEpochs(tuple(starts), end)

    async def count_after(self, topic: str, offsets: Mapping[int, int]) -> int:
        """How many records the topic has from those offsets on, by partition."""
        starts = {TopicPartition(topic, partition): at for partition, at in offsets.items()}
        with reaching(self._settings):
            firsts = await self._offsets.beginning_offsets(list(starts))
            ends = await self._offsets.end_offsets(list(starts))
        return sum(max(0, ends[where] - max(at, firsts[where])) for where, at in starts.items())

    async def scan(
        self, topic: str, partition: int, start: int, end: int
    ) -> AsyncGenerator[Record]:
        if start >= end:
            return
        where = TopicPartition(topic, partition)
        with reaching(self._settings):
            async with self._scanners.borrow() as consumer:
                consumer.assign([where])
                consumer.seek(where, start)
                while await consumer.position(where) < end:
                    most = RECORDS_A_READ.get(topic)
                    fetched = await consumer.getmany(timeout_ms=500, max_records=most)
                    check_fetching(consumer)
                    if not fetched and await self.end_offset(topic, partition) < end:
                        raise Unavailable(f"{topic}, partition {partition}, which has shrunk")
                    for record in fetched.get(where, ()):
                        if record.offset < end:
                            yield record

    def _most_bytes(self, topic: str) -> int:
        # The rest is for the key, the headers and the batch around them.
        return self._record_limits.get(topic, USUAL_RECORD_LIMIT) * 3 // 4

    def _codec(self, topic: str, records: Records) -> int:
        """Events stay plain, so that any consumer can read them, unless the topic would refuse."""
        if topic == STATE:
            return ZSTD
        plain = self._most_bytes(topic) if topic.endswith(".events") else COMPRESSED_ABOVE
        return ZSTD if any(value and len(value) > plain for _, value in records) else NO_CODEC


class _Scanners:
    """Keeps the consumer of the last scan that ended well, since a standby scans each second."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._idle: tuple[Any, asyncio.TimerHandle] | None = None
        self._stopping: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Any]:
        idle, is_kept = self._take_idle(), False
        consumer = idle or new_consumer(self._settings, fetch_max_wait_ms=SCAN_WAIT_MS)
        try:
            if not idle:
                await consumer.start()
            yield consumer
            if not self._idle:
                consumer.unsubscribe()
                timer = asyncio.get_running_loop().call_later(IDLE_SCANNER_SECONDS, self._stop_idle)
                self._idle, is_kept = (consumer, timer), True
        finally:
            if not is_kept:
                await take_leave(consumer.stop())

    async def close(self) -> None:
        self._stop_idle()
        await asyncio.gather(*self._stopping)

    def _take_idle(self) -> Any:
        if not self._idle:
            return None
        (consumer, timer), self._idle = self._idle, None
        timer.cancel()
        return consumer

    def _stop_idle(self) -> None:
        if consumer := self._take_idle():
            self._stopping.add(task := asyncio.create_task(take_leave(consumer.stop())))
            task.add_done_callback(self._stopping.discard)


class _Producers:
    """Replaces the producer when a send fails: the broker would refuse its later numbers."""

    def __init__(self, settings: Settings) -> None:
        self._access = settings.kafka
        self._current: Any = None
        self._borrowers: Counter[Any] = Counter()
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Any]:
        producer = self._current or await self._open()
        self._borrowers[producer] += 1
        try:
            yield producer
        except Exception:
            if self._current is producer:
                self._current = None
            raise
        finally:
            self._borrowers[producer] -= 1
            if producer is not self._current and not self._borrowers[producer]:
                del self._borrowers[producer]
                await take_leave(producer.stop())

    async def close(self) -> None:
        await take_leave(asyncio.gather(*(producer.stop() for producer in self._borrowers)))

    async def _open(self) -> Any:
        async with self._turn:
            if self._current is None:
                producer = Producer(
                    **client_options(self._access),
                    enable_idempotence=True,
                    max_batch_size=PART_BYTES,
                )
                try:
                    await connect(self._access, producer.start())
                except BaseException:
                    await take_leave(producer.stop())
                    raise
                self._current = producer
            return self._current


def record_batches(
    records: Records,
    codec: int,
    batch_bytes: int,
    headers: list[tuple[str, bytes]],
    timestamp: int | None,
) -> Iterator[Any]:
    batch = BatchBuilder(batch_bytes, codec)
    for key, value in records:
        if batch.append(key=key, value=value, timestamp=timestamp, headers=headers) is None:
            yield batch
            batch = BatchBuilder(batch_bytes, codec)
            # The first always fits.
            batch.append(key=key, value=value, timestamp=timestamp, headers=headers)
    if batch.record_count():
        yield batch
