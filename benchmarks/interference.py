"""Placement's rate through Kafka while the migration service searches a large rebalance."""

import asyncio
import time

from benchmarks import workloads
from benchmarks.live import live_pool
from benchmarks.measure import report

NODES, RUNNING, NEWCOMERS = 5000, 60_000, 50_000
HEAD_START_SECONDS = 1
"""For the migration service to load the pool before newcomers begin to even it out."""


async def rate(searching):
    async with live_pool() as pool:
        await pool.ask(workloads.lopsided(NODES, RUNNING))
        if searching:
            await pool.ask([{"type": "rebalance", "dry_run": True}])
        await asyncio.sleep(HEAD_START_SECONDS)
        before, start = pool.placed, time.perf_counter()
        seconds = await pool.ask(workloads.plain(NEWCOMERS, "new"))
        figure = (pool.placed - before) / seconds
        if not searching:
            report("alone", f"{figure:,.0f} a second for {seconds:.1f} s")
            return figure
        if pool.planned_at is None:
            await pool.read_until(b'"type":"planned"')
        planned = f"the plan came after {pool.planned_at - start:.1f} s"
        report("searching", f"{figure:,.0f} a second for {seconds:.1f} s; {planned}")
        return figure


async def main():
    before, during, after = [await rate(searching) for searching in (False, True, False)]
    report("kept", f"{2 * during / (before + after):.0%}")


if __name__ == "__main__":
    asyncio.run(main())
