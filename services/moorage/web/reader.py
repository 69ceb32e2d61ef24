"""Runs a view as a caller may see it, in that caller's turn."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson
from fastapi import HTTPException, Response

from moorage.adapters.ports import aside
from moorage.model.principals import Principal
from moorage.model.rows import take_state
from moorage.search.selector import NodeSelector
from moorage.web import failover, restricted, top, turns, views
from moorage.web.backend import Backend
from moorage.web.console.previews import preview
from moorage.web.restricted import View
from moorage.web.why import NeedsSolver

_COSTLY = views.why, views.try_place, failover.maintenance, preview, top.oversized


def as_json(text: bytes, cpu_seconds: float | None = None) -> Response:
    """By what a read has cost, the console decides how soon to read again."""
    timing = {} if cpu_seconds is None else {"server-timing": f"cpu;dur={1000 * cpu_seconds:.2f}"}
    return Response(text, media_type="application/json", headers=timing)


class Reader:
    def __init__(self, backend: Backend) -> None:
        self.backend, self.turns = backend, turns.Turns()
        self._solving = asyncio.Lock()

    async def show(
        self, by: Principal, pool: str, view: View, *subject: object, **query: object
    ) -> Response:
        own = restricted.as_seen_by(by, pool, view)
        async with self.turns.turn(by, turns.REHEARSAL if view in _COSTLY else turns.READ):
            return await self.backend.view(pool, _written(own, *subject, **query))

    async def show_one(
        self, by: Principal, pool: str, view: View, noun: str, name: str
    ) -> Response:
        try:
            return await self.show(by, pool, view, name)
        except KeyError:
            raise HTTPException(404, f"The pool {pool!r} has no {noun} {name!r}.") from None

    async def rehearse(self, by: Principal, pool: str, view: View, *subject: object) -> Response:
        """The solver can take seconds, so where it is needed it gets a copy and a thread."""
        try:
            with suppress(NeedsSolver):
                return await self.show(by, pool, view, *subject, solves=False)
            read = _written(restricted.as_seen_by(by, pool, view), *subject)
            async with self._solving:
                rows = await self.backend.rows(pool)
                return await aside(lambda: read(NodeSelector(take_state(pool, rows))))
        except ValueError as error:
            raise HTTPException(422, str(error)) from None


def _written(view: View, *subject: Any, **query: Any) -> Callable[[NodeSelector], Response]:
    """An answer is written out within its view, since it shares its parts with the state."""

    def read(selector: NodeSelector) -> Response:
        began = time.thread_time()
        text = orjson.dumps(view(selector, *subject, **query))
        return as_json(text, time.thread_time() - began)

    return read
