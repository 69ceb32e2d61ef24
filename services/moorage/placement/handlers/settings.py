"""The commands about a pool as a whole: its settings, its tenants and its end."""

from __future__ import annotations

from difflib import get_close_matches

from msgspec.structs import replace

from moorage.model import commands, shares
from moorage.model.cluster_state import ClusterState
from moorage.model.plugins import load_plugin, plugin_names
from moorage.placement import connected
from moorage.placement.rejection import Rejection
from moorage.placement.sharing import known_plugins
from moorage.search.choosers import BUILT_IN
from moorage.search.choosers import GROUP as POLICIES
from moorage_schemas import limits

NUMBERINGS = {"asks", "batches"}
"""They outlive their pool, or a late answer would pass for that of a new search."""


def configure(state: ClusterState, body: commands.Configure) -> None:
    settings = body.fields
    for plugin in settings.get("sharing", {}).values():
        if plugin not in (known := known_plugins()):
            raise Rejection("unknown", f"no sharing plug-in {plugin!r} (known: {', '.join(known)})")
    if (policy := settings.get("policy")) and policy not in BUILT_IN:
        _require_policy(policy)
    if "headroom" in settings and not settings["headroom"].get("failures", 1):
        settings["headroom"] = None
    scope = (settings.get("headroom") or {}).get("scope")
    if scope and state.nodes and not any(scope in node.domains for node in state.nodes.values()):
        raise Rejection("unknown", f"no node has the label {scope!r}")
    settings = connected.configure(state, settings)
    state.emit("accepted")
    for name, value in settings.items():
        state.put(state.tables.settings, name, value)


def set_tenant(state: ClusterState, name: str, body: commands.Tenant) -> None:
    table, terms = state.tables.tenants, replace(shares.terms_of(state, name), **body.fields)
    is_usual = terms == shares.USUAL_TERMS
    if not is_usual and name not in table and len(table) >= limits.MAX_TENANTS:
        raise Rejection("refused", f"{len(table):,} tenants already have terms")
    if terms.parent and (objection := state.tenants.objection(name, terms.parent)):
        raise Rejection("refused", objection)
    state.emit("accepted", id=name)
    state.put(table, name, None if is_usual else terms)


def remove_pool(state: ClusterState) -> None:
    """Delete every row. The pool's own counters stay, so that no `seq` is used twice."""
    tables = state.tables
    counts = [
        (len(state.nodes), "node", "nodes"),
        (len(state.requests), "request", "requests"),
        (len(tables.plan_requests), "open search", "open searches"),
        (len(tables.uploads) + len(tables.batches), "open batch", "open batches"),
    ]
    if left := [f"{count:,} {many if count > 1 else one}" for count, one, many in counts if count]:
        raise Rejection("refused", f"the pool is not empty: it has {' and '.join(left)}")
    state.emit("accepted")
    for table in tables.by_name.values():
        for key in sorted(table.keys() - NUMBERINGS if table is tables.counters else table):
            state.put(table, key, None)


def _require_policy(name: str) -> None:
    known = [*BUILT_IN, *plugin_names(POLICIES)]
    if name not in known:
        nearest = get_close_matches(name.lower(), known, n=1)
        hint = f'; did you mean "{nearest[0]}"?' if nearest else f" (known: {', '.join(known)})"
        raise Rejection("invalid", f"policy {name!r} is unknown{hint}")
    try:
        load_plugin(POLICIES, name)
    except ValueError as error:
        raise Rejection("refused", str(error)) from None
