"""How long `moorage --help` and `moorage status` take, from start to exit, with 5,000 nodes."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from moorage.client import BlockingClient

PROGRAM = Path(sys.executable).with_name("moorage")
NODES, RUNS = 5000, 11


def median_seconds(*arguments):
    times = []
    for _ in range(RUNS):
        began = time.perf_counter()
        subprocess.run([PROGRAM, *arguments], stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main():
    with tempfile.TemporaryDirectory() as folder:
        command = [PROGRAM, "serve", "--port", "0", "--data", Path(folder, "moorage.db")]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().split()[-1]
                node = {"type": "node", "capacity": {"cpu": 96, "memory": "192Gi"}}
                with BlockingClient(url) as client:
                    client.send_many(node | {"id": f"n{n}"} for n in range(NODES))
                print(f"--help: {median_seconds('--help'):.3f} s")
                print(f"status: {median_seconds('status', '--url', url):.3f} s")
            finally:
                server.terminate()
    print(f"load: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
