"""Starts the servers that a figure needs, and no others."""

import asyncio
import re
from contextlib import ExitStack
from itertools import count
from subprocess import CalledProcessError

import httpx
from aiokafka.errors import KafkaError

from benchmarks import features, play, simulated
from benchmarks.phases import NotDone
from benchmarks.sessions import (
    PATIENCE_SECONDS,
    ClientSession,
    HttpSession,
    KafkaSession,
    RunSession,
)
from moorage.client import MoorageError
from tests.stack import Kafka, Process, Redis, Stack
from tests.stack.kafka import STEADY_HEAP
from tests.stack.services import MOORAGE

WAYS = {
    "kafka": "Kafka",
    "run": "`run`",
    "client": "Client",
    "http": "HTTP",
    "serve": "`serve`",
    "simulate": "`simulate`",
}
FAILURES = (NotDone, CalledProcessError, KafkaError, MoorageError, httpx.HTTPError)
MOST_COMMANDS = 250_000
"""A pool stays in its servers' memory, so they start afresh once they have had this many."""


class Servers:
    def __init__(self, folder):
        self.folder, self.stack, self.url = folder, None, None
        self._kafka = self._redis = self._serve = self._way = None
        self._commands, self._starts, self._running = 0, count(1), ExitStack()

    def rate(self, way, workload, patience=PATIENCE_SECONDS):
        """What the workload counts, a second, in a new pool."""
        self.prepare(way, len(workload.commands))
        if way == "simulate":
            return simulated.rate(workload)
        return asyncio.run(self._rate(way, workload, patience))

    def prepare(self, way, commands=MOST_COMMANDS):
        """Be ready to take that many commands that way."""
        if way != self._way or (self._commands and self._commands + commands > MOST_COMMANDS):
            self.stop()
            if way == "serve":
                self._start_serve()
            elif way in ("kafka", "client", "http"):
                self._start_stack(way)
            self._way = way
        self._commands += commands

    def session(self, way, **options):
        if way == "run":
            return RunSession.open()
        if way in ("http", "serve"):
            return HttpSession.open(self.url)
        kind = KafkaSession if way == "kafka" else ClientSession
        return kind.open(self._kafka.address, **options)

    def give_up(self, error):
        """Stop, and word the error with the end of the log of each process that had died."""
        processes = [self._serve]
        if self.stack:
            processes += [self._kafka, self._redis, *self.stack.processes.values()]
        tails = [each.tail() for each in processes if each and not each.running]
        self.stop()
        return "\n".join([str(error) or repr(error), *tails])

    def stop(self):
        """The broker and Redis stay, idle, to be emptied at their next use."""
        self._running.close()
        self.stack = self._serve = self._way = None
        self._commands = 0

    def close(self):
        try:
            self.stop()
        finally:
            for server in filter(None, (self._kafka, self._redis)):
                server.kill()

    async def _rate(self, way, workload, patience=PATIENCE_SECONDS):
        async with self.session(way) as session:
            return await play.rate(session, workload, patience)

    def _start_stack(self, way):
        if self._kafka is None:
            self._kafka, self._redis = Kafka(self.folder, heap=STEADY_HEAP), Redis(self.folder)
        self._kafka.reset()
        self._redis.reset()
        self.stack = self._running.enter_context(Stack(self._kafka, self._redis, self.folder))
        self.stack.start()
        if way == "http":
            self.url = self.stack.start_web(MOORAGE_TOKEN="")
        # A new broker has yet to compile its busiest code, and to open every partition.
        asyncio.run(self._rate("kafka", features.workload("many_pools", 500, 5000)))

    def _start_serve(self):
        log = self.folder / f"serve-{next(self._starts)}" / "serve.log"
        self._serve = serve = Process([MOORAGE, "serve", "--port", "0", "--token", ""], log)
        self._running.callback(serve.kill)
        serve.start()
        address = re.compile(r"http://[\d.]+:\d+(?=\s)")
        serve.wait_for(lambda: address.search(serve.output()))
        self.url = address.search(serve.output())[0]
