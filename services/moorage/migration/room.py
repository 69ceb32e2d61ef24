"""Makes room for a waiting request by short chains of moves."""

from __future__ import annotations

import numpy as np

from moorage.migration.rehoming import Rehomer
from moorage.model.entities import Request
from moorage.search import gangs
from moorage.search.compiled import Mask
from moorage.search.layout import OPEN
from moorage.search.queries import Waive
from moorage.search.sandbox import Sandbox, Step

MEMBER_WORK = 2_500
"""What clearing a node for one member may spend."""
PLAN_WORK = 200_000
DOMAINS_TRIED = 6


def ways_to_make_room(box: Sandbox, request: Request) -> list[list[Step]]:
    """Plans to choose from. The sandbox is left as it was."""
    start, ways = box.mark(), []
    for allowed in regions(box, request):
        if _seat_members(box, request, allowed):
            ways.append(box.steps[start.steps :])
        box.rewind(start)
    return ways


def regions(box: Sandbox, request: Request) -> list[Mask]:
    """Anywhere; but a group that must start side by side tries the roomiest domains in turn."""
    finder, spec, need = box.finder, request.spec, request.need()
    anywhere = finder.columns.values[OPEN] > 0
    together = [
        rule
        for rule in gangs.own_floors(spec)
        if (not rule.tally.total if rule.founding else need <= rule.high)
    ]
    if need == 1 or not together:
        return [anywhere]
    anywhere &= finder.survey(spec, Waive.RESIDENTS | Waive.CEILINGS | Waive.FLOORS).verdicts >= 0
    codes = min((finder.domains(rule.tally.scope) for rule in together), key=lambda c: -len(set(c)))
    room = np.full(codes.max() + 1, np.inf)
    for name, amount in spec.amounts:
        row = finder.columns.resource_row(name)
        weights = finder.columns.weights[row]
        limits = np.where(weights > 0, 1 / np.maximum(weights, 1e-30), 0) * anywhere
        free = np.bincount(codes, finder.columns.values[row] * anywhere) / amount
        room = np.minimum(
            room, np.where(np.bincount(codes, limits) * 1.0001 >= need * amount, free, -np.inf)
        )
    room[np.bincount(codes, anywhere) == 0] = -np.inf
    best = np.argsort(-room, kind="stable")[:DOMAINS_TRIED]
    return [anywhere & (codes == code) for code in best if room[code] > -np.inf]


def _seat_members(box: Sandbox, request: Request, allowed: Mask) -> bool:
    """Place them on trial one by one, so that later moves leave their room alone."""
    spec, waived = request.spec, Waive.OWN_FLOORS
    rehomer, stop_at = Rehomer(box, MEMBER_WORK), box.work + PLAN_WORK
    for _ in range(request.need()):
        box.work += 1
        node = box.finder.find(spec, waived, allowed) or rehomer.clear_for(spec, allowed, waived)
        if node is None or box.work > stop_at:
            return False
        box.finder.start(request, node)
    return True
