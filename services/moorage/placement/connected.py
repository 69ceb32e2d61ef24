"""What a pool that mirrors another system's cluster refuses, because nobody would carry it out."""

from __future__ import annotations

from moorage.model import commands as c
from moorage.model.cluster_state import ClusterState
from moorage.model.plain_json import Json
from moorage.model.settings import CONNECTOR_HEARD, CONNECTOR_TIMEOUT_SECONDS
from moorage.placement.rejection import Rejection
from moorage.scheduling.obstacles import some_of


def require_possible(state: ClusterState, connector: Json, body: c.Body) -> None:
    match body:
        case c.Place() | c.PlaceSpec() | c.Start() | c.Scale() | c.Resize():
            cause = "starts and resizes nothing; do that there, and the pool follows"
        case c.Adopt() if "source" not in body.fields:
            cause = "books what runs there, and nothing else"
        case c.Release() | c.Stop():
            cause = "stops and deletes nothing; do that there, and the pool follows"
        case c.Drain(evict=True):
            cause = "stops nothing; drain without evicting"
        case c.NodeDown() | c.Heartbeat():
            cause = "leaves running, fencing and recovering its nodes to that cluster"
        case c.Move() | c.Drain(dry_run=False) | c.Rebalance(dry_run=False):
            silence = state.clock - state.tables.counters.get(CONNECTOR_HEARD, state.clock)
            if not connector["acts"]:
                cause = "only watches; ask for a dry run, or connect with --act"
            elif silence > CONNECTOR_TIMEOUT_SECONDS:
                cause = f"has not read it for {silence // 60:,.0f} minutes; see that it runs"
            else:
                return
        case _:
            return
    raise _refused(connector, cause)


def configure(state: ClusterState, named: Json) -> Json:
    """Returns the settings to write. A connector repeats its own to show that it is in step, which
    changes none."""
    follow = _settings_that_follow(state, named)
    if "connector" in follow:
        heard = state.clock if follow["connector"] else None
        state.put(state.tables.counters, CONNECTOR_HEARD, heard)
    same = {name for name, value in follow.items() if getattr(state.settings, name) == value}
    return {name: value for name, value in (named | follow).items() if name not in same}


def _settings_that_follow(state: ClusterState, named: Json) -> Json:
    """A pool that is only watched is paused, so that it starts no move that nobody would make."""
    before = state.settings.connector
    after = named.get("connector", before)
    after = {"acts": False, "since": 0} | after if after and after["cluster"] else None
    if after and not before:
        _require_nothing_of_its_own(state)
    follow: Json = {"connector": after} if "connector" in named else {}
    if after and not after["acts"]:
        if named.get("paused") is False:
            raise _refused(after, "only watches; connect with --act")
        return follow | {"paused": True}
    if before and not before["acts"]:
        return follow | {"paused": named.get("paused", False)}
    return follow


def _require_nothing_of_its_own(state: ClusterState) -> None:
    own = [each.id for each in state.requests.values() if not each.was_adopted or each.unplaced()]
    if own or state.tables.agents:
        what = "work that it places" if own else "agents"
        names = some_of(sorted(own or state.tables.agents))
        raise Rejection("refused", f"the pool has {what} ({names}); connect another pool")


def _refused(connector: Json, cause: str) -> Rejection:
    mirrors = f"the pool mirrors {connector['cluster']}"
    return Rejection("refused", f"{mirrors}, and its connector {cause}")
