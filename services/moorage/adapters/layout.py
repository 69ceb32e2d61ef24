"""Holding the topics against what Redis recorded of them when the stack first started.

Every offset and watermark in Redis is about those very topics, and a pool's partition depends on
their size.
"""

import asyncio

from moorage.adapters.kafka_topics import KafkaTopics
from moorage.adapters.redis_server import LAYOUT_KEY, RedisServer
from moorage.messaging.protocol import (
    COMMANDS,
    EVENTS,
    FORMAT,
    PROPOSALS,
    Halt,
)
from moorage.model.wire import Json


async def establish_layout(topics: KafkaTopics, redis: RedisServer) -> int:
    """On the first start, create the topics and record them. Return the partition count."""
    if await redis.layout() is None:
        found = await topics.create()
        if len({found[name]["partitions"] for name in (COMMANDS, PROPOSALS, EVENTS)}) > 1:
            raise Halt(f"{COMMANDS}, {PROPOSALS} and {EVENTS} need the same number of partitions.")
        await redis.record_layout({"format": FORMAT, "topics": found})
    return await check_layout(topics, redis)


async def check_layout(topics: KafkaTopics, redis: RedisServer) -> int:
    """Halt unless the topics are the recorded ones. Return the partition count."""
    layout = await redis.layout()
    if layout is None:
        raise Halt(f"Redis has lost {LAYOUT_KEY}, and perhaps the rest. Run `moorage recover`.")
    found = await topics.describe()
    if found != layout["topics"]:
        await asyncio.sleep(1)  # that broker may not have heard of a new topic yet
        found = await topics.describe()
    for name, recorded in layout["topics"].items():
        if change := _change(recorded, found.get(name)):
            raise Halt(
                f"The topic {name} {change}, so the state in Redis does not fit it. "
                "Check that MOORAGE_KAFKA and MOORAGE_REDIS name the same stack."
            )
    return int(found[EVENTS]["partitions"])


def _change(recorded: Json, found: Json | None) -> str | None:
    if found is None:
        return "is gone"
    if found["id"] != recorded["id"]:
        return f"was made again (its id was {recorded['id']} and is {found['id']})"
    if found["partitions"] != recorded["partitions"]:
        return f"had {recorded['partitions']} partitions and has {found['partitions']}"
    return None
