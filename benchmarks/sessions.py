"""A client for each way in. Each works in a pool of its own, and gives events as JSON text.

`encode` prepares commands before the clock starts. Where `send` returns each command's answer,
`answers` is true, and `events` takes the `seq` to start after.
"""

import asyncio
import os
import sys
import uuid
from contextlib import aclosing, asynccontextmanager, suppress

import httpx
import orjson
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from moorage.client import Client
from moorage.client.owner import OwnerToken
from tests.stack.services import EVENTS, MOORAGE, REQUESTS

ARRAY = 1000
PATIENCE_SECONDS = 300


class Session:
    answers = False

    def __init__(self):
        self.pool = f"bench-{uuid.uuid4().hex[:8]}"

    def addressed(self, commands):
        return [each | {"pool": self.pool + each.get("pool", "")} for each in commands]


class KafkaSession(Session):
    def __init__(self, producer, consumer):
        super().__init__()
        self._producer, self._consumer = producer, consumer

    @classmethod
    @asynccontextmanager
    async def open(cls, servers, linger_ms=5):
        sending = {"enable_idempotence": True, "max_batch_size": 1 << 18, "linger_ms": linger_ms}
        async with (
            AIOKafkaProducer(bootstrap_servers=servers, **sending) as producer,
            AIOKafkaConsumer(EVENTS, bootstrap_servers=servers) as consumer,
        ):
            await consumer.seek_to_end()
            yield cls(producer, consumer)

    def encode(self, commands):
        return [(orjson.dumps(each), each["pool"].encode()) for each in self.addressed(commands)]

    async def send(self, records):
        for value, key in records:
            await self._producer.send(REQUESTS, value, key)

    async def events(self):
        pool = self.pool.encode()
        while True:
            batches = (await self._consumer.getmany(timeout_ms=1000)).values()
            yield b"\n".join(
                [r.value for batch in batches for r in batch if r.key.startswith(pool)]
            )


class RunSession(Session):
    """A conversation with `moorage run` over pipes."""

    def __init__(self, process):
        super().__init__()
        self._process, self._unread = process, b""

    @classmethod
    @asynccontextmanager
    async def open(cls):
        pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(
            MOORAGE, "run", "--manual-moves", "-", limit=1 << 24, **pipes
        )
        try:
            yield cls(process)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()

    def encode(self, commands):
        return json_lines(self.addressed(commands))

    async def send(self, lines):
        self._process.stdin.write(lines)

    async def events(self):
        while chunk := await self._process.stdout.read(sys.maxsize):
            lines, _, self._unread = (self._unread + chunk).rpartition(b"\n")
            yield lines


class HttpSession(Session):
    answers = True

    def __init__(self, http):
        super().__init__()
        self._http = http

    @classmethod
    @asynccontextmanager
    async def open(cls, url):
        options = {"headers": {"content-type": "application/json"}, "trust_env": False}
        options["auth"] = OwnerToken()
        async with httpx.AsyncClient(base_url=url, timeout=PATIENCE_SECONDS, **options) as http:
            yield cls(http)

    def encode(self, commands):
        commands = self.addressed(commands)
        return [orjson.dumps(commands[n : n + ARRAY]) for n in range(0, len(commands), ARRAY)]

    async def send(self, bodies):
        answers = [await self._http.post("/v1/commands", content=body) for body in bodies]
        return [answer.raise_for_status().content for answer in answers]

    async def events(self, after):
        query, unread = {"pool": self.pool, "after": after}, b""
        async with self._http.stream("GET", "/v1/events", params=query) as stream:
            async for chunk in stream.raise_for_status().aiter_bytes():
                lines, _, unread = (unread + chunk).rpartition(b"\n")
                yield lines


class ClientSession(Session):
    """The Python client, over Kafka. Writing commands and typing answers are part of its work."""

    answers = True

    @classmethod
    @asynccontextmanager
    async def open(cls, servers):
        session = cls()
        async with Client(f"kafka://{servers}", pool=session.pool, timeout=60) as session._client:
            yield session

    def encode(self, commands):
        return self.addressed(commands)

    async def send(self, commands):
        return map(self._text, await self._client.send_many(commands))

    async def events(self, after):
        async with aclosing(self._client.events(after)) as events:
            async for event in events:
                yield self._text(event)

    @staticmethod
    def _text(event):
        return event.model_dump_json(by_alias=True).encode()


def given_stack():
    if not (servers := os.environ.get("MOORAGE_KAFKA")):
        raise SystemExit("MOORAGE_KAFKA is not set: run this under scripts/with-stack.")
    return KafkaSession.open(servers)


def json_lines(commands):
    return b"".join([orjson.dumps(each, option=orjson.OPT_APPEND_NEWLINE) for each in commands])
