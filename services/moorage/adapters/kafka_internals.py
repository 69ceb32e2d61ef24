"""What Moorage needs of aiokafka beyond its public API. pyproject.toml bounds its version."""

import asyncio
import base64
import struct
from collections.abc import Callable, Collection, Iterable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import aiokafka.client
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError, LeaderNotAvailableError, for_code
from aiokafka.producer.message_accumulator import BatchBuilder as BatchBuilder
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.group import LeaveGroupRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetResponse_v4
from aiokafka.protocol.types import (
    Array,
    Boolean,
    CompactArray,
    CompactString,
    Int8,
    Int16,
    Int32,
    Int64,
    Schema,
    String,
    TaggedFields,
)
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.structs import TopicPartition

from moorage.messaging.leader_epochs import Position

NO_CODEC: int = DefaultRecordBatch.CODEC_NONE
ZSTD: int = DefaultRecordBatch.CODEC_ZSTD

Offsets = dict[tuple[str, int], tuple[int, str]]
"""By topic and partition, an offset and its metadata."""

_CONSUMER = _ANY_EPOCH = _LATEST = _NO_GENERATION = _USUAL_RETENTION = -1
_LEADER_IS_CHANGING = {74, 75, 78}
"""FENCED_LEADER_EPOCH, UNKNOWN_LEADER_EPOCH and OFFSET_NOT_AVAILABLE, which aiokafka lacks."""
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


def _limit_metadata(client: Any) -> None:
    """Have it create no topic, and fetch the metadata of only those that it follows.

    One that follows none would decode that of every topic at each refresh, which on a shared
    cluster stalls the loop.
    """
    update = client._metadata_update

    async def update_own(cluster: Any, topics: Collection[str]) -> Any:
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
        _limit_metadata(self._client)


class Producer(AIOKafkaProducer):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        _limit_metadata(self.client)


class Admin(AIOKafkaAdminClient):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        _limit_metadata(self._client)


class TopicMetadata(NamedTuple):
    name: str
    error_code: int
    id: str
    replicas: list[int]
    """How many each partition has."""


async def describe_topics(admin: Any, names: Iterable[str]) -> list[TopicMetadata]:
    """Ask any one broker. This creates no topic."""
    answer = await admin._send_request(_Describe(names))
    return [
        TopicMetadata(name, code, _spell(high, low), [len(each[4]) for each in partitions])
        for code, name, high, low, _, partitions, *_ in answer.topics
    ]


async def all_metadata(consumer: Any) -> Any:
    """Every topic that the user may see. Asking for one by name could make a broker create it."""
    return await consumer._client.fetch_all_metadata()


async def remove_member(admin: Any, coordinator: int, group: str, member_id: str) -> None:
    await admin._send_request(LeaveGroupRequest(group, member_id), coordinator)


async def commit_offsets(admin: Any, group: str, offsets: Offsets) -> None:
    """For a group that has no members."""
    topics = [(topic, [(partition, *each)]) for (topic, partition), each in offsets.items()]
    request = OffsetCommitRequest(group, _NO_GENERATION, "", _USUAL_RETENTION, _by_topic(topics))
    answer = await admin._send_request(request, await admin.find_coordinator(group))
    for topic, partitions in answer.topics:
        for _, code in partitions:
            if code:
                raise for_code(code)(f"cannot commit the offsets of {group} in {topic}")


async def fetch_offsets(admin: Any, group: str, wanted: Iterable[tuple[str, int]]) -> Offsets:
    """aiokafka's own call takes a coordinator that is still loading for a group with none."""
    request = OffsetFetchRequest(group, _by_topic((topic, [at]) for topic, at in wanted))
    answer = await admin._send_request(request, await admin.find_coordinator(group))
    rows = [(topic, *each) for topic, partitions in answer.topics for each in partitions]
    if code := answer.error_code or next((row[-1] for row in rows if row[-1]), 0):
        raise for_code(code)(f"cannot read the offsets of {group}")
    return {(topic, at): (offset, text or "") for topic, at, offset, text, _ in rows if offset >= 0}


def _by_topic(rows: Iterable[tuple[str, list[Any]]]) -> list[tuple[str, list[Any]]]:
    grouped: dict[str, list[Any]] = {}
    for topic, partitions in rows:
        grouped.setdefault(topic, []).extend(partitions)
    return list(grouped.items())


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


async def end_of_log(consumer: Any, where: TopicPartition) -> Position:
    """The leader's epoch, and the offset after the last record that it has committed."""
    _, code, _, offset, epoch = await _ask_leader(consumer, where, _EndOfLog(where))
    _raise_for(consumer, code)
    return Position(epoch, offset)


async def end_of_epoch(consumer: Any, where: TopicPartition, epoch: int) -> Position:
    """The latest epoch up to that one in which the log was led, and where the next began."""
    code, _, found, offset = await _ask_leader(consumer, where, _EndOfEpoch(where, epoch))
    _raise_for(consumer, code)
    return Position(found, offset)


async def _ask_leader(consumer: Any, where: TopicPartition, request: Any) -> Any:
    client = consumer._client
    for _ in range(2):  # an update that is under way knows nothing of a topic added since
        if client.cluster.leader_for_partition(where) in (None, -1):
            client.add_topic(where.topic)
            await client.force_metadata_update()
    if (leader := client.cluster.leader_for_partition(where)) in (None, -1):
        raise LeaderNotAvailableError(f"{where.topic}, partition {where.partition}")
    try:
        ((_, (answer,)),) = (await client.send(leader, request)).topics
    except Exception:
        client.force_metadata_update()
        raise
    return answer


def _raise_for(consumer: Any, code: int) -> None:
    if code:
        consumer._client.force_metadata_update()
        raise LeaderNotAvailableError() if code in _LEADER_IS_CHANGING else for_code(code)()


def _by_partition(*fields: tuple[str, Any]) -> tuple[str, Any]:
    return "topics", Array(("topic", String("utf-8")), ("partitions", Array(*fields)))


# aiokafka shows no leader epochs: it stops at version 3 of ListOffsets, and its unused version 4
# gives a field the wrong width. It lacks OffsetForLeaderEpoch.


class _ListOffsetsVersion4(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 2, 4, OffsetResponse_v4
    SCHEMA = Schema(
        ("replica_id", Int32),
        ("isolation_level", Int8),
        _by_partition(("partition", Int32), ("current_leader_epoch", Int32), ("timestamp", Int64)),
    )


class _EndOfLog(Request[_ListOffsetsVersion4]):  # type: ignore[misc]
    API_KEY = 2

    def __init__(self, where: TopicPartition) -> None:
        self._topics = [(where.topic, [(where.partition, _ANY_EPOCH, _LATEST)])]

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class(_CONSUMER, 0, self._topics)


class _EpochEnd(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 23, 3
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        _by_partition(
            ("error_code", Int16),
            ("partition", Int32),
            ("leader_epoch", Int32),
            ("end_offset", Int64),
        ),
    )


class _OffsetForLeaderEpochVersion3(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 23, 3, _EpochEnd
    SCHEMA = Schema(
        ("replica_id", Int32),
        _by_partition(
            ("partition", Int32), ("current_leader_epoch", Int32), ("leader_epoch", Int32)
        ),
    )


class _EndOfEpoch(Request[_OffsetForLeaderEpochVersion3]):  # type: ignore[misc]
    API_KEY = 23

    def __init__(self, where: TopicPartition, epoch: int) -> None:
        self._topics = [(where.topic, [(where.partition, _ANY_EPOCH, epoch)])]

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class(_CONSUMER, self._topics)


def _spell(high: int, low: int) -> str:
    """Write a topic's id as Kafka's own tools do."""
    return base64.urlsafe_b64encode(struct.pack(">qq", high, low)).rstrip(b"=").decode()


# Only its id tells a topic from one made again under the same name. Ids came with version 10 of
# the Metadata call (Kafka 2.8), and aiokafka stops at version 5.

_TEXT = CompactString("utf-8")
_ID = (("id_high", Int64), ("id_low", Int64))
_TAGS = ("tags", TaggedFields)


class _Description(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "brokers",
            CompactArray(("id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), _TAGS),
        ),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            CompactArray(
                ("error_code", Int16),
                ("name", _TEXT),
                *_ID,
                ("is_internal", Boolean),
                (
                    "partitions",
                    CompactArray(
                        ("error_code", Int16),
                        ("index", Int32),
                        ("leader", Int32),
                        ("leader_epoch", Int32),
                        ("replicas", CompactArray(Int32)),
                        ("in_sync", CompactArray(Int32)),
                        ("offline", CompactArray(Int32)),
                        _TAGS,
                    ),
                ),
                ("topic_operations", Int32),
                _TAGS,
            ),
        ),
        ("cluster_operations", Int32),
        _TAGS,
    )


class _DescribeVersion10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, FLEXIBLE_VERSION = 3, 10, True
    RESPONSE_TYPE = _Description
    SCHEMA = Schema(
        ("topics", CompactArray(*_ID, ("name", _TEXT), _TAGS)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_operations", Boolean),
        ("include_topic_operations", Boolean),
        _TAGS,
    )


class _Describe(Request[_DescribeVersion10]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, names: Iterable[str]) -> None:
        self._topics: list[object] = [(0, 0, name, {}) for name in names]

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class(self._topics, False, False, False, {})
