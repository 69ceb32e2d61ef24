"""Sends a backend's events as server-sent events."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Literal

import orjson
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from moorage.web.backend import Down, Gone

HEARTBEAT_SECONDS = 5.0
FIRST_ANSWER_SECONDS = 8.0
"""How long the headers wait for a backend that may yet say Gone or Down."""


class EventStream(Response):
    """Ends when `closing` is set, or on Gone or Down: the next connection is then told which."""

    media_type = "text/event-stream"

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
                response = StreamingResponse(self._frames(closed), 200, headers, self.media_type)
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
                    yield b"".join(map(_frame, events)) or b":\n\n"
                else:
                    yield b":\n\n"
                await asyncio.wait(
                    (self._coming, closed),
                    timeout=HEARTBEAT_SECONDS,
                    return_when=asyncio.FIRST_COMPLETED,
                )


def _frame(event: bytes) -> bytes:
    return b"id: %d\ndata: %b\n\n" % (orjson.loads(event)["seq"], event)
