"""The calls of Kafka's protocol that aiokafka lacks or gets wrong, sent through its clients."""

import base64
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

from aiokafka.errors import LeaderNotAvailableError, for_code
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest
from aiokafka.protocol.group import LeaveGroupRequest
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
from aiokafka.structs import TopicPartition

from moorage.messaging.leader_epochs import Position

Offsets = dict[tuple[str, int], tuple[int, str]]
"""By topic and partition, an offset and its metadata."""

_CONSUMER = _ANY_EPOCH = _LATEST = _NO_GENERATION = _USUAL_RETENTION = -1
_LEADER_IS_CHANGING = {74, 75, 78}
"""FENCED_LEADER_EPOCH, UNKNOWN_LEADER_EPOCH and OFFSET_NOT_AVAILABLE, which aiokafka lacks."""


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
