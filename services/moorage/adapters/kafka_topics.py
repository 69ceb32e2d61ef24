"""Creating the topics, and asking the brokers about them and about the consumer groups."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from aiokafka import TopicPartition
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    InvalidReplicationFactorError,
    TopicAlreadyExistsError,
    UnknownTopicOrPartitionError,
    for_code,
)

from moorage.adapters.kafka_calls import (
    Offsets,
    TopicMetadata,
    commit_offsets,
    describe_topics,
    fetch_offsets,
    remove_member,
)
from moorage.adapters.kafka_connection import client_options, connect, reaching, take_leave
from moorage.adapters.kafka_internals import Admin
from moorage.adapters.membership import group_of, has_died, member_name
from moorage.adapters.ports import Unavailable
from moorage.adapters.settings import Settings
from moorage.messaging.protocol import (
    COMMANDS,
    EVENTS,
    PROPOSALS,
    REQUESTS,
    STATE,
    USAGE,
    Halt,
)
from moorage.model.plain_json import Json
from moorage.model.teams import Team

T = TypeVar("T")

REPLICAS = 3
PATIENCE_SECONDS = 2.0
PAUSE_SECONDS = 0.1
_BROKERS_DEFAULT = -1
_GROUP_OFFSETS = "__consumer_offsets"
_MIB = 1024 * 1024

RETENTION_DAYS = 7
"""How long the services may be down with nothing lost."""
_BROKERS_TIME = {"message.timestamp.type": "LogAppendTime"}
"""Or a producer's clock would decide when its records expire, and whether they are refused."""
_KEPT = {
    "retention.ms": str(RETENTION_DAYS * 86_400_000),
    "cleanup.policy": "delete",
} | _BROKERS_TIME

TOPICS: dict[str, dict[str, str]] = {
    EVENTS: _KEPT | {"max.message.bytes": str(16 * _MIB)},
    REQUESTS: _KEPT,
    COMMANDS: _KEPT,
    PROPOSALS: _KEPT,
}
"""The topics whose offsets Redis keeps, and so those of its layout and of an export."""

COMPACTION_LAG_MS = 3_600_000
_STATE_CONFIG = _BROKERS_TIME | {
    "cleanup.policy": "compact",
    "min.compaction.lag.ms": str(COMPACTION_LAG_MS),
    "segment.ms": str(COMPACTION_LAG_MS),
    "delete.retention.ms": str(COMPACTION_LAG_MS),
}
_CONFIGS = TOPICS | {STATE: _STATE_CONFIG}
_USAGE_CONFIG = _KEPT | {"retention.ms": "3600000", "segment.ms": "600000"}
"""Old reports are of little use, and losing them loses only accuracy."""
_TEAM_REQUESTS = _KEPT | {"compression.type": "uncompressed", "max.message.bytes": str(2 * _MIB)}
"""The broker unpacks what a team sends, so no small batch can fill a service's memory."""


def _configs_of(team: Team) -> dict[str, dict[str, str]]:
    return {team.requests: _TEAM_REQUESTS, team.events: TOPICS[EVENTS]}


class KafkaTopics:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._admin: Any = Admin(**client_options(settings.kafka))

    async def start(self) -> None:
        with reaching(self._settings):
            await connect(self._settings.kafka, self._admin.start())

    async def close(self) -> None:
        await take_leave(self._admin.close())

    async def describe(self, names: Collection[str] = TOPICS) -> dict[str, Json]:
        """Return the id and the partition count of each of those topics that exists."""
        found = await self._ask(lambda: self._existing(names))
        return {each.name: {"id": each.id, "partitions": len(each.replicas)} for each in found}

    async def configs(
        self, names: Collection[str] = _CONFIGS
    ) -> dict[str, tuple[dict[str, str], int]]:
        """Return the settings of each of our topics that exists, and its fewest replicas."""

        async def read() -> dict[str, tuple[dict[str, str], int]]:
            replicas = {each.name: min(each.replicas) for each in await self._existing(names)}
            wanted = [ConfigResource(ConfigResourceType.TOPIC, name) for name in replicas]
            found = {}
            for answer in await self._admin.describe_configs(wanted):
                for code, _, _, name, entries in answer.resources:
                    if code:
                        raise for_code(code)(f"cannot read the settings of {name}")
                    found[name] = {entry[0]: entry[1] for entry in entries}, replicas[name]
            return found

        return await self._ask(read)

    async def record_limits(self, team: Team | None = None) -> dict[str, int]:
        """Return the most bytes that each topic takes in one batch of records, as compressed."""
        configs = await self.configs([*_CONFIGS, USAGE, *(_configs_of(team) if team else ())])
        return {name: int(config["max.message.bytes"]) for name, (config, _) in configs.items()}

    async def group_offsets(self, group: str, topic: str) -> dict[int, int]:
        """Return where the group would go on in each partition, or -1 if it has handled nothing."""
        count = (await self.describe([topic])).get(topic, {}).get("partitions", 0)
        wanted = [TopicPartition(topic, partition) for partition in range(count)]
        found = await self._ask(
            lambda: self._admin.list_consumer_group_offsets(group, partitions=wanted)
        )
        return {each.partition: found[each].offset if each in found else -1 for each in wanted}

    async def committed(self, group: str, wanted: Collection[tuple[str, int]]) -> Offsets:
        return await self._ask(lambda: fetch_offsets(self._admin, group, wanted))

    async def commit(self, group: str, offsets: Offsets) -> None:
        await self._ask(lambda: commit_offsets(self._admin, group, offsets))

    async def is_member(self, group: str) -> bool:
        """Whether the broker counts this process in that group."""
        _, members = await self._ask(lambda: self._members(group))
        return any(each["client_id"] == member_name() for each in members)

    async def dismiss_dead(self, group: str) -> None:
        """Take dead workers of this machine out of a group, or it would wait out their sessions."""
        with suppress(Unavailable, Halt), reaching(self._settings):  # then it does just that
            coordinator, members = await self._members(group)
            for member in members:
                if has_died(member["client_id"]):
                    await remove_member(self._admin, coordinator, group, member["member_id"])

    async def create(self) -> dict[str, Json]:
        """Create those that are missing, and describe them all."""
        # An early consumer may have made the events topic, and the others must match it.
        count = (await self._create({EVENTS: self._settings.partitions}))[EVENTS]["partitions"]
        requests = {REQUESTS: self._settings.request_partitions}
        return await self._create(dict.fromkeys(TOPICS, int(count)) | requests)

    async def create_state(self, partitions: int) -> None:
        """Create the state topic if it is missing. It must match the events topic."""
        configs = " ".join(f"--config {name}={value}" for name, value in _STATE_CONFIG.items())
        command = (
            f"`kafka-topics.sh --bootstrap-server {self._settings.kafka_address} --create --topic "
            f"{STATE} --partitions {partitions} {configs}`, with the replicas of {EVENTS}"
        )
        try:
            found = (await self._create({STATE: partitions}))[STATE]["partitions"]
        except Halt as why:
            raise Halt(
                f"{why} Let this user create, read and write {STATE}, or make it with {command}."
            ) from None
        if found != partitions:
            raise Halt(
                f"{STATE} has {found} partitions, and needs {partitions} as {EVENTS} has. "
                f"Delete it, and start again or make it with {command}."
            )
        if STATE not in (described := await self.configs()):
            raise Unavailable(f"Kafka at {self._settings.kafka_address} to learn of {STATE}")
        if (policy := described[STATE][0]["cleanup.policy"]) != "compact":
            raise Halt(
                f"{STATE} has cleanup.policy={policy}, so Kafka would delete rows that a recovery "
                f"needs. Delete it, and start again or make it with {command}."
            )

    async def create_usage(self, partitions: int) -> int:
        """Create the usage topic if it is missing. Return its partition count, which may be any."""
        try:
            found = await self._create({USAGE: partitions}, {USAGE: _USAGE_CONFIG})
        except Halt as why:
            raise Halt(
                f"{why} Let this user create, read and write {USAGE}, or make it with "
                f"`kafka-topics.sh --bootstrap-server {self._settings.kafka_address} --create "
                f"--topic {USAGE} --partitions {partitions} --config retention.ms=3600000`."
            ) from None
        return int(found[USAGE]["partitions"])

    async def create_for(self, team: Team) -> dict[str, str]:
        """Create those of its topics that are missing. Return the id of each."""
        configs = _configs_of(team)
        found = await self._create(dict.fromkeys(configs, 1), configs)
        for name, each in found.items():
            if each["partitions"] > 1:
                raise Halt(f"{name} has {each['partitions']} partitions, and needs 1. Delete it.")
        return {name: each["id"] for name, each in found.items()}

    async def _create(
        self, partitions: Mapping[str, int], configs: Mapping[str, dict[str, str]] = _CONFIGS
    ) -> dict[str, Json]:
        found = await self.describe(partitions)
        missing = [name for name in partitions if name not in found]
        if not missing:
            return found
        replicas = await self._choose_replicas(missing[0])
        wanted = [_new_topic(name, partitions[name], replicas, configs[name]) for name in missing]
        answer = await self._ask(lambda: self._admin.create_topics(wanted))
        with reaching(self._settings):
            for name, code, *why in answer.topic_errors:
                if code not in (0, TopicAlreadyExistsError.errno):
                    raise for_code(code)(f"cannot create {name}: {why[0] if why else ''}")
        for _ in range(20):  # brokers learn of a new topic a moment after the controller
            if (found := await self.describe(partitions)).keys() == partitions.keys():
                return found
            await asyncio.sleep(0.1)
        raise Unavailable(f"Kafka at {self._settings.kafka_address} to create the topics")

    async def _choose_replicas(self, name: str) -> int:
        """Three, or as many as the cluster has brokers, counting those that are down.

        The metadata lists only those that are up. A KRaft controller also takes replicas on any
        that it has ever known, and the cluster's own replication speaks for the rest.
        """
        if await self._takes(name, REPLICAS):
            return REPLICAS
        short = f"Kafka at {self._settings.kafka_address} to have as many brokers up as"
        if not await self._takes(name, _BROKERS_DEFAULT):
            raise Unavailable(f"{short} its default.replication.factor")
        try:  # no group has a coordinator until the topic for their offsets can be made
            await self._ask(
                lambda: self._admin.find_coordinator(group_of("request")), 5 * PATIENCE_SECONDS
            )
        except Unavailable as why:
            raise Unavailable(f"{short} its offsets.topic.replication.factor") from why
        others = await self._ask(lambda: describe_topics(self._admin, [*TOPICS, _GROUP_OFFSETS]))
        least = min(REPLICAS, max((n for each in others for n in each.replicas), default=1))
        for replicas in range(REPLICAS, least - 1, -1):
            if await self._takes(name, replicas):
                return replicas
        raise Unavailable(f"{short} its other topics have replicas")

    async def _takes(self, name: str, replicas: int) -> bool:
        """Whether the cluster has brokers for that many. Creating will show any other refusal."""
        trial = NewTopic(name, 1, 1)
        trial.replication_factor = replicas  # the constructor refuses the broker's default

        async def attempt() -> bool:
            answer = await self._admin.create_topics([trial], validate_only=True)
            if (error := for_code(answer.topic_errors[0][1])).retriable:
                raise error(f"cannot create {name}")
            return error is not InvalidReplicationFactorError

        return await self._ask(attempt)

    async def _existing(self, names: Iterable[str]) -> list[TopicMetadata]:
        found = await describe_topics(self._admin, names)
        for each in found:
            if each.error_code not in (0, UnknownTopicOrPartitionError.errno):
                raise for_code(each.error_code)(f"cannot describe {each.name}")
        return [each for each in found if each.replicas]

    async def _members(self, group: str) -> tuple[int, list[Json]]:
        coordinator = await self._admin.find_coordinator(group)
        (answer,) = await self._admin.describe_consumer_groups([group], coordinator)
        (described,) = answer.to_object()["groups"]
        if described["error_code"]:
            raise for_code(described["error_code"])(f"cannot describe the group {group}")
        return coordinator, described["members"]

    async def _ask(
        self, attempt: Callable[[], Awaitable[T]], seconds: float = PATIENCE_SECONDS
    ) -> T:
        """Try for a while. Each try goes to any broker, and one that died is listed for seconds."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                with reaching(self._settings):
                    return await attempt()
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(PAUSE_SECONDS)


def _new_topic(name: str, partitions: int, replicas: int, config: dict[str, str]) -> NewTopic:
    """No write is acknowledged while it is on one broker alone, unless there is no other."""
    in_sync = {"min.insync.replicas": str(min(2, replicas))}
    return NewTopic(name, partitions, replicas, topic_configs=config | in_sync)
