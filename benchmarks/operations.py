"""A host's death and a rolling maintenance, with real servers and commands, by the clock."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from benchmarks import workloads
from benchmarks.failures import keeping, vms
from benchmarks.measure import report
from moorage.client import BlockingClient
from tests.agent.guest_steps import start
from tests.agent.libvirt_site import MOORAGE, end, libvirt_site, spawn, until
from tests.web.conftest import servers

HOSTS, SHARE = 40, 0.85
MOVE_SECONDS, PATCH_SECONDS = 0.1, 2
"""A hundredth of what they might really take."""


def death():
    """Two libvirt daemons with agents, the default settings, and Debian's `fence_dummy`."""
    with libvirt_site() as site:
        site.serve()
        site.start_agents()
        site.send("cordon", node="elm")
        start(site, "db")
        (switch := site.root / "power").write_text("on")
        (file := site.root / "fence.toml").touch(0o600)
        file.write_text(f'[nodes.oak]\nagent = "fence_dummy"\nstatus_file = "{switch}"\n')
        fencer = spawn(site.root / "fence.log", [MOORAGE, "fence", file], env=site.environment)
        try:
            died = time.monotonic()
            site.oak.power_off()
            until("the guest to run again", lambda: site.running("db") == ["elm"], 300)
            report("from a host's death to its guest running", f"{time.monotonic() - died:.1f} s")
        finally:
            end(fencer)


def maintenance():
    with tempfile.TemporaryDirectory() as folder, servers(Path(folder)) as serve:
        url = serve().url
        for name, flags in ("waves", []), ("one-by-one", ["--at-once", "1"]):
            with BlockingClient(url, pool=name) as client:
                count, moves, began = fill(client), [], time.monotonic()
                is_over = threading.Event()
                executor = threading.Thread(target=confirm, args=(client, moves, is_over))
                executor.start()
                command = [MOORAGE, "maintain", "--all", "--state", f"{folder}/job", *flags]
                command += ["--", "sh", "-c", f"sleep {PATCH_SECONDS}"]
                environment = os.environ | {"MOORAGE_URL": url, "MOORAGE_POOL": name}
                try:
                    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
                    seconds = time.monotonic() - began
                finally:
                    is_over.set()
                    client.send({"type": "configure"})
                    executor.join()
            report(name, f"{len(moves) / count:.3f} moves for each of {count} VMs, {seconds:.0f} s")


def fill(client):
    client.send_many([keeping(), *workloads.nodes(HOSTS, workloads.size(64, 256))])
    work, cores = [], 0
    for each in vms(100 * HOSTS, 0.2):
        if (cores := cores + each["resources"]["cpu"]) <= SHARE * 64 * HOSTS:
            work.append(each)
    assert all(each.type == "placed" for each in client.send_many(work))
    return len(work)


def confirm(client, moves, is_over):
    for event in client.events(0):
        if is_over.is_set():
            return
        if event.type == "move_started":
            moves.append(event.move)
            done = {"type": "move_done", "move": event.move}
            threading.Timer(MOVE_SECONDS, client.send, [done]).start()


if __name__ == "__main__":
    for part in death, maintenance:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
