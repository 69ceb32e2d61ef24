"""Sends a backend's events as server-sent events."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Literal

import orjson
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from moorage.web.backend import Down, Gone

HEARTBEAT_SECONDS = 5.0
FIRST_ANSWER_SECONDS = 8.0
"""How long the headers wait for a backend that may yet say Gone or Down."""


class EventStream(Response):
    """Ends when `closing` is set, or on Gone or Down: the next connection is then told which.

    A route that yields would send its status before the backend could say Gone, and would keep
    the stream alive only every 15 seconds. So FastAPI writes the events, and this paces them.
    """

    media_type = EventSourceResponse.media_type

    def __init__(
        self, events: AsyncGenerator[list[bytes]], closing: asyncio.Event, status_code: int = 200
    ) -> None:
        super().__init__(status_code=status_code)
        self._events, self._closing = events, closing

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._events):
            self._coming = asyncio.ensure_future(anext(self._events, None))
            closed = asyncio.ensure_future(self._closing.wait())
            try:
                await asyncio.wait([self._coming], timeout=FIRST_ANSWER_SECONDS)
                if self._coming.done():
                    self._coming.result()  # while an error can still be a status
                headers = {"x-accel-buffering": "no"}
                response = EventSourceResponse(self._frames(closed), headers=headers)
                await response(scope, receive, send)
            finally:
                closed.cancel()
                self._coming.cancel()
                await asyncio.gather(self._coming, return_exceptions=True)

    async def _frames(self, closed: asyncio.Future[Literal[True]]) -> AsyncGenerator[bytes]:
        with suppress(Gone, Down):
            while not closed.done():
                if self._coming.done():
                    if (events := self._coming.result()) is None:
                        return
                    self._coming = asyncio.ensure_future(anext(self._events, None))
                    yield b"".join(map(_frame, events)) or KEEPALIVE_COMMENT
                else:
                    yield KEEPALIVE_COMMENT
                await asyncio.wait(
                    (self._coming, closed),
                    timeout=HEARTBEAT_SECONDS,
                    return_when=asyncio.FIRST_COMPLETED,
                )


def _frame(event: bytes) -> bytes:
    return format_sse_event(data_str=event.decode(), id=str(orjson.loads(event)["seq"]))
