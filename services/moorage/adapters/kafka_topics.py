"""Creating the topics, and telling whether they are still the same ones."""

import asyncio
import base64
import struct
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    KafkaError,
    TopicAlreadyExistsError,
    UnknownTopicOrPartitionError,
    for_code,
)
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.group import LeaveGroupRequest
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
    TaggedFields,
)

from moorage.adapters.kafka_connection import connect, reaching, take_leave
from moorage.adapters.membership import has_died
from moorage.adapters.ports import Unavailable
from moorage.adapters.settings import Settings
from moorage.messaging.protocol import (
    COMMANDS,
    ENVELOPE_BYTES,
    EVENTS,
    PROPOSALS,
    REQUESTS,
    STATE,
    Halt,
)
from moorage.model.wire import Json

_MIB = 1024 * 1024

RETENTION_DAYS = 7
"""How old an export may be for `moorage recover` to go on from it."""
_KEPT = {"retention.ms": str(RETENTION_DAYS * 86_400_000), "cleanup.policy": "delete"}

TOPICS: dict[str, dict[str, str]] = {
    EVENTS: _KEPT | {"max.message.bytes": str(16 * _MIB)},
    REQUESTS: _KEPT,
    COMMANDS: _KEPT | {"max.message.bytes": str(ENVELOPE_BYTES + _MIB)},
    PROPOSALS: _KEPT,
}
"""The topics whose offsets Redis keeps, and so those of its layout and of an export."""

COMPACTION_LAG_MS = 3_600_000
_STATE_CONFIG = {
    "cleanup.policy": "compact",
    "min.compaction.lag.ms": str(COMPACTION_LAG_MS),
    "segment.ms": str(COMPACTION_LAG_MS),
    "delete.retention.ms": str(86_400_000),
}
_CONFIGS = TOPICS | {STATE: _STATE_CONFIG}


class KafkaTopics:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._admin: Any = AIOKafkaAdminClient(
            **settings.kafka.options(), client_id="moorage", request_timeout_ms=10_000
        )

    async def start(self) -> None:
        with reaching(self._settings):
            await connect(self._settings.kafka, self._admin.start())

    async def close(self) -> None:
        await take_leave(self._admin.close())

    async def describe(self, names: Iterable[str] = TOPICS) -> dict[str, Json]:
        """Return the id and the partition count of each of those topics that exists."""
        with reaching(self._settings):
            answer = await self._admin._send_request(_Describe(names))
            for code, name, *_ in answer.topics:
                if code not in (0, UnknownTopicOrPartitionError.errno):
                    raise for_code(code)(f"cannot describe {name}")
        return {
            name: {"id": _spell(high, low), "partitions": len(partitions)}
            for _, name, high, low, _, partitions, *_ in answer.topics
            if partitions
        }

    async def configs(self) -> dict[str, tuple[dict[str, str], int]]:
        """Return the settings of each of our topics that exists, and its fewest replicas."""
        with reaching(self._settings):
            described = await self._admin._send_request(_Describe(_CONFIGS))
            replicas = {
                name: min(len(partition[4]) for partition in partitions)
                for _, name, _, _, _, partitions, *_ in described.topics
                if partitions
            }
            wanted = [ConfigResource(ConfigResourceType.TOPIC, name) for name in replicas]
            found = {}
            for answer in await self._admin.describe_configs(wanted):
                for code, _, _, name, entries in answer.resources:
                    if code:
                        raise for_code(code)(f"cannot read the settings of {name}")
                    found[name] = {entry[0]: entry[1] for entry in entries}, replicas[name]
        return found

    async def record_limits(self) -> dict[str, int]:
        """Return the most bytes that each topic takes in one batch of records, as compressed."""
        configs = await self.configs()
        return {name: int(config["max.message.bytes"]) for name, (config, _) in configs.items()}

    async def group_offsets(self, group: str, topic: str) -> dict[int, int]:
        """Return where the group would go on in each partition, or -1 if it has handled nothing."""
        count = (await self.describe()).get(topic, {}).get("partitions", 0)
        wanted = [TopicPartition(topic, partition) for partition in range(count)]
        with reaching(self._settings):
            found = await self._admin.list_consumer_group_offsets(group, partitions=wanted)
        return {each.partition: found[each].offset if each in found else -1 for each in wanted}

    async def dismiss_dead(self, group: str) -> None:
        """Take dead workers of this machine out of a group, or it would wait out their sessions."""
        with suppress(KafkaError):  # then it does just that
            coordinator = await self._admin.find_coordinator(group)
            (answer,) = await self._admin.describe_consumer_groups([group], coordinator)
            for member in answer.to_object()["groups"][0]["members"]:
                if has_died(member["client_id"]):
                    leave = LeaveGroupRequest(group, member["member_id"])
                    await self._admin._send_request(leave, coordinator)

    async def create(self) -> dict[str, Json]:
        """Create those that are missing, and describe them all."""
        # An early consumer may have made the events topic, and the others must match it.
        found = await self._create([EVENTS], self._settings.partitions)
        return await self._create(list(TOPICS), found[EVENTS]["partitions"])

    async def create_state(self, partitions: int) -> None:
        """Create the state topic if it is missing. It must match the events topic."""
        configs = " ".join(f"--config {name}={value}" for name, value in _STATE_CONFIG.items())
        command = f"`kafka-topics.sh --create --topic {STATE} --partitions {partitions} {configs}`"
        try:
            found = (await self._create([STATE], partitions))[STATE]["partitions"]
        except Halt as why:
            raise Halt(
                f"{why} Let this user create, read and write {STATE}, or make it with {command}."
            ) from None
        if found != partitions:
            raise Halt(
                f"{STATE} has {found} partitions, and needs {partitions} as {EVENTS} has. "
                f"Delete it, and start again or make it with {command}."
            )

    async def _create(self, names: list[str], partitions: int) -> dict[str, Json]:
        found = await self.describe(names)
        missing = [name for name in names if name not in found]
        if not missing:
            return found
        with reaching(self._settings):
            copies = min(3, len((await self._admin.describe_cluster())["brokers"]))
            answer = await self._admin.create_topics(
                [
                    NewTopic(name, partitions, copies, topic_configs=_CONFIGS[name])
                    for name in missing
                ]
            )
            for name, code, *why in answer.topic_errors:
                if code not in (0, TopicAlreadyExistsError.errno):
                    raise for_code(code)(f"cannot create {name}: {why[0] if why else ''}")
        for _ in range(20):  # brokers learn of a new topic a moment after the controller
            if (found := await self.describe(names)).keys() >= set(names):
                return found
            await asyncio.sleep(0.1)
        raise Unavailable(f"Kafka at {self._settings.kafka_address} to create the topics")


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
