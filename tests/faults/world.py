"""One run: the four services, a client that sends commands, and the audit of what comes back."""

import asyncio
from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import partial
from random import Random
from unittest.mock import patch

import orjson

from moorage.adapters import answering, ports
from moorage.adapters.ports import off_loop, persist
from moorage.messaging import protocol
from moorage.messaging.leader_epochs import Position
from moorage.messaging.protocol import COMMANDS, EVENTS, PROPOSALS, REQUESTS, STATE, Head
from moorage.migration import service as migration
from moorage.model.memory import Reloads
from moorage.placement import partition as proposing
from moorage.placement.service import PlacementWorker
from moorage.prediction.answers import answerer
from moorage.recovery.recover import recover_partitions
from moorage.recovery.replay import rebuild
from moorage.request.service import forward
from moorage.validation import mirror
from moorage.validation.service import ValidationWorker
from tests.faults.audit import Audit
from tests.faults.loop import VirtualLoop
from tests.faults.servers import Log, State
from tests.faults.worker import FAULTS, Bus, Feed, Host, Store, Worker
from tests.support.harness import configure, place, rule
from tests.support.workloads import TAGS, MovingWorkload

POOLS = "ash", "birch", "cedar"
START = 1_800_000_000
SOURCES = 2
BURSTS = 10
MISHAPS = "power cut", "new leader", "clock jump"
HEALING_SECONDS = 400
"""Longer than placement's longest wait for a commit."""


async def run_request(worker):
    await forward(Bus(worker), partial(Store, worker), Feed(worker, REQUESTS))


async def run_placement(worker):
    standby, feed = worker.world.standbys.get("placement"), Feed(worker, COMMANDS)
    await PlacementWorker(Bus(worker), Store(worker), feed, worker.host, standby).run()


async def run_migration(worker):
    await migration.serve(answerer, Bus(worker), Store(worker), Feed(worker, PROPOSALS))


async def run_validation(worker):
    """What the Faust agent does, which includes dropping records in a rebalance."""
    standby = worker.world.standbys.get("validation")
    shell = ValidationWorker(Bus(worker), Store(worker), worker.partition, standby=standby)
    feed = Feed(worker, PROPOSALS)

    async def consume():
        while True:
            records = await persist(lambda: feed.read(60))
            if kept := [record for record in records if not worker.suffers(["skip"], 0.3)]:
                await shell.handle(kept)
            if records:
                feed.done(records[-1].offset + 1)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(consume())
        tasks.create_task(shell.keep_mirrored())
        while True:
            if (offset := await shell.sweep()) is not None:
                await feed.seek(offset)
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
        self.partitions = random.choice([1, 1, 2])
        self.states = [State() for _ in range(SOURCES)]
        self.hosts = [Host(self, name) for name in ("north", "south")]
        # So that small workloads, too, split their proposals, envelopes and rows.
        self.part_bytes = random.choice([150, 1000, protocol.PART_BYTES])
        self.power_cuts, self.kafka_up_at = [], 0.0
        self.audits = {pool: Audit(pool) for pool in POOLS[: random.choice([1, 2, 2, 3])]}
        # Each run leaves some faults out, or the drastic ones would hide the subtle.
        self.faults = {fault for fault in (*FAULTS, *MISHAPS) if random.random() < 0.75}
        self.fault_rate = random.choice([0.03, 0.1, 0.2])
        self.history, self.standbys, self._latest = [], {}, {}
        self._heard, self._sent = Counter(), 0

    def clock(self):
        return START + self.loop.time()

    def partition_of(self, pool):
        return POOLS.index(pool) % self.partitions

    def note(self, fault, worker):
        self.history.append((round(self.loop.time(), 3), fault, worker.service, worker.partition))

    def run(self):
        choice = self.random.choice
        replacements = [
            (answering, "aside", off_loop),
            (ports, "RELOADS", Reloads()),  # or a run would depend on those before it
            (mirror, "CHECKPOINT_SECONDS", choice([0.5, 2, mirror.CHECKPOINT_SECONDS])),
            (mirror, "RECORDS_AT_LEISURE", 5 if self.seed % 2 else mirror.RECORDS_AT_LEISURE),
            (proposing, "PROPOSAL_CHANGES", choice([6, proposing.PROPOSAL_CHANGES])),
            (proposing, "FEW_COMMANDS", choice([1, proposing.FEW_COMMANDS])),
            (proposing, "CHANGES_IN_FLIGHT", choice([12, 100, proposing.CHANGES_IN_FLIGHT])),
            (proposing, "MAX_IN_FLIGHT", choice([4, proposing.MAX_IN_FLIGHT])),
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
                for partition in range(SOURCES if service == "request" else self.partitions):
                    tasks.create_task(self._keep_served(tasks, service, partition))
            await self._send_commands()
            await asyncio.sleep(self.random.uniform(0, 3))
            self.fault_rate = 0
            await self._heal()
            for pool, audit in self.audits.items():
                audit.recount(self.states[self.partition_of(pool)].snapshot(pool).tables)
            self._check_late_consumer()
            self._check_clocks()
            for partition in range(self.partitions):  # a full pool may go on asking for searches
                self._latest["placement", partition].task.cancel()
            await asyncio.sleep(mirror.CHECKPOINT_SECONDS * 2 + 20)
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
        await self._replay_proposals()
        await self._lose_redis()

    async def _keep_served(self, tasks, service, partition):
        while True:
            worker = self._latest[service, partition] = Worker(self, service, partition)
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
            await self._meet_mishap()
            for pool in random.choices(list(workloads), k=random.randint(1, 5)):
                command = workloads[pool].command()
                del command["at"]
                self._send(pool, command, random.choice([0, 0, 1]))

    def _send(self, pool, command, source):
        log = self.logs[REQUESTS, source]
        self._sent += 1
        command = command | {"pool": pool, "ref": f"{source}-{self._sent}"}
        self.audits[pool].expect(command, source)
        log.append([(pool.encode(), orjson.dumps(command))])

    async def _meet_mishap(self):
        """One that befalls the broker or a host, rather than a worker."""
        random = self.random
        if (mishap := random.choice(MISHAPS)) not in self.faults or random.random() < 0.6:
            return
        self.history.append((round(self.loop.time(), 3), mishap, "all", 0))
        if mishap == "clock jump":
            random.choice(self.hosts).error += random.choice([-86_400, 86_400])
            return
        for (topic, partition), log in list(self.logs.items()):
            cut = random.choice([0, 1, 2, 5, 40]) if mishap == "power cut" else 0
            lost = log.lead_anew(max(0, len(log.records) - cut))
            if topic == REQUESTS:
                for command in (orjson.loads(record.value) for record in lost):
                    self.audits[command["pool"]].may_be_lost.add(command["ref"])
            elif topic == EVENTS:
                self._heard[partition] = min(self._heard[partition], len(log.records))
        if mishap == "power cut":
            self.power_cuts.append(self.loop.time())
            self.kafka_up_at = self.loop.time() + (seconds := random.uniform(3, 5))
            await asyncio.sleep(seconds)

    def _check_late_consumer(self):
        """The topic holds every event, with no gap, whatever it has lost on the way."""
        last = Counter()
        for partition in range(self.partitions):
            for record in self.logs[EVENTS, partition].records:
                event = orjson.loads(record.value)
                assert event["seq"] <= last[event["pool"]] + 1, f"a gap in the topic: {event}"
                last[event["pool"]] = max(last[event["pool"]], event["seq"])
        assert last == Counter({pool: len(audit.events) for pool, audit in self.audits.items()})

    def _check_clocks(self):
        """Whatever a host's clock says, the pools' time has kept to the true one."""
        for state in self.states[: self.partitions]:
            for anchor in map(orjson.loads, state.anchors):
                assert abs(anchor["time"] - anchor["reading"][1] - START) < 60, "time jumped"
                assert max(anchor["leads"].values(), default=0) < 60, "time jumped"
            for pool in state.pools():
                time = float(state.table(pool, "pool")[b"clock"])
                assert START - 60 < time < self.clock() + 60, "time jumped"

    async def _replay_proposals(self):
        """A recovery judges one at a time what validation has committed together."""
        if self.power_cuts:  # they may have taken committed proposals
            return
        bus = Bus(Worker(self, "recovery", 0))
        for partition, state in enumerate(self.states[: self.partitions]):
            rebuilt = await rebuild(bus, partition, Head(), {})
            assert rebuilt.head.number == state.head().number, "the proposals differ"
            for pool in state.pools():
                found, kept = rebuilt.pools[pool].tables, state.snapshot(pool).tables
                assert _rows(found) == _rows(kept), "the proposals differ"

    async def _lose_redis(self):
        """A week later, the state topic is all that Kafka has left."""
        for (topic, _), log in self.logs.items():
            if topic != STATE:
                log.first = len(log.records)
        before, self.states = self.states, [State() for _ in self.states]
        worker = Worker(self, "recovery", 0)
        stores = [Store(worker, partition) for partition in range(self.partitions)]
        await recover_partitions(Bus(worker), stores, None)
        self.states, recovered = before, self.states
        for pool in self.audits:
            found, kept = (
                each[self.partition_of(pool)].snapshot(pool) for each in (recovered, before)
            )
            assert _rows(found.tables) == _rows(kept.tables), "the state topic differs"
            assert found.head.watermarks == kept.head.watermarks

    def _listen(self):
        for partition in range(self.partitions):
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
        undone = [
            ref
            for audit in self.audits.values()
            for ref in audit.unanswered
            if ref not in audit.may_be_lost
        ]
        for partition, state in enumerate(self.states[: self.partitions]):
            head, commands = state.head(), self.logs[COMMANDS, partition]
            undone += [f"an ask of {pool}" for pool in state.pools_with_rows("asks")]
            undone += [
                f"commit {each.number} in the outbox" for each in state.outbox(head.published)
            ]
            if head.events_offset > len(self.logs[EVENTS, partition].records):
                undone.append(f"the lost events of partition {partition}")
            read = commands.epochs().intact_below(
                Position(head.cursor.leader_epoch, head.cursor.offset)
            )
            if read < len(commands.records):
                undone.append(f"the commands of partition {partition}")
        return undone


def _rows(tables):
    return {table: rows for table, rows in tables.items() if rows}
