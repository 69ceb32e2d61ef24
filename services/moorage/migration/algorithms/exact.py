"""The cheapest plan there is: a shortest-path search (A*) over single moves, for small pools."""

from __future__ import annotations

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple, Protocol

from moorage.model.entities import Member, Node, Request, Spec
from moorage.search.sandbox import Mark, Sandbox, TrialMove

TIE_WORK = 3_000
"""Spent, once a cheapest plan is known, on finding a more even one that costs the same."""

Kind = Spec | Request | Member
Contents = tuple[int, ...]
"""How many movable members of each kind a node has. Members of a kind are interchangeable."""
Arrangement = tuple[Contents, ...]
Bounder = Callable[[Arrangement], int | None]
Path = tuple[tuple[int, int, int], ...]
"""Moves as `(kind, from, to)`."""


class RankedPlan(NamedTuple):
    rank: tuple[float, int, int, float]
    """The lower the better: the priced sum, the cost, harm to soft rules, unevenness."""
    steps: list[TrialMove]


def rank(box: Sandbox, since: Mark, unevenness: float) -> tuple[float, int, int, float]:
    cost = box.spent(since)
    price = box.state.settings.unevenness_cost
    return (
        box.price(cost) + price * unevenness if price else 0,
        cost,
        box.soft_cost(since),
        unevenness,
    )


class Layout:
    """The pool as the search sees it."""

    def __init__(self, box: Sandbox) -> None:
        self.nodes = sorted(box.state.nodes.values(), key=lambda node: node.slot)
        movable = [member for node in self.nodes for member in node.members if box.movable(member)]
        samples = {_kind(box, member): member for member in movable}
        self.kinds: list[Kind] = list(samples)
        self.amounts = [dict(member.request.spec.usage) for member in samples.values()]
        self.equipped = any(member.request.spec.equipped for member in movable)
        self.costs = [box.cost(member) for member in samples.values()]
        self.start: Arrangement = tuple(
            tuple(len(alike(box, node, kind)) for kind in self.kinds) for node in self.nodes
        )


class Goal(Protocol):
    def bounder(self, layout: Layout) -> Bounder:
        """A function that gives no more than what is left to pay; None where there is no hope."""

    def reached(self) -> float | None:
        """The unevenness that results, if the sandbox as it stands meets the goal."""


def _kind(box: Sandbox, member: Member) -> Kind:
    request = member.request
    return (
        member
        if member.grant or box.failures(member)
        else request
        if request is box.singled_out
        else request.spec
    )


def alike(box: Sandbox, node: Node, kind: Kind) -> list[Member]:
    return [member for member in node.members if _kind(box, member) is kind and box.movable(member)]


def cheapest(box: Sandbox, goal: Goal, known: RankedPlan | None, work: int) -> RankedPlan | None:
    """Improve on a known plan, within a budget. The sandbox is left as it was."""
    layout = Layout(box)
    bound, start, best = goal.bounder(layout), box.mark(), known
    stop_at, priced = box.work + work, bool(box.state.settings.unevenness_cost)
    if not layout.kinds or (first := bound(layout.start)) is None:
        return best
    order, cheapest_move = count(), min(layout.costs)
    paid = {layout.start: 0}
    # Among equal estimates the furthest along goes first, so that some plan is found early.
    frontier: list[tuple[int, int, int, Arrangement, Path]] = [
        (first, 0, next(order), layout.start, ())
    ]

    def hopeless(estimate: int) -> bool:
        if best is None:
            return False
        return box.price(estimate) > best.rank[0] if priced else estimate > best.rank[1]

    while frontier and box.work < stop_at:
        estimate, negated, _, state, path = heappop(frontier)
        cost = -negated
        if hopeless(estimate):
            break
        if paid[state] < cost:
            continue
        if best and estimate >= best.rank[1] and not priced:
            stop_at = min(stop_at, box.work + TIE_WORK)
        box.rewind(start)
        for kind, source, to in path:
            box.shift(alike(box, layout.nodes[source], layout.kinds[kind])[0], layout.nodes[to])
        if estimate == cost and box.sound(start) and (uneven := goal.reached()) is not None:
            found = RankedPlan(rank(box, start, uneven), box.steps[start.steps :])
            best = found if best is None or found.rank < best.rank else best
        if hopeless(cost + cheapest_move):
            continue
        for move, after in _successors(box, layout, state):
            total = cost + layout.costs[move[0]]
            if total < paid.get(after, total + 1):
                paid[after] = total
                if (left := bound(after)) is not None and not hopeless(total + left):
                    heappush(frontier, (total + left, -total, next(order), after, (*path, move)))
    box.rewind(start)
    return best


def _successors(
    box: Sandbox, layout: Layout, state: Arrangement
) -> list[tuple[tuple[int, int, int], Arrangement]]:
    found = []
    for source, node in enumerate(layout.nodes):
        for kind, present in enumerate(state[source]):
            if not present:
                continue
            member, after = alike(box, node, layout.kinds[kind])[0], list(state)
            after[source] = _changed(state[source], kind, -1)
            for to, there in enumerate(layout.nodes):
                if to != source and box.allows(member, there):
                    arrived = _changed(state[to], kind, 1)
                    found.append(((kind, source, to), (*after[:to], arrived, *after[to + 1 :])))
    return found


def _changed(contents: Contents, kind: int, step: int) -> Contents:
    return (*contents[:kind], contents[kind] + step, *contents[kind + 1 :])
