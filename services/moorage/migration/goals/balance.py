"""Evens out the use of each resource, by always making the move that gains most for its cost.

A gain is the fall in the squared deviations from each resource's mean. Arithmetic on the columns
proposes a move; a trial in the sandbox judges it.
"""

from __future__ import annotations

from heapq import heapify, heappop, heappush
from math import inf, log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.migration.algorithms.levels import ROUNDING, Levels, Shares, fullest
from moorage.migration.algorithms.trials import replay
from moorage.model.entities import Member, Node
from moorage.model.equipment import Amounts
from moorage.search import loads
from moorage.search.kernels.compiled import Mask
from moorage.search.sandbox import Sandbox

NEGLIGIBLE_GAP = 0.005
"""A move must gain more than a member of average size does by crossing this gap in utilisation."""
NEARLY_BEST = 0.1
"""A move within about this share of the best is made without looking at the other nodes again."""
ATTEMPTS = 4
"""The destinations tried for one member."""
REVISIONS = 4
"""How often the plan is rewritten, and how often one rewriting retries the moves that must wait."""
MOST_WORK = 3_000_000


class _Limits(NamedTuple):
    last_step: int
    last_work: int
    until: float
    priced: bool


class Move(NamedTuple):
    worth: float
    """The logarithm of its gain for its cost: a `size` cost may be too large for a float."""
    member: Member
    to: Node


def balance(box: Sandbox, max_moves: int, priced: bool = False, until: float = 0.0) -> None:
    """Make moves that lower unevenness, until it is at most `until` or none gains enough.

    With `priced`, each must gain more, at `unevenness_cost`, than it costs.
    """
    if np.count_nonzero(~np.isnan(loads.utilisations(box.selector.columns))) < 2:
        return
    start, last_step, last_work = box.mark(), len(box.steps) + max_moves, box.work + MOST_WORK
    frozen = {step.member for step in box.steps}
    balancer = _Balancer(box, frozen, _Limits(last_step, last_work, until, priced))
    balancer.run()
    # One that moved early may by now have a better home. It should go straight there.
    for _ in range(REVISIONS):
        plan, unevenness = box.steps[start.steps :], balancer.levels.unevenness()
        if not balancer.run(again=True):
            break
        homes = {step.member: step.to for step in box.steps[start.steps :]}
        box.rewind(start)
        balancer = _Balancer(box, frozen, balancer.limits)
        balancer.follow(homes)
        balancer.run()
        if balancer.levels.unevenness() >= unevenness:
            box.rewind(start)
            replay(box, plan)
            break


class _Balancer:
    def __init__(self, box: Sandbox, frozen: set[Member], limits: _Limits) -> None:
        self._box = box
        self.limits = limits
        self.levels = Levels(box)
        self._targets = box.targets & self.levels.counted
        self._least_gain = max(2 * NEGLIGIBLE_GAP * self.levels.usual_share(), 1e-12)
        self._frozen = frozen
        self._moved = set(frozen)
        self._least_burden: dict[tuple[Amounts, Shares], float] = {}
        """By size, as last seen. The cold nodes warm up, so within a sweep these seldom fall."""
        self._free: dict[Node, dict[Amounts, list[Member]]] = {}
        """By size and oldest first, the members that may yet move, on the nodes seen so far."""

    def run(self, again: bool = False) -> bool:
        """Make moves while any gains, and return whether one did. `again` frees those moved."""
        before = len(self._box.steps)
        if again:
            self._moved = set(self._frozen)
            self._free.clear()
        while not self._done() and self._sweep():
            pass
        return len(self._box.steps) > before

    def follow(self, homes: dict[Member, Node]) -> None:
        """Make those of these moves that are acceptable, in their order as far as possible."""
        for _ in range(REVISIONS):
            for member, node in homes.items():
                if member not in self._moved and self._acceptable_gain(member, node):
                    self._make(member, node)

    def _make(self, member: Member, node: Node) -> None:
        source = member.node
        if sizes := self._free.get(source):
            sizes[member.charge].remove(member)
            if not sizes[member.charge]:
                del sizes[member.charge]
        self._box.shift(member, node)
        self._moved.add(member)
        self.levels.note(source, node)

    def _done(self) -> bool:
        box, limits = self._box, self.limits
        spent = len(box.steps) >= limits.last_step or box.work >= limits.last_work
        return spent or self.levels.unevenness() <= limits.until

    def _sweep(self) -> bool:
        """Unload the nodes, each queued by the worth of its best move when it was last seen."""
        box, before = self._box, len(self._box.steps)
        self._least_burden.clear()
        queue = [(-inf, node.slot, node) for node in self.levels.nodes if node.members]
        heapify(queue)
        while queue and not self._done():
            _, slot, source = heappop(queue)
            if (move := self._best_from(source)) is None:
                continue
            if not queue or move.worth + NEARLY_BEST >= -queue[0][0]:
                self._make(move.member, move.to)
            heappush(queue, (-move.worth, slot, source))
        return len(box.steps) > before

    def _best_from(self, source: Node) -> Move | None:
        box, levels = self._box, self.levels
        box.work += 1 + len(source.members) // 8
        sizes, hopes = self._free_on(source), []
        for charge, members in sizes.items():
            share = levels.shares(charge, source)
            if (burden := self._least_burden.get((charge, share))) is None:
                self._gains(charge, source)
                burden = self._least_burden[charge, share]
            if (hope := levels.relief(source, share) - burden) > self._least_gain:
                hopes.append((log(hope) - log(box.cost(members[0])), charge))
        best = None
        for hope, charge in sorted(hopes, reverse=True):
            if best and best.worth + NEARLY_BEST >= hope:
                break
            move = self._best_of(sizes[charge], source)
            if move and (best is None or move.worth > best.worth):
                best = move
        return best

    def _free_on(self, node: Node) -> dict[Amounts, list[Member]]:
        if (sizes := self._free.get(node)) is None:
            sizes = self._free[node] = {}
            for member in self._box.movable_on(node):
                if member not in self._moved:
                    sizes.setdefault(member.charge, []).append(member)
        return sizes

    def _gains(self, charge: Amounts, source: Node) -> NDArray[np.float64]:
        self._box.work += 2 + len(self._targets) // 2000
        gains, least = self.levels.gains(charge, source, self._targets)
        self._least_burden[charge, self.levels.shares(charge, source)] = least
        return gains

    def _best_of(self, free: list[Member], source: Node) -> Move | None:
        """The best move for any of some members of one size."""
        box, gains = self._box, self._gains(free[0].charge, source)
        most = gains.item(gains.argmax())
        if not self._enough(most, free[0]):
            return None
        ideal = log(most) - log(box.cost(free[0]))
        # Members of one spec on one node are interchangeable: the newest stands for them all.
        best = None
        for member in reversed({member.request.spec: member for member in free}.values()):
            move = self._best_for(member, gains)
            if move and (best is None or move.worth > best.worth):
                best = move
                if best.worth + NEARLY_BEST >= ideal:
                    break
        return best

    def _best_for(self, member: Member, gains: NDArray[np.float64]) -> Move | None:
        box = self._box
        for attempt in range(ATTEMPTS):
            slot = int(gains.argmax())
            node = box.selector.columns.nodes[slot]
            if node is None or not self._enough(gains.item(slot), member):
                break
            if gain := self._acceptable_gain(member, node):
                return Move(log(gain) - log(box.cost(member)), member, node)
            if attempt == 0:
                gains = np.where(self._lawful(member), gains, -inf)
            elif attempt == ATTEMPTS - 2:
                gains = np.where(self._near_dependants(member), gains, -inf)
            gains[slot] = -inf
        return None

    def _lawful(self, member: Member) -> Mask:
        """The slots on which the selector sees no rule against it."""
        box = self._box
        box.work += 2 + len(self._targets) // 1000
        box.state.unseat(member)
        copies, verdicts, _ = box.selector.survey(member.request.spec)
        box.state.seat(member)
        return (copies > 0) & (verdicts >= 0)

    def _near_dependants(self, member: Member) -> Mask:
        """The slots from which it would still count for those whose minimums it helps meet."""
        near = self._box.everywhere()
        for tag_count in member.request.spec.counted_in:
            if member.node.domains.get(tag_count.scope) in tag_count.watchers:
                near = self._box.selector.beside(member.node, tag_count.scope, near)
        return near

    def _acceptable_gain(self, member: Member, node: Node) -> float:
        """What a move really gains, or zero if it is not to be made. Every move passes here."""
        box, source = self._box, member.node
        if node is source or not box.allows(member, node):
            return 0.0
        mark, ceiling = box.mark(), max(fullest(source), fullest(node)) + ROUNDING
        box.shift(member, node)
        is_fine = box.sound(mark) and fullest(node) <= ceiling
        gain = self.levels.gain(source, node) if is_fine and self.levels.spares(source, node) else 0
        box.rewind(mark)
        return gain if self._enough(gain, member) else 0.0

    def _enough(self, gain: float, member: Member) -> bool:
        if gain <= self._least_gain:
            return False
        if not self.limits.priced:
            return True
        box, levels = self._box, self.levels
        fall = levels.unevenness() - levels.unevenness(gain)
        return bool(fall * box.state.settings.unevenness_cost > box.price(box.cost(member)))
