"""Unserved CPU demand against moves, when `auto_balance` goes by measured use.

For the peers, install `proxlb`. They run on the first day in the folder.
"""

import argparse
from pathlib import Path

import orjson

from benchmarks import use_traces
from benchmarks.use_peers import PEERS
from benchmarks.use_traces import CORES, READING_SECONDS
from moorage.embedded.engine import Engine
from moorage.model.commands import Sample

MOST_UNSERVED, MOST_MOVES, SHARE_OF_PEERS = 0.15, 60, 0.6


def moorage(day, **settings):
    engine, capacity = Engine(), {"cpu": CORES, "memory": "2048Gi"}
    commands = [
        {"type": "configure", "auto_balance": True, "balance_moves_per_hour": 120, **settings},
        *(
            {"type": "node", "id": str(n), "capacity": capacity, "overcommit": {"cpu": 16}}
            for n in range(day.nodes)
        ),
    ]
    for vm, (size, home) in enumerate(zip(day.sizes.tolist(), day.homes.tolist(), strict=True)):
        resources = {"cpu": size, "memory": f"{2 * size}Gi"}
        commands.append({"type": "adopt", "id": str(vm), "node": str(home), "resources": resources})
    for command in commands:
        engine.read(orjson.dumps(command), 1)
    pool = engine.pools["default"]

    def balance(step, _):
        used = enumerate(day.cores[step].tolist())
        samples = [Sample(str(vm), 0, round(1000 * cores), None) for vm, cores in used]
        at = step * READING_SECONDS
        for text in pool.report(samples, at) + pool.pass_time(at + READING_SECONDS - 1):
            if (event := orjson.loads(text))["type"] == "moved":
                yield int(event["id"]), int(event["to"])

    return balance


def _words(settings):
    return ", ".join(f"{name} {value}" for name, value in settings.items())


def beside_peers(day, unserved, moves):
    print("\n| Balancer | Settings | Unserved | Moves | Moorage's share of that |")
    print("| --- | --- | --- | --- | --- |")
    alone = *day.score(lambda *_: ()), "turned off"
    for name, (peer, settings) in PEERS.items():
        scores = [(*day.score(peer(day, **each)), _words(each)) for each in settings]
        rows = {
            "its defaults": scores[0],
            "best in as many moves": min(each for each in [*scores, alone] if each[1] <= moves),
            "best of all": min(scores),
        }
        for what, (short, count, chosen) in rows.items():
            share = f"{unserved / short:.0%}" if short else "-"
            print(f"| {name} | {what}: {chosen} | {short:.3f}% | {count} | {share} |", flush=True)
    print(f"\nTarget: {SHARE_OF_PEERS:.0%} of the best in as many moves.")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.use", description=__doc__)
    parser.add_argument("folder", type=Path, help="of days: a row for each VM, in percent")
    parser.add_argument("--busy", type=float, default=0.72, help="the nodes' mean load (0.72)")
    parser.add_argument("--generated", action="store_true", help="also five generated traces")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    if not (days := dict(use_traces.recorded(options.folder, options.busy))):
        parser.error(f"{options.folder} has no .csv or .csv.gz file")
    days |= use_traces.generated() if options.generated else {}
    print("| Trace | VMs | Nodes | Unserved, left alone | Unserved | Moves |")
    print("| --- | --- | --- | --- | --- | --- |")
    scores = []
    for name, day in days.items():
        alone, _ = day.score(lambda *_: ())
        scores.append(day.score(moorage(day)))
        figures = f"{alone:.3f}% | {scores[-1][0]:.3f}% | {scores[-1][1]}"
        print(f"| {name} | {len(day.sizes):,} | {day.nodes} | {figures} |", flush=True)
    print(f"\nTarget for 20110303: {MOST_UNSERVED}% in {MOST_MOVES} moves.")
    if not options.no_peers:
        beside_peers(next(iter(days.values())), *scores[0])


if __name__ == "__main__":
    main()
