"""How full a node is. One resource that has run out fills it, whatever is left of the others."""

from __future__ import annotations

from moorage.model.entities import Node
from moorage.model.equipment import SEAT, device_key
from moorage.model.nodes import Device


def shares(node: Node) -> dict[str, float]:
    """The booked share of each resource, and of each kind of device, as in `gpu devices`."""
    found = {name: 1 - node.unused(name) / limit for name, limit in node.limits.items() if limit}
    if node.devices:
        by_kind: dict[str, list[float]] = {}
        for device in node.fields.get("devices", ()):
            by_kind.setdefault(f"{device['kind']} devices", []).append(of_device(node, device))
        found |= {name: sum(each) / len(each) for name, each in by_kind.items()}
    return found


def of_device(node: Node, device: Device) -> float:
    """A device that one member has to itself is full."""
    name, capacity = device["id"], device["capacity"].items()
    taken = [1 - node.unused(device_key(name, what)) / most for what, most in capacity if most]
    return max([*taken, float(node.unused(device_key(name, SEAT)) <= 0)])


def fullest(node: Node) -> float:
    return max(shares(node).values(), default=0.0)


def rounded(share: float) -> float:
    """Short enough to send for every node, yet never rounded to exactly full."""
    short = round(share, 3)
    return short if short != 1 or share == 1 else 0.999 if share < 1 else 1.001
