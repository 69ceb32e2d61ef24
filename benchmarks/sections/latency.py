"""How long one request takes."""

import asyncio
import time
from bisect import bisect_right
from contextlib import aclosing, suppress

import numpy as np

from benchmarks import features, workloads
from benchmarks.findings import rounded, table
from benchmarks.measure import percentiles
from benchmarks.phases import Phase, Tally
from benchmarks.play import play

NODES, WARM_UP_SECONDS, SECONDS, SINGLES = 5000, 8, 20, 300
RUNS = [(5000, 2, (99, 25)), (5000, 0, None), (50, 0, (50, 10))]
"""A rate, the producer's `linger_ms`, and as a target a percentile and its most milliseconds."""
METHOD = """\
Plain requests on {nodes:,} nodes. Through Kafka they are sent on a timetable, whether or not \
earlier ones have been answered, and timed from when each was due until its event is read. They \
are timed for {seconds} s, after {warm_up} s that warm the broker up. The producer's linger \
counts. To `moorage serve` they are sent one after another."""


def measure(servers, options, findings):
    nodes, rows = (options.nodes or [NODES])[0], []

    def note(title, seconds):
        findings.tell(title, percentiles(seconds))
        figures = np.percentile(seconds, [50, 99, 100]) * 1000
        rows.append([title, f"{len(seconds):,}", *(f"{rounded(ms)} ms" for ms in figures)])

    ways = options.way or ["kafka", "serve"]
    for rate, linger_ms, target in RUNS if "kafka" in ways else ():
        untimed = rate * WARM_UP_SECONDS
        count = untimed + (options.requests or rate * SECONDS)
        workload = features.workload("plain", nodes, count, members_a_node=30)
        servers.prepare("kafka", len(workload.commands))
        seconds = asyncio.run(on_timetable(servers, workload, rate, linger_ms))[untimed:]
        note(f"Kafka to Kafka, {rate:,} a second, `linger_ms={linger_ms}`", seconds)
        if target:
            percentile, most = target
            what = f"Request to event at {rate:,} a second, p{percentile}"
            findings.target(what, np.percentile(seconds, percentile) * 1000, " ms", most=most)
    if "serve" in ways:
        servers.prepare("serve")
        alone, beside_searches = asyncio.run(singly(servers, nodes))
        note("`serve`", alone)
        note("`serve`, just after a `check_failover` and a `rebalance`", beside_searches)
    method = METHOD.format(nodes=nodes, seconds=SECONDS, warm_up=WARM_UP_SECONDS)
    header = ["Way", "Requests", "p50", "p99", "Most"]
    findings.add("## Latency", method, table(header, rows))


async def on_timetable(servers, workload, rate, linger_ms):
    """Each command has one event, and they come in order, so counting them is enough."""
    async with servers.session("kafka", linger_ms=linger_ms) as session:
        await play(session, workload.set_up)
        records, tally = session.encode(workload.timed.commands), Tally(workload.timed.expected)
        due, heard = [time.perf_counter() + 0.5 + n / rate for n in range(len(records))], []

        async def send():
            sent = 0
            while sent < len(records):
                await asyncio.sleep(due[sent] - time.perf_counter())
                ripe = bisect_right(due, time.perf_counter())
                await session.send(records[sent:ripe])
                sent = ripe

        async def listen():
            async with aclosing(session.events()) as events:
                while not tally.is_complete:
                    text, now = await anext(events), time.perf_counter()
                    tally.add(text)
                    heard.extend([now] * (tally.seen.total() - len(heard)))

        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(send(), listen()), len(records) / rate + 60)
        tally.require_complete()
        return np.subtract(heard, due)


async def singly(servers, nodes):
    async with servers.session("serve") as session:

        async def timed(prefix):
            requests = workloads.plain(SINGLES, prefix)
            return [(await play(session, Phase([each]))).seconds for each in requests]

        await play(session, Phase(features.workload("plain", nodes, 10 * nodes).commands))
        alone = await timed("alone")
        searches = [{"type": "check_failover"}, {"type": "rebalance", "dry_run": True}]
        await play(session, Phase(searches))
        return alone, await timed("beside")
