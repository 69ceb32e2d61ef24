"""Walks through every arrangement that single moves lead to, the cheapest first.

In a small, tight pool there are few. A programme cannot show that none of them meets a goal,
since one more round might do.
"""

from __future__ import annotations

from collections import Counter
from heapq import heappop, heappush
from itertools import count
from math import inf

from moorage.migration.algorithms.trials import replay
from moorage.migration.goals.base import Goal, Plan
from moorage.model.entities import Member, Node
from moorage.search.sandbox import TrialMove


def walk(goal: Goal, below: float, work: int) -> tuple[Plan | None, float]:
    """The cheapest plan under a cost, if the work suffices, and the least that any could cost."""
    box, order = goal.box, count()
    start, stop_at = box.mark(), box.work + work
    nodes = sorted(box.state.nodes.values(), key=lambda node: node.slot)
    frontier: list[tuple[int, int, list[TrialMove]]] = [(0, next(order), [])]
    paid: dict[object, int] = {frozenset(): 0}
    plan, least = None, inf
    while frontier:
        cost, _, steps = heappop(frontier)
        box.rewind(start)
        replay(box, steps)
        found = goal.made_since(start)
        plan = found if found and not found.left else None
        if plan or box.work >= stop_at:
            least = cost
            break
        movers = {_kind(goal, m): m for m in box.movable_on(*nodes)}
        for member in movers.values():
            if (total := cost + box.cost(member)) >= below:
                continue
            for node in nodes:
                if box.allows(member, node):
                    longer = [*steps, TrialMove(member, member.node, node)]
                    if total < paid.get(key := _change(goal, longer), inf):
                        paid[key] = total
                        heappush(frontier, (total, next(order), longer))
    box.rewind(start)
    return plan, min(least, below)


def _kind(goal: Goal, member: Member, node: Node | None = None) -> object:
    """Members of one kind on one node are interchangeable."""
    request = member.request
    is_special = member.grant or request is goal.box.singled_out or goal.box.failures(member)
    return member if is_special else request.spec, node or member.node


def _change(goal: Goal, steps: list[TrialMove]) -> object:
    goal.box.work += 1
    change: Counter[object] = Counter()
    for member, source, to in steps:
        change[_kind(goal, member, source)] -= 1
        change[_kind(goal, member, to)] += 1
    return frozenset(item for item in change.items() if item[1])
