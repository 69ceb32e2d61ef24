"""The commands that make and revoke tokens."""

from __future__ import annotations

from moorage.model import commands
from moorage.model.cluster_state import ClusterState
from moorage.model.principals import LESSER_PLACERS, NOBODY, OWNER, Principal, Token
from moorage.model.teams import is_team_id, new_team_id
from moorage.placement.rejection import Rejection
from moorage_schemas import limits


def create(state: ClusterState, name: str, body: commands.CreateToken) -> None:
    table, before = state.tables.tokens, state.tables.tokens.get(name)
    principal = Principal(name, body.role, body.tenant, body.node, body.for_pool)
    asked = principal, body.digest, body.topics
    if before and (before.principal, before.digest, bool(before.team)) == asked:
        return _accept(state, before)
    if name in (OWNER.name, NOBODY.name):
        raise Rejection("conflict", f"the name {name!r} is the server's own; choose another")
    if body.topics and is_team_id(name):  # `token acls` would open other topics than its own
        raise Rejection("refused", f"the name {name!r} looks like a team's id; choose another")
    if before and before.stands_at(state.clock):
        raise Rejection("conflict", f"the name {name!r} is in use; revoke it, or choose another")
    if any(token.digest == body.digest for token in table.values()):
        raise Rejection("conflict", "another token has that secret")
    if len(table) >= limits.MAX_TOKENS and not before:
        raise Rejection("refused", f"there are {len(table):,} tokens already")
    teams = (each for each in table.values() if each.team and each.stands_at(state.clock))
    if body.topics and sum(1 for _ in teams) >= limits.MAX_TEAMS:
        raise Rejection("refused", f"{limits.MAX_TEAMS} tokens have topics already")
    expires = None if body.expires_in is None else state.clock + body.expires_in
    team = new_team_id(principal, body.digest, state.clock) if body.topics else None
    _accept(state, token := Token(principal, body.digest, state.clock, expires, team))
    if principal.is_lesser_placer:
        counters = state.tables.counters
        state.put(counters, LESSER_PLACERS, counters.get(LESSER_PLACERS, 0) + 1)
    return state.put(table, name, token)


def _accept(state: ClusterState, token: Token) -> None:
    state.emit("accepted", id=token.principal.name, **({"team": token.team} if token.team else {}))


def revoke(state: ClusterState, name: str) -> None:
    if name not in state.tables.tokens:
        raise Rejection("unknown", f"there is no token {name!r}")
    state.emit("accepted", id=name)
    state.put(state.tables.tokens, name, None)
