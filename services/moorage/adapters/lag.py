"""How far each service is behind its topic."""

import asyncio
import math
from collections.abc import Collection

from moorage import observe
from moorage.adapters.kafka_bus import KafkaBus
from moorage.adapters.kafka_topics import KafkaTopics
from moorage.adapters.membership import TOPIC_OF, group_of
from moorage.adapters.ports import Unavailable
from moorage.messaging.protocol import Halt

LOOK_SECONDS = 5.0


async def watch_lag(topics: KafkaTopics, bus: KafkaBus, services: Collection[str]) -> None:
    """Ask the broker rather than the worker, whose own figure stands still when it is stuck."""
    while True:
        for service in services:
            try:
                done = await topics.group_offsets(group_of(service), TOPIC_OF[service])
                observe.note_lag(service, await bus.count_after(TOPIC_OF[service], done))
            except (Unavailable, Halt):  # a gauge is no reason to stop
                observe.note_lag(service, math.nan)
        await asyncio.sleep(LOOK_SECONDS)
