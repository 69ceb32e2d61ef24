"""Makes room for the members of a running request to grow."""

from __future__ import annotations

from collections import defaultdict

from moorage.migration.algorithms.bounds import least_to_free
from moorage.migration.algorithms.ejection_chains import DEEPEST, ChainSearch
from moorage.migration.algorithms.ejections import Ejection, cover
from moorage.migration.algorithms.trials import replay
from moorage.migration.goals.base import Goal
from moorage.migration.solver.flows import Flows, Load
from moorage.migration.solver.programme import Sum
from moorage.model import holds, room
from moorage.model.entities import Node, Request, Spec
from moorage.search.sandbox import Sandbox, TrialMove

HOLDER = "trial"


class Grown(Goal):
    """Every member has room for its new size where it is."""

    def __init__(self, box: Sandbox, request: Request, spec: Spec) -> None:
        super().__init__(box)
        self.request, self.spec = request, spec
        box.singled_out = request

    def left(self) -> int | None:
        self.box.work += len(self.request.members)
        return None if room.lack_to_resize(self.request, self.spec) else 0

    def least_cost(self, below: int | None) -> int | None:
        """On each node that is short, one of its own members leaves, or enough of the others."""
        box, least = self.box, 0
        for node, short in self._shortages().items():
            movable = list(filter(box.movable, node.members))
            costs = [box.cost(member) for member in movable if member.request is self.request]
            if (cost := least_to_free(box, short, movable)) is not None:
                costs.append(cost)
            if not costs:
                return None
            least += min(costs)
        return least

    def focus(self, turn: int) -> list[Node]:
        return sorted(self._shortages(), key=lambda node: node.slot)

    def constrain(self, flows: Flows, faults: Sum) -> None:
        own = [each for each in flows.classes if each.is_singled_out]
        for node in flows.nodes:
            count = Sum(sum(member.request is self.request for member in node.members))
            for each in own:
                count.add(flows.present(each, node) - flows.present(each, node, 0))
            before = dict(self.request.spec.charge(node))
            more = {name: n - before.get(name, 0) for name, n in self.spec.charge(node)}
            growth: Load = defaultdict(Sum, {name: count * n for name, n in more.items() if n > 0})
            flows.take(node, growth, count)

    def _shortages(self) -> dict[Node, dict[str, int]]:
        return {
            node: {name: amount - node.free.get(name, 0) for name, amount in more.items()}
            for node, more in room.growth(self.request, self.spec).items()
            if room.lack_of_room(tuple(more.items()), node)
        }

    def ways(self) -> list[list[TrialMove]]:
        """A plan by short chains, if one is found. The sandbox is left as it was."""
        box, start = self.box, self.box.mark()
        chains = ChainSearch(box, 2_500)
        self._hold_growth()
        for node in sorted(room.growth(self.request, self.spec), key=lambda node: node.slot):
            while _short(node) and self._relieve(chains, node):
                self._hold_growth()
        steps = box.steps[start.steps :]
        box.rewind(start)
        return [steps]

    def _hold_growth(self) -> None:
        """So that no move takes it. A node that lacks it then has less than nothing free."""
        state, growth = self.box.state, room.growth(self.request, self.spec)
        wanted = {holds.plan_key(HOLDER, node.id): amounts for node, amounts in growth.items()}
        table = state.tables.holds
        for key in [*(key for key in table if holds.owner_of(key) == HOLDER), *wanted]:
            if table.get(key) != wanted.get(key):
                state.put(table, key, wanted.get(key))

    def _relieve(self, chains: ChainSearch, node: Node) -> bool:
        """Move a member to where it can grow, or its neighbours away: whichever costs less."""
        box, request, mark = self.box, self.request, self.box.mark()
        own = [m for m in node.members if m.request is request and box.movable(m)]
        others = [m for m in node.members if m.request is not request and box.movable(m)]
        ways = []
        if own:
            roomy = box.selector.survey(self.spec).copies > 0
            if not roomy.any():
                elsewhere = box.targets & ~box.selector.beside(node, "node")
                chains.clear_for(self.spec, elsewhere)
                roomy = box.selector.survey(self.spec).copies > 0
            if own[0].node is node and roomy.any() and chains.relocate(own[0], roomy, deepest=1):
                ways.append((box.spent(mark), box.steps[mark.steps :]))
            box.rewind(mark)
        if leaving := cover(_short(node), others, box.effort):
            ejections = [Ejection(member, node, None) for member in leaving]
            if chains.clear(node, ejections, DEEPEST - 1):
                ways.append((box.spent(mark), box.steps[mark.steps :]))
            box.rewind(mark)
        if ways:
            replay(box, min(ways, key=lambda way: way[0])[1])
        return bool(ways)


def _short(node: Node) -> dict[str, int]:
    return {name: -free for name, free in node.free.items() if free < 0 and name in node.held}
