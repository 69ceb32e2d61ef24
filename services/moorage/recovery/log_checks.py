"""Whether the topics still have what Redis counts on, and would be enough without it."""

import time
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime

from moorage.adapters.kafka_topics import RETENTION_DAYS
from moorage.adapters.ports import Bus
from moorage.adapters.redis_store import RedisStore
from moorage.adapters.state_reading import read_state
from moorage.messaging.leader_epochs import UNKNOWN, Position
from moorage.messaging.losses import Loss
from moorage.messaging.protocol import COMMANDS, EVENTS, PROPOSALS, REQUESTS, STATE, Head
from moorage.messaging.state_records import CheckpointReader
from moorage.recovery.findings import Finding

DAY_SECONDS = 86_400


async def check_losses(
    bus: Bus, stores: Sequence[RedisStore], heads: dict[int, Head], sources: int
) -> list[Finding]:
    """Those that the services have met lately, and those that they have yet to meet."""
    found, known, now = [], set(), time.time()
    for store in stores:
        for at, loss in await store.losses():
            known.add(loss[:3])
            if now - at < RETENTION_DAYS * DAY_SECONDS:
                when = f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC"
                is_fault = not loss.is_mended and now - at < DAY_SECONDS
                found.append(Finding("fault" if is_fault else "warning", f"{when}: {loss}"))
    unmet = {loss[:3]: loss async for loss in _unmet(bus, stores, heads, sources)}
    return found + [
        Finding("fault", f"Not yet met by the services: {loss}")
        for name, loss in unmet.items()
        if name not in known
    ]


async def _unmet(
    bus: Bus, stores: Sequence[RedisStore], heads: dict[int, Head], sources: int
) -> AsyncIterator[Loss]:
    reached: list[tuple[str, int, Position, bool]] = []
    """A position in each log, and whether a service has yet to read on from it."""
    for at, head in heads.items():
        reached += [
            (COMMANDS, at, Position(head.cursor.leader_epoch, head.cursor.offset), True),
            (PROPOSALS, at, Position(UNKNOWN, head.proposals_offset), False),
            (EVENTS, at, Position(UNKNOWN, head.events_offset), False),
        ]
    for source in range(sources):
        marks = [head.watermark(source) for head in heads.values()]
        if (last := max(marks, default=Position(UNKNOWN, -1))).offset >= 0:
            reached.append((REQUESTS, source, last._replace(offset=last.offset + 1), False))
        if forwarded := await stores[source].forwarded():
            reached.append((REQUESTS, source, forwarded, True))
    for topic, partition, position, reads_on in reached:
        intact = (await bus.leader_epochs(topic, partition)).intact_below(position)
        if intact < position.offset:
            yield Loss(topic, partition, intact, position.offset)
        elif reads_on and (first := await bus.first_offset(topic, partition)) > position.offset:
            yield Loss(topic, partition, position.offset, first, is_retention=True)


async def check_state(bus: Bus, stores: dict[int, RedisStore]) -> list[Finding]:
    found = []
    for partition, store in stores.items():
        end = await bus.end_offset(STATE, partition)
        state = await read_state(bus, partition, end, CheckpointReader())
        copied = state.checkpoint.head if state.checkpoint else Head()
        head = await store.head()  # after the topic, as both may be moving on
        if copied.number > head.number:
            text = f"Redis is behind partition {partition} of {STATE}. Run `moorage recover`."
            found.append(Finding("fault", text))
        elif copied.number < head.number and (
            await bus.first_offset(PROPOSALS, partition) > copied.proposals_offset
        ):
            text = (
                f"Partition {partition} of {STATE} is too old to recover from. Validation renews "
                "it: see its log."
            )
            found.append(Finding("fault", text))
    return found or [Finding("ok", "Kafka holds all that a recovery of Redis would need.")]
