"""Whether a pool would survive a failure, and what would mend it. Quick enough for `status`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import islice

from moorage.migration.goals.headroom import restore_headroom
from moorage.model.changes import SetNode
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node
from moorage.model.nodes import NODE
from moorage.model.plan_requests import ForFailover
from moorage.model.settings import Headroom
from moorage.prediction.failover import check_failover
from moorage.scheduling.headroom.advice import (
    MOST_NEW_NODES,
    add_spare,
    model_node,
    opened,
    spares_in_words,
)
from moorage.scheduling.headroom.exposure import is_protected
from moorage.scheduling.headroom.guard import Guard, guard_of
from moorage.scheduling.headroom.reserve import Reserve, Unfinished
from moorage.scheduling.obstacles import some_of
from moorage.search.sandbox import Sandbox
from moorage.search.selector import NodeSelector

NAMED = 5
FEW_MEMBERS = 300
"""Up to so many, the real failover is rehearsed where no headroom says what it would do."""
SEARCH_WORK = 10_000
MOST_WORK = 20_000
"""For one answer, in the units of `Reserve`: about a fifth of a second."""


@dataclass
class Survival:
    scope: str
    failures: int
    survives: bool | None = True
    """None during an import, and while a large pool is still being worked out."""
    at_risk: list[list[str]] = field(default_factory=list)
    """Some of the sets of domains that it could not lose."""
    remedies: list[str] = field(default_factory=list)


def survival(selector: NodeSelector) -> Survival:
    state = selector.state
    headroom = state.settings.headroom or Headroom()
    found = Survival(headroom.scope, headroom.failures)
    if not (members := sum(len(node.members) for node in state.nodes.values())):
        return found
    if state.tables.is_half_imported:
        return Survival(headroom.scope, headroom.failures, None)
    is_small = max(members, len(state.nodes), len(state.pending)) <= FEW_MEMBERS
    at_risk = _rehearsed(selector) if is_small and not state.settings.headroom else None
    try:
        found.at_risk = guard_of(selector).ask(_at_risk) if at_risk is None else at_risk
    except Unfinished:
        found.survives = None
    # A packing does not know that, with no headroom, waiting work may take the room or the quota.
    if state.pending and not (is_small or found.at_risk or state.settings.headroom):
        found.at_risk = _rehearsed(selector, _most_contested(state)) or []
    if found.at_risk:
        found.survives, found.remedies = False, [*_remedies(selector, headroom, is_small)]
    return found


def _most_contested(state: ClusterState) -> dict[str, list[str]]:
    """A few nodes: those with most work under a quota that others wait for, then the busiest."""
    terms, lineage = state.tables.tenants, state.tenants.lineage
    waiting = {each for name in {r.spec.tenant for r in state.pending} for each in lineage(name)}
    wanted = {each for each in waiting if each in terms and terms[each].quota}
    rivals = {s for s in state.specs.values() if wanted.intersection(lineage(s.tenant))}

    def contest(node: Node) -> tuple[int, int]:
        count = sum(each.request.spec in rivals for each in node.members) if rivals else 0
        return count, len(node.members)

    return {node.id: [node.id] for node in nlargest(NAMED, state.nodes.values(), key=contest)}


def _rehearsed(
    selector: NodeSelector, nodes: dict[str, list[str]] | None = None
) -> list[list[str]] | None:
    requests = selector.state.requests
    answer = check_failover(selector, ForFailover(scope=NODE), SEARCH_WORK, nodes)
    failing = [
        [each.domain]
        for each in answer.failures
        if any(is_protected(requests[stuck.id].spec) for stuck in each.stuck)
    ]
    return failing[:NAMED] if answer.exact or not failing else None


def _at_risk(reserve: Reserve) -> list[list[str]]:
    failing = [*islice(reserve.failing(is_thorough=True, most_work=MOST_WORK), NAMED)]
    found = [reserve.names_of(loss) for loss in (*failing, *sorted(reserve.barred))]
    found += reserve.exposure.homes_of_hopeless()
    return [list(each) for each in dict.fromkeys(map(tuple, found))][:NAMED]


def _remedies(selector: NodeSelector, headroom: Headroom, is_small: bool) -> Iterator[str]:
    """Each has been tried."""
    state, guard = selector.state, Guard(selector)

    def is_mended() -> bool:
        try:
            return not guard.ask(_at_risk)
        except Unfinished:
            return False

    if not state.settings.headroom and is_mended():
        yield "Keep headroom, under which lost work restarts first, and is packed tightly."
        return
    if is_small and state.settings.headroom:
        with Sandbox(selector) as box:
            restore_headroom(box, FEW_MEMBERS, SEARCH_WORK)
            moves = len(box.steps) if is_mended() else 0
        if moves:
            yield "Move work with: moorage rebalance --goal repair"
    with state.trial():
        closed = _reopen(state)
        helps = closed and is_mended()
    if helps:
        yield f"Bring {some_of(closed)} back into service."
    if model := model_node(state):
        with state.trial():
            count = 0
            while count < MOST_NEW_NODES and not (count and is_mended()):
                for _ in range(more := 1 if count < 4 else count):
                    add_spare(state, model, headroom)
                count += more
            helps = is_mended()
        if helps:
            yield f"Add {spares_in_words(count, model, headroom)}."
            return
    yield f"See what is stuck with: moorage check-failover --scope {headroom.scope}"


def _reopen(state: ClusterState) -> list[str]:
    closed = [node for node in state.nodes.values() if not node.open]
    for node in closed:
        state.apply(SetNode(node.id, opened(node.fields)))
    return sorted(node.id for node in closed)
