"""Empties a node of all that can move."""

from __future__ import annotations

from operator import mul

from moorage.migration.algorithms.ejection_chains import ChainSearch
from moorage.migration.algorithms.exact import Bounder, Layout
from moorage.model.entities import Node
from moorage.search.sandbox import Sandbox, TrialMove

MEMBER_WORK = 3_000
DRAIN_WORK = 500_000


class Emptied:
    """A goal for the exact search: nothing that can move is left on a node."""

    def __init__(self, box: Sandbox, node: Node) -> None:
        self.box = box
        self.node = node

    def reached(self) -> float | None:
        return None if any(map(self.box.movable, self.node.members)) else self.box.unevenness()

    def bounder(self, layout: Layout) -> Bounder:
        position = layout.nodes.index(self.node)
        return lambda state: sum(map(mul, state[position], layout.costs))


def way_to_drain(box: Sandbox, node: Node) -> tuple[int, list[TrialMove]]:
    """How many are left by a plan of short chains, and that plan. The sandbox is left as it was."""
    start, chains, stop_at = box.mark(), ChainSearch(box), box.work + DRAIN_WORK
    for member in sorted(
        node.members, key=lambda m: (box.failures(m), -node.share(m.charge), m.generation)
    ):
        chains.work = MEMBER_WORK if box.work < stop_at else 0
        if member.node is node and box.movable(member):
            chains.relocate(member, box.targets)
    left, steps = sum(map(box.movable, node.members)), box.steps[start.steps :]
    box.rewind(start)
    return left, steps
