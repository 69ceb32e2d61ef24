"""Empties nodes by direct moves, chains and sweeps. Quick at any size, but not exact."""

from __future__ import annotations

from collections.abc import Iterable

from moorage.migration.algorithms.ejection_chains import ChainSearch
from moorage.migration.algorithms.sweep import Design, Sweep, in_order
from moorage.migration.algorithms.trials import mask_of, replay
from moorage.model.entities import Member, Node
from moorage.search import policy
from moorage.search.kernels.compiled import Mask
from moorage.search.sandbox import Mark, Sandbox

ROUNDS = 6
REORDERINGS = 8
CHAIN_WORK = 20_000
"""What one pass may spend on chains of moves. Each node that it empties earns it more."""
WORK_EARNED = 100
"""For each member of a node that was emptied."""
CHAIN_WORK_PER_MEMBER = 2_000


def empty_nodes(box: Sandbox, max_moves: int) -> None:
    """Make the moves in the sandbox, and leave them there."""
    box.selector.set_policy(policy.terms(box.selector.columns, policy="pack"))
    start = box.mark()
    plans = []
    # Among unlike nodes, emptying the cheapest first may close the one that could hold the rest.
    unlike = len({frozenset(node.limits.items()) for node in box.state.nodes.values()}) > 1
    for small_first in (False, True) if unlike else (False,):
        box.rewind(start)
        _Consolidation(box, start.steps + max_moves, small_first).run()
        plans.append((in_use(box), box.spent(start), box.steps[start.steps :]))
    best = min(plans, key=lambda plan: plan[:2])
    if best is not plans[-1]:
        box.rewind(start)
        replay(box, best[2])


class _Consolidation:
    def __init__(self, box: Sandbox, last_step: int, small_first: bool) -> None:
        self.box = box
        self.last_step = last_step
        self.small_first = small_first
        self.nodes = sorted(box.state.nodes.values(), key=lambda node: node.slot)
        self.chains = ChainSearch(box, CHAIN_WORK_PER_MEMBER)

    @property
    def moves_left(self) -> int:
        return self.last_step - len(self.box.steps)

    def run(self) -> None:
        box, start = self.box, self.box.mark()
        for _ in range(ROUNDS):
            before = in_use(box)
            self._empty_each(chains=False)
            self._empty_each(chains=True)
            self._repack()
            if in_use(box) == before:
                break
        drop_needless_moves(box, start)

    def _empty_each(self, chains: bool) -> None:
        """Empty nodes one at a time, each wholly or not at all."""
        box = self.box
        homes = mask_of(box, (node for node in self.nodes if node.members))
        stop_at = box.work + CHAIN_WORK
        filled: set[Node] = set()
        for node in self._candidates():
            if chains and box.work > stop_at:
                return
            members = sorted(in_order(node), key=lambda m: -_bulk(box, m.charge))
            if node in filled or not 0 < len(members) <= self.moves_left:
                continue
            mark = box.mark()
            homes[node.slot] = False
            if (
                all(m.node is not node or self._move_off(m, homes, chains) for m in members)
                and self.moves_left >= 0
                and not node.members
                and all(homes[to.slot] or not to.members for *_, to in box.steps[mark.steps :])
                and box.sound(mark)
            ):
                filled.update(step.to for step in box.steps[mark.steps :])
                stop_at += WORK_EARNED * len(members)
                for step in box.steps[mark.steps :]:
                    homes[step.source.slot] = bool(step.source.members)
            else:
                box.rewind(mark)
                homes[node.slot] = True

    def _candidates(self) -> list[Node]:
        box = self.box

        def rank(node: Node) -> tuple[float, int, float]:
            size = _bulk(box, node.limits.items()) if self.small_first else 0
            return size, sum(map(box.cost, node.members)), _bulk(box, node.used().items())

        return sorted(
            (node for node in self.nodes if node.members and all(map(box.movable, node.members))),
            key=rank,
        )

    def _move_off(self, member: Member, homes: Mask, chains: bool) -> bool:
        if chains:
            return self.chains.relocate(member, homes)
        if home := self.box.best_home(member, homes):
            self.box.shift(member, home)
        return home is not None

    def _repack(self) -> None:
        """Trade members among many nodes at once, and keep that if it empties some."""
        box, mark, before = self.box, self.box.mark(), in_use(self.box)
        if not any(member.request.spec.amounts for n in self.nodes for member in n.members):
            return
        nodes = [n for n in self.nodes if n.members or (self.small_first and box.targets[n.slot])]
        self._carry_out(Sweep(box, nodes, self.small_first).design(self.moves_left))
        if in_use(box) >= before or self.moves_left < 0 or not box.sound(mark):
            box.rewind(mark)
        else:
            drop_needless_moves(box, mark)

    def _carry_out(self, design: Design) -> None:
        """Make a design's moves, last trade first. One that is refused goes elsewhere, or stays."""
        box = self.box
        arriving = {member for _, arrivals in design.trades for member in arrivals}
        # Leave a node alone if no trade took any of its members.
        dissolved = {node for node in design.dissolved if not arriving.isdisjoint(node.members)}
        untouched = set(design.dissolved) - dissolved
        busy = dissolved | {node for node, _ in design.trades}
        homes = mask_of(box, (node for node in self.nodes if node.members and node not in busy))
        spares = mask_of(
            box, (node for node in self.nodes if not node.members and node not in busy)
        )

        def move_anywhere(member: Member) -> None:
            if home := box.best_home(member, homes) or box.best_home(member, spares):
                box.shift(member, home)
                homes[home.slot] = True

        for member in design.left_over:
            if member.node not in untouched:
                move_anywhere(member)
        for node, arrivals in reversed(design.trades):
            for member in arrivals:
                if box.allows(member, node):
                    box.shift(member, node)
                else:
                    move_anywhere(member)
            homes[node.slot] = True


def drop_needless_moves(box: Sandbox, since: Mark) -> None:
    """Leave alone the members that could go back, and send the others straight to their ends."""
    steps, used = box.steps[since.steps :], in_use(box)
    origins = {step.member: step.source for step in reversed(steps)}
    for member, origin in origins.items():
        if origin.members and box.allows(member, origin):
            mark = box.mark()
            box.shift(member, origin)
            if not box.sound(mark):
                box.rewind(mark)
    if len(box.steps) - since.steps == len(origins):
        return
    ends = {member: member.node for member in origins}
    box.rewind(since)
    waiting = [step.member for step in steps]
    for _ in range(REORDERINGS):
        for member in waiting:
            if member.node is not ends[member] and box.allows(member, ends[member]):
                box.shift(member, ends[member])
        waiting = [member for member in waiting if member.node is not ends[member]]
    if in_use(box) > used or waiting or not box.sound(since):
        box.rewind(since)
        replay(box, steps)


def in_use(box: Sandbox) -> int:
    return sum(bool(node.members) for node in box.state.nodes.values())


def _bulk(box: Sandbox, amounts: Iterable[tuple[str, int]]) -> float:
    """Amounts of unlike resources as one number: their shares of the pool, added."""
    capacity = box.selector.columns.capacity
    return sum(amount / capacity[name] for name, amount in amounts if capacity[name])
