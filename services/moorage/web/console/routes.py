"""The console's routes."""

import asyncio
import time
from typing import Annotated, Literal

import orjson
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from moorage.history.trends import SPANS, SpanName
from moorage.model.plain_json import Json
from moorage.web import openapi, restricted, turns, views
from moorage.web.bodies import read_records
from moorage.web.console import attention, previews, search, shapes, tables, trends
from moorage.web.parameters import MAX_SEQ, By, Label, Limit, Name, name
from moorage.web.reader import Reader, as_json
from moorage.web.shapes import NodeState, Tenant
from moorage_schemas.fields import DEFAULT_POOL
from moorage_schemas.limits import MAX_NAME_CHARACTERS

Offset = Annotated[int, Query(ge=0, le=MAX_SEQ, description="How many rows to pass over.")]
Resource = Annotated[str | None, name("What the sort is of.")]
Kinds = Annotated[
    list[shapes.ConcernKind] | None, Query(description="Only this kind. It may be repeated.")
]
About = Annotated[str | None, name("A request to follow too, such as that of a fix.")]


async def _window(
    order: Literal["ascending", "descending"] = "ascending",
    offset: Offset = 0,
    limit: Limit = views.PAGE,
    q: Annotated[
        str, Query(max_length=MAX_NAME_CHARACTERS, description="Only rows that hold this text.")
    ] = "",
) -> tables.Window:
    return tables.Window(order == "descending", offset, limit, q.strip())


Window = Annotated[tables.Window, Depends(_window)]


def router(reader: Reader) -> APIRouter:
    routes = APIRouter()
    for part in _tables, _overview, _plans:
        routes.include_router(part(reader))
    return routes


def _tables(reader: Reader) -> APIRouter:
    routes, show = APIRouter(), reader.show

    @routes.get("/tables/nodes", response_model=shapes.NodeTable)
    async def node_table(
        by: By,
        window: Window,
        pool: Name = DEFAULT_POOL,
        sort: tables.NodeSort = "id",
        resource: Resource = None,
        state: NodeState | None = None,
        label: Label = None,
    ) -> Response:
        """Nodes, sorted. `booked` and `used` are of `resource`, or else of each one's fullest."""
        return await show(by, pool, tables.nodes, window, sort, resource, state, label)

    @routes.get("/tables/requests", response_model=shapes.Table[shapes.RequestRow])
    async def request_table(
        by: By,
        window: Window,
        pool: Name = DEFAULT_POOL,
        sort: tables.RequestSort = "id",
        resource: Resource = None,
        state: Literal["waiting", "running", "stopped"] | None = None,
        tag: str | None = None,
        tenant: str | None = None,
    ) -> Response:
        """Requests, sorted, with their nodes. By `urgency`, the first in the queue is highest."""
        return await show(by, pool, tables.requests, window, sort, resource, state, tag, tenant)

    @routes.get("/tables/tenants", response_model=shapes.Table[Tenant])
    async def tenant_table(
        by: By, window: Window, pool: Name = DEFAULT_POOL, sort: tables.TenantSort = "id"
    ) -> Response:
        """Tenants and their shares, sorted."""
        return await show(by, pool, tables.tenants, window, sort)

    @routes.get("/destinations", response_model=shapes.Table[shapes.Destination])
    async def destinations(
        by: By, id: Name, index: int = 0, pool: Name = DEFAULT_POOL, limit: Limit = views.PAGE
    ) -> Response:
        """The nodes that a running member could move to, the emptiest first."""
        try:
            return await show(by, pool, tables.destinations, id, index, limit)
        except KeyError:
            raise HTTPException(404, f"Member {index} of {id!r} is not running.") from None

    return routes


def _overview(reader: Reader) -> APIRouter:
    routes, backend = APIRouter(), reader.backend

    @routes.get("/pulse")
    async def pulse(by: By, pool: Name = DEFAULT_POOL) -> shapes.Pulse:
        """The pool's last `seq`, which says cheaply whether to read again."""
        restricted.require_pool(by, pool)
        return {"seq": await backend.seq(pool), "now": time.time()}

    @routes.get("/search", response_model=shapes.Found)
    async def find(
        by: By,
        q: Annotated[str, name("Any part of a name, in any case.")],
        pool: Name = DEFAULT_POOL,
        limit: Limit = 10,
    ) -> Response:
        """The requests, nodes, tags, tenants and labels that match, the best of each kind."""
        return await reader.show(by, pool, search.search, q, limit)

    @routes.get("/attention", response_model=shapes.Attention)
    async def needs_attention(
        by: By,
        pool: Name = DEFAULT_POOL,
        kind: Kinds = None,
        offset: Offset = 0,
        limit: Limit = 5,
        node: Annotated[str | None, name("Only the cases about this node.")] = None,
        id: Annotated[str | None, name("Only the cases about this request.")] = None,
    ) -> Response:
        """What needs a person's attention, with up to `limit` cases of each kind."""
        asked = kind or (), offset, limit, node, id
        return await reader.show(by, pool, attention.attention, time.time(), *asked)

    @routes.get("/trends", response_model=shapes.Trends)
    async def pool_trends(
        by: By,
        pool: Name = DEFAULT_POOL,
        span: SpanName = "day",
        tenant: Annotated[str | None, name("Only its work. For a member, its own.")] = None,
    ) -> Response:
        """What was booked and used, and how much waited and moved, step by step."""
        restricted.require_pool(by, pool)
        tenant = restricted.tenant_for(by, tenant)
        async with reader.turns.turn(by, turns.READ):
            seq, now = await backend.view(
                pool, lambda each: trends.present(each, time.time(), tenant)
            )
            stored = await backend.trends(pool, span)
            found = await asyncio.to_thread(trends.over, SPANS[span], stored, seq, now, tenant)
        return as_json(orjson.dumps(found))

    return routes


def _plans(reader: Reader) -> APIRouter:
    routes, commands = APIRouter(), openapi.body(openapi.one_or_many("Command"))

    async def rehearse(by: By, pool: str, records: list[bytes], about: str | None) -> Response:
        fields: list[Json] = [*map(orjson.loads, records)]
        return await reader.rehearse(
            by, pool, previews.preview, by, fields, [about] if about else []
        )

    @routes.post("/preview", openapi_extra=commands, response_model=shapes.Preview)
    async def preview(
        request: Request, by: By, pool: Name = DEFAULT_POOL, id: About = None
    ) -> Response:
        """What these commands would start, stop and move. Nothing is changed."""
        records, _ = await read_records(request, pool)
        return await rehearse(by, pool, records, id)

    @routes.post(
        "/apply",
        openapi_extra=commands,
        responses={200: openapi.content({"type": "array", "items": openapi.message("Event")})},
    )
    async def apply(
        request: Request,
        by: By,
        plan: Annotated[str, name("That of the preview.")],
        pool: Name = DEFAULT_POOL,
        id: About = None,
    ) -> Response:
        """Send a preview's `commands`. 409 if they would no longer do what it showed."""
        records, _ = await read_records(request, pool)
        fresh = orjson.loads((await rehearse(by, pool, records, id)).body)
        if fresh["plan"] != plan:
            raise HTTPException(409, "The pool has changed, and this plan is out of date.")
        if fresh["rejected"]:
            raise HTTPException(409, f"This plan is refused: {fresh['rejected']['detail']}.")
        async with reader.turns.turn(by, len(records)):
            answers = await reader.backend.submit(records, by) if records else []
        return as_json(b"[%b]" % b",".join(answers))

    return routes
