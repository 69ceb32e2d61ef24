"""Under overcommit, a plan whose bookings fit may still ask more of a node than it has."""

from __future__ import annotations

from collections.abc import Collection

from moorage.model import usage
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node
from moorage.model.forecasts import MEASURED


def used_on(state: ClusterState, node: Node) -> dict[str, int]:
    """Of each resource that its work reports."""
    uses = {name: usage.node_use(state, node, name) for name in MEASURED}
    return {name: int(use.used) for name, use in uses.items() if use.reporting}


def overloaded(state: ClusterState) -> set[str]:
    """The nodes whose work uses more than they physically have."""
    return {
        node.id
        for node in (state.nodes.values() if usage.has_reports(state) else ())
        if any(used > usage.physical(node, name) for name, used in used_on(state, node).items())
    }


def total_use(state: ClusterState) -> dict[str, int]:
    uses = [used_on(state, node) for node in state.nodes.values()]
    return {name: sum(each.get(name, 0) for each in uses) for name in MEASURED}


def bear_after_a_loss(nodes: Collection[Node], use: dict[str, int]) -> bool:
    """Whether they physically have that much, without their largest."""
    for name, used in use.items():
        sizes = [usage.physical(node, name) for node in nodes]
        if used > sum(sizes) - max(sizes, default=0):
            return False
    return True
