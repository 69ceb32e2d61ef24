"""What each feature costs beside plain requests, in one process on 5,000 nodes."""

from random import Random

import orjson

from benchmarks import workloads
from benchmarks.measure import report, timed
from moorage.embedded.engine import Engine
from moorage.model.memory import tune_collector
from moorage.search.scan import warm_up

NODES, REQUESTS, TENANTS, RELEASES = 5000, 50_000, 1000, 500
DISKS = [
    {"id": f"d{n}", "kind": kind, "capacity": {"vdisks": 8, "disk": "4Ti"}}
    for n, kind in enumerate(["ssd", "ssd", "hdd", "hdd"])
]
FEATURES = {
    "plain": workloads.plain,
    "cores": workloads.with_cores,
    "disks": workloads.with_disks,
    "zone spread and a soft rule": workloads.spread_and_soft,
}


def seconds_for(engine, commands):
    lines = list(map(orjson.dumps, commands))
    return timed(lambda: sum(len(engine.read(line, 1)) for line in lines))[1]


def rate(make):
    engine = Engine()
    seconds_for(engine, [node | {"devices": DISKS} for node in workloads.nodes(NODES)])
    seconds_for(engine, [workloads.place("first", workloads.size(1))])
    return REQUESTS / seconds_for(engine, make(REQUESTS))


def release_seconds(waiting):
    """A full pool; every waiting request has a size of its own, and each release starts some."""
    engine, random = Engine(), Random(1)
    full = workloads.place("full", workloads.size(8), count=1000 * workloads.NODE_CPU // 8)
    queue = [
        workloads.place(
            f"w{n}",
            {"cpu": 8, "memory": f"{random.randint(8 << 10, 16 << 10)}Mi"},
            tenant=f"t{n % TENANTS}",
        )
        for n in range(waiting)
    ]
    seconds_for(engine, [*workloads.nodes(1000), full, *queue])
    releases = [{"type": "release", "id": "full", "index": n} for n in range(RELEASES + 1)]
    seconds_for(engine, releases[:1])
    return seconds_for(engine, releases[1:]) / RELEASES


def main():
    warm_up()
    tune_collector()
    for name, make in FEATURES.items():
        report(name, f"{max(rate(make), rate(make)):,.0f} a second")
    for waiting in 1000, 100_000:
        report(f"a release with {waiting:,} waiting", f"{release_seconds(waiting) * 1e6:.0f} µs")


if __name__ == "__main__":
    main()
