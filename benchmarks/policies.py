"""Compare `adaptive` with `spread` and `pack` on generated traces, and print a Markdown table.

python -m benchmarks.policies --family services batch --seeds 100 101
"""

import argparse

import numpy as np

from benchmarks.families import FAMILIES, draw
from moorage.formats.reading import checked_body
from moorage.model.memory import tune_collector
from moorage.simulation.replay import replay
from moorage.simulation.scenario import Scenario
from moorage.simulation.trace import Trace

POLICIES = "spread", "pack", "adaptive"


def amounts(size):
    return {"cpu": float(size[0]), "memory": f"{int(size[1] * 1024)}Mi"}


def workload(trace):
    bodies = {}
    for first in np.unique(trace.groups, return_index=True)[1]:
        group, place = f"g{trace.groups[first]}", {"type": "place", "id": "-", "wait": False}
        if most := int(trace.limits[first]):
            place |= {
                "tags": [group],
                "rules": [{"kind": "cardinality", "tag": group, "max": most}],
            }
        bodies[trace.groups[first]] = checked_body(
            place | {"resources": amounts(trace.sizes[first])}
        )
    last = trace.arrivals[-1]
    lives = [
        (float(arrival), float(end) if end < last else None, f"r{n}", bodies[group], n)
        for n, (arrival, end, group) in enumerate(
            zip(trace.arrivals, trace.ends, trace.groups, strict=True)
        )
    ]
    return Trace(lives, lifetimes=True)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.policies", description=__doc__)
    parser.add_argument("--family", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102])
    options = parser.parse_args()
    tune_collector()
    print(
        "| Family | Seed | Nodes | `spread` | `pack` | `adaptive` | Goal met |\n"
        + "| --- " * 7
        + "|"
    )
    for family in options.family:
        for seed in options.seeds:
            trace = draw(family, seed)
            nodes = [
                {"id": f"n{n}", "capacity": amounts(each)} for n, each in enumerate(trace.nodes)
            ]
            requests = workload(trace)
            spread, pack, ours = results = [
                replay(requests, Scenario(nodes, {"policy": name})) for name in POLICIES
            ]
            is_roomy = ours.blocked <= pack.blocked + spread.blocked / 20
            is_even = ours.unevenness <= 0.8 * spread.unevenness + 0.2 * pack.unevenness
            met = " and ".join(["room"] * is_roomy + ["evenness"] * is_even) or "neither"
            figures = " | ".join(f"{each.blocked:,} / {each.unevenness:.3f}" for each in results)
            print(f"| `{family}` | {seed} | {len(nodes)} | {figures} | {met} |", flush=True)


if __name__ == "__main__":
    main()
