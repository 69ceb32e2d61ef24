"""Empties closed nodes of all that can move."""

from __future__ import annotations

from collections import Counter

from moorage.migration.algorithms.bounds import DirectRoom
from moorage.migration.algorithms.ejection_chains import DEEPEST, ChainSearch
from moorage.migration.algorithms.trials import replay
from moorage.migration.goals.base import Goal, Plan
from moorage.migration.goals.make_room import BY_MOVING
from moorage.migration.solver.flows import Flows
from moorage.migration.solver.programme import Sum, total
from moorage.model.entities import Member, Node
from moorage.model.moves import MOST_FAILURES
from moorage.scheduling import capacity
from moorage.search.sandbox import Sandbox, TrialMove

MEMBER_WORK = 3_000
DRAIN_WORK = 500_000


class Emptied(Goal):
    """Nothing that can move is left on some closed nodes. Or, `in_part`, as little as can be."""

    reach = 20

    def __init__(self, box: Sandbox, nodes: list[Node], in_part: bool = False) -> None:
        super().__init__(box)
        self.nodes, self._in_part = nodes, in_part

    def leavers(self) -> list[Member]:
        return self.box.movable_on(*self.nodes)

    def left(self) -> int | None:
        left = len(self.leavers())
        return left if self._in_part or not left else None

    def least_cost(self, below: int | None) -> int | None:
        box, leavers = self.box, self.leavers()
        if self._in_part:
            return 0
        if below is None and self._is_hopeless(leavers):
            return None
        least = sum(map(box.cost, leavers))
        return least if least == below else least + (not all(map(DirectRoom(box), leavers)))

    def focus(self, turn: int) -> list[Node]:
        return self.nodes

    def constrain(self, flows: Flows, faults: Sum) -> Sum | None:
        left = total(flows.present(each, node) for each in flows.classes for node in self.nodes)
        if self._in_part:
            return left
        flows.programme.at_most(left, 0)
        return None

    def way(
        self, deepest: int = DEEPEST, lowest_first: bool = False, smallest_first: bool = False
    ) -> list[TrialMove]:
        """As many as short chains can take away. The sandbox is left as it was."""
        box, start = self.box, self.box.mark()
        self._take_away(deepest, lowest_first, smallest_first)
        steps = box.steps[start.steps :]
        box.rewind(start)
        return steps

    def plan(self) -> Plan | None:
        """The usual way, if it is of use."""
        start = self.box.mark()
        self._take_away(DEEPEST, lowest_first=False, smallest_first=False)
        plan = self.made_since(start)
        self.box.rewind(start)
        return plan

    def _take_away(self, deepest: int, lowest_first: bool, smallest_first: bool) -> None:
        box = self.box
        chains, stop_at = ChainSearch(box), box.work + DRAIN_WORK

        def turn(member: Member) -> tuple[int, int, float, int]:
            priority, size = member.request.spec.priority, member.node.share(member.charge)
            size *= 1 if smallest_first else -1
            return box.failures(member), priority * lowest_first, size, member.generation

        for member in sorted(self.leavers(), key=turn):
            chains.work = MEMBER_WORK if box.work < stop_at else 0
            if member.node in self.nodes:
                chains.relocate(member, box.targets, deepest)

    def _is_hopeless(self, leavers: list[Member]) -> bool:
        """There is too little room in total, or one of them may use no node, whatever moves."""
        selector, needs = self.box.selector, Counter[str]()
        for member in leavers:
            needs.update(dict(member.request.spec.amounts))
        specs = dict.fromkeys(member.request.spec for member in leavers)
        self.box.work += 5 * len(specs)
        is_by_pace = any(spec.ecu for spec in selector.state.specs.values())
        return any(
            amount > selector.columns.free(name).total and not (is_by_pace and name == "cpu")
            for name, amount in needs.items()
        ) or any(
            capacity.is_too_large(selector, spec)
            or not (self.box.targets & (selector.survey(spec, BY_MOVING).verdicts >= 0)).any()
            for spec in specs
        )


def could_be_emptied(box: Sandbox, node: Node) -> bool:
    """False if it holds work that no plan may move, or of which a move has just failed."""
    return not any(
        not member.request.spec.movable
        or box.failures(member) >= MOST_FAILURES
        or box.avoids(member)
        for member in node.members
    )


def move_what_can_go(box: Sandbox, nodes: list[Node]) -> None:
    """Where not all can go, other work moves only for a node that it lets be emptied."""
    for node in nodes if len(nodes) > 1 else ():
        if could_be_emptied(box, node) and (plan := Emptied(box, [node]).plan()):
            replay(box, plan.steps)
    goal = Emptied(box, nodes)
    replay(box, max(goal.way(deepest=1), goal.way(deepest=1, smallest_first=True), key=len))
