"""A client of a live stack that times how fast commands are answered."""

import asyncio
import os
import time
import uuid
from contextlib import asynccontextmanager

import orjson
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

PATIENCE_SECONDS = 120


class LivePool:
    def __init__(self, producer, consumer):
        self.name = f"bench-{uuid.uuid4().hex[:8]}"
        self.placed = 0
        self.planned_at = None
        self._producer, self._consumer = producer, consumer

    async def ask(self, commands):
        """Send the commands, and return the seconds until the last was answered."""
        last = uuid.uuid4().hex
        commands = [*commands, {"type": "configure", "ref": last}]
        records = [orjson.dumps(command | {"pool": self.name}) for command in commands]
        start = time.perf_counter()
        await asyncio.gather(self._send(records), self.read_until(last.encode()))
        return time.perf_counter() - start

    async def _send(self, records):
        for record in records:
            await self._producer.send("moorage.requests", record, self.name.encode())
        await self._producer.flush()

    async def read_until(self, wanted):
        """Events are searched, not parsed: this client shares its cores with the services."""
        key, found = self.name.encode(), False
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not found:
                for records in (await self._consumer.getmany(timeout_ms=100)).values():
                    text = b"".join([record.value for record in records if record.key == key])
                    self.placed += text.count(b'"type":"placed"')
                    if b'"type":"planned"' in text:
                        self.planned_at = time.perf_counter()
                    found |= wanted in text


@asynccontextmanager
async def live_pool():
    if not (servers := os.environ.get("MOORAGE_KAFKA")):
        raise SystemExit("MOORAGE_KAFKA is not set: run this under scripts/with-stack.")
    async with (
        AIOKafkaProducer(
            bootstrap_servers=servers, enable_idempotence=True, max_batch_size=1 << 18, linger_ms=5
        ) as producer,
        AIOKafkaConsumer("moorage.events", bootstrap_servers=servers) as consumer,
    ):
        await consumer.seek_to_end()
        yield LivePool(producer, consumer)
