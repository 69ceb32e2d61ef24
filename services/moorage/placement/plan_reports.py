"""The fields of `planned`: what a plan moves, how good it is, and what it does to the pool."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from moorage.model import audit
from moorage.model.cluster_state import ClusterState
from moorage.model.moves import PACE, USUAL_PACE, Move
from moorage.model.plain_json import Json
from moorage.model.plan_requests import Quality
from moorage.model.tables import PlanStep
from moorage.scheduling.headroom.guard import guard_of
from moorage.search import loads
from moorage.search.selector import NodeSelector
from moorage_schemas.quantities import published


def figures_of(selector: NodeSelector) -> Json:
    state = selector.state
    return {
        "unevenness": loads.unevenness(selector.columns),
        "nodes_in_use": sum(bool(node.members) for node in state.nodes.values()),
        "violations": audit.faults(state),
        "soft_violations": sum(audit.soft_distances(state).values()),
    } | ({"keeps_headroom": guard_of(selector).holds()} if state.settings.headroom else {})


def moves_of(state: ClusterState, steps: Sequence[PlanStep | Move]) -> Json:
    moved: Counter[str] = Counter()
    for step in steps:
        moved.update(dict(state.requests[step.id].spec.usage))
    return {
        "count": len(steps),
        "cost": {name: published(name, n) for name, n in moved.items()} | {"moves": len(steps)},
        "moves": [{"id": s.id, "index": s.index, "from": s.source, "to": s.to} for s in steps],
    }


def quality_of(state: ClusterState, quality: Quality | None, is_whole: bool) -> Json:
    """A bound is of no use once the pool has changed so much that steps are dropped."""
    if quality is None:
        return {}
    fields: Json = {"seconds": round(quality.bulk * state.tables.counters.get(PACE, USUAL_PACE), 1)}
    if is_whole:
        fields["optimal"] = quality.optimal
        if quality.lower_bound:
            measure, amount = quality.lower_bound
            fields["measure"] = measure
            fields["lower_bound"] = amount if measure == "moves" else published(measure, amount)
        if quality.fewest_nodes is not None:
            fields["fewest_nodes"] = quality.fewest_nodes
    return fields
