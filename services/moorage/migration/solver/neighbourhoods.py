"""Picks the nodes among which the solver looks, where a pool is too large to solve whole."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, zip_longest
from random import Random

import numpy as np

from moorage.migration.goals.base import Goal, Plan
from moorage.model.entities import Node, Spec
from moorage.search.kernels.compiled import Mask
from moorage.search.queries import Waive
from moorage.search.sandbox import Sandbox

MOST_NODES = 40
FEWEST_HELPERS = 4
MOST_CELLS = 2_500
"""Nodes times sizes of member. The programme has about that many variables."""
SPECS_ASKED = 64
BY_MOVING = Waive.RESIDENTS | Waive.MAXIMUMS | Waive.MINIMUMS | Waive.SKEW


def around(goal: Goal, best: Plan | None, turn: int) -> tuple[list[Node], bool]:
    """The goal's own nodes and the roomiest others, and whether those are all that there are."""
    box = goal.box
    everything = box.state.nodes.values()
    if len(everything) <= MOST_NODES and cells(list(everything)) <= MOST_CELLS:
        return sorted(everything, key=lambda node: node.slot), True
    chosen = dict.fromkeys(goal.focus(turn))
    least, most = len(chosen) + FEWEST_HELPERS, max(MOST_NODES, goal.reach * len(chosen))
    used = [node for step in best.steps for node in step[1:]] if best and turn else []
    sizes = {member.request.spec.usage for node in chosen for member in node.members}
    for node in chain(used, _roomiest(box, list(chosen), turn, most)):
        sizes.update(member.request.spec.usage for member in node.members)
        is_full = len(chosen) >= most or len(sizes) * len(chosen) > MOST_CELLS
        if is_full and len(chosen) >= least:
            break
        chosen[node] = None
    return sorted(chosen, key=lambda node: node.slot), False


def cells(nodes: list[Node]) -> int:
    return len(nodes) * len({m.request.spec.usage for node in nodes for m in node.members})


def _roomiest(box: Sandbox, focus: list[Node], turn: int, most: int) -> Iterator[Node]:
    """By turns from the nodes that each kind of member on the focus may use."""
    columns = box.selector.columns
    columns.sync()
    box.work += 20 + len(box.targets) // 50
    specs = list(dict.fromkeys(m.request.spec for m in box.movable_on(*focus)))
    wanted: dict[str, int] = {}
    for spec in specs:
        for name, amount in spec.amounts:
            wanted[name] = wanted.get(name, 0) + amount
    rooms = [
        np.maximum(columns.values[columns.resource_row(name)], 0) / amount
        for name, amount in sorted(wanted.items())
        if amount
    ] or [np.ones(len(box.targets))]
    # Room that is lopsided is worth less, since it takes a trade to use it.
    room = np.min(rooms, axis=0) + np.mean(rooms, axis=0) / 2
    if turn:
        random = Random(turn)
        room *= [random.uniform(1, 1 + min(turn, 2) / 4) for _ in room]
    order = np.argsort(-room, kind="stable")
    masks = {mask.tobytes(): mask for mask in (_usable(box, s) for s in specs[:SPECS_ASKED])}
    queues = [order[mask[order]][:most].tolist() for mask in (*masks.values(), box.targets)]
    for slot in chain.from_iterable(zip_longest(*queues)):
        if slot is not None and (node := columns.nodes[slot]):
            yield node


def _usable(box: Sandbox, spec: Spec) -> Mask:
    usable: Mask = box.targets & (box.selector.survey(spec, BY_MOVING).verdicts >= 0)
    for options, _ in spec.claims:
        kinds = tuple(kind for option in options for kind in option.kinds)
        usable &= box.selector.columns.device_table.with_kind(kinds)
    return usable
