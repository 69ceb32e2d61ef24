"""One worker's way to the servers, on which every fault happens."""

import asyncio
from functools import partial

from moorage.adapters.ports import Unavailable
from moorage.messaging.clock import Reading

STOPS = "crash", "freeze", "rebalance", "delay"
FAULTS = (*STOPS, "refusal", "lost reply", "late effect", "repeat", "skip")
READ_SHARE = 0.15
"""Most calls only poll, and would otherwise draw most of the faults."""
DOWN = object()


class Host:
    def __init__(self, world, name):
        self._world, self._name, self.error = world, name, world.random.uniform(-1, 1)

    def uptime(self):
        return self._world.loop.time()

    def read(self, *other_walls):
        return Reading(self._name, self.uptime(), (self._world.clock() + self.error, *other_walls))


class Worker:
    """Owns a partition for one service, or believes that it does."""

    def __init__(self, world, service, partition):
        self.world, self.service, self.partition = world, service, partition
        self.random = world.random
        self.replaced = asyncio.Event()
        self.task = None
        self._wakes_at = 0.0
        self.host = self.random.choice(world.hosts)

    def suffers(self, faults, share=1.0):
        """Draw one of these faults, or more often none."""
        world = self.world
        if self.random.random() >= world.fault_rate * share:
            return None
        if (fault := self.random.choice(faults)) not in world.faults:
            return None
        world.note(fault, self)
        return fault

    async def call_kafka(self, effect, writes=False, prefix=None):
        """Nothing that was asked before a power cut takes effect after it."""
        world, cuts = self.world, len(self.world.power_cuts)

        def if_up(act):
            is_up = cuts == len(world.power_cuts) and world.loop.time() >= world.kafka_up_at
            return act() if is_up else DOWN

        result = await self.call(partial(if_up, effect), writes, prefix and partial(if_up, prefix))
        if result is DOWN:
            raise Unavailable("Kafka is down")
        return result

    async def call(self, effect, writes=False, prefix=None):
        """Reach a server. The worker can stop on either side of the effect."""
        share = 1.0 if writes else READ_SHARE
        await self._pause(share, self.random.uniform(0.001, 0.08))
        fault = self.suffers(("refusal", "lost reply", "late effect"), share)
        if fault == "refusal" and prefix:
            prefix()
        elif fault == "late effect" and writes:
            self.world.loop.call_later(self.random.uniform(0, 3), effect)
        result = effect() if fault in (None, "lost reply") else None
        await self._pause(share)
        if fault:
            raise Unavailable(fault)
        return result

    async def _pause(self, share, seconds=0.0):
        loop, stop = self.world.loop, self.suffers(STOPS, share)
        if stop == "crash":
            self._retire(after=0)
            await loop.create_future()
        elif stop == "rebalance":  # unlike in a crash, the next owner may overlap with this one
            self._retire(after=self.random.uniform(0, 0.3))
        elif stop == "freeze":
            frozen = self.random.uniform(0.5, 4)
            self._wakes_at = loop.time() + frozen
            self._retire(after=frozen + self.random.uniform(0.1, 2))
        elif stop == "delay":
            seconds += self.random.choice([0.2, 0.5, 1, 2, 12]) * self.random.random()
        if seconds:
            await asyncio.sleep(seconds)
        while (frozen := self._wakes_at - loop.time()) > 1e-6:  # noqa: ASYNC110
            await asyncio.sleep(frozen)

    def _retire(self, after):
        self.replaced.set()
        self.world.loop.call_later(after, self.task.cancel)


class Store:
    WRITES = (
        *("raise_epoch", "commit", "trim", "unpublish"),
        *("save_forwarded", "note_loss", "save_anchor"),
    )

    def __init__(self, worker, partition=None):
        self._worker = worker
        self._state = worker.world.states[worker.partition if partition is None else partition]

    async def time(self):
        return await self._worker.call(self._worker.world.clock)

    def __getattr__(self, name):
        def call(*arguments, **options):
            effect = partial(getattr(self._state, name), *arguments, **options)
            return self._worker.call(effect, writes=name in self.WRITES)

        return call


class Bus:
    def __init__(self, worker):
        self._worker, self._logs, self._call = worker, worker.world.logs, worker.call_kafka
        self.partition_of, self.partitions = worker.world.partition_of, worker.world.partitions

    def part_bytes(self, topic):
        return self._worker.world.part_bytes

    async def send(self, topic, partition, records, since=None):
        worker, log = self._worker, self._logs[topic, partition]

        def prefix():
            log.append(records[: worker.random.randrange(len(records))])

        if worker.suffers(["repeat"]):
            await self._call(prefix, writes=True)
            await self._call(partial(log.append, records), writes=True)
        return await self._call(partial(log.append, records), writes=True, prefix=prefix)

    async def first_offset(self, topic, partition):
        return await self._call(lambda: self._logs[topic, partition].first)

    async def end_offset(self, topic, partition):
        return (await self.end_of_log(topic, partition)).offset

    async def end_of_log(self, topic, partition):
        return await self._call(self._logs[topic, partition].end)

    async def leader_epochs(self, topic, partition):
        return await self._call(self._logs[topic, partition].epochs)

    async def scan(self, topic, partition, start, end):
        log = self._logs[topic, partition]
        for record in await self._call(lambda: log.records[max(start, log.first) : end]):
            yield record
        if max(start, len(log.records)) < end:
            raise Unavailable(f"{topic} has shrunk")


class Feed:
    def __init__(self, worker, topic):
        self.partition, self.leader_epoch = worker.partition, -1
        self._worker, self._log = worker, worker.world.logs[topic, worker.partition]
        self._position = self._log.committed[worker.service]

    async def seek(self, offset):
        self._position = offset

    async def position(self):
        return self._position

    async def read(self, wait_seconds):
        worker, log = self._worker, self._log
        await log.wait(self._position, wait_seconds)
        if worker.suffers(["repeat"], READ_SHARE):
            self._position = max(0, self._position - worker.random.randint(1, 5))
        most, asked = worker.random.choice([1, 3, 100, 100]), self._position

        def fetch():
            start = asked if asked <= len(log.records) else 0  # as `auto_offset_reset` does
            records = log.records[start : start + most]
            return start, records, log.epochs().of(records[-1].offset) if records else -1

        start, records, epoch = await worker.call_kafka(fetch)
        if self._position != asked:  # a seek came meanwhile
            return []
        self._position, self.leader_epoch = start + len(records), max(self.leader_epoch, epoch)
        return records

    def done(self, offset):
        # Kafka takes offsets only now and then, and only from the owner.
        if not self._worker.replaced.is_set() and self._worker.random.random() < 0.5:
            self._log.committed[self._worker.service] = offset
