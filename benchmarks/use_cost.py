"""What reports of use cost the services, and the rate of placement. Run it under with-stack."""

import argparse
import asyncio
import os
import time
from collections import Counter

import numpy as np
import psutil
from redis import Redis

from benchmarks import workloads
from benchmarks.measure import report
from benchmarks.phases import Phase
from benchmarks.play import play
from benchmarks.sessions import given_stack

MEMBERS_OF_A_NODE, EVERY_SECONDS = 50, 30
EARLIER_ROUNDS, EARLIER_SECONDS = 8, 900
"""Sent first, with their times, so that forecasts are measured once they have settled."""
PLACED, PAIRS = 20_000, 5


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

    async def keep_reporting(self, rounds):
        """They are made beforehand: this process shares its cores with what it measures."""
        began, sent = time.monotonic(), 0
        while True:
            for records in rounds:
                for record in records:
                    sent += 1
                    await asyncio.sleep(
                        began + sent * EVERY_SECONDS / len(records) - time.monotonic()
                    )
                    await self._session.send([record])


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


async def cores_used(seconds):
    before = cpu_seconds()
    await asyncio.sleep(seconds)
    return Counter({name: (used - before[name]) / seconds for name, used in cpu_seconds().items()})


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
        idle = await cores_used(10)

        reporters, began = Reporters(session, count), time.time()
        for back in range(EARLIER_ROUNDS, 0, -1):
            await session.send(reporters.round(at=began - back * EARLIER_SECONDS))
            while (await cores_used(2))["usage"] > 0.05:
                pass
        rounds = [reporters.round() for _ in range(6)]
        reporting = asyncio.create_task(reporters.keep_reporting(rounds))
        await asyncio.sleep(2 * EVERY_SECONDS)
        added = await cores_used(2 * EVERY_SECONDS) - idle
        parts = ", ".join(f"{name} {cores:.3f}" for name, cores in sorted(added.items()))
        report(
            f"{members:,} members every {EVERY_SECONDS} s", f"{added.total():.2f} cores: {parts}"
        )
        with_reports = [await placing(session) for _ in range(PAIRS)]
        reporting.cancel()
    (rate, cpu), (rate_with, cpu_with) = np.median(without, axis=0), np.median(with_reports, axis=0)
    report("commands a second", f"{rate_with:,.0f} of {rate:,.0f}, {rate_with / rate:.0%}")
    report("the same by processor time", f"{cpu / cpu_with:.0%}")
    print("Targets: under half a core, and 90% of the rate.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("members", type=int, nargs="?", default=100_000)
    asyncio.run(measure(parser.parse_args().members))
