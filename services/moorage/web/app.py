"""The HTTP API's routes, over any backend."""

import asyncio
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, FastAPI, Header, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from moorage import observe
from moorage.history import search
from moorage.model.right_sizing import USUAL_DAYS
from moorage.placement.authorisation import RULES
from moorage.request.intake import read_command
from moorage.web import failover, openapi, polling, restricted, shapes, tokens, top, turns, views
from moorage.web.backend import Backend, Down, Gone
from moorage.web.bodies import read_records
from moorage.web.console import routes as console
from moorage.web.guard import Guard
from moorage.web.parameters import MAX_SEQ, NEXT, After, By, Label, Limit, Name, UsualPool, name
from moorage.web.reader import Reader, as_json
from moorage.web.reference import page as reference
from moorage.web.restricted import Forbidden
from moorage.web.streaming import EventStream
from moorage_schemas.commands import COMMANDS
from moorage_schemas.commands.tokens import ACCESS_POOL
from moorage_schemas.fields import DEFAULT_POOL
from moorage_schemas.limits import MAX_NODES_DOWN

STATIC = Path(__file__).with_name("static")


class _Maintained(BaseModel):
    nodes: list[str] = Field(max_length=MAX_NODES_DOWN)
    at_once: int | None = Field(default=None, ge=1)
    waves: int = Field(default=1, ge=1, le=100)


def create_app(backend: Backend, token: str) -> FastAPI:
    """Setting `app.state.closing` ends the event streams."""
    app = FastAPI(
        title="Moorage",
        version=version("moorage"),
        docs_url=None,  # both pages load their scripts from other sites
        redoc_url=None,
        redirect_slashes=False,
        responses=openapi.PROBLEMS,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.closing = asyncio.Event()
    keyring, reader = tokens.Keyring(backend, token), Reader(backend)
    app.add_middleware(Guard, keyring=keyring, turns=reader.turns)
    for error in Down, Gone, Forbidden, RequestValidationError:
        app.add_exception_handler(error, _explain)
    app.include_router(_commands(reader, keyring, app.state.closing), prefix="/v1")
    app.include_router(polling.router(backend, keyring, app.state.closing), prefix="/v1")
    app.include_router(_state(reader), prefix="/v1")
    app.include_router(console.router(reader), prefix="/v1")
    app.include_router(_access(reader), prefix="/v1")
    app.include_router(_health(backend))
    app.mount("/static", StaticFiles(directory=STATIC))
    app.add_route("/", lambda _: FileResponse(STATIC / "index.html"), include_in_schema=False)
    reference.add_to(app)
    routes_alone = app.openapi
    app.openapi = cache(lambda: openapi.add_messages(routes_alone()))  # type: ignore[method-assign]
    return app


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        detail = f"The parameter {fault['loc'][-1]} is not right: {fault['msg'].lower()}."
        return JSONResponse({"detail": detail}, 422)
    if isinstance(error, Forbidden):
        return JSONResponse({"detail": str(error)}, 403)
    if isinstance(error, Gone):
        detail = str(error) or "Those events are no longer kept; start again from /v1/snapshot."
        return JSONResponse({"detail": detail}, 410)
    return JSONResponse({"detail": str(error)}, 503, {"retry-after": "1"})


def _commands(reader: Reader, keyring: tokens.Keyring, closing: asyncio.Event) -> APIRouter:
    router = APIRouter()

    @router.post(
        "/commands",
        openapi_extra=openapi.body(openapi.one_or_many("Command")),
        responses={200: openapi.content(openapi.one_or_many("Event"))},
    )
    async def submit(request: Request, by: By, pool: UsualPool = None) -> Response:
        """Send a command, or an array of them in order. Each is answered once it is durable."""
        records, is_array = await read_records(request, pool)
        async with reader.turns.turn(by, len(records)):
            answers = await reader.backend.submit(records, by) if records else []
        return as_json(b"[%b]" % b",".join(answers) if is_array else answers[0])

    @router.post("/try", openapi_extra=openapi.body(openapi.PLACE), response_model=shapes.Trial)
    async def try_place(request: Request, by: By, pool: UsualPool = None) -> Response:
        """What a `place` would do, with its moves and evictions. Nothing is changed."""
        records, is_array = await read_records(request, pool)
        if is_array:
            raise HTTPException(422, "Try one command at a time, not an array.")
        command = read_command(records[0], ())
        return await reader.rehearse(by, command.pool, views.try_place, command)

    @router.post("/maintenance", response_model=shapes.Maintenance)
    async def maintenance(asked: _Maintained, by: By, pool: Name = DEFAULT_POOL) -> Response:
        """In which waves these nodes could be drained. Nothing is changed."""
        nodes = [*dict.fromkeys(asked.nodes)]
        try:
            return await reader.show(
                by, pool, failover.maintenance, nodes, asked.at_once, asked.waves
            )
        except KeyError as error:
            raise HTTPException(404, f"The pool {pool!r} has no node {error}.") from None

    @router.get("/events", response_class=EventStream)
    async def events(
        request: Request,
        by: By,
        pool: Name = DEFAULT_POOL,
        after: Annotated[int | None, Query(ge=0, le=MAX_SEQ)] = None,
        last_event_id: Annotated[int | None, Header(ge=0, le=MAX_SEQ)] = None,
    ) -> Response:
        """The events after that `seq`, or from now on. 410 if they are no longer kept."""
        # A browser that reconnects repeats its first URL, so the header is the later word.
        seq = after if last_event_id is None else last_event_id
        restricted.require_pool(by, pool)
        return EventStream(keyring.events_for(request.state.digest, by, pool, seq), closing)

    return router


def _state(reader: Reader) -> APIRouter:
    router, backend, show, show_one = APIRouter(), reader.backend, reader.show, reader.show_one

    @router.get("/pools")
    async def pools(by: By) -> dict[Literal["pools"], list[str]]:
        """Every pool that holds anything, and that the caller may use."""
        names = (each for each in await backend.pools() if each != ACCESS_POOL)
        return {"pools": [*filter(by.may_use, names)]}

    @router.get("/status", response_model=shapes.Status)
    async def status(by: By, pool: Name = DEFAULT_POOL) -> Response:
        """A pool's totals and settings."""
        return await show(by, pool, views.status)

    @router.get("/nodes", response_model=shapes.Page[shapes.NodeSummary])
    async def nodes(
        by: By,
        pool: Name = DEFAULT_POOL,
        after: After = None,
        limit: Limit = views.PAGE,
        label: Label = None,
        drift: Annotated[
            bool, Query(description="Only those that differ from the records.")
        ] = False,
    ) -> Response:
        """Nodes, by id."""
        return await show(by, pool, views.nodes, after=after, limit=limit, label=label, drift=drift)

    @router.get("/node", response_model=shapes.NodeDetail)
    async def node(by: By, id: Name, pool: Name = DEFAULT_POOL) -> Response:
        """A node, with its devices and its work."""
        return await show_one(by, pool, views.node, "node", id)

    @router.get("/requests", response_model=shapes.Page[shapes.RequestSummary])
    async def requests(
        by: By,
        pool: Name = DEFAULT_POOL,
        after: After = None,
        limit: Limit = views.PAGE,
        state: Literal["waiting", "running", "stopped"] | None = None,
        tag: str | None = None,
        tenant: str | None = None,
    ) -> Response:
        """Requests, by id."""
        only = {"state": state, "tag": tag, "tenant": tenant}
        return await show(by, pool, views.requests, after=after, limit=limit, **only)

    @router.get("/request", response_model=shapes.RequestDetail)
    async def request(by: By, id: Name, pool: Name = DEFAULT_POOL) -> Response:
        """A request, with its rules and its members."""
        return await show_one(by, pool, views.request, "request", id)

    @router.get("/why", response_model=shapes.Why)
    async def why(by: By, id: Name, pool: Name = DEFAULT_POOL) -> Response:
        """Why a request waits, and what would let it start."""
        return await show_one(by, pool, views.why, "request", id)

    @router.get("/tenants", response_model=shapes.Page[shapes.Tenant])
    async def tenants(
        by: By, pool: Name = DEFAULT_POOL, after: After = None, limit: Limit = views.PAGE
    ) -> Response:
        """Tenants and their shares, by id."""
        return await show(by, pool, views.tenants, after=after, limit=limit)

    @router.get("/moves", response_model=shapes.Page[shapes.Move])
    async def moves(
        by: By, pool: Name = DEFAULT_POOL, after: After = None, limit: Limit = views.PAGE
    ) -> Response:
        """The moves under way, oldest first."""
        return await show(by, pool, views.moves, after=after, limit=limit)

    @router.get("/map", response_model=shapes.NodeMap)
    async def node_map(
        caller: By,
        pool: Name = DEFAULT_POOL,
        by: str | None = None,
        resource: Annotated[str | None, name("What `fullness` is of. Else the fullest.")] = None,
    ) -> Response:
        """Every node's utilisation, fullness and state, grouped by a label."""
        return await show(caller, pool, views.node_map, by, resource)

    @router.get("/top", response_model=shapes.Top)
    async def hottest(
        caller: By,
        pool: Name = DEFAULT_POOL,
        by: Literal["cpu", "memory"] = "cpu",
        limit: Limit = top.ROWS,
        node: Annotated[str | None, name("Only this node and its members.")] = None,
        tenant: Annotated[str | None, name("Only this tenant's members.")] = None,
    ) -> Response:
        """The nodes and the members that are measured to use most."""
        try:
            return await show(caller, pool, top.top, by, limit=limit, node=node, tenant=tenant)
        except KeyError:
            raise HTTPException(404, f"The pool {pool!r} has no node {node!r}.") from None

    @router.get("/oversized", response_model=shapes.Oversized)
    async def oversized(
        by: By,
        pool: Name = DEFAULT_POOL,
        days: Annotated[
            float, Query(ge=0, le=366, description="For how long each must have been measured.")
        ] = USUAL_DAYS,
        limit: Limit = views.PAGE,
        tenant: Annotated[str | None, name("Only this tenant's requests.")] = None,
    ) -> Response:
        """Requests that are booked far above their use, each with the `resize` that would fit."""
        return await show(by, pool, top.oversized, days=days, limit=limit, tenant=tenant)

    @router.get("/history", response_model=shapes.History)
    async def history(
        by: By,
        pool: Name = DEFAULT_POOL,
        id: Annotated[str | None, name("Only events about this request.")] = None,
        node: Annotated[str | None, name("Only events about this node.")] = None,
        after: Annotated[int | None, Query(ge=0, le=MAX_SEQ, description=NEXT)] = None,
        limit: Limit = views.PAGE,
        order: Literal["oldest", "newest"] = "oldest",
    ) -> Response:
        """The events that changed a request, a node or the pool, also once it is gone."""
        restricted.require_pool(by, pool)
        query = search.Query(id, node, after, limit, order == "newest", None if by.sees_all else by)
        async with reader.turns.turn(by, turns.READ):
            return as_json(await backend.history(pool, query))

    @router.get("/snapshot", response_model=shapes.Snapshot)
    async def snapshot(by: By, pool: Name = DEFAULT_POOL) -> Response:
        """The whole pool at one `seq`. Follow the events after it to miss nothing."""
        return await show(by, pool, views.snapshot)

    return router


def _access(reader: Reader) -> APIRouter:
    router = APIRouter()

    @router.get("/whoami")
    async def whoami(by: By) -> shapes.Caller:
        """The name and the role of the caller's token, and the commands that the role may send."""
        kinds = (kind for kind in COMMANDS if by.role == "admin" or by.role in RULES[kind])
        return {**tokens.shown(by), "commands": sorted(kinds)}

    @router.get("/tokens", response_model=shapes.Tokens)
    async def list_tokens(by: By) -> Response:
        """Every token, without its secret. For admins."""
        return await reader.show(by, ACCESS_POOL, tokens.listed)

    return router


def _health(backend: Backend) -> APIRouter:
    router, survivals = APIRouter(), failover.Survivals(backend)

    @router.get("/healthz")
    async def healthz() -> dict[str, str]:
        """The process answers."""
        return {"status": "ok"}

    @router.get("/readyz")
    async def readyz() -> dict[str, str]:
        """It can take commands."""
        if not await backend.ready():
            raise Down("The services are not ready; see the server's log.")
        return {"status": "ready"}

    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics(by: By) -> Response:
        """For Prometheus."""
        if not by.sees_all or by.pool is not None:
            raise Forbidden("The metrics are of every pool and tenant; use a viewer's token.")
        await survivals.refresh()
        text = await asyncio.to_thread(observe.metrics_text)
        return Response(text, media_type=observe.CONTENT_TYPE)

    return router
