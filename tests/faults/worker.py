"""One worker's way to the servers, on which every fault happens."""

import asyncio
from functools import partial

from moorage.adapters.ports import Unavailable

STOPS = "crash", "freeze", "rebalance", "delay"
FAULTS = (*STOPS, "refusal", "lost reply", "late effect", "repeat", "skip")
READ_SHARE = 0.15
"""Most calls only poll, and would otherwise draw most of the faults."""


class Worker:
    """Owns a partition for one service, or believes that it does."""

    def __init__(self, world, service, partition):
        self.world, self.service, self.partition = world, service, partition
        self.random = world.random
        self.replaced = asyncio.Event()
        self.task = None
        self._wakes_at = 0.0
        self._skew = self.random.uniform(-1, 1)

    def clock(self):
        return self.world.clock() + self._skew

    def suffers(self, faults, share=1.0):
        """Draw one of these faults, or more often none."""
        world = self.world
        if self.random.random() >= world.fault_rate * share:
            return None
        if (fault := self.random.choice(faults)) not in world.faults:
            return None
        world.note(fault, self)
        return fault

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
    WRITES = "raise_epoch", "commit", "trim"

    def __init__(self, worker):
        self._worker, self._state = worker, worker.world.states[worker.partition]

    def __getattr__(self, name):
        def call(*arguments, **options):
            effect = partial(getattr(self._state, name), *arguments, **options)
            return self._worker.call(effect, writes=name in self.WRITES)

        return call


class Bus:
    def __init__(self, worker):
        self._worker, self._logs = worker, worker.world.logs
        self.partition_of = worker.world.partition_of

    async def send(self, topic, partition, records, since=None):
        worker, log = self._worker, self._logs[topic, partition]

        def prefix():
            log.append(records[: worker.random.randrange(len(records))])

        if worker.suffers(["repeat"]):
            await worker.call(prefix, writes=True)
            await worker.call(partial(log.append, records), writes=True)
        return await worker.call(partial(log.append, records), writes=True, prefix=prefix)

    async def first_offset(self, topic, partition):
        return 0

    async def end_offset(self, topic, partition):
        return await self._worker.call(self._logs[topic, partition].records.__len__)

    async def scan(self, topic, partition, start, end):
        records = self._logs[topic, partition].records
        for record in await self._worker.call(lambda: records[start:end]):
            yield record


class Feed:
    def __init__(self, worker, topic):
        self.partition = worker.partition
        self._worker, self._log = worker, worker.world.logs[topic, worker.partition]
        self._position = self._log.committed[worker.service]

    async def seek(self, offset):
        end = await self._worker.call(self._log.records.__len__)
        assert offset <= end, "a seek past the end of the topic"
        self._position = offset

    async def read(self, wait_seconds):
        worker, log = self._worker, self._log
        await log.wait(self._position, wait_seconds)
        if worker.suffers(["repeat"], READ_SHARE):
            self._position = max(0, self._position - worker.random.randint(1, 5))
        end = self._position + worker.random.choice([1, 3, 100, 100])
        records = await worker.call(lambda: log.records[self._position : end])
        self._position += len(records)
        return records

    def done(self, offset):
        # Kafka takes offsets only now and then, and only from the owner.
        if not self._worker.replaced.is_set() and self._worker.random.random() < 0.5:
            self._log.committed[self._worker.service] = offset
