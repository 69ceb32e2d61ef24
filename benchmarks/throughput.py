"""Members placed each second on 5,000 nodes: `run` for `moorage run`, or `kafka`."""

import argparse
import asyncio
import subprocess
import sys
import time
from pathlib import Path

import orjson

from benchmarks import workloads
from benchmarks.live import live_pool
from benchmarks.measure import report

NODES, MEMBERS = 5000, 100_000
WORKLOADS = {"plain": workloads.plain, "anti-affine": workloads.anti_affine}


def run(commands):
    """The events of `moorage run`, and its seconds from start to exit."""
    lines = b"\n".join(map(orjson.dumps, commands))
    program = Path(sys.executable).with_name("moorage")
    start = time.perf_counter()
    done = subprocess.run([program, "run", "-"], input=lines, stdout=subprocess.PIPE, check=True)
    return done.stdout, time.perf_counter() - start


def through_run(work):
    run(workloads.nodes(1) + workloads.plain(1))  # compiles the kernels, if they are not cached
    events, seconds = run(workloads.nodes(NODES) + work)
    return events.count(b'"type":"placed"'), seconds


async def through_kafka(work):
    async with live_pool() as pool:
        await pool.ask(workloads.nodes(NODES))
        seconds = await pool.ask(work)
        return pool.placed, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("way", choices=["run", "kafka"])
    way = parser.parse_args().way
    for name, make in WORKLOADS.items():
        work = make(MEMBERS)
        placed, seconds = through_run(work) if way == "run" else asyncio.run(through_kafka(work))
        report(name, f"{placed:,} placed in {seconds:.1f} s, {placed / seconds:,.0f} a second")


if __name__ == "__main__":
    main()
