"""Whether a pool would survive a failure, and what would mend it. Quick enough for `status`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from moorage.migration.goals.headroom import restore_headroom
from moorage.model.changes import SetNode
from moorage.model.cluster_state import ClusterState
from moorage.model.settings import Headroom
from moorage.prediction import node_losses
from moorage.prediction.node_losses import SEARCH_WORK, Progress
from moorage.scheduling.headroom.advice import (
    MOST_NEW_NODES,
    add_spare,
    model_node,
    opened,
    spares_in_words,
)
from moorage.scheduling.headroom.guard import Guard, guard_of
from moorage.scheduling.headroom.reserve import Reserve, Unfinished
from moorage.scheduling.obstacles import some_of
from moorage.search.sandbox import Sandbox
from moorage.search.selector import NodeSelector

NAMED = 5
FEW_MEMBERS = 300
"""Up to so many, the real failover is rehearsed where no headroom says what it would do."""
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
    if state.settings.headroom and not state.tables.tenants and guard_of(selector).is_ample():
        return found
    is_small = max(members, len(state.nodes), len(state.pending)) <= FEW_MEMBERS
    progress = Progress([]) if state.settings.headroom else node_losses.resumed(selector, is_small)
    if is_small:
        node_losses.go_on(selector, progress, NAMED)
    if not is_small or state.settings.headroom or (progress.left and not progress.failing):
        try:
            found.at_risk = guard_of(selector).ask(_at_risk)
        except Unfinished:
            found.survives = None
    if not (is_small or found.at_risk):
        node_losses.go_on(selector, progress, NAMED)
    found.at_risk = found.at_risk or [[name] for name in sorted(progress.failing)]
    if found.at_risk:
        found.survives, found.remedies = False, [*_remedies(selector, headroom, is_small)]
    elif progress.left:
        found.survives = None
    node_losses.keep(selector, progress)
    return found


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
