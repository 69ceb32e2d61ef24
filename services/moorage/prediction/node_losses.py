"""Rehearses the loss of each node for which, with no headroom, a packing proves nothing.

A read may not take long, so each goes on where the last stopped, for as long as nothing changes.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node, Spec
from moorage.prediction.failover import losses
from moorage.prediction.rehearsal import Rehearsal
from moorage.scheduling.headroom.exposure import is_protected
from moorage.search.selector import NodeSelector

SEARCH_WORK = 10_000
"""For one loss. A read begins no other once it has spent as much."""
MEMBERS_OF_A_READ, MEMBERS_OF_A_LOSS = 2000, 5
"""A loss costs about as much as restarting so many more."""


@dataclass
class Progress:
    left: list[str]
    """The nodes to rehearse, the likeliest to fail last."""
    failing: list[str] = field(default_factory=list)
    version: object = None


_progress: WeakKeyDictionary[NodeSelector, Progress] = WeakKeyDictionary()


def version_of(selector: NodeSelector) -> object:
    """It changes with all that a failover depends on, and also with a trial."""
    state = selector.state
    selector.columns.sync()
    waiting = state.admitted, len(state.pending), len(state.specs)
    return selector.columns.now, state.settings, dict(state.tables.tenants), waiting


def resumed(selector: NodeSelector, is_thorough: bool) -> Progress:
    """Call it before any trial, and `keep` after the last."""
    kept, state = _progress.pop(selector, None), selector.state
    if kept and kept.version == version_of(selector):
        return kept
    rivals = _rivals(state)
    is_thorough = is_thorough or state.settings.paused or _is_any_loss_contested(state)
    if not (is_thorough or state.pending):
        return Progress([])
    ranked = sorted(
        (_contest(node, rivals), len(node.members), node.id)
        for node in state.nodes.values()
        if node.members and not node.down
    )
    return Progress([name for contest, _, name in ranked if contest or is_thorough])


def keep(selector: NodeSelector, progress: Progress) -> None:
    progress.version = version_of(selector)
    _progress[selector] = progress


def go_on(selector: NodeSelector, progress: Progress, most_failing: int) -> None:
    """A loss counts as failing unless all its protected work is seen to restart."""
    if not progress.left or len(progress.failing) >= most_failing:
        return
    state, members = selector.state, 0
    with Rehearsal(selector) as rehearsal:
        while progress.left and len(progress.failing) < most_failing:
            if members >= MEMBERS_OF_A_READ or rehearsal.work >= SEARCH_WORK:
                break
            name = progress.left.pop()
            members += len(state.nodes[name].members) + MEMBERS_OF_A_LOSS
            [loss] = losses(rehearsal, {name: [name]}, rehearsal.work + SEARCH_WORK, 0)
            if any(is_protected(state.requests[each.id].spec) for each in loss.stuck):
                progress.failing.append(name)


def _is_any_loss_contested(state: ClusterState) -> bool:
    """A loss may ease a `spread`, and an eviction or a restart may let other work in."""
    specs = (request.spec for request in state.pending)
    return any(state.evictable or spec.wakes_on_arrivals for spec in specs)


def _rivals(state: ClusterState) -> set[Spec]:
    """The work whose loss may free quota, a tag or room elsewhere for a request that waits."""
    if not (waiting := {request.spec for request in state.pending}):
        return set()
    terms, lineage = state.tables.tenants, state.tenants.lineage
    tenants = {each for name in {spec.tenant for spec in waiting} for each in lineage(name)}
    limited = {each for each in tenants if each in terms and terms[each].quota}
    read = {count for spec in waiting for count in spec.reads}
    carried = {count for spec in waiting for count in spec.counted_in}
    return waiting | {
        spec
        for spec in state.specs.values()
        if spec.terms.together
        or (limited and not limited.isdisjoint(lineage(spec.tenant)))
        or not (read.isdisjoint(spec.counted_in) and carried.isdisjoint(spec.reads))
    }


def _contest(node: Node, rivals: set[Spec]) -> int:
    """Room that is reserved there would be sought elsewhere, and a move holds room elsewhere."""
    count = sum(each.request.spec in rivals for each in node.members) if rivals else 0
    return count + bool(node.held or node.moving)
