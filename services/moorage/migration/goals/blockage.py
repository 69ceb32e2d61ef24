"""Works out why a drain has no plan, and the least that would give it one."""

from __future__ import annotations

from math import inf

from moorage.migration.algorithms.trials import replay
from moorage.migration.goals.drain import Emptied
from moorage.migration.solver.search import Outcome, improve
from moorage.model.entities import Member, Node
from moorage.model.plan_requests import Blockage
from moorage.model.tables import member_of
from moorage.search.sandbox import Sandbox


def blockage(box: Sandbox, nodes: list[Node], is_certain: bool, work: int) -> Blockage | None:
    """None while failed moves are avoided, since that passes by itself."""
    state, goal = box.state, Emptied(box, nodes, in_part=True)
    failed = [m for key in state.tables.failed_moves if (m := state.member(*member_of(key)))]
    if state.tables.avoided or any(box.avoids(m) for m in failed if box.movable(m)):
        return None
    if given_up := [m for m in failed if not box.movable(m) and m.node not in nodes]:
        plan, least, _ = _with_all_forgiven(box, nodes, work)
        if plan and (in_the_way := [step.member for step in plan.steps if step.member in given_up]):
            return Blockage(is_certain=False, in_the_way=_keys(in_the_way))
        is_certain &= least == inf
    start, known = box.mark(), goal.plan()
    outcome = improve(goal, known, work) if known and known.left > is_certain else Outcome(known, 0)
    replay(box, outcome.plan.steps if outcome.plan else [])
    left = goal.leavers()
    box.rewind(start)
    fixed = [m for node in nodes for m in node.members if box.settled(m) and not box.movable(m)]
    fixed.sort(key=lambda member: member.generation)
    is_fewest = len(left) <= max(outcome.least_left, is_certain)
    return Blockage(is_certain or bool(fixed), _keys(fixed + left), is_fewest)


def _with_all_forgiven(box: Sandbox, nodes: list[Node], work: int) -> Outcome:
    """The drain's search, if other work that was given up on could move after all."""
    state, before = box.state, box.work
    with state.trial():
        for key in list(state.tables.failed_moves):
            if (member := state.member(*member_of(key))) and member.node not in nodes:
                state.put(state.tables.failed_moves, key, None)
        goal = Emptied(box, nodes)
        known = goal.plan()
        return Outcome(known, 0) if known else improve(goal, None, work - (box.work - before))


def _keys(members: list[Member]) -> list[tuple[str, int]]:
    return [(member.request.id, member.index) for member in dict.fromkeys(members)]
