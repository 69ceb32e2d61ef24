"""Each feature through each way in, beside plain requests through that way."""

import gc
import statistics

from benchmarks import features
from benchmarks.findings import rounded, table
from benchmarks.servers import FAILURES, WAYS

SIZES, REQUESTS = (10, 5000, 100_000), 10_000
LARGE, LARGE_WAYS = 100_000, ("kafka", "run")
SEARCHES = ("drains", "schedules")
MOST_TIMES_SLOWER, PATIENCE_SECONDS = 4, 60
USUAL, LEAST_SHARE, LEAST_MOVES = 5000, 80, 3000
CANNOT = {("simulate", "many_pools"): "A simulation has one pool."}
METHOD = """\
Commands a second, about {requests:,} requests to a cell, each cell in a new pool. A gang \
counts once for each member, `drains` counts moves, and `schedules` counts tasks. Once a pool \
holds ten members a node, each arrival follows a release, and both count. Every cell's events \
are counted, and any that is missing or unexpected fails it. The nodes, the work that already \
runs and the first few requests are not timed. In brackets is how many times slower than \
`plain` it is, in bold past {most}; the two searches have no such target.

| Way | Timed |
| --- | --- |
| Kafka | From the first record sent to the last event read |
| `run` | From the first line written to a running process to the last event read |
| Client | `send_many` over Kafka, until it returns typed answers |
| HTTP | Arrays of 1,000 to `moorage service web`, one after another, until the last answer |
| `serve` | The same, to `moorage serve` |
| `simulate` | Reading the file and replaying it with one policy. It confirms its own moves. |"""


def measure(servers, options, findings):
    requests = options.requests or REQUESTS
    findings.add("## Features", METHOD.format(requests=requests, most=MOST_TIMES_SLOWER))
    names = options.feature or list(features.FEATURES)
    for nodes in options.nodes or SIZES:
        findings.matrix[nodes] = {
            way: {} for way in options.way or (LARGE_WAYS if nodes >= LARGE else WAYS)
        }
    # Way by way, so that servers start as seldom as they can.
    for way in WAYS:
        for nodes, columns in findings.matrix.items():
            for name in names if way in columns else ():
                if (way, name) not in CANNOT:
                    # The rest of its column is held against it.
                    repeat = options.repeat or (3 if name == "plain" and nodes < LARGE else 1)
                    columns[way][name] = cell(servers, findings, way, name, nodes, requests, repeat)
    for nodes, columns in findings.matrix.items():
        rows = [
            [f"`{name}`", *(shown(rates, name) for rates in columns.values())] for name in names
        ]
        findings.add(f"### On {nodes:,} nodes", table(["Feature", *map(WAYS.get, columns)], rows))
        findings.add(
            *(f"A dash: {why}" for (way, n), why in CANNOT.items() if way in columns and n in names)
        )
        judge(findings, nodes, columns)
        if nodes == USUAL:
            judge_ways(findings, columns)


def cell(servers, findings, way, name, nodes, requests, repeat):
    title = f"{name} through {way} on {nodes:,} nodes"
    workload = features.workload(name, nodes, requests)
    gc.collect()
    try:
        rates = [servers.rate(way, workload, PATIENCE_SECONDS) for _ in range(repeat)]
    except FAILURES as error:
        findings.fail(title, servers.give_up(error))
        return None
    findings.tell(title, f"{', '.join(map(rounded, rates))} a second")
    return statistics.median(rates)


def times_slower(rates, name):
    if name not in ("plain", *SEARCHES) and rates.get("plain") and rates.get(name):
        return rates["plain"] / rates[name]
    return None


def shown(rates, name):
    if name not in rates:
        return "-"
    if rates[name] is None:
        return "**failed**"
    if (times := times_slower(rates, name)) is None:
        return rounded(rates[name])
    text = f"{rounded(rates[name])} ({times:.1f})"
    return f"**{text}**" if times > MOST_TIMES_SLOWER else text


def judge(findings, nodes, columns):
    slowest = [
        (times, name, way)
        for way, rates in columns.items()
        for name in rates
        if (times := times_slower(rates, name))
    ]
    if slowest:
        times, name, way = max(slowest)
        what = f"The slowest feature on {nodes:,} nodes: `{name}` through {WAYS[way]}"
        if any(None in rates.values() for rates in columns.values()):
            what += ", failed cells aside"
        findings.target(what, times, " times slower than plain", most=MOST_TIMES_SLOWER)


def judge_ways(findings, columns):
    kafka = columns.get("kafka", {}).get("plain")
    for way in "client", "http":
        if kafka and (rate := columns.get(way, {}).get("plain")):
            what = f"{WAYS[way]}, plain, beside Kafka"
            findings.target(what, 100 * rate / kafka, "% of the rate", least=LEAST_SHARE)
    for way in "kafka", "client", "http":
        if rate := columns.get(way, {}).get("drains"):
            findings.target(f"Moves in drains: {WAYS[way]}", rate, " a second", least=LEAST_MOVES)
