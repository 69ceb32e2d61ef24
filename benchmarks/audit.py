"""Times `moorage audit` on made-up exports, from the start of its process to its page.

Run it as `python -m benchmarks.audit`, or name some of its cases.
"""

import csv
import json
import random
import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import report
from tests.support import kubernetes as k8s

PROGRAM = Path(sys.executable).with_name("moorage")
VMS_A_HOST, HOSTS_A_RACK, MOST_SECONDS = 30, 20, 60
SIZES = {(1, 2): 8, (2, 4): 20, (2, 8): 22, (4, 8): 14, (4, 16): 18, (8, 32): 10, (8, 64): 4}
SIZES |= {(16, 64): 3, (16, 128): 1}
"""Cores and GiB, with how many in a hundred have them."""


def cluster(dice, hosts, fill):
    """The GiB of each host, and each VM as its host, cores, GiB and group, if it has one."""
    sizes = sorted(
        dice.choices([*SIZES], SIZES.values(), k=hosts * VMS_A_HOST), key=lambda s: -s[1]
    )
    memory = int(sum(gib for _, gib in sizes) / hosts / fill) + 1
    free, vms = [memory] * hosts, []
    for cores, gib in sizes:
        while free[host := dice.randrange(hosts)] < gib:
            pass
        free[host] -= gib
        vms.append([host, cores, gib, None])
    for number, vm in enumerate(dice.sample(vms, len(vms) // 10)):
        vm[3] = number // 3
    return memory, vms


def rvtools(folder, hosts, pools, fill):
    dice = random.Random(1)
    tabs = {
        "vHost": [["Host", "Cluster", "Speed", "# Cores", "# Memory", "Rack"]],
        "vInfo": [["VM", "Powerstate", "CPUs", "Memory", "Host"]],
        "vCPU": [["VM", "CPUs", "Overall"]],
    }
    tabs["vInfo"][0] += ["Cluster rule(s)", "Cluster rule name(s)"]
    for pool in range(pools):
        memory, vms = cluster(dice, hosts // pools, fill)
        tabs["vHost"] += [
            [f"esx{pool}-{n}", f"c{pool}", 2000, 48, memory << 10, f"r{n // HOSTS_A_RACK}"]
            for n in range(hosts // pools)
        ]
        for number, (host, cores, gib, group) in enumerate(vms):
            name = f"vm{pool}-{number}"
            rule = ["", ""] if group is None else ["Anti Affinity", f"g{group}"]
            tabs["vInfo"].append([name, "poweredOn", cores, gib << 10, f"esx{pool}-{host}", *rule])
            tabs["vCPU"].append([name, cores, int(2000 * cores * dice.betavariate(1, 3))])
    for tab, rows in tabs.items():
        with open(folder / f"RVTools_tab{tab}.csv", "w", newline="") as file:
            csv.writer(file).writerows(rows)


def kubernetes(folder, hosts, _, fill):
    memory, vms = cluster(random.Random(1), hosts, fill)
    room = {"cpu": "192", "memory": f"{memory}Gi"}
    items = [k8s.node(f"n{n}", {k8s.ZONE: "abc"[n % 3]}, room) for n in range(hosts)]
    items += [k8s.pod(f"logs{n}", f"n{n}", owner="DaemonSet") for n in range(hosts)]
    for number, (host, cores, gib, group) in enumerate(vms):
        spec = {"containers": [k8s.container(cpu=str(cores), memory=f"{gib}Gi")]}
        if labels := {} if group is None else {"app": f"g{group}"}:
            spec["affinity"] = k8s.apart(k8s.term(labels=labels))
        items.append(k8s.pod(f"p{number}", f"n{host}", labels, **spec))
    (folder / "cluster.json").write_text(json.dumps(k8s.listing(*items)))


CASES = {
    "small": (rvtools, 20, 1, 0.7),
    "small-full": (rvtools, 20, 1, 0.95),
    "one": (rvtools, 1000, 1, 0.7),
    "one-full": (rvtools, 1000, 1, 0.95),
    "many": (rvtools, 1000, 50, 0.7),
    "many-full": (rvtools, 1000, 50, 0.95),
    "kubernetes": (kubernetes, 1000, 1, 0.6),
}


def seconds(write, hosts, pools, fill):
    """Of processor time."""
    with TemporaryDirectory() as name:
        write(folder := Path(name), hosts, pools, fill)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [PROGRAM, "audit", folder, "--json", "--html", folder / "audit.html"]
        found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["pools"]
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if sum(pool["running"] for pool in found) < hosts * VMS_A_HOST or len(found) != pools:
        sys.exit("The audit did not read the whole export.")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(names):
    seconds(*CASES["small"])  # it may have to compile
    slowest = 0
    for name in names or CASES:
        _, hosts, pools, fill = case = CASES[name]
        slowest = max(slowest, taken := seconds(*case))
        report(f"{name}, {hosts:,} hosts in {pools} pools, {fill:.0%} full", f"{taken:.1f} s")
    return slowest > MOST_SECONDS


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
