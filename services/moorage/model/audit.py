"""Finds what is amiss in the state: facts from outside can break rules and overfill nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from moorage.model import checker
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Member, Node, Spec


def rule_breakers(state: ClusterState) -> list[Member]:
    """The running members whose rules do not hold, the latest first."""
    return _faulty((spec for spec in state.specs.values() if spec.rules), checker.unmet)


def skewed(state: ClusterState) -> list[Member]:
    """Those in a domain that is fuller than their `spread` allows, the latest first."""
    return _faulty((spec for spec in state.specs.values() if spec.wakes_on_arrivals), checker.skew)


def _faulty(specs: Iterable[Spec], fault: Callable[[Member], object]) -> list[Member]:
    found = [
        member
        for spec in specs
        for request in spec.requests.values()
        for member in request.members.values()
        if fault(member)
    ]
    return sorted(found, key=lambda member: -member.generation)


def overfill(node: Node) -> dict[str, int]:
    return {
        name: -node.unused(name)
        for name, free in node.free.items()
        if free < 0 and node.unused(name) < 0
    }


def overfilled(state: ClusterState) -> list[Node]:
    return [node for node in state.nodes.values() if overfill(node)]


def faults(state: ClusterState) -> int:
    return len(rule_breakers(state)) + len(overfilled(state)) + len(skewed(state))
