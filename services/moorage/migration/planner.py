"""Finds the moves or the victims that placement asks for. The state is left as it was."""

from __future__ import annotations

from collections.abc import Container, Iterable
from math import inf
from sys import maxsize
from typing import assert_never

from moorage.migration.algorithms.evictions import Evictions
from moorage.migration.algorithms.ties import hasten, refine
from moorage.migration.algorithms.timing import duration
from moorage.migration.algorithms.trials import replay
from moorage.migration.goals.balance import balance
from moorage.migration.goals.base import Goal, Plan
from moorage.migration.goals.blockage import blockage
from moorage.migration.goals.cooling import cool, steer_clear_of_heat
from moorage.migration.goals.drain import Emptied, could_be_emptied, move_what_can_go
from moorage.migration.goals.drain_evictions import drain_by_evictions
from moorage.migration.goals.headroom import keeping_headroom, restore_headroom
from moorage.migration.goals.make_room import RoomFor, waiting_for_room, ways_to_make_room
from moorage.migration.goals.preemption import victims
from moorage.migration.goals.preferences import restore_soft_rules
from moorage.migration.goals.repair import MOST_FAULTY_NODES, Mended, faulty_nodes, repair
from moorage.migration.goals.resize import Grown
from moorage.migration.solver.search import TINY, Outcome, improve
from moorage.model.entities import Member, Node, Request
from moorage.model.plan_requests import (
    ForBalance,
    ForConsolidation,
    ForDrain,
    ForMoves,
    ForRebalance,
    ForRepair,
    ForResize,
    ForRoom,
    PlanAnswer,
    Quality,
)
from moorage.model.reservations import lift_for
from moorage.model.tables import member_of
from moorage.model.usage import goes_by_use, resting
from moorage.search import policy
from moorage.search.sandbox import Sandbox, TrialMove
from moorage.search.selector import NodeSelector

SOLVER_WORK = 500_000
"""For one search, in the sandbox's units: five to ten seconds."""


class Planner:
    """For one search. Chains give a first plan; the solver runs only if a bound leaves a gap."""

    def __init__(self, selector: NodeSelector, share: float = 1) -> None:
        """The solver gets this `share` of its usual work."""
        self.selector, self._share = selector, share
        self.least = 0.0
        """The lower bound on the cost."""
        self.has_gap = False
        """The solver was held back, and might have done better."""
        self._is_whole = True
        """The plan does all that any could, so that it is optimal if it meets the bound."""
        self._fewest_nodes: int | None = None

    def search(
        self, asked: ForMoves, planned: Container[tuple[str, int]] | None = None
    ) -> PlanAnswer:
        """`planned` is as for a `Sandbox`."""
        state = self.selector.state
        answer = self._answer = PlanAnswer(asked.number)
        self._work = int(self._share * self._solver_work(asked))
        self._is_quick = isinstance(asked, ForRoom | ForDrain) and asked.quick
        self._any_will_do = isinstance(asked, ForRoom) and asked.any_will_do
        is_automatic = isinstance(asked, ForBalance) and asked.automatic
        pinned = map(member_of, resting(state) if is_automatic else ())
        with Sandbox(self.selector, pinned, planned=planned) as box:
            start = box.mark()
            self._use_policy("adaptive" if state.settings.policy == "adaptive" else "spread")
            self._find_moves(box, asked)
            if (
                isinstance(asked, ForDrain)
                and box.steps
                and goes_by_use(state)
                and not answer.victims
            ):
                steer_clear_of_heat(box, start, asked.avoid)
            steps = list(box.steps)
            answer.steps = [(m.request.id, m.index, to.id) for m, _, to in steps]
            if not isinstance(asked, ForRoom | ForResize):
                cost = box.spent()
                box.rewind(start)
                answer.quality = self._quality(box, steps, cost)
        answer.work += box.work
        if isinstance(asked, ForRoom) and not steps and state.evictable:
            with state.trial():
                if (request := state.requests.get(asked.subject)) and request.unplaced():
                    lift_for(state, request)
                    with Evictions(self.selector, request) as evictions:
                        self._use_policy(state.settings.policy)
                        found = victims(evictions)
                    answer.victims = _named(found)
                    answer.work += evictions.work
        return answer

    def _solver_work(self, asked: ForMoves) -> int:
        if not isinstance(asked, ForRoom | ForDrain):
            return SOLVER_WORK
        if len(self.selector.state.nodes) <= TINY:
            return SOLVER_WORK // 30 if asked.brief or asked.quick else SOLVER_WORK
        return 0 if asked.quick else SOLVER_WORK

    def _find_moves(self, box: Sandbox, asked: ForMoves) -> None:
        match asked:
            case ForRoom():
                if asked.moves:
                    self._make_room(box, asked)
            case ForDrain():
                named = (box.state.nodes.get(each) for each in asked.nodes or [asked.subject])
                nodes = [node for node in named if node and not node.open]
                if not (asked.avoid and self._drain_avoiding(box, nodes, asked.avoid)):
                    self._drain(box, nodes, asked.evict)
            case ForResize():
                if request := box.state.requests.get(asked.subject):
                    self._resize(box, request, asked.resources)
            case ForBalance() if goes_by_use(box.state):
                box.keeps_soft_rules = True
                cool(box, _most_moves(asked), asked.automatic)
            case ForBalance():
                box.keeps_soft_rules = True
                with keeping_headroom(box):
                    balance(box, _most_moves(asked), until=asked.until)
            case ForConsolidation():
                with keeping_headroom(box):
                    self._consolidate(box, _most_moves(asked))
                if box.state.tables.moves or box.state.tables.steps:  # the bounds leave those out
                    self._fewest_nodes, self.least = None, 0
                self._is_whole &= _nodes_in_use(box) <= (self._fewest_nodes or 0)
            case ForRepair():
                self._repair(box, _most_moves(asked))
            case _:
                assert_never(asked)

    def _use_policy(self, name: str) -> None:
        self.selector.set_policy(
            policy.terms(self.selector.columns, policy=name, perfect_fit=False)
        )

    def _make_room(self, box: Sandbox, asked: ForRoom) -> None:
        if (request := waiting_for_room(box.state, asked.subject)) is None:
            return
        goal = RoomFor(box, request)
        ways = ways_to_make_room(box, request)
        if not ways and not asked.brief:
            self._use_policy("pack")  # best fit leaves larger holes for the rest of a chain
            ways = ways_to_make_room(box, request)
            self._use_policy("spread")
        if self._take_best(goal, ways):
            self._buy_evenness(goal)

    def _resize(self, box: Sandbox, request: Request, resources: dict[str, int]) -> None:
        goal = Grown(box, request, box.state.spec(request.spec.resized(resources)))
        self._take_best(goal, goal.ways())

    def _drain(self, box: Sandbox, nodes: list[Node], may_evict: bool) -> None:
        hopeful = [node for node in nodes if could_be_emptied(box, node)]
        goal = Emptied(box, hopeful)
        for name in "spread", "pack":
            self._use_policy(name)
            if known := goal.plan():
                break
        is_solved = self._take(goal, known) is not None
        if is_solved and (box.steps or hopeful == nodes):
            self._is_whole = hopeful == nodes
            return self._buy_evenness(goal) if box.steps else None
        is_certain, self.least = self.least == inf, 0
        if may_evict and not is_solved:
            self._answer.victims = _named(drain_by_evictions(box, hopeful))
        if not box.steps:
            move_what_can_go(box, nodes)
        if not box.steps:
            before = box.work
            self._answer.blockage = blockage(box, nodes, is_certain, max(self._work, 0) // 8)
            self._answer.solver_work += (box.work - before) * (len(box.state.nodes) > TINY)

    def _drain_avoiding(self, box: Sandbox, nodes: list[Node], avoid: list[str]) -> bool:
        """Move what the other nodes have room for, the largest first. The rest waits."""
        preferred = box.targets.copy()
        preferred[[box.state.nodes[each].slot for each in avoid if each in box.state.nodes]] = False
        members = [each for node in nodes for each in node.members if box.movable(each)]
        for member in sorted(members, key=lambda each: -each.node.share(each.charge)):
            mark = box.mark()
            if to := box.best_home(member, preferred):
                box.shift(member, to)
                if not box.sound(mark):
                    box.rewind(mark)
        self._is_whole = not any(node.members for node in nodes)
        return bool(box.steps)

    def _consolidate(self, box: Sandbox, most: int) -> None:
        from moorage.migration.goals.consolidate import consolidate  # its kernels load slowly

        box.keeps_soft_rules, start = True, box.mark()
        self._fewest_nodes, self.least = consolidate(box, most, self._share)
        steps = box.steps[start.steps :]
        box.rewind(start)
        replay(box, hasten(box, steps))

    def _repair(self, box: Sandbox, most: int) -> None:
        if faulty := faulty_nodes(box.state):
            start, goal = box.mark(), Mended(box, most)
            repair(box, most)
            if len(faulty) <= MOST_FAULTY_NODES:
                steps = box.steps[start.steps :]
                box.rewind(start)
                self._take_best(goal, [steps])
            else:  # the solver gets only what the chains have left, some nodes at a time
                while self._work > 0 and faulty_nodes(box.state):
                    if not self._take_best(Mended(box, most - len(box.steps)), []):
                        break
            if len(faulty) > MOST_FAULTY_NODES or faulty_nodes(box.state):
                self.least = 0
        mended = len(box.steps)
        restore_headroom(box, most)
        if len(box.steps) > mended:
            self.least = 0
        with keeping_headroom(box):
            restore_soft_rules(box, most)

    def _take_best(self, goal: Goal, ways: Iterable[list[TrialMove]]) -> Plan | None:
        """Make the best of these plans, or a better one, in the sandbox."""
        return self._take(goal, goal.best_of(ways))

    def _take(self, goal: Goal, known: Plan | None) -> Plan | None:
        plan, self.least, _ = self._improve(goal, known, self._work)
        if plan:
            replay(goal.box, refine(goal, plan).steps)
        return plan

    def _improve(self, goal: Goal, known: Plan | None, work: int) -> Outcome:
        before = goal.box.work
        outcome = improve(goal, known, work, self._any_will_do)
        spent, plan = goal.box.work - before, outcome.plan
        self._work -= spent
        if len(goal.box.state.nodes) > TINY and (known or not plan):
            self._answer.solver_work += spent
        if self._is_quick and not (plan and goal.is_good_enough(plan)):
            self.has_gap |= outcome.least < (plan.cost if plan else inf)
        return outcome

    def _buy_evenness(self, goal: Goal) -> None:
        """Add the moves that are worth their price."""
        box, mark = goal.box, goal.box.mark()
        if box.state.settings.unevenness_cost:
            if isinstance(goal, RoomFor):
                goal.seat()
            balance(box, maxsize, priced=True)
            extra = box.steps[mark.steps :]
            box.rewind(mark)
            replay(box, extra)

    def _quality(self, box: Sandbox, steps: list[TrialMove], cost: int) -> Quality:
        least = int(self.least) if 0 < self.least <= cost else None
        measure, amount = box.leading_term(least or 0)
        return Quality(
            bulk=duration(box, steps),
            optimal=self._is_whole and (least == cost or (not cost and bool(self._fewest_nodes))),
            lower_bound=None if least is None else (measure, amount),
            fewest_nodes=self._fewest_nodes,
        )


def _nodes_in_use(box: Sandbox) -> int:
    return sum(bool(node.members) for node in box.state.nodes.values())


def _most_moves(asked: ForRebalance) -> int:
    return maxsize if asked.max_moves is None else asked.max_moves


def _named(members: list[Member]) -> list[tuple[str, int, int]]:
    return [(member.request.id, member.index, member.generation) for member in members]
