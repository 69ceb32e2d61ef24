"""Moorage's services, one process each, on a broker and a Redis that are already running."""

import asyncio
import contextlib
import json
import sys
import time
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import httpx
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from tests.stack.kafka import Kafka
from tests.stack.process import (
    HOST,
    PATIENCE_SECONDS,
    Process,
    StackError,
    reserve_port,
    wait_until,
)
from tests.stack.redis import Redis

SERVICES = ("request", "placement", "validation", "migration", "batch")
"""Those that answer commands, which is all that most tests need."""
EVERY_SERVICE = (*SERVICES, "usage")
MOORAGE = str(Path(sys.executable).with_name("moorage"))
REQUESTS, EVENTS = "moorage.requests", "moorage.events"


class Stack:
    """`stack["placement"]` is that service's process. Leaving the `with` block stops them all."""

    def __init__(self, kafka: Kafka, redis: Redis, folder: Path) -> None:
        self.kafka = kafka
        self.redis = redis
        self.folder = folder
        self.environment = {"MOORAGE_KAFKA": kafka.address, "MOORAGE_REDIS": redis.url}
        self.processes: dict[str, Process] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __getitem__(self, name: str) -> Process:
        return self.processes[name]

    def spawn(self, service: str, *options: str, **environment: str) -> Process:
        """Start one more worker, without waiting. The second `placement` is `placement-2`."""
        return self.run(service, [MOORAGE, "service", service, *options], **environment)

    def run(self, name: str, command: list[str], **environment: str) -> Process:
        """Start any command as a part of this stack."""
        if name in self.processes:
            name += f"-{sum(other.startswith(name) for other in self.processes) + 1}"
        process = Process(command, self.folder / f"{name}.log", self.environment | environment)
        self.processes[name] = process
        process.start()
        return process

    def start(self, services: Iterable[str] = SERVICES) -> None:
        for service in services:
            self.spawn(service)
        self.wait_ready()

    def start_web(self, **environment: str) -> str:
        """Start the web service on a free port, wait until it is ready, and return its URL."""
        port = reserve_port()
        web = self.spawn("web", "--host", HOST, "--port", str(port), **environment)
        url = self.environment["MOORAGE_URL"] = f"http://{HOST}:{port}"

        def is_ready() -> bool:
            web.expect_running()
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"{url}/readyz", trust_env=False).is_success
            return False

        wait_until(is_ready, "the web service")
        return url

    def wait_ready(self) -> None:
        """Wait until a request has been placed, in a new pool whose name starts with `probe-`."""
        asyncio.run(self._probe())

    def stop(self) -> None:
        with contextlib.ExitStack() as stopping:
            for process in self.processes.values():
                stopping.callback(process.kill)  # in case the wait is interrupted
                process.terminate()
            for process in self.processes.values():
                process.wait_or_kill()

    def tails(self) -> str:
        return "\n".join(process.tail() for process in self.processes.values())

    async def _probe(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        servers, pool = self.kafka.address, f"probe-{uuid.uuid4().hex[:8]}"
        # A placement, so that the node search is compiled before anything is timed.
        commands = [
            {"type": "node", "pool": pool, "id": "probe", "capacity": {"cpu": 1}},
            {"type": "place", "pool": pool, "id": "probe", "resources": {"cpu": 1}},
        ]

        def keep_waiting() -> None:
            for process in self.processes.values():
                process.expect_running()
            if time.monotonic() > deadline:
                raise StackError(f"nothing was placed in {PATIENCE_SECONDS} s\n{self.tails()}")

        async with self.kafka.admin() as admin:
            while not {REQUESTS, EVENTS} <= set(await admin.list_topics()):
                keep_waiting()
                await asyncio.sleep(0.1)
        async with (
            AIOKafkaProducer(bootstrap_servers=servers, enable_idempotence=True) as producer,
            AIOKafkaConsumer(
                EVENTS, bootstrap_servers=servers, auto_offset_reset="earliest"
            ) as events,
        ):
            for command in commands:
                await producer.send_and_wait(REQUESTS, json.dumps(command).encode(), pool.encode())
            while True:
                for records in (await events.getmany(timeout_ms=200)).values():
                    for event in (json.loads(r.value) for r in records if r.key == pool.encode()):
                        if event["type"] == "placed":
                            return
                        if event["type"] != "accepted":
                            raise StackError(f"the probe was answered with {event}")
                keep_waiting()
