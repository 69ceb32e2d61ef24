"""What reports of use cost the services, and the rate of placement. Run it under with-stack."""

import argparse
import asyncio
import os
import time
from collections import Counter
from itertools import cycle

import numpy as np
import psutil
from aiokafka import AIOKafkaConsumer
from redis import Redis

from benchmarks import workloads
from benchmarks.measure import report
from benchmarks.phases import Phase
from benchmarks.play import play
from benchmarks.sessions import given_stack
from moorage.messaging.protocol import USAGE

MEMBERS_OF_A_NODE, EVERY_SECONDS = 50, 30
EARLIER_ROUNDS, EARLIER_SECONDS = 8, 900
"""Sent first, with their times, so that forecasts are measured once they have settled."""
PLACED, PAIRS, TIMED_ROUNDS = 10_000, 5, 3


class Reporters:
    """An agent on each node. Each member's use strays by a third around a level of its own."""

    def __init__(self, session, nodes):
        self._session, self._chance = session, np.random.default_rng(1)
        self._levels = self._chance.lognormal(-1, 0.6, (nodes, MEMBERS_OF_A_NODE))

    def round(self, **fields):
        strays = self._chance.lognormal(0, 0.33, self._levels.shape)
        return self._session.encode(
            {"type": "usage", "members": [*self._members(node, cores)], **fields}
            for node, cores in enumerate(np.minimum(self._levels * strays, 4).round(3).tolist())
        )

    @staticmethod
    def _members(node, cores):
        for n, used in enumerate(cores):
            yield {"id": f"m{node}-{n}", "cpu": used, "memory": int((2 + used / 20) * 2**30)}

    async def send_in_time(self, rounds):
        """They are made beforehand: this process shares its cores with what it measures."""
        began, sent = time.monotonic(), 0
        for records in rounds:
            for record in records:
                sent += 1
                await asyncio.sleep(began + sent * EVERY_SECONDS / len(records) - time.monotonic())
                await self._session.send([record])


async def all_taken(session):
    """Wait for the usage service, and then for placement, to deal with every report sent."""
    barrier = {"type": "configure"}
    await play(session, Phase([barrier]))
    servers = os.environ["MOORAGE_KAFKA"]
    async with AIOKafkaConsumer(USAGE, bootstrap_servers=servers) as reader:
        ends = await reader.end_offsets([*reader.assignment()])
    async with AIOKafkaConsumer(bootstrap_servers=servers, group_id="moorage-usage") as group:
        for part, end in ends.items():  # it asks for the group's offsets, and never joins
            while (await group.committed(part) or 0) < end:  # noqa: ASYNC110
                await asyncio.sleep(0.5)
    await play(session, Phase([barrier]))


def cpu_seconds():
    """By service. They are children of the process that also started this one."""
    used = Counter(redis=0.0)
    for process in psutil.Process().parent().children(recursive=True):
        words = process.cmdline()
        if "service" in words:
            used[words[words.index("service") + 1]] += sum(process.cpu_times()[:2])
    info = Redis.from_url(os.environ["MOORAGE_REDIS"]).info("cpu")
    used["redis"] = info["used_cpu_sys"] + info["used_cpu_user"]
    return used


async def spent_on(work):
    """The seconds that it takes, and those of processor time by service."""
    began, before = time.monotonic(), cpu_seconds()
    await work
    return time.monotonic() - began, cpu_seconds() - before


async def cores_for_reports(session, reporters, rounds):
    """By service. Every report counts, even if a busy machine deals with it late."""

    async def send_all():
        await reporters.send_in_time(rounds)
        await all_taken(session)

    rested, idle = await spent_on(asyncio.sleep(10))
    seconds, spent = await spent_on(send_all())
    covered = len(rounds) * EVERY_SECONDS
    return Counter({n: (spent[n] - idle[n] * seconds / rested) / covered for n in spent})


async def placing(session):
    """Commands a second, and the seconds of processor time of placement and validation."""
    places, before = workloads.plain(PLACED), cpu_seconds()
    tally = await play(session, Phase([*places, *map(workloads.release, places)]))
    after = cpu_seconds()
    return 2 * PLACED / tally.seconds, sum(
        after[n] - before[n] for n in ("placement", "validation")
    )


async def measure(members):
    async with given_stack() as session:
        count, size = members // MEMBERS_OF_A_NODE, {"cpu": 4, "memory": "4Gi"}
        nodes = workloads.nodes(count, {"cpu": 32, "memory": "512Gi"})
        await play(session, Phase(node | {"overcommit": {"cpu": 8}} for node in nodes))
        seats = ((node, n) for node in range(count) for n in range(MEMBERS_OF_A_NODE))
        await play(session, Phase(workloads.adopt(f"m{at}-{n}", at, size) for at, n in seats))
        await placing(session)
        without = [await placing(session) for _ in range(PAIRS)]

        reporters, began = Reporters(session, count), time.time()
        for back in range(EARLIER_ROUNDS, 0, -1):
            await session.send(reporters.round(at=began - back * EARLIER_SECONDS))
            await all_taken(session)
        rounds = [reporters.round() for _ in range(2 + TIMED_ROUNDS)]
        await reporters.send_in_time(rounds[:2])
        await all_taken(session)
        added = await cores_for_reports(session, reporters, rounds[2:])
        parts = ", ".join(f"{name} {cores:.3f}" for name, cores in sorted(added.items()))
        report(
            f"{members:,} members every {EVERY_SECONDS} s", f"{added.total():.2f} cores: {parts}"
        )
        with_forecasts = [await placing(session) for _ in range(PAIRS)]
        reporting = asyncio.create_task(reporters.send_in_time(cycle(rounds)))
        with_reports = [await placing(session) for _ in range(PAIRS)]
        reporting.cancel()
    (rate, cpu), (_, cpu_with), (rate_with, _) = (
        np.median(each, axis=0) for each in (without, with_forecasts, with_reports)
    )
    report("commands a second", f"{rate_with:,.0f} of {rate:,.0f}, {rate_with / rate:.0%}")
    # A command may cost more once nodes are weighed by use, and forecasts take a part of the core.
    left = 1 - max(added["placement"], added["validation"])
    report("the same by processor time", f"{cpu / cpu_with * left:.0%}")
    print("Targets: under half a core, and 90% of the rate.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("members", type=int, nargs="?", default=100_000)
    asyncio.run(measure(parser.parse_args().members))
