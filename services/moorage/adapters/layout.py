"""Holding the topics against what Redis recorded of them when the stack first started.

Every offset and watermark in Redis is about those very topics, and a pool's partition depends on
their size.
"""

import asyncio
from collections.abc import Mapping

from moorage.adapters.kafka_topics import KafkaTopics
from moorage.adapters.redis_server import LAYOUT_KEY, RedisServer
from moorage.messaging.protocol import (
    COMMANDS,
    EVENTS,
    FORMAT,
    PROPOSALS,
    REQUESTS,
    Halt,
)
from moorage.model.plain_json import Json

LOOKS = 10
LOOK_SECONDS = 0.2


async def establish_layout(topics: KafkaTopics, redis: RedisServer) -> int:
    """On the first start, create the topics and record them. Return the partition count."""
    if await redis.layout() is None:
        found = await topics.create()
        if len({found[name]["partitions"] for name in (COMMANDS, PROPOSALS, EVENTS)}) > 1:
            raise Halt(f"{COMMANDS}, {PROPOSALS} and {EVENTS} need the same number of partitions.")
        await redis.record_layout({"format": FORMAT, "topics": found})
    partitions = await check_layout(topics, redis)
    await topics.create_state(partitions)
    return partitions


async def check_layout(topics: KafkaTopics, redis: RedisServer) -> int:
    """Halt unless the topics are the recorded ones. Return the partition count."""
    layout = await redis.layout()
    if layout is None:
        raise Halt(f"Redis has lost {LAYOUT_KEY}, and perhaps the rest. Run `moorage recover`.")
    for _ in range(LOOKS):  # a broker may not have heard of a topic yet
        if not (change := topic_change(layout["topics"], await topics.describe())):
            return int(layout["topics"][EVENTS]["partitions"])
        await asyncio.sleep(LOOK_SECONDS)
    raise Halt(
        f"The topic {change}, so the state in Redis does not fit it. "
        "Check that MOORAGE_KAFKA and MOORAGE_REDIS name the same stack."
    )


def topic_change(recorded: Mapping[str, Json], found: Mapping[str, Json]) -> str | None:
    """Say which of the recorded topics is no longer the same one, and how.

    The requests topic may grow: each of its partitions has a watermark, and no pool is tied to one.
    """
    for name, was in recorded.items():
        if (now := found.get(name)) is None:
            return f"{name} is gone"
        if now["id"] != was["id"]:
            return f"{name} was made again (its id was {was['id']} and is {now['id']})"
        added = now["partitions"] - was["partitions"]
        if added < 0 or (added and name != REQUESTS):
            return f"{name} had {was['partitions']} partitions and has {now['partitions']}"
    return None
