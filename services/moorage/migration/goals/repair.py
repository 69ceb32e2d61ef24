"""Mends broken rules and overfilled nodes, moving only what it must."""

from __future__ import annotations

from moorage.migration.algorithms.ejection_chains import Rehomer
from moorage.migration.algorithms.ejections import cover, in_domain
from moorage.migration.algorithms.exact import Bounder, Layout
from moorage.migration.algorithms.trials import replay
from moorage.model import audit, checker
from moorage.model.constraints import Bound
from moorage.model.entities import Member
from moorage.search.kernels.compiled import Mask
from moorage.search.sandbox import Sandbox

REPAIR_WORK = 3_000_000


class Mended:
    """A goal for the exact search: no more than so many faults are left."""

    def __init__(self, box: Sandbox, left: int) -> None:
        self.box = box
        self.left = left

    def reached(self) -> float | None:
        self.box.work += len(self.box.books.nodes)
        return self.box.unevenness() if audit.faults(self.box.books) <= self.left else None

    def bounder(self, layout: Layout) -> Bounder:
        return lambda state: 0


def repair(box: Sandbox, max_moves: int) -> None:
    rehomer, stop_at = Rehomer(box, 2_000), box.work + REPAIR_WORK
    for member in audit.rule_breakers(box.books):
        if box.work < stop_at and len(box.steps) < max_moves and checker.unmet(member):
            _mend(box, rehomer, member, max_moves)
    for member in audit.skewed(box.books):
        if box.work < stop_at and (rule := checker.skew(member)) and box.movable(member):
            mark = box.mark()
            rehomer.rehome(member, box.targets & ~box.finder.beside(member.node, rule.tally.scope))
            if len(box.steps) > max_moves:
                box.rewind(mark)
    for node in audit.overfilled(box.books):
        stuck: set[Member] = set()
        while box.work < stop_at and (short := audit.overfill(node)):
            movable = [each for each in node.members if box.movable(each) and each not in stuck]
            if not (leaving := cover(short, movable, box.effort)):
                break
            mark = box.mark()
            if not rehomer.rehome(leaving[0], box.targets) or len(box.steps) > max_moves:
                box.rewind(mark)
                stuck.add(leaving[0])


def _mend(box: Sandbox, rehomer: Rehomer, member: Member, max_moves: int) -> None:
    """Move the member itself, or those whom it objects to: whichever mends more for its cost."""
    ways = [[(member, box.targets)]] if box.movable(member) else []
    neighbours = [member]
    rule = checker.unmet(member)
    if isinstance(rule, Bound) and (domain := member.node.domains.get(rule.tally.scope)):
        tally = rule.tally
        there = box.finder.beside(member.node, tally.scope)
        near = in_domain(box, tally.scope, domain)
        neighbours = [other for other in near if tally in other.request.spec.watches]
        if over := rule.overrun(member.destination):
            carriers = [m for m in near if tally in m.request.spec.feeds and m is not member]
            ways.append(_cheapest(box, carriers, over, box.targets & ~there))
        else:
            away = [m for m in box.books.tallies.members(tally) if not there[m.node.slot]]
            ways.append(
                _cheapest(box, away, rule.shortfall(member.destination), box.targets & there)
            )
    faulty, mark, best = [each for each in neighbours if checker.unmet(each)], box.mark(), None
    for way in ways:
        moved = all(rehomer.rehome(mover, allowed) for mover, allowed in way)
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
