"""What a goal tells the searches, and how plans for it are ranked."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from moorage.migration.algorithms.timing import duration
from moorage.migration.algorithms.trials import replay
from moorage.migration.solver.flows import Flows
from moorage.migration.solver.programme import Sum
from moorage.model.entities import Node, Spec
from moorage.search.sandbox import Mark, Sandbox, TrialMove


class Plan(NamedTuple):
    left: int
    """How far it falls short, where a goal can be met in part."""
    cost: int
    steps: list[TrialMove]


class Goal:
    newcomers: tuple[Spec, int] | None = None
    """What must be able to start once the moves are made, and how many."""
    patience = 2
    """The neighbourhoods in a row that may bring no better plan."""
    reach = 8
    """A neighbourhood may have so many nodes for each of its focus."""
    mends = False
    """Rules that are broken now should hold at the end."""

    def __init__(self, box: Sandbox) -> None:
        self.box = box

    def left(self) -> int | None:
        """0 if the sandbox as it stands meets the goal, and None if it is of no use."""
        raise NotImplementedError

    def unevenness(self) -> float:
        return self.box.unevenness()

    def is_good_enough(self, plan: Plan) -> bool:
        """Whether to take it without even a bound."""
        return False

    def least_cost(self, below: int | None) -> int | None:
        """A quick lower bound, or None if no plan exists. It need be no higher than `below`."""
        return 1

    def focus(self, turn: int) -> list[Node]:
        """The nodes that a neighbourhood must have. Later turns may name others."""
        raise NotImplementedError

    def constrain(self, flows: Flows, faults: Sum) -> Sum | None:
        """Add the goal's rows. Returns what `left` would be, if that may be above zero."""
        raise NotImplementedError

    def judge(self, steps: list[TrialMove]) -> Plan | None:
        """The sandbox is left as it was."""
        box, start = self.box, self.box.mark()
        replay(box, steps)
        plan = self.made_since(start)
        box.rewind(start)
        return plan

    def made_since(self, start: Mark) -> Plan | None:
        """The moves in the sandbox, if they are of use."""
        box = self.box
        left = self.left() if box.sound(start) else None
        return None if left is None else Plan(left, box.spent(start), box.steps[start.steps :])

    def best_of(self, ways: Iterable[list[TrialMove]]) -> Plan | None:
        best = None
        for plan in filter(None, map(self.judge, ways)):
            best = self.better(best, plan)
        return best

    def better(self, one: Plan | None, other: Plan) -> Plan:
        if one and one[:2] == other[:2]:
            return min(one, other, key=self.merits)
        return one if one and one[:2] < other[:2] else other

    def merits(self, plan: Plan) -> tuple[int, float, float]:
        """What decides between equally cheap plans: soft rules, then time, then evenness."""
        box, start = self.box, self.box.mark()
        time = duration(box, plan.steps)
        replay(box, plan.steps)
        merits = box.soft_cost(start), time, self.unevenness()
        box.rewind(start)
        return merits
