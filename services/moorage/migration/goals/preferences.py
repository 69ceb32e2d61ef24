"""The second half of `repair`: moves members to where soft rules are nearer to holding."""

from __future__ import annotations

from moorage.migration.algorithms.ejection_chains import ChainSearch
from moorage.migration.algorithms.trials import mask_of
from moorage.model import audit
from moorage.model.entities import Member, Spec
from moorage.search.kernels.compiled import Mask
from moorage.search.queries import Waive
from moorage.search.sandbox import Sandbox

WORK = 1_000_000
MEMBER_WORK = 500


def restore_soft_rules(box: Sandbox, last_step: int) -> None:
    """Direct moves go first, and then chains. No member moves twice."""
    stop_at, chains = box.work + WORK, ChainSearch(box, MEMBER_WORK)
    box.keeps_soft_rules, deepest = True, 1
    while deepest <= 2:
        before, moved = len(box.steps), {step.member for step in box.steps}
        for member in _candidates(box):
            if box.work >= stop_at or len(box.steps) >= last_step:
                return
            if member in moved or not (better := _better_nodes(box, member)).any():
                continue
            mark = box.mark()
            chains.relocate(member, better, deepest)
            movers = [step.member for step in box.steps[mark.steps :]]
            if box.soft_cost(mark) < 0 and len(box.steps) <= last_step and moved.isdisjoint(movers):
                moved.update(movers)
            else:
                box.rewind(mark)
        deepest += len(box.steps) == before


def _candidates(box: Sandbox) -> list[Member]:
    """Those whose soft rules do not hold, and those that such rules count: the cheapest first."""
    unhappy = audit.soft_distances(box.state)
    box.work += len(box.state.specs) // 10
    minded = {each: None for member in unhappy for each in member.request.spec.reads}
    specs: dict[Spec, None] = {}
    for tag_count in minded:
        specs |= dict.fromkeys(box.state.tag_counts.carriers_of(tag_count))
    counted = (m for spec in specs for r in spec.requests for m in r.members.values())
    members = filter(box.movable, dict.fromkeys([*unhappy, *counted]))
    return sorted(members, key=lambda member: (box.cost(member), -member.generation))


def _better_nodes(box: Sandbox, member: Member) -> Mask:
    box.work += 3 + len(box.targets) // 500
    box.state.unseat(member)
    penalties = box.selector.survey(member.request.spec, Waive.MINIMUMS).verdicts
    box.state.seat(member)
    better = penalties < penalties[member.node.slot]
    # The survey leaves out the residents that wish for its company.
    for tag_count in member.request.spec.counted_in:
        for (bound, _), residents in tag_count.soft_bounds.items():
            domains = (residents or tag_count).at
            wishing = [each for each in domains if tag_count.at.get(each, 0) < -bound]
            for domain in wishing:
                better |= mask_of(box, box.selector.nodes_in(tag_count.scope, domain))
    usable: Mask = better & box.targets & (penalties >= 0)
    return usable
