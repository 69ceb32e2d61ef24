"""The command line, from start to exit."""

import asyncio
import os
import statistics
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import features, workloads
from benchmarks.findings import rounded, table
from benchmarks.phases import NotDone, Phase, Tally
from benchmarks.play import play
from benchmarks.sessions import json_lines
from tests.stack.services import MOORAGE

EXAMPLE = Path(__file__).parents[2] / "examples/first.jsonl"
NODES, REQUESTS, SMALL_POOL = 5000, 100_000, 10_000
METHOD = """\
Each is timed from start to exit, so `run` includes loading Python and its kernels, and adding the \
nodes. It reads a file, and writes its events to another."""


def timed_command(*arguments, **environment):
    """Its output, and its seconds."""
    with TemporaryDirectory() as folder, Path(folder, "output").open("w+b") as output:
        began = time.perf_counter()
        subprocess.run(
            [MOORAGE, *arguments], stdout=output, env=os.environ | environment, check=True
        )
        seconds = time.perf_counter() - began
        output.seek(0)
        return output.read(), seconds


def timed_run(commands):
    with TemporaryDirectory() as folder:
        path = Path(folder, "commands.jsonl")
        path.write_bytes(json_lines(commands))
        return timed_command("run", path)


def median_seconds(*arguments):
    return statistics.median(timed_command(*arguments)[1] for _ in range(5))


def run(servers, options, findings):
    servers.stop()
    rows = []

    def rate(name, nodes, requests, repeat):
        workload = features.workload(name, nodes, requests, members_a_node=30)
        times = []
        for _ in range(options.repeat or repeat):
            events, seconds = timed_run(workload.commands)
            tally = Tally(workload.set_up.expected + workload.timed.expected)
            tally.add(events)
            tally.require_complete()
            times.append(seconds)
        seconds, title = statistics.median(times), f"{requests:,} `{name}` on {nodes:,} nodes"
        rows.append([title, f"{rounded(seconds)} s", rounded(requests / seconds)])
        findings.tell(f"run, {title}", f"{rounded(requests / seconds)} a second")
        return requests / seconds

    timed_command("run", EXAMPLE)  # compiles the kernels, if they are not cached
    nodes, requests = (options.nodes or [NODES])[0], options.requests or REQUESTS
    for name in "plain", "anti_affinity":
        if name in (options.feature or [name]):
            what = f"`moorage run`, {nodes:,} nodes, `{name}`"
            findings.target(what, rate(name, nodes, requests, 3), " a second", least=50_000)
    if not (options.nodes or options.requests or options.feature):
        small = rate("anti_affinity", SMALL_POOL, REQUESTS, 3)
        large = rate("anti_affinity", 10 * SMALL_POOL, 10 * REQUESTS, 1)
        what = "Ten times the nodes and requests"
        findings.target(what, 100 * large / small, "% of the rate", least=70)
    findings.add("## `moorage run`", METHOD, table(["Requests", "Time", "A second"], rows))


def start_up(servers, options, findings):
    servers.stop()
    rows = []

    def note(title, seconds, most=None):
        rows.append([title, f"{seconds:.2f} s"])
        findings.tell(*rows[-1])
        if most:
            findings.target(title, seconds, " s", most=most)

    with TemporaryDirectory() as cache:
        first, seconds = timed_command("run", EXAMPLE, NUMBA_CACHE_DIR=cache)
    if b'"placed"' not in first or first != timed_command("run", EXAMPLE)[0]:
        raise NotDone("the example placed nothing, or its events differ from run to run")
    note("`moorage run` on the README's example, the first time", seconds, 5)
    note("`moorage run` on the README's example", median_seconds("run", EXAMPLE), 1)
    note("`moorage --help`", median_seconds("--help"))
    servers.prepare("serve")
    status = ["status", "--url", servers.url, "--pool", asyncio.run(add_nodes(servers))]
    note(f"`moorage status`, from `serve` with {NODES:,} nodes", median_seconds(*status))
    method = (
        "From start to exit; the median of five, but for the first time, with no cached kernels."
    )
    findings.add("## Starting", method, table(["Command", "Time"], rows))


async def add_nodes(servers):
    async with servers.session("serve") as session:
        await play(session, Phase(workloads.nodes(NODES)))
        return session.pool
