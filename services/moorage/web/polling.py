"""Events a page at a time, for clients that cannot read a stream. Most generated ones cannot."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, HTTPException, Query, Request, Response
from typing_extensions import TypedDict

from moorage.model import audience
from moorage.web import restricted
from moorage.web.backend import Backend
from moorage.web.streaming import FIRST_ANSWER_SECONDS
from moorage.web.tokens import Keyring
from moorage_schemas.fields import DEFAULT_POOL
from moorage_schemas.limits import MAX_NAME_CHARACTERS

MAX_WAIT_SECONDS = 60


class EventPage(TypedDict):
    """Events in order. Pass `next` as `after` to get those that follow."""

    items: list[dict[str, Any]]
    next: int


def router(backend: Backend, keyring: Keyring, closing: asyncio.Event) -> APIRouter:
    routes = APIRouter()

    @routes.get("/events/page", response_model=EventPage)
    async def event_page(
        request: Request,
        pool: Annotated[str, Query(min_length=1, max_length=MAX_NAME_CHARACTERS)] = DEFAULT_POOL,
        after: Annotated[
            int, Query(ge=0, le=2**53, description="A `seq`, such as the `next` of the last page.")
        ] = 0,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
        wait: Annotated[
            float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for an event.")
        ] = 3,
    ) -> Response:
        """The events after that `seq`, as soon as there are any. 410 if they are no longer kept."""
        by = request.state.by
        restricted.require_pool(by, pool)
        events = (await _first_batch(backend.events(pool, after), wait, closing))[:limit]
        if await keyring.holder(request.state.digest) != by:
            detail = "That token has expired or has been revoked."
            raise HTTPException(401, detail, {"www-authenticate": "Bearer"})
        # It also passes what this reader may not see, so that a quiet tenant never falls behind.
        reached = orjson.loads(events[-1])["seq"] if events else after
        seen = events if by.sees_all else audience.visible(by, events)
        page = b'{"items":[%b],"next":%d}' % (b",".join(seen), reached)
        return Response(page, media_type="application/json")

    return routes


async def _first_batch(
    source: AsyncGenerator[list[bytes]], seconds: float, closing: asyncio.Event
) -> list[bytes]:
    """The wait begins once the backend has answered, so that a slow start hides no event."""

    async def read() -> list[bytes]:
        with suppress(TimeoutError):
            async with aclosing(source), asyncio.timeout(FIRST_ANSWER_SECONDS) as limit:
                if first := await anext(source, None):
                    return first
                limit.reschedule(asyncio.get_running_loop().time() + seconds)
                async for events in source:
                    if events:
                        return events
        return []

    reading, closed = asyncio.ensure_future(read()), asyncio.ensure_future(closing.wait())
    try:
        await asyncio.wait((reading, closed), return_when=asyncio.FIRST_COMPLETED)
        return reading.result() if reading.done() else []
    finally:
        reading.cancel()
        closed.cancel()
        await asyncio.gather(reading, closed, return_exceptions=True)
