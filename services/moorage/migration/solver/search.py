"""Looks for a cheaper plan than the one known, and for a proof that there is none."""

from __future__ import annotations

from collections.abc import Collection
from math import inf
from random import Random
from typing import NamedTuple

from moorage.migration.goals.base import Goal, Plan
from moorage.migration.solver import neighbourhoods
from moorage.migration.solver.classes import Classifier, tag_counts_of
from moorage.migration.solver.deadlocks import walk
from moorage.migration.solver.flows import Flows
from moorage.migration.solver.ordering import Ordering
from moorage.migration.solver.programme import Solution, Sum, total
from moorage.migration.solver.rules import Rules
from moorage.model.constraints import Group
from moorage.model.entities import Node, Spec
from moorage.model.equipment import Amounts
from moorage.model.moves import bulk
from moorage.model.nodes import NODE
from moorage.model.tag_count import TagCount

TINY = 8
"""Among so few nodes, every rule is heeded from the start."""
FEW_MEMBERS = 4
"""The walk also serves more nodes, if they hold no more than this many times `TINY`."""
SMALL_GROUP = 4
"""Otherwise a tag that so few carry, and that only keeps them apart, is left to the ordering."""
ORDERINGS = 24
LARGEST_PROGRAMME = 12_000
"""In classes times nodes. HiGHS could not be stopped in time on a larger one."""
BANS = 3
WALK_WORK = 30_000
WORK_FOR_A_MOVE = 25_000
"""Times the moves of the known plan, and those that might be saved: little for a short plan."""
WORK_FOR_A_CELL = 1_200
"""A small pool that has no plan should not take as long to search as a large one."""
SOLVE_WORK = 300
HASTE_WORK = 20_000


class Outcome(NamedTuple):
    plan: Plan | None
    least: float
    """No plan that meets the goal costs less. It is infinite if there is none."""
    least_left: int = 0
    """No plan falls less short."""


def improve(goal: Goal, known: Plan | None, work: int, any_will_do: bool = False) -> Outcome:
    """The sandbox is left as it was."""
    box = goal.box
    if goal.is_good_enough(known) if known else not work:
        return Outcome(known, 0)
    least = goal.least_cost(known.cost if known and not known.left else None)
    if known and not known.left and least is not None:
        moves = len(known.steps)
        to_save = -(-moves * (known.cost - least) // max(known.cost, 1))
        work = min(work, WORK_FOR_A_MOVE * moves * to_save)
    search = _Search(goal, known, inf if least is None else least, box.work + work)
    search.any_will_do = any_will_do
    turn = fruitless = 0
    while not search.is_over() and fruitless < goal.patience * (1 if search.best else 2):
        before = search.best and search.best[:2]
        nodes, is_whole = neighbourhoods.around(goal, search.best, turn)
        if is_whole:
            search.limit(WORK_FOR_A_CELL * neighbourhoods.cells(nodes))
        search.among(nodes, is_whole)
        if is_whole:
            break
        turn, fruitless = (
            turn + 1,
            fruitless + 1 if (search.best and search.best[:2]) == before else 0,
        )
    if not any_will_do:
        search.hasten()
    return Outcome(search.best, search.least, search.least_left)


def cheapest_among(goal: Goal, nodes: list[Node], known: Plan | None, work: int) -> Outcome:
    """The same for moves among some nodes only. The bound holds only for such plans."""
    search = _Search(goal, known, 0, goal.box.work + work)
    search.among(nodes, is_whole=True)
    return Outcome(search.best, search.least)


class _Search:
    def __init__(self, goal: Goal, best: Plan | None, least: float, stop_at: int) -> None:
        self._goal, self._box, self._stop_at = goal, goal.box, stop_at
        self.best, self.least = best, least
        self._solved: Ordering | None = None
        self.least_left = 0
        self.any_will_do = False
        self._is_whole = False
        self._classifier = Classifier(goal.box)
        self._random = Random(0)
        self._heeded: set[TagCount] = set()

    def limit(self, work: int) -> None:
        self._stop_at = min(self._stop_at, self._box.work + max(work, 2 * WALK_WORK))

    def is_over(self, least: float = 0) -> bool:
        if self.any_will_do and self.best:
            return True
        return self._cost() <= max(least, self.least) or self._box.work >= self._stop_at

    def among(self, nodes: list[Node], is_whole: bool) -> None:
        """Solve for the end alone, and ask for more only if that cannot be put in order."""
        self._heeded, self._is_whole = self._worth_heeding(nodes), is_whole
        floor, deadlocked = self._unordered(nodes)
        if deadlocked is None:
            return
        members = sum(len(node.members) for node in nodes)
        if is_whole and (len(nodes) <= TINY or members <= FEW_MEMBERS * TINY):
            self._walk()
        self._in_passes(nodes, 1, floor)
        self._without_deadlocks(nodes, deadlocked, floor)
        for passes in 2, 3:
            if passes == 2 or len(nodes) <= 2 * TINY or self.best is None:
                self._in_passes(nodes, passes, floor)

    def _unordered(self, nodes: list[Node]) -> tuple[float, Ordering | None]:
        """The least that a plan among these nodes costs, and a solution that deadlocks, if any."""
        floor = 0.0
        while True:
            ordering, bound = self._solve(nodes)
            floor = max(floor, bound)
            self.least = max(self.least, floor) if self._is_whole else self.least
            if ordering is None or self._put_in_order(ordering) or self.is_over(floor):
                return floor, None
            if not self._heed_refusals(ordering):
                return floor, ordering

    def _without_deadlocks(
        self, nodes: list[Node], ordering: Ordering | None, floor: float
    ) -> None:
        """Ban one of the arrivals that were stuck, and solve again."""
        banned: set[tuple[Amounts, Node]] = set()
        for _ in range(BANS):
            if ordering is None or self.is_over(floor):
                return
            if ordering.stuck and not self._heed_refusals(ordering):
                each, node = self._random.choice(ordering.stuck)
                banned.add((each.spec.usage, node))
            ordering, _ = self._solve(nodes, strict=True, banned=banned)
            if ordering and self._put_in_order(ordering):
                return

    def _in_passes(self, nodes: list[Node], passes: int, floor: float) -> None:
        """These are harder to solve, so each gets only a part of the work that is left."""
        stop_at = self._stop_at
        self._stop_at -= (stop_at - self._box.work) * (2 if self.best else 1) // 4
        while not self.is_over(floor):
            ordering, _ = self._solve(nodes, passes, strict=True)
            if not ordering or self._put_in_order(ordering) or not self._heed_refusals(ordering):
                break
        self._stop_at = stop_at

    def _heed_refusals(self, ordering: Ordering) -> bool:
        return self._heed([member.request.spec for member in ordering.refused])

    def _walk(self) -> None:
        plan, least = walk(self._goal, self._cost(), min(self._stop_at - self._box.work, WALK_WORK))
        self.least = max(self.least, least)
        self.best = self._goal.better(self.best, plan) if plan else self.best

    def hasten(self) -> None:
        """As many moves of smaller members may end sooner."""
        box, ordering = self._box, self._solved
        if ordering and box.state.settings.move_cost == "count":
            flows = ordering.flows
            flows.programme.at_most(total(map(flows.moved, flows.classes)), ordering.moves)
            copied = total(
                flows.moved(each) * round(bulk(each.spec.usage)) for each in flows.classes
            )
            work = min(self._stop_at - box.work, HASTE_WORK)
            found = flows.programme.minimise(copied, work, start=ordering.solution)
            box.work += found.work
            if found.values is not None and found.of(copied) < ordering.solution.of(copied):
                self._put_in_order(Ordering(box, flows, found))

    def _solve(
        self,
        nodes: list[Node],
        passes: int = 0,
        strict: bool = False,
        banned: Collection[tuple[Amounts, Node]] = (),
    ) -> tuple[Ordering | None, float]:
        """A solution that beats the best plan, and what any plan must cost by this programme."""
        goal, box = self._goal, self._box
        if neighbourhoods.cells(nodes) > LARGEST_PROGRAMME or len(nodes) > LARGEST_PROGRAMME // 20:
            return None, 0
        classes = self._classifier.classify(nodes, self._heeded)
        if (cells := len(classes) * len(nodes) * max(passes, 1)) > LARGEST_PROGRAMME:
            return None, 0
        box.work += cells
        flows = Flows(nodes, classes, passes)
        if goal.newcomers:
            flows.start(self._classifier.newcomers(*goal.newcomers, nodes, self._heeded))
        left = goal.constrain(flows, Rules(box, flows, strict, goal.mends).faults)
        programme, solution = flows.programme, None
        for (each, node), count in flows.rounds[0].arrivals.items() if banned else ():
            if (each.spec.usage, node) in banned:
                programme.at_most(count, 0)
        if left is not None and self._cost() < inf:
            programme.at_most(left, 0)
        elif left is not None:
            solution = self._minimise(flows, left, None)
            if self._is_whole and not strict:
                self.least_left = solution.least(0)
            if solution.values is None:
                return None, 0
            programme.at_most(left, solution.of(left))
        bound, is_level = 0, self._cost() < inf
        for unit, digits, best in box.cost_terms(
            [each.spec for each in flows.classes], self.best.cost if self.best else 0
        ):
            term = total(
                flows.moved(each) * n for each, n in zip(flows.classes, digits, strict=True)
            )
            if is_level:
                programme.at_most(term, best - (unit == 1))
            found = self._minimise(flows, term, solution)
            if found.bound == inf and not is_level and solution is None:
                return None, inf
            least = found.least(best)
            if found.values is None:
                return None, bound + least * unit
            solution, value = found, found.of(term)
            bound += min(least, value) * unit
            if least < value:  # it ran out of work, and the lesser terms matter less than that
                break
            programme.at_most(term, value)
            is_level &= value == best
        assert solution
        return Ordering(box, flows, solution), bound

    def _minimise(self, flows: Flows, objective: Sum, start: Solution | None) -> Solution:
        box = self._box
        solution = flows.programme.minimise(objective, self._stop_at - box.work, start)
        box.work += SOLVE_WORK + solution.work
        return solution

    def _put_in_order(self, ordering: Ordering) -> bool:
        """Whether it went without a detour. A plan with detours is kept too, if it is the best."""
        box, start = self._box, self._box.mark()
        for attempt in range(ORDERINGS):
            with_detours = attempt % 4 == 3
            is_made = ordering.attempt(self._random, with_detours)
            steps = box.steps[start.steps :]
            plan = self._goal.made_since(start) if is_made else None
            box.rewind(start)
            if plan:
                self.best = self._goal.better(self.best, plan)
                if len(steps) <= ordering.moves:
                    self._solved = ordering
                    return True
            elif is_made:
                ordering.refused |= dict.fromkeys(step.member for step in steps)
        return False

    def _cost(self) -> float:
        return self.best.cost if self.best and not self.best.left else inf

    def _heed(self, specs: list[Spec]) -> bool:
        """Returns whether any of their tag counts was not heeded before."""
        before = len(self._heeded)
        for spec in specs:
            named = (*spec.reads, *(each for each in spec.counted_in if each.users))
            self._heeded.update(each for each in named if not _is_private(each, spec))
        return len(self._heeded) > before

    def _worth_heeding(self, nodes: list[Node]) -> set[TagCount]:
        goal, self._heeded = self._goal, set()
        specs = dict.fromkeys(member.request.spec for node in nodes for member in node.members)
        self._heed(list(specs))
        if len(nodes) > TINY and not goal.mends:
            self._heeded = {
                each
                for each in self._heeded
                if each.scope != NODE or each.watchers or each.total > SMALL_GROUP
            }
        if goal.newcomers:
            spec = goal.newcomers[0]
            self._heeded.update(spec.reads, (each for each in spec.counted_in if each.users))
        # A rule is heeded whole, or its other counts would be taken to stay as they are.
        groups = [r for spec in specs for r in spec.rules + spec.soft_rules if isinstance(r, Group)]
        self._heeded.update(each for rule in groups for each in tag_counts_of(rule))
        return self._heeded


def _is_private(tag_count: TagCount, spec: Spec) -> bool:
    """Its one carrier alone minds it, as with a VM's volume, so no move can break a rule on it."""
    is_own = tag_count in spec.reads and tag_count in spec.counted_in
    return is_own and tag_count.total == tag_count.users == 1 and not tag_count.watchers
