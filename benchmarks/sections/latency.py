"""How long one request takes."""

import asyncio
import time
from bisect import bisect_right
from contextlib import aclosing, suppress

import numpy as np

from benchmarks import features, kubernetes, workloads
from benchmarks.findings import rounded, table
from benchmarks.measure import percentiles
from benchmarks.phases import Phase, Tally
from benchmarks.play import play
from tests.stack import MissingProgram

NODES, WARM_UP_SECONDS, SECONDS, SINGLES = 5000, 8, 20, 300
BUSY, QUIET, MOST_P99_MS = 5000, 50, 20
RUNS = [(BUSY, 2), (BUSY, 0), (QUIET, 0)]
"""A rate, and the producer's `linger_ms`."""
METHOD = """\
Plain requests on {nodes:,} nodes. Through Kafka they are sent on a timetable, whether or not \
earlier ones have been answered, and timed from when each was due until its event is read. They \
are timed for {seconds} s, after {warm_up} s that warm the broker up. The producer's linger \
counts. To `moorage serve` they are sent one after another. Tuned kube-scheduler gets the same \
timetable, and is timed until it logs the binding, so its figure leaves out telling anyone."""


def measure(servers, options, findings):
    nodes, rows = (options.nodes or [NODES])[0], []

    def note(title, seconds):
        findings.tell(title, percentiles(seconds))
        figures = np.percentile(seconds, [50, 99, 100]) * 1000
        rows.append([title, f"{len(seconds):,}", *(f"{rounded(ms)} ms" for ms in figures)])
        return figures[:2]

    ways = options.way or ["kafka", "serve"]
    for rate, linger_ms in RUNS if "kafka" in ways else ():
        untimed = rate * WARM_UP_SECONDS
        count = untimed + (options.requests or rate * SECONDS)
        workload = features.workload("plain", nodes, count, members_a_node=30)
        servers.prepare("kafka", len(workload.commands))
        seconds = asyncio.run(on_timetable(servers, workload, rate, linger_ms))[untimed:]
        p50, p99 = note(f"Kafka to Kafka, {rate:,} a second, `linger_ms={linger_ms}`", seconds)
        what = f"Request to event at {rate:,} a second"
        if rate == BUSY and linger_ms:
            findings.target(f"{what}, p99", p99, " ms", most=MOST_P99_MS)
        elif rate == QUIET and not options.no_peer:
            servers.stop()
            with suppress(MissingProgram):
                theirs = kubernetes.latencies(workload.commands, rate)[untimed:]
                most, _ = note(f"kube-scheduler, {rate} a second", theirs)
                findings.target(
                    f"{what}, p50, beside kube-scheduler", p50, " ms", most=round(most, 2)
                )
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
