"""What every search does with its sandbox."""

from collections.abc import Iterable

import numpy as np

from moorage.model.entities import Member, Node
from moorage.search.kernels.compiled import Mask
from moorage.search.sandbox import Sandbox, TrialMove


def replay(box: Sandbox, steps: list[TrialMove]) -> None:
    """Make again the moves of a plan that was rewound."""
    for step in steps:
        box.shift(step.member, step.to)


def follow(box: Sandbox, moves: Iterable[tuple[Member, Node]]) -> bool:
    """Make these moves, until one is not legal."""
    for member, node in moves:
        if not box.allows(member, node):
            return False
        box.shift(member, node)
    return True


def mask_of(box: Sandbox, nodes: Iterable[Node]) -> Mask:
    mask = np.zeros(len(box.targets), np.bool_)
    mask[[node.slot for node in nodes]] = True
    return mask
