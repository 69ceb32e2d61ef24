"""The overcommit that a hypervisor's cluster is run with, which no export states."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import ceil

from moorage.estates.estate import Node, Pool, Work
from moorage_schemas.limits import MAX_OVERCOMMIT

USUAL = {"cpu": 4.0, "memory": 1.0}
_STEPS = {"cpu": 1, "memory": 20}
"""In each whole ratio."""


def in_force(nodes: Sequence[Node], work: Sequence[Work]) -> dict[str, float]:
    """The usual ratios, or those of the fullest node where they are higher, rounded up."""
    ratios = {}
    for name, usual in USUAL.items():
        booked: defaultdict[str | None, float] = defaultdict(float)
        for each in work:
            if each.running:
                booked[each.node] += each.resources.get(name, 0)
        steps = _STEPS[name]
        needed = (
            ceil(steps * booked[node.name] / node.capacity[name]) / steps
            for node in nodes
            if node.capacity.get(name)
        )
        if (ratio := min(max([usual, *needed]), MAX_OVERCOMMIT)) != 1:
            ratios[name] = ratio
    return ratios


def assumptions(pools: Sequence[Pool], given: Mapping[str, float] | None = None) -> list[str]:
    """Sentences on the ratios that `in_force` gave these pools, or that the user has `given`."""
    given = given or {}
    ratios = " and ".join(_times(name, ratio) for name, ratio in (USUAL | dict(given)).items())
    advice = "" if given else " That is usual; set other ratios with --overcommit."
    sentences = [f"A host may hand out {ratios}.{advice}"]
    for pool in pools:
        higher = [
            _times(name, ratio)
            for name, ratio in pool.overcommit.items()
            if ratio > USUAL.get(name, 1) and name not in given
        ]
        if higher:
            sentences.append(
                f"In {pool.name}, a host may hand out {' and '.join(higher)}, as the fullest does."
            )
    return sentences


def _times(name: str, ratio: float) -> str:
    return f"{'all' if ratio == 1 else f'{ratio:g} times'} its {'CPU' if name == 'cpu' else name}"
