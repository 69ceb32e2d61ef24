"""Plans `rebalance` with goal `consolidate`: as many empty nodes as can be had, for few moves."""

from __future__ import annotations

from math import ceil, inf
from typing import NamedTuple

from moorage.migration.algorithms.emptying import drop_needless_moves, empty_nodes, in_use
from moorage.migration.algorithms.trials import replay
from moorage.migration.goals.base import Goal, Plan
from moorage.migration.solver import neighbourhoods
from moorage.migration.solver.flows import Flows
from moorage.migration.solver.programme import Programme, Sum, total
from moorage.migration.solver.search import cheapest_among
from moorage.model.entities import Node
from moorage.model.equipment import SEPARATOR
from moorage.search.sandbox import Sandbox, TrialMove

WORK = 600_000
"""For the solver in a pool that it takes whole. A larger one gets `LARGE_POOL_WORK`."""
LARGE_POOL_WORK = 1_500_000
MOST_NODES = 128
MOST_NODES_IN_GROUPS = 600
GROUP = 48
GROUP_WORK = 100_000
CHOICE_WORK = 10_000


class Packing(NamedTuple):
    fewest_nodes: int
    """No plan leaves fewer in use."""
    least: float
    """No plan that leaves as few as this one costs less."""


class Packed(Goal):
    """At most so many of some nodes are in use. `doomed` says which are not, if that is settled."""

    def __init__(self, box: Sandbox, nodes: list[Node], most: int, last_step: int) -> None:
        super().__init__(box)
        self.nodes, self.most, self.last_step = nodes, most, last_step
        self.doomed: set[Node] | None = None
        self._in_use_elsewhere = in_use(box) - _in_use(nodes)

    def left(self) -> int | None:
        is_met = in_use(self.box) - self._in_use_elsewhere <= self.most
        return 0 if is_met and len(self.box.steps) <= self.last_step else None

    def constrain(self, flows: Flows, faults: Sum) -> None:
        programme, emptied = flows.programme, Sum()
        for node in flows.nodes:
            if self.doomed is not None:
                is_empty = Sum(int(node in self.doomed))
            else:
                is_empty = programme.variable(int(all(map(self.box.movable, node.members))))
            emptied.add(is_empty)
            for each in flows.classes:
                programme.at_most(flows.present(each, node), 0, [is_empty])
                if here := flows.present(each, node, 0).constant:
                    left = total(moves.left(each, node) for moves in flows.rounds)
                    programme.at_least(left - is_empty * here, 0)
            for name, used in sorted(node.used().items()):
                if (free := node.free[name]) >= 0:
                    programme.at_most(flows.loads[node][name] + is_empty * (used + free), free)
        elsewhere = set(self.nodes).difference(flows.nodes)
        programme.at_least(emptied, len(flows.nodes) + _in_use(list(elsewhere)) - self.most)
        moves_left = self.last_step - len(self.box.steps)
        programme.at_most(total(map(flows.moved, flows.classes)), moves_left)


def consolidate(box: Sandbox, max_moves: int, share: float = 1) -> Packing:
    """Make the moves in the sandbox, and leave them there. The solver gets a share of its work."""
    start, last_step = box.mark(), len(box.steps) + max_moves
    nodes = [node for node in box.state.nodes.values() if node.members or box.targets[node.slot]]
    nodes.sort(key=lambda node: node.slot)
    empty_nodes(box, max_moves)
    quick, reached = box.steps[start.steps :], in_use(box)
    box.rewind(start)
    if len(nodes) <= MOST_NODES and neighbourhoods.cells(nodes) <= 2 * neighbourhoods.MOST_CELLS:
        return _pack(box, nodes, last_step, int(share * WORK), reached, quick)
    stop_at, volume = box.work + int(share * LARGE_POOL_WORK), _Volume(box, nodes, max_moves)
    ways = [quick]
    if len(nodes) <= MOST_NODES_IN_GROUPS:
        _pack_in_groups(box, nodes, last_step, stop_at)
        ways.append(box.steps[start.steps :])
        box.rewind(start)
    plans: list[tuple[int, int, list[TrialMove]]] = []
    for steps in reversed(ways):
        replay(box, steps)
        if not plans or in_use(box) <= plans[0][0] + 1:
            _pack_the_roomiest(box, nodes, last_step, stop_at, volume.fewest)
            drop_needless_moves(box, start)
        plans.append((in_use(box), box.spent(start), box.steps[start.steps :]))
        box.rewind(start)
    reached, _, steps = min(plans, key=lambda plan: plan[:2])
    least = volume.least_cost(reached)
    replay(box, steps)
    return Packing(volume.fewest, least)


def _pack(
    box: Sandbox, nodes: list[Node], last_step: int, work: int, reached: int, known: list[TrialMove]
) -> Packing:
    """Make the best plan found among some nodes. `known` leaves `reached` of them in use."""
    stop_at, volume = box.work + work, _Volume(box, nodes, last_step - len(box.steps))
    fewest, least = volume.fewest, 0.0
    best: Plan | None = None
    for most in range(fewest, reached + 1):
        goal = Packed(box, nodes, most, last_step)
        best, least = goal.judge(known) if most == reached else None, volume.least_cost(most)
        # To empty the cheapest nodes is far easier to solve than to choose which.
        for goal.doomed in volume.cheapest(most), None:
            share = (stop_at - box.work) // (3 if not best else 2 if goal.doomed else 1)
            if not (best and best.cost <= least):
                best, bound, _ = cheapest_among(goal, nodes, best, share)
                least = max(least, bound) if goal.doomed is None else least
        if best:
            break
        fewest += most == fewest and least == inf
    replay(box, best.steps if best else known)
    return Packing(fewest, least)


def _pack_in_groups(box: Sandbox, nodes: list[Node], last_step: int, stop_at: int) -> None:
    """Deal the nodes out by their load, so that each group is like the whole pool."""
    by_load = sorted(nodes, key=lambda node: node.share(node.used().items()))
    count = ceil(len(nodes) / GROUP)
    for number in range(count):
        group, work = by_load[number::count], (stop_at - box.work) // (count - number + 2)
        if neighbourhoods.cells(group) <= 2 * neighbourhoods.MOST_CELLS:
            _pack(box, group, last_step, min(work, GROUP_WORK), _in_use(group), [])


def _pack_the_roomiest(
    box: Sandbox, nodes: list[Node], last_step: int, stop_at: int, fewest: int
) -> None:
    """Again and again, while that empties one more."""
    while box.work < stop_at and (before := in_use(box)) > fewest:
        used = [node for node in nodes if node.members and box.targets[node.slot]]
        group = sorted(used, key=lambda node: node.share(node.used().items()))[:GROUP]
        while neighbourhoods.cells(group) > 2 * neighbourhoods.MOST_CELLS:
            group.pop()
        _pack(box, group, last_step, min(stop_at - box.work, 2 * GROUP_WORK), len(group), [])
        if in_use(box) == before:
            return


class _Volume:
    """Which nodes could be emptied if work could be poured, rules aside."""

    def __init__(self, box: Sandbox, nodes: list[Node], max_moves: int) -> None:
        self._box, self._nodes, self._max_moves = box, nodes, max_moves
        self._free = [node for node in nodes if all(map(box.movable, node.members))]
        programme, emptied = self._programme()
        kept = Sum(len(nodes)) - total(emptied.values())
        self.fewest = programme.minimise(kept, CHOICE_WORK).least(0)
        self._choices: dict[int, tuple[set[Node] | None, int]] = {}

    def cheapest(self, most: int) -> set[Node] | None:
        return self._choose(most)[0]

    def least_cost(self, most: int) -> int:
        return self._choose(most)[1]

    def _choose(self, most: int) -> tuple[set[Node] | None, int]:
        if most not in self._choices:
            programme, emptied = self._programme()
            programme.at_least(total(emptied.values()), len(self._nodes) - most)
            members = self._box.movable_on(*emptied)
            specs = [member.request.spec for member in members]
            unit, parts, _ = next(self._box.cost_terms(specs, 0))
            cost = total(emptied[m.node] * n for m, n in zip(members, parts, strict=True))
            found = programme.minimise(cost, CHOICE_WORK)
            self._box.work += found.work
            doomed = None
            if found.values is not None:
                doomed = {node for node, flag in emptied.items() if found.of(flag)}
            self._choices[most] = doomed, found.least(0) * unit
        return self._choices[most]

    def _programme(self) -> tuple[Programme, dict[Node, Sum]]:
        programme, targets = Programme(), self._box.targets
        emptied = {node: programme.variable() for node in self._free}
        names = {name for node in self._nodes for name in node.free if SEPARATOR not in name}
        if any(m.request.spec.ecu or m.request.spec.cores for n in self._free for m in n.members):
            names.discard("cpu")  # what they take of it differs from node to node
        for name in sorted(names):
            lost, slack = Sum(), 0
            for node in self._nodes:
                free = max(node.free.get(name, 0), 0) if targets[node.slot] else 0
                slack += free
                if node in emptied:
                    lost.add(emptied[node], node.limits.get(name, 0) - node.unused(name) + free)
            programme.at_most(lost, slack)
        moves = total(flag * len(node.members) for node, flag in emptied.items())
        programme.at_most(moves, self._max_moves)
        return programme, emptied


def _in_use(nodes: list[Node]) -> int:
    return sum(bool(node.members) for node in nodes)
