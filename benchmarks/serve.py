"""Commands answered each second over HTTP by `moorage serve`, on 5,000 nodes."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import orjson

from benchmarks import workloads
from benchmarks.measure import percentiles, report

NODES, MEMBERS, BATCH = 5000, 50_000, 1000


def post(http, commands):
    """The seconds that each batch took."""
    seconds = []
    for start in range(0, len(commands), BATCH):
        began = time.perf_counter()
        answer = http.post("/v1/commands", content=orjson.dumps(commands[start : start + BATCH]))
        seconds.append(time.perf_counter() - began)
        assert b'"rejected"' not in answer.raise_for_status().content, answer.text[:200]
    return seconds


def measure(http):
    post(http, workloads.nodes(NODES) + workloads.plain(1, "warm"))
    seconds = sum(post(http, workloads.plain(MEMBERS)))
    report(f"batches of {BATCH:,}", f"{MEMBERS / seconds:,.0f} a second")
    report("singly", percentiles([post(http, [each])[0] for each in workloads.plain(300, "s")]))
    post(http, [{"type": "check_failover"}, {"type": "rebalance", "dry_run": True}])
    work = workloads.plain(300, "t")
    report("singly, beside searches", percentiles([post(http, [each])[0] for each in work]))


def main():
    program = Path(sys.executable).with_name("moorage")
    with TemporaryDirectory() as folder:
        command = [program, "serve", "--port", "0", "--token", ""]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
            try:
                url, headers = (
                    server.stdout.readline().split()[-1],
                    {"content-type": "application/json"},
                )
                with httpx.Client(base_url=url, headers=headers, timeout=90) as http:
                    measure(http)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
