"""The time to plan room for one request on 5,000 nodes that are 95% full."""

from random import Random

import orjson

from benchmarks import workloads
from benchmarks.measure import percentiles, report, timed
from moorage.placement.controllers.searches import ALLOWANCE
from moorage.prediction.answers import answer
from moorage.request.intake import read_command

NODES, REQUESTS = 5000, 300
CORES, GIB_PER_CORE = range(12, 49), [1, 2, 3]
"""Larger than the room that any node has."""


def main():
    placer = workloads.placer_after(workloads.nearly_full(NODES))
    state, selector, random = placer.state, placer.selector, Random(1)
    selector.columns.sync()
    used, capacity = state.usage["default"], selector.columns.capacity
    report("in use", ", ".join(f"{used[name] / capacity[name]:.1%} of {name}" for name in used))

    def decide(command):
        placer.decide(read_command(orjson.dumps(command), (1,)), 0)

    seconds, lengths = [], []
    for number in range(REQUESTS):
        cores, name = random.choice(CORES), f"large{number}"
        decide(workloads.place(name, workloads.size(cores, cores * random.choice(GIB_PER_CORE))))
        (key,) = state.tables.plan_requests
        plan, took = timed(answer, selector, key)
        seconds.append(took)
        if moves := orjson.loads(plan.body).get("steps"):
            lengths.append(len(moves))
        decide({"type": "release", "id": name})
        placer.decide(plan, 0)
        placer.manager.searches.allowance = ALLOWANCE
    found = f"{len(lengths)} of {REQUESTS} found, of {sum(lengths) / len(lengths):.1f} moves"
    report("plans", f"{found} on average; {percentiles(seconds)}")


if __name__ == "__main__":
    main()
