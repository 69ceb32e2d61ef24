"""Made-up Kubernetes objects, in the shapes that its API takes and gives."""

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def node(name, labels=(), room=(), **spec):
    room = {"cpu": "4", "memory": "16Gi", "pods": "110"} | dict(room)
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name} | dict(labels)},
        "spec": spec,
        "status": {"capacity": room, "allocatable": room},
    }


def container(name="main", **requests):
    return {"name": name, "image": "unused", "resources": {"requests": requests}}


def pod(name, on=None, labels=(), namespace="shop", owner="ReplicaSet", cpu="1", **spec):
    owners = [{"apiVersion": "apps/v1", "kind": owner, "name": "o", "uid": "1", "controller": True}]
    about = {"name": name, "namespace": namespace, "labels": dict(labels)}
    return {
        "kind": "Pod",
        "metadata": about | ({"ownerReferences": owners} if owner else {}),
        "spec": {"containers": [container(cpu=cpu)]} | ({"nodeName": on} if on else {}) | spec,
        "status": {"phase": "Running" if on else "Pending"},
    }


def expression(key, operator, *values):
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


def on_nodes(*terms):
    terms = [{"matchExpressions": list(each)} for each in terms]
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}


def term(key=HOSTNAME, labels=None, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels or {"app": "db"}}} | fields


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def listing(*items):
    return {"apiVersion": "v1", "kind": "List", "items": list(items)}
