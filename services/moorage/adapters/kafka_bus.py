"""The bus, on Kafka."""

import asyncio
from collections.abc import (
    AsyncGenerator,
    Iterator,
    Mapping,
    Sequence,
)
from functools import lru_cache
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.partitioner import murmur2
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.default_records import DefaultRecordBatch

from moorage.adapters.kafka_connection import (
    RECORDS_A_READ,
    connect,
    new_consumer,
    reaching,
    take_leave,
)
from moorage.adapters.ports import SINCE_HEADER, Record
from moorage.adapters.settings import Settings
from moorage.messaging.protocol import EVENTS, Keyed

BATCH_BYTES = 512 * 1024
COMPRESSED_ABOVE = 32 * 1024


@lru_cache(maxsize=1 << 14)
def partition_for(key: bytes, partitions: int) -> int:
    """As Kafka's own partitioner has it. Its hash is slow in Python."""
    return (int(murmur2(key)) & 0x7FFFFFFF) % partitions


class KafkaBus:
    def __init__(
        self, settings: Settings, partitions: int, record_limits: Mapping[str, int] | None = None
    ) -> None:
        """`record_limits` has each topic's `max.message.bytes`. Left out, Kafka's default."""
        self._settings, self._record_limits = settings, record_limits or {}
        self._partitions = partitions
        self._producer = AIOKafkaProducer(
            **settings.kafka.options(),
            client_id="moorage",
            enable_idempotence=True,
            max_batch_size=BATCH_BYTES,
        )
        self._offsets = new_consumer(self._settings)

    async def start(self) -> None:
        with reaching(self._settings):
            await connect(self._settings.kafka, self._producer.start())
            await self._offsets.start()

    async def close(self) -> None:
        await take_leave(asyncio.gather(self._producer.stop(), self._offsets.stop()))

    def partition_of(self, pool: str) -> int:
        return partition_for(pool.encode(), self._partitions)

    async def send(
        self, topic: str, partition: int, records: Sequence[Keyed], since: int | None = None
    ) -> int:
        end, headers = 0, [(SINCE_HEADER, b"%d" % since)] if since else []
        with reaching(self._settings):
            # One batch at a time, so that none can arrive after one that failed.
            for batch in _batches(records, headers, _codec(topic, records)):
                receipt = await self._producer.send_batch(batch, topic, partition=partition)
                end = (await receipt).offset + batch.record_count()
        return end

    async def end_offset(self, topic: str, partition: int) -> int:
        where = TopicPartition(topic, partition)
        with reaching(self._settings):
            return int((await self._offsets.end_offsets([where]))[where])

    async def first_offset(self, topic: str, partition: int) -> int:
        where = TopicPartition(topic, partition)
        with reaching(self._settings):
            return int((await self._offsets.beginning_offsets([where]))[where])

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
        where, consumer = TopicPartition(topic, partition), new_consumer(self._settings)
        try:
            with reaching(self._settings):
                await consumer.start()
                consumer.assign([where])
                consumer.seek(where, start)
                while await consumer.position(where) < end:
                    most = RECORDS_A_READ.get(topic)
                    fetched = await consumer.getmany(timeout_ms=500, max_records=most)
                    for record in fetched.get(where, ()):
                        if record.offset < end:
                            yield record
        finally:
            await take_leave(consumer.stop())


def _codec(topic: str, records: Sequence[Keyed]) -> int:
    """Events stay plain, so that any consumer can read them."""
    is_worth_it = topic != EVENTS and any(len(value) > COMPRESSED_ABOVE for _, value in records)
    return int(DefaultRecordBatch.CODEC_ZSTD if is_worth_it else DefaultRecordBatch.CODEC_NONE)


def _batches(
    records: Sequence[Keyed], headers: list[tuple[str, bytes]], codec: int
) -> Iterator[Any]:
    batch = BatchBuilder(BATCH_BYTES, codec)
    for key, value in records:
        if batch.append(key=key, value=value, timestamp=None, headers=headers) is None:
            yield batch
            batch = BatchBuilder(BATCH_BYTES, codec)
            # The first always fits.
            batch.append(key=key, value=value, timestamp=None, headers=headers)
    if batch.record_count():
        yield batch
