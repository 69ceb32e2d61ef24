"""Moorage from Kafka to Kafka, beside kube-scheduler, on the same nodes and pods."""

import statistics

from benchmarks import features, kubernetes
from benchmarks.findings import rounded, table
from benchmarks.workloads import size
from tests.stack import MissingProgram

NODES, CAPACITY, LONG_RUN = 5000, size(32, 128), 50_000
PODS = {"plain": 10_000, "anti_affinity": 3000}
TARGETS = {"plain": 45_000, "anti_affinity": 30_000}
TITLES = {"plain": "Plain", "anti_affinity": "Anti-affine"}
MOORAGE, TUNED = "Moorage", "kube-scheduler, tuned"
METHOD = """\
Pods placed a second on {nodes:,} nodes of 32 cores and 128 GiB. Each request is one pod of 1, \
2 or 4 cores. Anti-affine pods come in groups of ten that may not share a node. Both sides get \
the same {pods} pods.

Moorage is timed from the first request sent to Kafka to the last event read from it, so its \
figure includes taking the requests in, validating each decision and syncing it to disk. It is \
the median of {repeat}."""
PEER_METHOD = """\
{version} is timed from its first binding to its last, by its own log. Its pods are created \
beforehand, so its figure leaves out taking them in. It shares the cores with kube-apiserver \
and etcd, which keeps its data in memory and never syncs. There are no kubelets. Both rows \
lift its limit of 50 API calls a second. Tuned, it scores 1% of the nodes with 2 workers, and \
all three programs have `GOGC=400`."""


def measure(servers, options, findings):
    nodes, repeat = (options.nodes or [NODES])[0], options.repeat or 5
    pods = {n: options.requests or PODS[n] for n in PODS if n in (options.feature or PODS)}
    counts = " and ".join(f"{count:,} {TITLES[name].lower()}" for name, count in pods.items())
    findings.add("## Beside kube-scheduler", METHOD.format(nodes=nodes, pods=counts, repeat=repeat))
    same = {name: features.workload(name, nodes, n, CAPACITY) for name, n in pods.items()}
    rows = {}

    def note(row, name, rate):
        rows.setdefault(row, {})[name] = rate
        findings.tell(f"{row}, {name}", f"{rounded(rate)} a second")

    for name, workload in same.items():
        note(
            MOORAGE, name, statistics.median(servers.rate("kafka", workload) for _ in range(repeat))
        )
        sustained = rows[MOORAGE][name]
        if not options.requests:
            sustained = servers.rate("kafka", features.workload(name, nodes, LONG_RUN, CAPACITY))
            note(f"Moorage, {LONG_RUN:,} pods", name, sustained)
        what = f"Kafka to Kafka, {nodes:,} nodes, {TITLES[name].lower()}"
        findings.target(what, sustained, " a second", least=TARGETS[name])
    servers.stop()
    try:
        if not options.no_peer:
            findings.add(PEER_METHOD.format(version=f"kube-scheduler {kubernetes.version()}"))
            for name, workload in same.items():
                for row, tuned in ("kube-scheduler, default", False), (TUNED, True):
                    note(row, name, kubernetes.rate(workload.commands, tuned))
                what = f"Beside tuned kube-scheduler, {TITLES[name].lower()}"
                findings.target(what, rows[MOORAGE][name] / rows[TUNED][name], " times", least=50)
    except MissingProgram as missing:
        findings.tell("kube-scheduler is left out", missing)
        findings.add("kube-scheduler was not installed, so its rows are left out.")
    findings.beside = {
        TITLES[name]: {row: rates[name] for row, rates in rows.items()} for name in pods
    }
    lines = [[row, *map(rounded, rates.values())] for row, rates in rows.items()]
    for row, rates in rows.items():
        if row.startswith("kube"):
            times = [f"{rows[MOORAGE][name] / rate:.0f} times" for name, rate in rates.items()]
            lines.append([f"Moorage over {row}", *times])
    findings.add(table(["Scheduler", *findings.beside], lines))
