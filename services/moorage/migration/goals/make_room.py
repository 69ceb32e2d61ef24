"""Makes room for a waiting request by moves."""

from __future__ import annotations

from functools import cache
from operator import mul

import numpy as np

from moorage.migration.algorithms.ejection_chains import ChainSearch
from moorage.migration.algorithms.exact import Bounder, Contents, Layout
from moorage.model import homes
from moorage.model.changes import Admit
from moorage.model.cluster_state import ClusterState
from moorage.model.constraints import Bound
from moorage.model.entities import Request
from moorage.model.nodes import NODE
from moorage.model.reservations import lift_for
from moorage.model.terms import text_of
from moorage.scheduling.pins import first_pin
from moorage.search import gangs
from moorage.search.kernels.compiled import Mask
from moorage.search.kernels.layout import OPEN
from moorage.search.queries import Waive
from moorage.search.sandbox import Sandbox, TrialMove

MEMBER_WORK = 2_500
"""What clearing a node for one member may spend."""
PLAN_WORK = 200_000
DOMAINS_TRIED = 6
LOOKAHEAD = 3
"""The bound reckons with up to this many missing members of a gang."""
BY_MOVING = Waive.RESIDENTS | Waive.MAXIMUMS | Waive.MINIMUMS


class RoomFor:
    """A goal for the exact search: the request can start."""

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
        return gangs.start_members(self.box.selector, self.request, need, need, 0) > 0

    def bounder(self, layout: Layout) -> Bounder:
        spec, need = self.request.spec, self.request.need()
        if layout.equipped:
            return lambda state: 0  # what they take differs from node to node
        verdicts = self.box.selector.survey(spec, BY_MOVING).verdicts
        maximums = [r.high for r in spec.rules if isinstance(r, Bound) and _alone_on_node(r)]
        most = [
            min([need, *maximums]) if node.open and verdicts[node.slot] >= 0 else 0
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


def waiting_for_room(state: ClusterState, request_id: str) -> Request | None:
    """For a trial: the request to make room for, with the reservations that it may use lifted.

    A pinned member is stood in for by a request of one, with a rule that names its node.
    """
    if (request := state.requests.get(request_id)) is None:
        return None
    lift_for(state, request)
    if request.waiting:
        return request
    if (pin := first_pin(state, request)) is None:
        return None
    homes.give_back_storage(state, request, pin[0])
    fields = request.spec.fields
    rules = [*fields.get("rules", ()), {"kind": "label", "key": NODE, "in": [pin[1].id]}]
    return state.admit(Admit("", text_of(fields | {"count": 1, "min_count": 1, "rules": rules})))


def ways_to_make_room(box: Sandbox, request: Request) -> list[list[TrialMove]]:
    """Plans to choose from. The sandbox is left as it was."""
    start, ways = box.mark(), []
    for allowed in regions(box, request):
        if _seat_members(box, request, allowed):
            ways.append(box.steps[start.steps :])
        box.rewind(start)
    return ways


def regions(box: Sandbox, request: Request) -> list[Mask]:
    """Anywhere; but a group that must start side by side tries the roomiest domains in turn."""
    selector, spec, need = box.selector, request.spec, request.need()
    anywhere = selector.columns.values[OPEN] > 0
    together = [
        rule
        for rule in gangs.own_minimums(spec)
        if (not rule.tag_count.total if rule.is_self_affinity else need <= rule.high)
    ]
    if need == 1 or not together:
        return [anywhere]
    anywhere &= (
        selector.survey(spec, Waive.RESIDENTS | Waive.MAXIMUMS | Waive.MINIMUMS).verdicts >= 0
    )
    codes = min(
        (selector.domains(rule.tag_count.scope) for rule in together), key=lambda c: -len(set(c))
    )
    room = np.full(codes.max() + 1, np.inf)
    for name, amount in spec.amounts:
        row = selector.columns.resource_row(name)
        weights = selector.columns.weights[row]
        limits = np.where(weights > 0, 1 / np.maximum(weights, 1e-30), 0) * anywhere
        free = np.bincount(codes, selector.columns.values[row] * anywhere) / amount
        room = np.minimum(
            room, np.where(np.bincount(codes, limits) * 1.0001 >= need * amount, free, -np.inf)
        )
    room[np.bincount(codes, anywhere) == 0] = -np.inf
    best = np.argsort(-room, kind="stable")[:DOMAINS_TRIED]
    return [anywhere & (codes == code) for code in best if room[code] > -np.inf]


def _seat_members(box: Sandbox, request: Request, allowed: Mask) -> bool:
    """Place them on trial one by one, so that later moves leave their room alone."""
    spec, waived = request.spec, Waive.OWN_MINIMUMS
    chains, stop_at = ChainSearch(box, MEMBER_WORK), box.work + PLAN_WORK
    for _ in range(request.need()):
        box.work += 1
        node = box.selector.find(spec, waived, allowed) or chains.clear_for(spec, allowed, waived)
        if node is None or box.work > stop_at:
            return False
        box.selector.start(request, node)
    return True


def _alone_on_node(rule: Bound) -> bool:
    return bool(rule.own) and rule.tag_count.scope == NODE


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
