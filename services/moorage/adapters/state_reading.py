"""Reads a partition of the state topic."""

from contextlib import aclosing
from typing import TypeVar

from moorage.adapters.ports import Bus
from moorage.messaging.protocol import STATE
from moorage.messaging.state_records import CheckpointReader

Reader = TypeVar("Reader", bound=CheckpointReader)


async def read_state(bus: Bus, partition: int, end: int, reader: Reader) -> Reader:
    async with aclosing(bus.scan(STATE, partition, 0, end)) as records:
        async for record in records:
            reader.add(record.offset, record.key, record.value)
    return reader
