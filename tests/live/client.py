"""A stranger's view of one pool on a live stack."""

import asyncio
import json
import time
import uuid

from aiokafka import AIOKafkaProducer

from moorage.adapters.kafka_internals import Consumer
from moorage.messaging.protocol import COMMANDS

PATIENCE_SECONDS = 90


class Client:
    """Blocking. It fails the test if a repeated event differs or a first one is out of order."""

    def __init__(self, stack, pool=None, **producer_options):
        self.pool = pool or f"pool-{uuid.uuid4().hex[:8]}"
        self.events = []
        self.announced_at = []
        """When the broker took each of the events."""
        self._answered = {}
        self._stack, self._options = stack, producer_options
        self._runner = asyncio.Runner()

    def __enter__(self):
        self._runner.run(self._open())
        return self

    def __exit__(self, *_):
        self._runner.run(self._producer.stop())
        self._runner.run(self._consumer.stop())
        self._runner.close()

    def send(self, commands, **where):
        self.send_raw([json.dumps(c | {"pool": self.pool}).encode() for c in commands], **where)

    def send_raw(self, records, topic="moorage.requests", partition=None):
        async def send():
            key = self.pool.encode()
            sent = [await self._producer.send(topic, each, key, partition) for each in records]
            await asyncio.gather(*sent)

        self._runner.run(send())

    def ask(self, commands, **where):
        """Send the commands, and return every event that they set off."""
        start, last = len(self.events), uuid.uuid4().hex
        self.send([*commands, {"type": "configure", "ref": last}], **where)
        # A plan or a timer may put further events behind the mark.
        self.wait_for(lambda: last in self._answered)
        return self.events[start : self._answered[last]]

    def wait_for(self, enough):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not enough():
            assert time.monotonic() < deadline, f"{self.events[-3:]}\n{self._stack.tails()}"
            for records in self._runner.run(self._consumer.getmany(timeout_ms=100)).values():
                for record in records:
                    if record.key == self.pool.encode():
                        self._take(json.loads(record.value), record.timestamp)

    def _take(self, event, timestamp):
        if event["seq"] <= len(self.events):
            assert event == self.events[event["seq"] - 1]
        else:
            assert event["seq"] == len(self.events) + 1
            self._answered[event.get("ref")] = len(self.events)
            self.events.append(event)
            self.announced_at.append(timestamp)

    async def _open(self):
        servers = self._stack.kafka.address
        self._producer = AIOKafkaProducer(
            bootstrap_servers=servers,
            enable_idempotence=True,
            max_batch_size=1 << 18,
            **self._options,
        )
        self._consumer = Consumer(
            "moorage.events", bootstrap_servers=servers, auto_offset_reset="earliest"
        )
        await self._producer.start()
        await self._consumer.start()


def wait_forwarded(stack, text):
    """Until the request service has passed on a command that holds those bytes."""

    async def find():
        options = {"bootstrap_servers": stack.kafka.address, "auto_offset_reset": "earliest"}
        async with asyncio.timeout(PATIENCE_SECONDS), Consumer(COMMANDS, **options) as commands:
            async for record in commands:
                if text in (record.value or b""):
                    return

    asyncio.run(find())


def node(name, cpu=4, **fields):
    return {"type": "node", "id": name, "capacity": {"cpu": cpu}, **fields}


def place(name, cpu=1, **fields):
    return {"type": "place", "id": name, "resources": {"cpu": cpu}, **fields}


def kinds(events):
    return [event["type"] for event in events]
