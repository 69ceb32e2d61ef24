"""Makes room for the members of a running request to grow."""

from __future__ import annotations

from moorage.migration.algorithms.ejection_chains import DEEPEST, ChainSearch
from moorage.migration.algorithms.ejections import Ejection, cover
from moorage.migration.algorithms.exact import Bounder, Layout
from moorage.migration.algorithms.trials import replay
from moorage.model import holds, room
from moorage.model.entities import Node, Request, Spec
from moorage.search.sandbox import Sandbox, TrialMove

HOLDER = "trial"


class Grown:
    """A goal for the exact search: every member has room for its new size where it is."""

    def __init__(self, box: Sandbox, request: Request, spec: Spec) -> None:
        self.box, self.request, self.spec = box, request, spec

    def reached(self) -> float | None:
        self.box.work += len(self.request.members)
        return None if room.lack_to_resize(self.request, self.spec) else self.box.unevenness()

    def bounder(self, layout: Layout) -> Bounder:
        return lambda state: 0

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
