"""Nodes with facts and guests with disks, as an agent and a user would describe them."""

from tests.support.harness import node, place

NAS = {"shared": "nas:/vms"}


def do(kind, request_id=None, **fields):
    return {"type": kind, **({"id": request_id} if request_id else {}), **fields}


def host(node_id, cpu=8, networks=(), features=(), **storage):
    """Each storage pool is `NAS`, or the list of a local pool's volumes."""
    pools = {name: {"volumes": p} if isinstance(p, list) else p for name, p in storage.items()}
    facts = {"storage": pools, "networks": [*networks], "features": [*features]}
    return node(node_id, cpu=cpu) | {"facts": facts}


def guest(request_id, *volumes, read_only=False, networks=(), cpu=1, **fields):
    disks = [{"pool": "vms", "volume": name, "read_only": read_only} for name in volumes]
    meta = {"disks": disks, "networks": [{"network": name} for name in networks]}
    return place(request_id, {"cpu": cpu}, meta=meta, **fields)


def beat(node_id, heard=0, **fields):
    return do("heartbeat", node=node_id, agent=node_id, heard=heard) | fields


def told(events):
    """Each event but `accepted` in a few words: its type, flags, id, node and reason."""
    flags = "adopted", "kept", "restarts"
    return [
        " ".join(
            [event["type"], *filter(event.get, flags)]
            + [event[name] for name in ("id", "node", "reason") if name in event]
        )
        for event in events
        if event["type"] != "accepted"
    ]
