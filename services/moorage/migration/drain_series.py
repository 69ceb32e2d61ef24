"""Plans several drains in one search, so that each need not wait for a round trip of its own."""

from __future__ import annotations

from moorage.migration.planner import Planner
from moorage.model.cluster_state import ClusterState
from moorage.model.plan_requests import ForDrain, PlanAnswer
from moorage.search.sandbox import Sandbox
from moorage.search.selector import NodeSelector


def plan_in_turn(selector: NodeSelector, first: ForDrain) -> PlanAnswer:
    """The series ends at a plan that is not direct: no other plan may count on its moves."""
    state, answers = selector.state, list[PlanAnswer]()
    with Sandbox(selector) as box:
        for asked in first, *first.then:
            answer = Planner(selector).search(asked)
            is_direct = _is_direct(state, asked, answer)
            if is_direct or not answers:
                answers.append(answer)
            if not is_direct:
                break
            for request_id, index, to in answer.steps:
                box.shift(state.requests[request_id].members[index], state.nodes[to])
    answers[0].then = answers[1:]
    return answers[0]


def _is_direct(state: ClusterState, asked: ForDrain, answer: PlanAnswer) -> bool:
    """Whether it moves each member of the drained nodes once, and disturbs nothing else."""
    nodes = [state.nodes[each] for each in asked.nodes if each in state.nodes]
    leavers = [(member.request.id, member.index) for node in nodes for member in node.members]
    movers = [(request_id, index) for request_id, index, _ in answer.steps]
    return bool(movers) and not answer.victims and sorted(movers) == sorted(leavers)
