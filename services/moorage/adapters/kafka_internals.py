"""What Moorage needs of aiokafka beyond its public API. pyproject.toml bounds its version."""

from typing import Any

from aiokafka.errors import LeaderNotAvailableError, for_code
from aiokafka.producer.message_accumulator import BatchBuilder as BatchBuilder
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.offset import OffsetResponse_v4
from aiokafka.protocol.types import Array, Int8, Int16, Int32, Int64, Schema, String
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.structs import TopicPartition

from moorage.messaging.leader_epochs import Position

NO_CODEC: int = DefaultRecordBatch.CODEC_NONE
ZSTD: int = DefaultRecordBatch.CODEC_ZSTD

_CONSUMER = _ANY_EPOCH = _LATEST = -1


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
        raise for_code(code)()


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
