"""Reads what members and nodes have been measured to use."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Member, Node
from moorage.model.forecasts import MEASURED, Estimate, share_key
from moorage.model.tables import member_key

REST_SECONDS = 3600
TOO_FEW_MEASURED = "use_too_few"
"""A key that `counters` has while the reports say too little about the pool as a whole."""


class NodeUse(NamedTuple):
    """Of one resource, by the members that run on a node."""

    used: int
    """The sum of the means of those that report."""
    reporting: int
    silent: int
    """Those that have never reported, or have stopped."""


def has_reports(state: ClusterState) -> bool:
    return bool(state.tables.forecasts)


def goes_by_use(state: ClusterState) -> bool:
    """Whether balancing and drains weigh the reports. Tenants' own claims do not turn that on."""
    return is_measured(state) and state.settings.balance_by == "use"


def is_measured(state: ClusterState) -> bool:
    has_share = any(usual_share(state, name) is not None for name in MEASURED)
    return has_share and TOO_FEW_MEASURED not in state.tables.counters


def resting(state: ClusterState) -> list[str]:
    """The keys of the members that `auto_balance` has moved too lately to move again.

    By use that is an hour. After a longer rest the members that matter would all be out of reach,
    and many small ones would move in their place.
    """
    moved = state.tables.balanced
    if not goes_by_use(state):
        return [*moved]
    return [key for key, at in moved.items() if state.clock - at < REST_SECONDS]


def nodes_left_by(state: ClusterState, member: Member) -> Collection[str]:
    """Those that moves by use have taken it from in the last day."""
    left = state.tables.left.get(member_key(member.request.id, member.index))
    return left.keys() - {member.node.id} if left else ()


def usual_share(state: ClusterState, resource: str) -> float | None:
    """How much of its booking a member usually uses. None if that resource is not reported."""
    return state.tables.counters.get(share_key(resource))


def estimate_of(state: ClusterState, member: Member, resource: str) -> Estimate | None:
    """The last that was known, however old."""
    forecast = state.tables.forecasts.get(member_key(member.request.id, member.index))
    return forecast.of(resource) if forecast else None


def current_estimate(state: ClusterState, member: Member, resource: str) -> Estimate | None:
    """None also once its reports have stopped."""
    estimate = estimate_of(state, member, resource)
    return estimate if estimate and estimate.until >= state.clock else None


def node_use(state: ClusterState, node: Node, resource: str) -> NodeUse:
    """A moving member counts at its source."""
    # Copied at once, since a scrape of the metrics reads it on another thread.
    members = [member for member in list(node.members) if not member.incoming]
    means = [e.mean for member in members if (e := current_estimate(state, member, resource))]
    return NodeUse(sum(means), len(means), len(members) - len(means))


def physical(node: Node, resource: str) -> int:
    """What the node really has, whatever its overcommit. Use is set against this."""
    return node.fields.get("capacity", {}).get(resource, 0)
