"""Plans several drains in one search, so that each need not wait for a round trip of its own."""

from __future__ import annotations

from moorage.migration.planner import Planner
from moorage.model.cluster_state import ClusterState
from moorage.model.plan_requests import ForDrain, PlanAnswer
from moorage.search.sandbox import Sandbox
from moorage.search.selector import NodeSelector

MOST_MOVES = 1000
"""A series ends once it has so many. More would hold back the moves of the first."""


def plan_in_turn(selector: NodeSelector, first: ForDrain) -> PlanAnswer:
    """The series ends at a plan that is not direct: no other plan may count on its moves."""
    state = selector.state
    whole = last = Planner(selector).search(first)
    if not (_is_direct(state, first, whole) and (further := _unplanned(state, first))):
        return whole
    with Sandbox(selector) as box:
        for asked in further:
            if len(box.steps) + len(last.steps) >= MOST_MOVES:
                break
            for request_id, index, to in last.steps:
                box.shift(state.requests[request_id].members[index], state.nodes[to])
            last = Planner(selector).search(asked, box.planned)
            if not _is_direct(state, asked, last):
                break
            whole.then.append((asked, last))
    return whole


def _unplanned(state: ClusterState, first: ForDrain) -> list[ForDrain]:
    """The other drains that no search has answered. They may have come after it was asked for."""
    plans = state.tables.plans.values()
    taken = {first.subject, *(plan.subject for plan in plans if plan.cause == first.cause)}
    found: dict[str, ForDrain] = {}
    for node_id, row in sorted(state.tables.drains.items()):
        if (group := row.group or node_id) in taken or not state.nodes[node_id].members:
            continue
        if row.plan or row.stuck:
            taken.add(group)
        elif group in found:
            found[group].nodes.append(node_id)
        else:
            found[group] = ForDrain(subject=group, nodes=[node_id], avoid=row.avoid, quick=True)
    return [asked for group, asked in found.items() if group not in taken]


def _is_direct(state: ClusterState, asked: ForDrain, answer: PlanAnswer) -> bool:
    """Whether it moves each member of the drained nodes once, and disturbs nothing else."""
    nodes = [state.nodes[each] for each in asked.nodes if each in state.nodes]
    leavers = [(member.request.id, member.index) for node in nodes for member in node.members]
    movers = [(request_id, index) for request_id, index, _ in answer.steps]
    return bool(movers) and not answer.victims and sorted(movers) == sorted(leavers)
