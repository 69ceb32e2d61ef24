"""Makes room for a waiting request by moves."""

from __future__ import annotations

from bisect import bisect_left
from functools import cached_property
from itertools import accumulate

import numpy as np

from moorage.migration.algorithms.bounds import DirectRoom, least_to_free
from moorage.migration.algorithms.ejection_chains import ChainSearch
from moorage.migration.goals.base import Goal, Plan
from moorage.migration.solver.flows import Flows
from moorage.migration.solver.programme import Sum
from moorage.model import homes
from moorage.model.changes import Admit
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node, Request, Spec
from moorage.model.nodes import NODE
from moorage.model.plain_json import Json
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
SPARE_HOSTS = 4
"""A gang's neighbourhood has so many more nodes to take it than it has members."""
HOSTS_TRIED = 14
MOST_HOSTS_WEIGHED = 1_000
SHORT_PLAN = 4
BY_MOVING = Waive.RESIDENTS | Waive.MAXIMUMS | Waive.MINIMUMS | Waive.SKEW


class RoomFor(Goal):
    """The request can start."""

    def __init__(self, box: Sandbox, request: Request) -> None:
        super().__init__(box)
        self.request = request
        self.newcomers = request.spec, request.need()
        self._has_direct_room = DirectRoom(box)
        self.patience = HOSTS_TRIED if request.need() == 1 else 2
        self._host: Node | None = None
        """The node that this neighbourhood is to clear. One at a time is far easier to solve."""
        self._costs: dict[Node, int | None] = {}

    def left(self) -> int | None:
        mark = self.box.mark()
        is_seated = self.seat()
        self.box.rewind(mark)
        return 0 if is_seated else None

    def unevenness(self) -> float:
        mark = self.box.mark()
        self.seat()
        unevenness = self.box.unevenness()
        self.box.rewind(mark)
        return unevenness

    def seat(self) -> bool:
        """Start the request on trial."""
        need = self.request.need()
        self.box.work += 3 * need
        return gangs.start_members(self.box.selector, self.request, need, need, 0) > 0

    def is_good_enough(self, plan: Plan) -> bool:
        """Chains that chose among thousands of nodes seldom miss a shorter plan than that."""
        return len(self.box.state.nodes) > MOST_HOSTS_WEIGHED and len(plan.steps) <= SHORT_PLAN

    def least_cost(self, below: int | None) -> int | None:
        """In a very large pool it holds only for the nodes that the solver would be given."""
        if below == 1:
            return 1
        box, spec, need = self.box, self.request.spec, self.request.need()
        if need == 1:
            return min((self._least_at(node, below) for node in self._hosts), default=None)
        copies = gangs.room_for(box.selector, spec, BY_MOVING)
        missing = need - int(copies.sum())
        if missing <= 0:
            return 1
        # Each missing member costs at least the best rate at which any node can be cleared.
        rates = []
        for node in self._hosts:
            for more in range(1, missing + 1):
                if (cost := self._to_clear(node, copies.item(node.slot) + more)) is None:
                    break
                rates.append(-(-cost * missing // more))
        return max(min(rates, default=1), 1)

    def focus(self, turn: int) -> list[Node]:
        """The nodes that the fewest must leave, and for a gang those with room too."""
        box, need = self.box, self.request.need()
        domains = regions(box, self.request)
        region = domains[turn % len(domains)] if domains else box.targets
        hosts = [node for node in self._hosts if region[node.slot]]
        hosts.sort(key=lambda node: (self._least_at(node, None), self._shortage(node)))
        if need > 1 or not hosts:
            return hosts[: SPARE_HOSTS + need]
        self._host = hosts[turn % len(hosts)]
        return [self._host]

    def constrain(self, flows: Flows, faults: Sum) -> None:
        """The room rows imply these, but with them far fewer fractional solutions are left."""
        programme = flows.programme
        for node, count in flows.starts.items():
            if self._host not in (None, node):
                programme.at_most(count, 0)
                continue
            if not count.terms or not (short := self._short(node, 1)):
                continue
            is_host = programme.any(count)
            leavers = [
                (dict(charge), leaving)
                for moves in flows.rounds
                for each in flows.classes
                for charge, leaving in moves.departures.get((each, node), {}).items()
            ]
            for name, amount in short.items():
                freed, members = Sum(), Sum()
                for charge, leaving in leavers:
                    freed.add(leaving, min(charge.get(name, 0), amount))
                    members.add(leaving, int(name in charge))
                programme.at_least(freed - is_host * amount, 0)
                sizes = sorted(dict(m.charge).get(name, 0) for m in node.members)
                fewest = bisect_left(list(accumulate(reversed(sizes))), amount) + 1
                programme.at_least(members - is_host * fewest, 0)

    @cached_property
    def _hosts(self) -> list[Node]:
        """The nodes that could take a member, if others left."""
        box, spec = self.box, self.request.spec
        allowed = box.selector.columns.values[OPEN] > 0
        if len(box.state.nodes) > MOST_HOSTS_WEIGHED:
            nodes = list(ChainSearch(box).shortlist(spec, allowed, Waive.OWN_MINIMUMS))
        else:
            allowed &= box.selector.survey(spec, BY_MOVING).verdicts >= 0
            nodes = box.selector.nodes_at(allowed)
        return [node for node in nodes if self._first_cost(node) is not None]

    def _first_cost(self, node: Node) -> int | None:
        if node not in self._costs:
            self._costs[node] = self._to_clear(node, 1)
        return self._costs[node]

    def _least_at(self, node: Node, below: int | None) -> int:
        """A member that has no room elsewhere takes at least one more move."""
        least = max(self._first_cost(node) or 0, 1)
        if below is not None and least >= below:
            return least
        direct = filter(self._has_direct_room, filter(self.box.movable, node.members))
        cost = least_to_free(self.box, self._short(node, 1), direct)
        return least + (cost is None or cost > least)

    def _to_clear(self, node: Node, copies: int) -> int | None:
        self.box.work += 2
        movable = filter(self.box.movable, node.members)
        return least_to_free(self.box, self._short(node, copies), movable)

    def _short(self, node: Node, copies: int) -> dict[str, int]:
        charge = self.request.spec.charge(node)
        lacks = ((name, n * copies - node.free.get(name, 0)) for name, n in charge if n)
        return {name: amount for name, amount in lacks if amount > 0}

    def _shortage(self, node: Node) -> float:
        return sum(n / (node.limits.get(name) or 1) for name, n in self._short(node, 1).items())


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
    return stand_in(state, request.spec, {"kind": "label", "key": NODE, "in": [pin[1].id]})


def stand_in(state: ClusterState, spec: Spec, *rules: Json) -> Request:
    """For a trial: a waiting request for one member, with these rules too."""
    fields = spec.fields
    fields |= {"count": 1, "min_count": 1, "rules": [*fields.get("rules", ()), *rules]}
    return state.admit(Admit("", text_of(fields)))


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
