"""Designs a tighter packing in one pass over the nodes that are kept.

The members of dissolved nodes form a loose heap. Each kept node trades a few of its own members
for a set from the heap that fills it better. Members only travel to nodes later in the pass, so
in reverse order each trade finds its room already made. Nothing here changes the state for good.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from moorage.migration.algorithms.exchange import Reals, best_exchange
from moorage.model.entities import Member, Node, Spec
from moorage.model.equipment import Amounts
from moorage.search.kernels.compiled import Ints
from moorage.search.sandbox import Sandbox

# Worth is measured in nodes: filling an average node's scarcest resource is worth about one.
MOVE_PRICE = 0.01
HEAP_NODES = 6.0
"""The heap is topped up to this much, to give each node a choice."""
BULK_BONUS = 0.1
AGE_BONUS = 0.0005
"""Large members, and those that have long been in the heap, get a bonus."""
GLUT_PRICE = 0.3
GLUT_POWER = 4
"""What the resource that piles up most in the heap gains in price, and how sharply others lag."""
LEAST_SLACK = 0.01
OFFERED_SIZES = 24
HELD_SIZES = 8
ATTEMPTS = 5
"""Trades tried at one node, when rules refuse the first."""
REFUSALS = 12
"""Kinds of member of one size that a node is asked to take before that size is given up."""


class Design(NamedTuple):
    dissolved: list[Node]
    trades: list[tuple[Node, list[Member]]]
    """Each node and its arrivals, in the order of the pass."""
    left_over: list[Member]


def independent(box: Sandbox, member: Member) -> bool:
    """It can move, and no minimum ties it to others."""
    spec = member.request.spec
    return (
        box.movable(member) and not spec.depends_on and not any(t.watchers for t in spec.counted_in)
    )


class Sweep:
    def __init__(self, box: Sandbox, nodes: list[Node], small_first: bool) -> None:
        """`nodes` are those that hold work, and any empty ones that may take their place."""
        self.box = box
        self._rows: dict[Amounts, int] = {}
        for node in nodes:
            for member in node.members:
                self._rows.setdefault(member.request.spec.amounts, len(self._rows))
        names = sorted({name for amounts in self._rows for name, _ in amounts})
        self.sizes = _matrix([dict(amounts) for amounts in self._rows], names)
        limits = _matrix([node.limits for node in nodes], names)
        self.free = np.maximum(_matrix([node.free for node in nodes], names), 0)
        self.nodes = nodes
        self.unit: Reals = len(nodes) / np.maximum(limits.sum(axis=0, dtype=float), 1)
        self.shares: Reals = self.sizes * self.unit
        self.loads: Reals = (limits - self.free) * self.unit
        self.demand: Reals = np.maximum(self.loads.sum(axis=0), 1e-9)
        scarcity = 1 / (1 - self.demand / self.demand.max(initial=0) + LEAST_SLACK)
        self.prices: Reals = scarcity / scarcity.sum()
        self.doomed, self.kept = self._divide(limits * self.unit, small_first)

        self.heap: dict[int, dict[Member, int]] = {}
        """By size, the loose members and when each came."""
        self.weight: Reals = np.zeros(len(names))
        self.loosened = 0
        self.visits = 0

    def design(self, max_moves: int) -> Design:
        design = Design([], [], [])
        rooms = self.free * self.unit
        queues = self._queues(rooms)
        ahead = rooms[self.kept].sum(axis=0)
        while any(queues):
            self._top_up(design, ahead, max_moves)
            if not self.heap:
                break
            excess = self.weight / self.demand
            queue = max((r for r in range(len(queues)) if queues[r]), key=lambda r: excess[r])
            position = queues[queue].popleft()
            ahead -= rooms[position]
            self.visits += 1
            if arrivals := self._trade(position, max_moves - self.loosened):
                design.trades.append((self.nodes[position], arrivals))
        for row in sorted(self.heap, key=lambda row: (-self.shares[row].sum(), row)):
            design.left_over.extend(self.heap[row])
        return design

    def _divide(self, limits: Reals, small_first: bool) -> tuple[deque[int], list[int]]:
        """The nodes to dissolve, first to last, until the rest could only just hold the work."""
        box, nodes = self.box, self.nodes
        bulk, loads = limits @ self.prices, self.loads @ self.prices

        def rank(at: int) -> tuple[float, float, int]:
            burden = loads[at] + MOVE_PRICE * len(nodes[at].members)
            return bulk[at] * small_first, burden, nodes[at].slot

        usable = np.array([box.targets[node.slot] for node in nodes])
        limits = np.where(usable[:, None], limits, self.loads)
        slack = limits.sum(axis=0) - self.demand
        doomed: dict[int, None] = {}
        for at in sorted(range(len(nodes)), key=rank):
            if (limits[at] <= slack + 1e-6).all() and all(
                independent(box, member) for member in nodes[at].members
            ):
                slack -= limits[at]
                doomed[at] = None
        kept = [at for at in range(len(nodes)) if usable[at] and at not in doomed]
        return deque(at for at in doomed if nodes[at].members), kept

    def _queues(self, rooms: Reals) -> list[deque[int]]:
        """For each resource, the kept nodes that have most of it to spare, roomiest first."""
        queues: list[deque[int]] = [deque() for _ in self.unit]
        for at in sorted(self.kept, key=lambda at: (-rooms[at].sum(), self.nodes[at].slot)):
            if rooms[at].any():
                queues[int(rooms[at].argmax())].append(at)
        return queues

    def _top_up(self, design: Design, ahead: Reals, max_moves: int) -> None:
        while self.doomed and self.weight.max() < HEAP_NODES:
            at = self.doomed[0]
            node = self.nodes[at]
            # Clearing the heap will take about one eviction for each member in it.
            owed = sum(map(len, self.heap.values())) + len(node.members)
            if (
                self.loosened + owed > max_moves
                or (self.weight + self.loads[at] > ahead + 1e-6).any()
            ):
                return
            self.doomed.popleft()
            design.dissolved.append(node)
            for member in in_order(node):
                self._loosen(member)

    def _row(self, member: Member) -> int:
        return self._rows[member.request.spec.amounts]

    def _loosen(self, member: Member) -> None:
        row = self._row(member)
        self.heap.setdefault(row, {})[member] = self.visits
        self.weight += self.shares[row]
        self.loosened += 1

    def _trade(self, position: int, moves_left: int) -> list[Member]:
        box, node = self.box, self.nodes[position]
        residents: dict[int, list[Member]] = {}
        for member in sorted(in_order(node), key=lambda m: len(m.request.spec.rules)):
            if independent(box, member):
                residents.setdefault(self._row(member), []).append(member)
        held = sorted(residents, key=lambda row: -len(residents[row]))[:HELD_SIZES]
        ages = {row: self.visits - next(iter(loose.values())) for row, loose in self.heap.items()}
        offered = sorted(ages, key=lambda row: -ages[row])[:OFFERED_SIZES]

        # A resource that piles up in the heap rises in price, so that nodes take more of it.
        excess = np.maximum(self.weight / self.demand, 0)
        prices = self.prices + GLUT_PRICE * (excess / max(excess.max(), 1e-12)) ** GLUT_POWER
        worth = self.shares @ prices * (1 + BULK_BONUS * self.shares.max(axis=1))
        offered.sort(key=lambda row: -worth[row])
        waited = np.array([ages[row] for row in offered])
        gains = worth[offered] * (1 + AGE_BONUS * waited)
        counts = _ints([len(self.heap[row]) for row in offered])
        spare = _ints([min(len(residents[row]), moves_left // 2) for row in held])
        for _ in range(ATTEMPTS):
            box.work += 30
            evict, take = best_exchange(
                self.sizes, self.free[position], prices * self.unit * (1 + BULK_BONUS),
                _ints(held), spare, worth[held] + MOVE_PRICE,
                _ints(offered), counts, gains,
            )  # fmt: skip
            leaving = [m for row, n in zip(held, evict, strict=True) for m in residents[row][:n]]
            arrivals = self._rehearse(node, leaving, offered, take, counts)
            if len(arrivals) == take.sum():
                self._settle(leaving, arrivals)
                return arrivals
        return []

    def _rehearse(
        self, node: Node, leaving: list[Member], offered: list[int], take: Ints, counts: Ints
    ) -> list[Member]:
        """Loose members that the node accepts. `counts` is lowered where too few are."""
        box, mark = self.box, self.box.mark()
        arrivals: list[Member] = []
        for member in leaving:
            box.state.unseat(member)
        for kind in np.flatnonzero(take):
            found = 0
            refused: set[Spec] = set()
            for member in self.heap[offered[kind]]:
                if found == take[kind] or len(refused) == REFUSALS:
                    break
                if member.request.spec in refused:
                    continue
                if box.allows(member, node):
                    box.shift(member, node)
                    arrivals.append(member)
                    found += 1
                else:
                    refused.add(member.request.spec)
            if found < take[kind]:
                counts[kind] = found
        box.rewind(mark)
        for member in leaving:
            box.state.seat(member)
        return arrivals

    def _settle(self, leaving: list[Member], arrivals: list[Member]) -> None:
        for member in arrivals:
            row = self._row(member)
            del self.heap[row][member]
            self.weight -= self.shares[row]
            if not self.heap[row]:
                del self.heap[row]
        for member in leaving:
            self._loosen(member)


def in_order(node: Node) -> list[Member]:
    """Its members, in an order that does not depend on how the state was filled."""
    return sorted(node.members, key=lambda member: (member.request.order, member.index))


def _ints(values: list[int]) -> Ints:
    return np.array(values, np.int64)


def _matrix(rows: list[dict[str, int]], names: list[str]) -> Ints:
    cells = _ints([row.get(name, 0) for row in rows for name in names])
    return cells.reshape(len(rows), len(names))
