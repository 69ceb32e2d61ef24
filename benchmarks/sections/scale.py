"""Memory and restarts with a very large pool."""

import asyncio
import re
import time
from contextlib import aclosing
from functools import partial
from pathlib import Path

from benchmarks import features, workloads
from benchmarks.findings import rounded, table
from benchmarks.phases import NotDone
from benchmarks.play import rate
from benchmarks.sessions import PATIENCE_SECONDS
from moorage.adapters.standby import LARGE_ROWS

NODES, REQUESTS = 100_000, 1_000_000
SPARED = "placement", "validation"
MOST_MIB, MOST_SECONDS, SPARE_SECONDS = 1024, 7, 120
METHOD = """\
{requests:,} requests in anti-affine groups of ten are placed on {nodes:,} nodes through Kafka, at \
{rate} a second. Then placement and validation are killed with SIGKILL and started again at once. \
Then each in turn gets a spare, and is killed once the spare has its standby copy. Each is timed \
from the kill until a new request is placed. Last, a node is drained, which has the migration \
service load the pool. Memory is each process's peak resident size over all of that."""


def measure(servers, options, findings):
    servers.prepare("kafka")
    nodes, requests = (options.nodes or [NODES])[0], options.requests or REQUESTS
    asyncio.run(_measure(servers, findings, nodes, requests))
    servers.stop()


async def _measure(servers, findings, nodes, requests):
    stack, peaks, waits = servers.stack, {}, {}

    def read_peaks():
        for process in (*stack.processes.values(), stack.redis):
            name = process.name.partition("-")[0]
            peaks[name] = max(peaks.get(name, 0), peak_mib(process))
        findings.tell("peak MiB", ", ".join(f"{name} {mib:,}" for name, mib in peaks.items()))

    async def place(name):
        await until(session, [workloads.place(name, workloads.size(1))], b"placed", name)

    async def time_outage(title, cause):
        read_peaks()
        began = time.perf_counter()
        cause()
        await place(f"after {len(waits)}")
        waits[title] = time.perf_counter() - began
        findings.tell(title, f"{waits[title]:.1f} s")

    def kill(name):
        stack.processes.pop(name).kill()

    async with servers.session("kafka") as session:
        filling = rounded(await rate(session, features.workload("anti_affinity", nodes, requests)))
        findings.tell(f"{requests:,} on {nodes:,} nodes", f"{filling} a second")
        await time_outage("Both, with no spare", lambda: [stack[name].restart() for name in SPARED])
        for name in SPARED:
            owner = await asyncio.to_thread(add_spare, stack, name)
            await place(f"before {name}")
            await time_outage(f"{name.capitalize()}, with a spare", partial(kill, owner))
        await until(session, [{"type": "drain", "node": "n0"}], b"move_started", "n0")
        read_peaks()
    size = f"{nodes:,} nodes and {requests:,} allocations"
    largest = max(peaks.keys() - {stack.redis.name}, key=peaks.get)
    findings.target(
        f"{size}: the largest service, {largest}", peaks[largest], " MiB", most=MOST_MIB
    )
    slowest = max(seconds for title, seconds in waits.items() if "with a spare" in title)
    findings.target(f"{size}: until a spare serves", slowest, " s", most=MOST_SECONDS)
    findings.add(
        "## A large pool",
        METHOD.format(requests=requests, nodes=nodes, rate=filling),
        table(["Process", "Memory"], [[name, f"{mib:,} MiB"] for name, mib in peaks.items()]),
        table(["Killed", "Serving again"], [[n, f"{s:.1f} s"] for n, s in waits.items()]),
    )


def add_spare(stack, service):
    """Start a second worker. Return the name of whichever of the two then serves the pool."""
    stack.spawn(service)
    workers = [name for name in stack.processes if name.startswith(service)]
    deadline = time.monotonic() + SPARE_SECONDS
    while time.monotonic() < deadline:
        owners = [name for name in workers if "Keeping a standby" not in stack[name].output()]
        if len(owners) == 1:
            return owners[0]
        time.sleep(0.5)
    raise NotDone(f"no {service} worker kept a standby copy; it needs {LARGE_ROWS:,} rows")


async def until(session, commands, kind, name):
    """Wait for the event that names it. Others may come again after a restart, so none counts."""
    await session.send(session.encode(commands))
    wanted = re.compile(b'"type":"%b".*"%b"' % (kind, name.encode()))
    try:
        async with asyncio.timeout(PATIENCE_SECONDS), aclosing(session.events()) as events:
            while not wanted.search(await anext(events)):
                pass
    except TimeoutError:
        raise NotDone(f"no {kind.decode()} for {name!r} in {PATIENCE_SECONDS} s") from None


def peak_mib(process):
    process.expect_running()
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) >> 10
    )
