"""The `measured` fields that stand beside bookings. Each is left out where nothing is known."""

from __future__ import annotations

import time
from collections.abc import Mapping
from weakref import WeakKeyDictionary

from moorage.model import heat
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Member, Node, Request
from moorage.model.forecasts import MEASURED
from moorage.model.usage import current_estimate, has_reports
from moorage.web import shapes
from moorage_schemas.quantities import published

MANY_REPORTING, REST_RATIO = 5000, 100
"""Past so many members, a pool's heat is kept for so many times as long as it took to add up."""

_Heats = dict[str, dict[str, heat.Heat]]
_kept: WeakKeyDictionary[ClusterState, tuple[float, _Heats]] = WeakKeyDictionary()


def _every_heat(state: ClusterState) -> _Heats:
    """By node, of those that are up. The status, the map and what needs attention all ask."""
    until, heats = _kept.get(state, (0.0, {}))
    if time.monotonic() >= until:
        began, nodes = time.thread_time(), state.nodes.values() if has_reports(state) else ()
        heats = {node.id: heat.every_heat_of(state, node) for node in nodes if not node.down}
        if len(state.tables.forecasts) > MANY_REPORTING:
            _kept[state] = time.monotonic() + REST_RATIO * (time.thread_time() - began), heats
    return heats


def of_every_node(state: ClusterState) -> _Heats:
    """A resource is left out where nothing is known of it."""
    return {name: heat.known(each) for name, each in _every_heat(state).items()}


def of_pool(state: ClusterState) -> shapes.PoolMeasured:
    if not (heats := [*_every_heat(state).values()]):
        return {}
    known = {name: each for name, each in heat.total(heats).items() if each.reporting}
    return {"measured": _uses(known), "hot_nodes": sum(map(heat.is_hot, heats))} if known else {}


def of_node(state: ClusterState, node: Node) -> shapes.NodeMeasured:
    found = {} if node.down else heat.heat_of(state, node)
    return {"measured": _uses(found), "hot": heat.is_hot(found)} if found else {}


def fullest_share(found: Mapping[str, heat.Heat]) -> float | None:
    return max((round(each.share, 3) for each in found.values()), default=None)


def of_member(state: ClusterState, member: Member) -> shapes.MemberMeasured:
    found: dict[str, shapes.MemberUse] = {}
    for name in MEASURED if has_reports(state) and not member.incoming else ():
        if estimate := current_estimate(state, member, name):
            found[name] = {
                "used": published(name, estimate.mean),
                "deviation": published(name, estimate.deviation),
                "peak": published(name, estimate.peak),
                "since": estimate.since,
            }
    return {"measured": found} if found else {}


def of_request(state: ClusterState, request: Request) -> dict[str, shapes.RequestUse]:
    found: dict[str, shapes.RequestUse] = {}
    for name in MEASURED if has_reports(state) else ():
        known = [e for m in request.members.values() if (e := current_estimate(state, m, name))]
        if known:
            found[name] = {
                "used": published(name, round(sum(each.mean for each in known) / len(known))),
                "peak": published(name, max(each.peak for each in known)),
                "reporting": len(known),
            }
    return found


def _uses(heats: Mapping[str, heat.Heat]) -> dict[str, shapes.NodeUse]:
    return {
        name: {
            "used": total(name, each.used),
            "physical": total(name, each.physical),
            "share": round(each.share, 3),
            "reporting": each.reporting,
            "silent": each.silent,
        }
        for name, each in heats.items()
    }


def total(name: str, stored: int) -> int | float:
    """A total past 64 bits is given as a float, which JSON can carry."""
    amount = published(name, stored)
    return float(amount) if amount >= 1 << 63 else amount
