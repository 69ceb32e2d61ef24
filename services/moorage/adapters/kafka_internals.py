"""Changes to aiokafka's clients, beyond its public API. pyproject.toml bounds its version."""

import asyncio
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import aiokafka.client
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError
from aiokafka.producer.message_accumulator import BatchBuilder as BatchBuilder
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.structs import TopicPartition

NO_CODEC: int = DefaultRecordBatch.CODEC_NONE
ZSTD: int = DefaultRecordBatch.CODEC_ZSTD

_BATCH_HEAD = struct.Struct(">qiib")
"""A record batch's first offset, its length from there on, its leader's epoch, and its version."""


async def stop_consumer(consumer: Any) -> None:
    """As `stop`, but it leaves nothing running and raises no CancelledError of its own.

    aiokafka cancels its tasks and awaits them. One that has not begun, or that waits to try a
    broker again, passes the cancellation on, and the rest of `stop` is skipped.
    """
    try:
        await AIOKafkaConsumer.stop(consumer)
    except asyncio.CancelledError:
        parts = [vars(part) for part in (consumer._coordinator, consumer._fetcher) if part]
        tasks = [each for part in parts for each in part.values() if isinstance(each, asyncio.Task)]
        for task in [*tasks, *getattr(consumer._fetcher, "_pending_tasks", ())]:
            task.cancel()
        await consumer._client.close()
        if (current := asyncio.current_task()) and current.cancelling():
            raise


# By default a broker makes any topic that a client asks about, so a deleted topic would be back in
# seconds, with the broker's settings in place of ours. aiokafka has no option against that.
# The other clients of a program that imports Moorage behave as before.
_may_create_topics = ContextVar("may_create_topics", default=True)
_usual_request = aiokafka.client.MetadataRequest
_harmless_request = partial(MetadataRequest, allow_auto_topic_creation=False)
aiokafka.client.MetadataRequest = lambda topics: (
    _usual_request(topics) if _may_create_topics.get() else _harmless_request(topics)
)


def never_auto_create_topics() -> None:
    """For the whole process, since Faust's consumer asks for its topic before it can be reached."""
    aiokafka.client.MetadataRequest = _harmless_request


def _mend_metadata(client: Any) -> None:
    """Have it keep an address, create no topic, and fetch the metadata of only those it follows.

    One that follows none would decode that of every topic at each refresh, which on a shared
    cluster stalls the loop.
    """
    update = client._metadata_update

    async def update_own(cluster: Any, topics: Collection[str]) -> Any:
        # A broker that starts or stops may list no brokers. aiokafka would then have no address
        # left once that connection closed.
        if not client.cluster.brokers() and not client._conns:
            with suppress(KafkaError):
                await client.bootstrap()
        if cluster is not client.cluster:  # for `all_metadata`
            return await update(cluster, topics)
        _may_create_topics.set(False)  # only in the client's own task
        is_done = await update(cluster, topics or iter(()))  # an empty list would mean all
        # If topics were assigned meanwhile, aiokafka waits a whole period before it asks again.
        if topics != client._topics and not client._md_update_waiter.done():
            client._md_update_waiter.set_result(None)
        return is_done

    client._metadata_update = update_own


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    stop = stop_consumer

    def __init__(self, *topics: str, **options: Any) -> None:
        super().__init__(*topics, **options)
        _mend_metadata(self._client)


class Producer(AIOKafkaProducer):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        _mend_metadata(self.client)


class Admin(AIOKafkaAdminClient):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        _mend_metadata(self._client)


async def all_metadata(consumer: Any) -> Any:
    """Every topic that the user may see. Asking for one by name could make a broker create it."""
    return await consumer._client.fetch_all_metadata()


def check_fetching(consumer: Any) -> None:
    if any(each.done() for each in (consumer._fetcher.error_future, consumer._client._sync_task)):
        raise KafkaError("the consumer has stopped fetching")


async def check_consumer(consumer: Any) -> None:
    """Raise what the tasks of a group's consumer have met. Without them it is only silent."""
    check_fetching(consumer)
    if consumer._coordinator._coordination_task.cancelled():
        raise KafkaError("the consumer has stopped following its group")
    consumer._coordinator.check_errors()


def watch_leader_epochs(consumer: Any, note: Callable[[TopicPartition, int], None]) -> None:
    """Have the highest epoch of each fetch noted. Any task that runs next can read its records."""
    send = consumer._client.send

    async def send_and_look(node: int, request: Any, **options: Any) -> Any:
        answer = await send(node, request, **options)
        if isinstance(request, FetchRequest):
            for topic, partitions in answer.topics:
                for partition, *_, batches in partitions:
                    if batches:
                        note(TopicPartition(topic, partition), max(_epochs(batches), default=-1))
        return answer

    consumer._client.send = send_and_look


def pace_fetches(consumer: Any, seconds: float) -> None:
    """Let that long pass between a fetch's answer, if it brought records, and the next fetch.

    Reading less often would not do: the consumer fetches ahead, and holds only what came first.
    """
    send, clock, due = consumer._client.send, asyncio.get_running_loop().time, dict[int, float]()

    async def send_when_due(node: int, request: Any, **options: Any) -> Any:
        if not isinstance(request, FetchRequest):
            return await send(node, request, **options)
        if (early := due.pop(node, 0) - clock()) > 0:
            await asyncio.sleep(early)
        answer = await send(node, request, **options)
        if any(each[-1] for _, partitions in answer.topics for each in partitions):
            due[node] = clock() + seconds
        return answer

    consumer._client.send = send_when_due


def _epochs(batches: bytes) -> Iterator[int]:
    at = 0
    while at + _BATCH_HEAD.size <= len(batches):
        _, length, epoch, version = _BATCH_HEAD.unpack_from(batches, at)
        at += 12 + length
        if at <= len(batches) and version >= 2:  # a fetch may end in a part of a batch
            yield epoch
