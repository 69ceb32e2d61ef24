"""Mends broken rules and overfilled nodes, moving only what it must."""

from __future__ import annotations

from moorage.migration.algorithms.ejection_chains import ChainSearch
from moorage.migration.algorithms.ejections import cover, in_domain
from moorage.migration.algorithms.trials import replay
from moorage.migration.goals.base import Goal
from moorage.migration.solver.flows import Flows, free_of
from moorage.migration.solver.programme import Sum, total
from moorage.model import audit, checker
from moorage.model.cluster_state import ClusterState
from moorage.model.constraints import Bound
from moorage.model.entities import Member, Node
from moorage.search.kernels.compiled import Mask
from moorage.search.sandbox import Sandbox

REPAIR_WORK = 3_000_000
MOST_FAULTY_NODES = 20


class Mended(Goal):
    """As few faults are left as can be, within a number of moves."""

    mends = True

    def __init__(self, box: Sandbox, max_moves: int) -> None:
        super().__init__(box)
        self._last_step = len(box.steps) + max_moves
        self._before = audit.faults(box.state)

    def left(self) -> int | None:
        self.box.work += len(self.box.state.nodes)
        left = audit.faults(self.box.state)
        return left if left < self._before and len(self.box.steps) <= self._last_step else None

    def focus(self, turn: int) -> list[Node]:
        return faulty_nodes(self.box.state)[:MOST_FAULTY_NODES]

    def constrain(self, flows: Flows, faults: Sum) -> Sum:
        programme = flows.programme
        programme.at_most(
            total(map(flows.moved, flows.classes)), self._last_step - len(self.box.steps)
        )
        for node in flows.nodes:
            if overfill := audit.overfill(node):
                is_overfilled = programme.variable()
                faults.add(is_overfilled)
                for name in overfill:
                    room = free_of(node, name) + node.held.get(name, 0)
                    programme.at_most(flows.loads[node][name], room, [Sum(1) - is_overfilled])
        for each in flows.classes:
            for node in {node for node, _ in each.members} if each.is_misplaced else ():
                faults.add(flows.present(each, node))
        return faults


def faulty_nodes(state: ClusterState) -> list[Node]:
    faulty = [member.node for member in audit.rule_breakers(state) + audit.skewed(state)]
    return list(dict.fromkeys(faulty + audit.overfilled(state)))


def repair(box: Sandbox, max_moves: int) -> None:
    chains, stop_at = ChainSearch(box, 2_000), box.work + REPAIR_WORK
    for member in audit.rule_breakers(box.state):
        if box.work < stop_at and len(box.steps) < max_moves and checker.unmet(member):
            _mend(box, chains, member, max_moves)
    for member in audit.skewed(box.state):
        if box.work < stop_at and (rule := checker.skew(member)) and box.movable(member):
            mark = box.mark()
            chains.relocate(
                member, box.targets & ~box.selector.beside(member.node, rule.tag_count.scope)
            )
            if len(box.steps) > max_moves:
                box.rewind(mark)
    for node in audit.overfilled(box.state):
        stuck: set[Member] = set()
        while box.work < stop_at and (short := audit.overfill(node)):
            movable = [each for each in node.members if box.movable(each) and each not in stuck]
            if not (leaving := cover(short, movable, box.effort)):
                break
            mark = box.mark()
            if not chains.relocate(leaving[0], box.targets) or len(box.steps) > max_moves:
                box.rewind(mark)
                stuck.add(leaving[0])


def _mend(box: Sandbox, chains: ChainSearch, member: Member, max_moves: int) -> None:
    """Move the member itself, or those whom it objects to: whichever mends more for its cost."""
    ways = [[(member, box.targets)]] if box.movable(member) else []
    neighbours = [member]
    rule = checker.unmet(member)
    if isinstance(rule, Bound) and (domain := member.node.domains.get(rule.tag_count.scope)):
        tag_count = rule.tag_count
        there = box.selector.beside(member.node, tag_count.scope)
        near = in_domain(box, tag_count.scope, domain)
        neighbours = [other for other in near if tag_count in other.request.spec.reads]
        if over := rule.overrun(member.destination):
            carriers = [
                m for m in near if tag_count in m.request.spec.counted_in and m is not member
            ]
            ways.append(_cheapest(box, carriers, over, box.targets & ~there))
        else:
            away = [m for m in box.state.tag_counts.members(tag_count) if not there[m.node.slot]]
            ways.append(
                _cheapest(box, away, rule.shortfall(member.destination), box.targets & there)
            )
    faulty, mark, best = [each for each in neighbours if checker.unmet(each)], box.mark(), None
    for way in ways:
        moved = all(chains.relocate(mover, allowed) for mover, allowed in way)
        if moved and not checker.unmet(member) and len(box.steps) <= max_moves:
            mended = sum(not checker.unmet(each) for each in faulty)
            cost = box.spent(mark)
            if best is None or cost * best[1] < best[0] * mended:
                best = cost, mended, box.steps[mark.steps :]
        box.rewind(mark)
    if best:
        replay(box, best[2])


def _cheapest(
    box: Sandbox, members: list[Member], count: int, allowed: Mask
) -> list[tuple[Member, Mask]]:
    movable = sorted(filter(box.movable, members), key=lambda m: (box.cost(m), -m.generation))
    return [(member, allowed) for member in movable[:count]]
