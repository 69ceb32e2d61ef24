"""Checks the Kubernetes reader against a real API server and scheduler, on loopback.

kube-scheduler places seeded random pods until the nodes are full. In what `kubectl` then exports,
Moorage must find each node's requests as `kubectl describe` sums them, no rule broken, and no room
for any pod that was left pending. Run it as `python -m benchmarks.kubernetes_export`.
"""

import contextlib
import json
import random
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.kubernetes import STALL_SECONDS, ControlPlane, program, version
from moorage.audit.survey import audit
from moorage.estates.commands import commands
from moorage.estates.reading import read_estate
from moorage_schemas.quantities import stored
from tests.support.kubernetes import (
    HOSTNAME,
    ZONE,
    apart,
    container,
    expression,
    near,
    node,
    on_nodes,
    pod,
    term,
)

NODES, PODS = 12, 400
NAMESPACES = {"shop": "gold", "bank": "gold", "lab": "tin"}
APPS = [f"app{number}" for number in range(8)]
GPU = "example.com/gpu"
TOTALS = re.compile(r"^Name: +(\S+)$.*?^  cpu +(\S+) \(.*?^  memory +(\S+) \(", re.M | re.S)


def random_node(dice, number):
    labels = {ZONE: "abc"[number % 3]} if number else {}
    labels |= {"cores": dice.choice(["8", "16"])} if number % 2 else {}
    room = {"cpu": "15910m", "memory": "32123456Ki", "pods": "20", GPU: str(number % 3)}
    taints = [{"key": "special", "value": "yes", "effect": "NoSchedule"}] * (number % 5 == 4)
    return node(f"n{number}", labels, room, taints=taints, unschedulable=number == 7)


def random_pod(dice, number):
    def sized(name):
        cpu, memory = dice.choice(["100m", "0.25", "1"]), dice.choice(["200M", "512Mi", "1.5Gi"])
        return container(name, cpu=cpu, memory=memory)

    def other():
        gold = {"namespaceSelector": {"matchLabels": {"tier": "gold"}}}
        where = dice.choice([{}, {}, {"namespaces": ["lab"]}, {"namespaceSelector": {}}, gold])
        return term(dice.choice([HOSTNAME, HOSTNAME, ZONE]), {"app": dice.choice(APPS)}, **where)

    app, main = dice.choice(APPS), sized("main")
    port = {
        "containerPort": 80,
        "hostPort": 80,
        "hostIP": dice.choice(["", "10.0.0.1", "10.0.0.2"]),
    }
    tests = [
        ("cores", "Gt", "8"),
        ("cores", "DoesNotExist"),
        (ZONE, "NotIn", "a"),
        (ZONE, "Exists"),
    ]
    features = [
        {"initContainers": [sized("side") | {"restartPolicy": "Always"}, sized("init")]},
        {"initContainers": [sized("init"), sized("side") | {"restartPolicy": "Always"}]},
        {"runtimeClassName": "sandbox"},
        {"resources": {"requests": {"cpu": "3"}}, "nodeSelector": {ZONE: "a"}},
        {"containers": [main | {"resources": {"limits": {GPU: "1", "cpu": "200m"}}}]},
        {"containers": [main | {"ports": [port]}]},
        {"nodeSelector": {ZONE: dice.choice("abc")}},
        {"affinity": on_nodes(*([expression(*each)] for each in dice.sample(tests, 2)))},
        {"affinity": apart(other())},
        {"affinity": near(other())},
        {"tolerations": [{"key": "special", "operator": "Exists"}]},
    ]
    spec = {"containers": [main]}
    if dice.random() < 0.15:
        # All of these may use the same nodes. Otherwise Kubernetes would count fewer of them.
        app, fields = "spread", {"whenUnsatisfiable": "DoNotSchedule", "nodeTaintsPolicy": "Honor"}
        spec["topologySpreadConstraints"] = [term(ZONE, {"app": app}, maxSkew=1, **fields)]
    else:
        for each in dice.sample(features, 2):
            spec |= each
    return pod(f"p{number}", None, {"app": app}, dice.choice(list(NAMESPACES)), **spec)


def fill(plane, dice):
    spaces = [{"metadata": {"name": n, "labels": {"tier": t}}} for n, t in NAMESPACES.items()]
    plane.create("/api/v1/namespaces", spaces)
    overhead = {"podFixed": {"cpu": "150m", "memory": "120Mi"}}
    sandbox = {"metadata": {"name": "sandbox"}, "handler": "h", "overhead": overhead}
    plane.create("/apis/node.k8s.io/v1/runtimeclasses", [sandbox])
    plane.create("/api/v1/nodes", [random_node(dice, number) for number in range(NODES)])
    pods = [random_pod(dice, number) for number in range(PODS)]
    for name in NAMESPACES:
        own = [each for each in pods if each["metadata"]["namespace"] == name]
        plane.create(f"/api/v1/namespaces/{name}/pods", own)


def settle(plane):
    """Until each pod has been tried, and none has been bound for longer than its back-off."""
    bound, since, began = None, time.monotonic(), time.monotonic()
    while time.monotonic() < since + 12:
        time.sleep(2)
        pods = plane.http.get("/api/v1/pods").raise_for_status().json()["items"]
        now = sum("nodeName" in each["spec"] for each in pods)
        if now != bound or not all(each["status"].get("conditions") for each in pods):
            bound, since = now, time.monotonic()
        if since > began + 3 * STALL_SECONDS:
            sys.exit("kube-scheduler did not settle")


def faults(export, described):
    (pool,) = audit(commands(read_estate([export]))).pools
    print(f"{pool.running} pods are bound, and {len(pool.waiting)} pending.")
    totals = {name: amounts for name, *amounts in TOTALS.findall(described)}
    specs = (each["spec"] for each in json.loads(export.read_bytes())["items"])
    # `describe` leaves out the requests of a whole pod, which the scheduler counts.
    unsummed = {spec.get("nodeName") for spec in specs if "resources" in spec}
    for host in (each for each in pool.hosts if each.name not in unsummed):
        for name, theirs in zip(("cpu", "memory"), totals[host.name], strict=True):
            if stored(name, host.booked[name]) != stored(name, theirs):
                yield f"{host.name} has {host.booked[name]} {name} booked, and not {theirs}"
    # A later pod may skew a spread, or be the second that a lone pod's affinity matches.
    for each in pool.rules.broken:
        if "even spread" not in each.detail and "must run with" not in each.detail:
            yield f"{each.name or each.node}: {each.detail}"
    yield from (f"{each.id}: {each.reason}" for each in pool.waiting if "would fit" in each.reason)


def main(seed=1):
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory()))
        plane = ControlPlane(cleanup, tuned=False)
        fill(plane, random.Random(int(seed)))
        plane.start_scheduler()
        settle(plane)
        kubectl = [program("kubectl"), f"--kubeconfig={plane.access}", f"--cache-dir={folder}"]
        get = ["get", "nodes,pods,namespaces,pv,pvc", "-A", "-o", "json"]
        (export := folder / "cluster.json").write_bytes(subprocess.check_output([*kubectl, *get]))
        described = subprocess.check_output([*kubectl, "describe", "nodes"], text=True)
        found = list(faults(export, described))
    print(*found, f"{len(found)} differences from Kubernetes {version()}.", sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
