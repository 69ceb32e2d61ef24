"""Finds out whose a token is. The tokens are read as of the last commit, so none is stale."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from hmac import compare_digest

from moorage.model import audience
from moorage.model.cluster_state import ClusterState
from moorage.model.principals import LESSER_PLACERS, OWNER, Principal, Token, digest_of
from moorage.search.selector import NodeSelector
from moorage.web import shapes
from moorage.web.backend import Backend

RECHECK_SECONDS = 1.0
"""How often a stream that has nothing to send looks whether its token still stands."""


class Keyring:
    def __init__(self, backend: Backend, owners_token: str) -> None:
        self._backend, self._owners = backend, digest_of(owners_token.encode())

    async def holder(self, digest: str) -> Principal | None:
        """None if the token is unknown, revoked or expired."""
        if compare_digest(digest, self._owners):
            return OWNER
        token = (await self._backend.tokens()).get(digest)
        return token.principal if token and token.stands_at(time.time()) else None

    async def events_for(
        self, digest: str, reader: Principal, pool: str, after: int | None
    ) -> AsyncGenerator[list[bytes]]:
        """What this reader may see of a pool's events, for as long as its token stands."""
        async with aclosing(self._backend.events(pool, after)) as source:
            coming = asyncio.ensure_future(anext(source, None))
            try:
                while True:
                    await asyncio.wait([coming], timeout=RECHECK_SECONDS)
                    if await self.holder(digest) != reader:
                        return
                    if not coming.done():
                        continue
                    if (events := coming.result()) is None:
                        return
                    coming = asyncio.ensure_future(anext(source, None))
                    yield events if reader.sees_all else audience.visible(reader, events)
            finally:
                coming.cancel()
                await asyncio.gather(coming, return_exceptions=True)


def by_digest(state: ClusterState) -> dict[str, Token]:
    return {token.digest: token for token in state.tables.tokens.values()}


def listed(selector: NodeSelector) -> shapes.Tokens:
    tokens = sorted(selector.state.tables.tokens.items())
    items: list[shapes.Token] = [
        {
            **shown(each.principal),
            "created": each.created,
            "expires": each.expires,
            "team": each.team,
        }
        for _, each in tokens
    ]
    issued = int(selector.state.tables.counters.get(LESSER_PLACERS, 0))
    ended = max(issued - sum(each.principal.is_lesser_placer for _, each in tokens), 0)
    return {"seq": selector.state.seq, "items": items, "next": None, "ended": ended}


def shown(by: Principal) -> shapes.Principal:
    return {"id": by.name, "role": by.role, "tenant": by.tenant, "node": by.node, "pool": by.pool}
