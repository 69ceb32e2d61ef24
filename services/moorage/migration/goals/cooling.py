"""Moves by measured use: those that save more unserved demand than they cost.

Arithmetic on the forecasts proposes a move; a trial in the sandbox judges it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.migration.algorithms.trials import replay
from moorage.model.entities import Member, Node
from moorage.model.usage import nodes_left_by
from moorage.scheduling.headroom.guard import guard_of
from moorage.search.demand import Array, Demand, planned_demand, unserved
from moorage.search.sandbox import Mark, Sandbox, TrialMove

ATTEMPTS = 8
"""The destinations tried for one member."""
MEMBERS_WEIGHED = 64
"""For one move, once some move is known to pay."""
WARINESS = 1.25
"""A burden counts for more than a relief, so that a shortage is not merely passed around."""
MOST_WORK = 1_000_000
WORK_OF_A_CHECK = 30
NEGLIGIBLE = 0.01
"""In cores."""


class _Move(NamedTuple):
    profit: float
    member: int
    to: Node


class _Homes:
    """Ranks the nodes that a member could go to by what it would add to their unserved demand."""

    def __init__(self, box: Sandbox) -> None:
        self._box, nodes = box, sorted(box.state.nodes.values(), key=lambda node: node.slot)
        self.demand = planned_demand(box.state, (node.id for node in nodes))
        self._slots = np.array([node.slot for node in nodes], np.int64)
        box.work += len(self.demand.members) // 2

    def below(
        self, position: int, burden: float, avoid: Collection[str]
    ) -> Iterator[tuple[Node, float]]:
        """The best few that have room, break no rule, and would bear less than that burden."""
        box, demand, member = self._box, self.demand, self.demand.members[position]
        box.work += 10 + len(self._slots) // 50
        rows = np.flatnonzero(box.targets[self._slots])
        burdens = demand.burden(position, rows).sum(axis=-1)
        if not (burdens < burden).any():
            return
        box.state.unseat(member)
        copies, verdicts, _ = box.selector.survey(member.request.spec)
        box.state.seat(member)
        is_lawful = ((copies > 0) & (verdicts >= 0))[self._slots[rows]]
        chosen = is_lawful & (burdens < burden) & (rows != demand.row_of[member.node])
        rows, burdens = rows[chosen], burdens[chosen]
        # Where it would harm none of several, the coolest leaves the most for what comes next.
        order = np.lexsort((_fullness(demand, rows), burdens.round(4)))
        ranked = ((demand.nodes[rows[at]], burdens.item(at)) for at in order)
        yield from islice((each for each in ranked if each[0].id not in avoid), ATTEMPTS)


def _fullness(demand: Demand, rows: NDArray[np.int64]) -> Array:
    shares: Array = demand.cautious_on[rows, :, 0] / np.maximum(demand.capacity[rows], 1e-9)
    return np.asarray(shares.max(axis=-1).round(6))


def cool(box: Sandbox, max_moves: int, is_automatic: bool) -> None:
    """Make the move that pays best, for as long as one pays. No member moves twice.

    Left to itself, a pool moves only members whose reports still come.
    """
    homes, guard = _Homes(box), guard_of(box.selector)
    demand, shortfall, last_work = homes.demand, guard.shortfall(), box.work + MOST_WORK
    prices, members = demand.prices(), demand.members
    is_free = np.asarray(demand.is_current.any(axis=-1) | (not is_automatic))
    # Trials change the order in which a node lists its members, and ties must not follow it.
    ages = np.array([member.generation for member in members], np.int64)

    def is_allowed(member: Member, node: Node) -> bool:
        if not box.allows(member, node):
            return False
        mark = box.mark()
        box.shift(member, node)
        box.work += WORK_OF_A_CHECK * bool(box.state.settings.headroom)
        is_fine = box.sound(mark) and guard.shortfall() <= shortfall
        box.rewind(mark)
        return is_fine

    def best_move() -> _Move | None:
        at_stake = demand.unserved().sum(axis=-1)[demand.homes]
        hopeful = np.flatnonzero(is_free & (at_stake > prices))
        hopes = demand.relief(hopeful).sum(axis=-1) - prices[hopeful]
        box.work += 10 + len(members) // 1000 + len(hopeful) // 50
        best, weighed = None, 0
        for at in np.lexsort((-ages[hopeful], -hopes.round(6))).tolist():
            position, hope, to_beat = hopeful.item(at), hopes.item(at), best.profit if best else 0
            if hope <= to_beat or weighed >= MEMBERS_WEIGHED or box.work >= last_work:
                break
            member, weighed = members[position], weighed + bool(best)
            if not (member.node.open and box.movable(member)):
                is_free[position] = False
                continue
            left = nodes_left_by(box.state, member)
            for node, burden in homes.below(position, (hope - to_beat) / WARINESS, left):
                if is_allowed(member, node):
                    best = _Move(hope - WARINESS * burden, position, node)
                    break
            else:
                is_free[position] = best is not None  # or it has nowhere to go at all
        return best

    while len(box.steps) < max_moves and (move := best_move()):
        box.shift(members[move.member], move.to)
        demand.move(move.member, demand.row_of[move.to])
        is_free[move.member] = False


def _burdens_a_node(box: Sandbox, plan: list[TrialMove]) -> bool:
    """It weighs only the destinations, since most drains need no look at the rest of the pool."""
    demand = planned_demand(box.state, (step.to.id for step in plan))
    rows = [demand.row_of[step.to] for step in plan]
    excess = unserved(demand.cautious_on[rows], demand.capacity[rows])
    return bool((excess.sum(axis=-1) > NEGLIGIBLE).any())


def steer_clear_of_heat(box: Sandbox, start: Mark, avoid: Collection[str]) -> None:
    """Send the moves in the sandbox to cooler nodes, where the plan still holds as a whole."""
    plan = list(box.steps)
    if not _burdens_a_node(box, plan):
        return
    box.rewind(start)
    homes, moves_of = _Homes(box), Counter(step.member for step in plan)
    demand = homes.demand
    position_of = {member: position for position, member in enumerate(demand.members)}
    for member, _, to in plan:
        position, is_allowed = position_of[member], box.allows(member, to)
        burden = demand.burden(position, demand.row_of[to]).sum() if is_allowed else np.inf
        is_tied = member.request.spec.minimums or moves_of[member] > 1
        if burden > NEGLIGIBLE and not is_tied:
            soft_cost = box.soft_cost_of(member, to)
            for node, _ in homes.below(position, burden - NEGLIGIBLE, avoid):
                if box.soft_cost_of(member, node) <= soft_cost and box.allows(member, node):
                    to, is_allowed = node, True
                    break
        if not is_allowed:
            break
        box.shift(member, to)
        demand.move(position, demand.row_of[to])
    if len(box.steps) < len(plan) or not box.sound(start):
        box.rewind(start)
        replay(box, plan)
