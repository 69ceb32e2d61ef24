"""Finds what is amiss in the books: facts from outside can break rules and overfill nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from moorage.model import checker
from moorage.model.cluster_state import Books
from moorage.model.entities import Member, Node, Spec


def rule_breakers(books: Books) -> list[Member]:
    """The running members whose rules do not hold, the latest first."""
    return _faulty((spec for spec in books.specs.values() if spec.rules), checker.unmet)


def skewed(books: Books) -> list[Member]:
    """Those in a domain that is fuller than their `spread` allows, the latest first."""
    return _faulty((spec for spec in books.specs.values() if spec.restless), checker.skew)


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


def overfilled(books: Books) -> list[Node]:
    return [node for node in books.nodes.values() if overfill(node)]


def faults(books: Books) -> int:
    return len(rule_breakers(books)) + len(overfilled(books)) + len(skewed(books))
