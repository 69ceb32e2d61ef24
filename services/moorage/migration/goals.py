"""What the exact search can be asked to reach, and how far off each goal is at the least."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from operator import mul

from moorage.migration.exact import Contents, Layout, State
from moorage.model import audit
from moorage.model.constraints import Bound
from moorage.model.entities import Node, Request
from moorage.model.nodes import NODE
from moorage.search import gangs
from moorage.search.queries import Waive
from moorage.search.sandbox import Sandbox

Bounder = Callable[[State], int | None]
LOOKAHEAD = 3
"""The bound reckons with up to this many missing members of a gang."""
BY_MOVING = Waive.RESIDENTS | Waive.CEILINGS | Waive.FLOORS


class RoomFor:
    def __init__(self, box: Sandbox, request: Request) -> None:
        self.box = box
        self.request = request

    def reached(self) -> float | None:
        mark = self.box.mark()
        unevenness = self.box.unevenness() if self.seat() else None
        self.box.rewind(mark)
        return unevenness

    def seat(self) -> bool:
        """Start the request on trial."""
        need = self.request.need()
        self.box.work += 3 * need
        return gangs.start_members(self.box.finder, self.request, need, need, 0) > 0

    def bounder(self, layout: Layout) -> Bounder:
        spec, need = self.request.spec, self.request.need()
        if layout.equipped:
            return lambda state: 0  # what they take differs from node to node
        verdicts = self.box.finder.survey(spec, BY_MOVING).verdicts
        ceilings = [r.high for r in spec.rules if isinstance(r, Bound) and _alone_on_node(r)]
        most = [
            min([need, *ceilings]) if node.open and verdicts[node.slot] >= 0 else 0
            for node in layout.nodes
        ]
        sizes = [[amounts.get(name, 0) for amounts in layout.amounts] for name, _ in spec.amounts]
        vacant = [
            [
                node.free.get(name, 0) + sum(map(mul, size, contents))
                for (name, _), size in zip(spec.amounts, sizes, strict=True)
            ]
            for node, contents in zip(layout.nodes, layout.start, strict=True)
        ]

        @cache
        def offers(node: int, contents: Contents) -> tuple[int, tuple[int, ...]]:
            """The copies that fit now, and the least that one, two... more would cost."""
            free = [
                room - sum(map(mul, size, contents))
                for room, size in zip(vacant[node], sizes, strict=True)
            ]
            each = [amount for _, amount in spec.amounts]
            fit = max(min([most[node], *map(int.__floordiv__, free, each)]), 0)
            costs = []
            for copies in range(fit + 1, min(most[node], fit + LOOKAHEAD) + 1):
                least = [
                    _least_to_free(copies * amount - room, size, contents, layout.costs)
                    for amount, room, size in zip(each, free, sizes, strict=True)
                ]
                if None in least:
                    break
                costs.append(max(cost or 0 for cost in least))
            return fit, tuple(costs)

        @cache
        def combined(offered: tuple[tuple[int, tuple[int, ...]], ...]) -> int | None:
            missing = min(need - sum(fit for fit, _ in offered), LOOKAHEAD)
            least = {0: 0}
            for _, costs in offered:
                for gained, cost in list(least.items()):
                    for more, price in enumerate(costs[: missing - gained], gained + 1):
                        least[more] = min(least.get(more, cost + price), cost + price)
            return least.get(max(missing, 0))

        positions = range(len(layout.nodes))
        return lambda state: combined(tuple(map(offers, positions, state)))


class Emptied:
    """Nothing that can move is left on a node."""

    def __init__(self, box: Sandbox, node: Node) -> None:
        self.box = box
        self.node = node

    def reached(self) -> float | None:
        return None if any(map(self.box.movable, self.node.members)) else self.box.unevenness()

    def bounder(self, layout: Layout) -> Bounder:
        position = layout.nodes.index(self.node)
        return lambda state: sum(map(mul, state[position], layout.costs))


class Mended:
    """No more than so many faults are left."""

    def __init__(self, box: Sandbox, left: int) -> None:
        self.box = box
        self.left = left

    def reached(self) -> float | None:
        self.box.work += len(self.box.books.nodes)
        return self.box.unevenness() if audit.faults(self.box.books) <= self.left else None

    def bounder(self, layout: Layout) -> Bounder:
        return lambda state: 0


def _alone_on_node(rule: Bound) -> bool:
    return bool(rule.own) and rule.tally.scope == NODE


def _least_to_free(short: int, sizes: list[int], present: Contents, costs: list[int]) -> int | None:
    """No more than it costs to free that much of one resource; None if all would not do."""
    if short <= 0:
        return 0
    items = [item for item in zip(sizes, costs, present, strict=True) if item[0] and item[2]]
    if sum(size * number for size, _, number in items) < short:
        return None
    fewest, left = 0, short
    for size, _, number in sorted(items, reverse=True):
        taken = min(number, max(-(-left // size), 0))
        fewest, left = fewest + taken, left - taken * size
    at_best_rate = min(cost * short // size for size, cost, _ in items)
    return max(fewest * min(cost for _, cost, _ in items), at_best_rate)
