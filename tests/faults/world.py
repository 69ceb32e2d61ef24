"""One run: the four services, a client that sends commands, and the audit of what comes back."""

import asyncio
from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import partial
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

import orjson

from moorage.adapters import answering
from moorage.adapters.ports import off_loop, persist
from moorage.messaging import protocol
from moorage.messaging.protocol import COMMANDS, EVENTS, PROPOSALS, REQUESTS
from moorage.migration import service as migration
from moorage.placement import partition as proposing
from moorage.placement.service import PlacementWorker
from moorage.request.service import forward
from moorage.validation.service import ValidationWorker
from tests.faults.audit import Audit
from tests.faults.loop import VirtualLoop
from tests.faults.servers import Log, State
from tests.faults.worker import FAULTS, Bus, Feed, Store, Worker
from tests.support.harness import configure, place, rule
from tests.support.workloads import TAGS, MovingWorkload

POOLS = "ash", "birch", "cedar"
SOURCES = 2
BURSTS = 10
HEALING_SECONDS = 400
"""Longer than placement's longest wait for a commit."""


async def run_request(worker):
    await forward(Bus(worker), partial(Store, worker), Feed(worker, REQUESTS))


async def run_placement(worker):
    await PlacementWorker(Bus(worker), Store(worker), Feed(worker, COMMANDS), worker.clock).run()


async def run_migration(worker):
    await migration.serve(Bus(worker), Store(worker), Feed(worker, PROPOSALS))


async def run_validation(worker):
    """What the Faust agent does, which includes dropping records in a rebalance."""
    shell = ValidationWorker(Bus(worker), Store(worker), worker.partition)
    feed = Feed(worker, PROPOSALS)

    async def consume():
        while True:
            for record in await persist(lambda: feed.read(60)):
                if not worker.suffers(["skip"], 0.3):
                    await shell.handle(record)
                feed.done(record.offset + 1)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(consume())
        while True:
            await shell.sweep()
            await asyncio.sleep(1)


SERVICES = {
    "request": run_request,
    "placement": run_placement,
    "validation": run_validation,
    "migration": run_migration,
}


class World:
    def __init__(self, seed):
        self.seed = seed
        self.random = random = Random(seed)
        self.loop = VirtualLoop()
        self.logs = defaultdict(Log)
        self.states = [State() for _ in range(random.choice([1, 1, 2]))]
        self.audits = {pool: Audit(pool) for pool in POOLS[: random.choice([1, 2, 2, 3])]}
        # Each run leaves some faults out, or the drastic ones would hide the subtle.
        self.faults = {fault for fault in FAULTS if random.random() < 0.75}
        self.fault_rate = random.choice([0.03, 0.1, 0.2])
        self.history = []
        self._heard = Counter()

    def clock(self):
        return 1_800_000_000 + self.loop.time()

    def partition_of(self, pool):
        return POOLS.index(pool) % len(self.states)

    def note(self, fault, worker):
        self.history.append((round(self.loop.time(), 3), fault, worker.service, worker.partition))

    def run(self):
        choice = self.random.choice
        replacements = [
            (answering, "aside", off_loop),
            (answering, "time", SimpleNamespace(time=self.clock)),
            # So that small workloads, too, split their proposals and envelopes.
            (protocol, "PART_BYTES", choice([1000, protocol.PART_BYTES])),
            (proposing, "PROPOSAL_CHANGES", choice([6, proposing.PROPOSAL_CHANGES])),
            (proposing, "PRESSING_COMMANDS", choice([1, 1, proposing.PRESSING_COMMANDS])),
        ]
        with ExitStack() as stack:
            for replacement in replacements:
                stack.enter_context(patch.object(*replacement))
            runner = stack.enter_context(asyncio.Runner(loop_factory=lambda: self.loop))
            try:
                runner.run(self._run())
            except Exception as failure:
                failure.add_note(f"Replay it with: python -m tests.faults 1 --first {self.seed}")
                raise
        return self

    async def _run(self):
        async with asyncio.TaskGroup() as tasks:
            for service in SERVICES:
                for partition in range(SOURCES if service == "request" else len(self.states)):
                    tasks.create_task(self._keep_served(tasks, service, partition))
            await self._send_commands()
            await asyncio.sleep(self.random.uniform(0, 3))
            self.fault_rate = 0
            await self._heal()
            for pool, audit in self.audits.items():
                audit.recount(self.states[self.partition_of(pool)].snapshot(pool).tables)
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()

    async def _keep_served(self, tasks, service, partition):
        while True:
            worker = Worker(self, service, partition)
            worker.task = tasks.create_task(SERVICES[service](worker))
            await worker.replaced.wait()
            await asyncio.sleep(self.random.uniform(0, 0.5))

    async def _send_commands(self):
        random, workloads = self.random, {}
        for pool, audit in self.audits.items():
            workloads[pool] = workload = MovingWorkload(random.getrandbits(32), audit.naive)
            enforce = random.choice(["placement", "validator"])
            first = [configure(enforce=enforce), *map(workload.node, workload.nodes[:4])]
            # Placement misses such a rule of a resident if it leaves that to the validator.
            shy = [rule("anti_affinity", tag, tenants="all") for tag in TAGS]
            first += [place("shy", rules=shy, count=2, min_count=1)]
            for command in first:
                self._send(pool, command, source=0)
        for _ in range(BURSTS):
            await asyncio.sleep(random.choice([0.05, 0.3, 1]))
            self._listen()
            for pool in random.choices(list(workloads), k=random.randint(1, 5)):
                command = workloads[pool].command()
                del command["at"]
                self._send(pool, command, random.choice([0, 0, 1]))

    def _send(self, pool, command, source):
        log = self.logs[REQUESTS, source]
        command = command | {"pool": pool, "ref": f"{source}-{len(log.records)}"}
        self.audits[pool].expect(command, source)
        log.append([(pool.encode(), orjson.dumps(command))])

    def _listen(self):
        for partition in range(len(self.states)):
            for record in self.logs[EVENTS, partition].records[self._heard[partition] :]:
                event = orjson.loads(record.value)
                self.audits[event["pool"]].hear(event, record.value)
                self._heard[partition] += 1

    async def _heal(self):
        deadline = self.loop.time() + HEALING_SECONDS
        while undone := self._undone():
            assert self.loop.time() < deadline, f"never done: {undone}"
            await asyncio.sleep(0.25)

    def _undone(self):
        self._listen()
        undone = [ref for audit in self.audits.values() for ref in audit.unanswered]
        for partition, state in enumerate(self.states):
            undone += [f"an ask of {pool}" for pool in state.pools_with_rows("asks")]
            undone += [f"commit {entry.number} in the outbox" for entry in state.outbox()]
            if state.head().cursor.offset < len(self.logs[COMMANDS, partition].records):
                undone.append(f"the commands of partition {partition}")
        return undone
