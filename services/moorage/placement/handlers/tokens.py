"""The commands that make and revoke tokens."""

from __future__ import annotations

from moorage.model import commands
from moorage.model.cluster_state import ClusterState
from moorage.model.principals import NOBODY, OWNER, Principal, Token
from moorage.placement.rejection import Rejection
from moorage_schemas import limits


def create(state: ClusterState, name: str, body: commands.CreateToken) -> None:
    table, before = state.tables.tokens, state.tables.tokens.get(name)
    principal = Principal(name, body.role, body.tenant, body.node, body.for_pool)
    if before and (before.principal, before.digest) == (principal, body.digest):
        return state.emit("accepted", id=name)
    is_live = before and (before.expires is None or before.expires > state.clock)
    if is_live or name in (OWNER.name, NOBODY.name):
        raise Rejection("conflict", f"the name {name!r} is in use; revoke it, or choose another")
    if any(token.digest == body.digest for token in table.values()):
        raise Rejection("conflict", "another token has that secret")
    if len(table) >= limits.MAX_TOKENS and not before:
        raise Rejection("refused", f"there are {len(table):,} tokens already")
    expires = None if body.expires_in is None else state.clock + body.expires_in
    state.emit("accepted", id=name)
    return state.put(table, name, Token(principal, body.digest, state.clock, expires))


def revoke(state: ClusterState, name: str) -> None:
    if name not in state.tables.tokens:
        raise Rejection("unknown", f"there is no token {name!r}")
    state.emit("accepted", id=name)
    state.put(state.tables.tokens, name, None)
