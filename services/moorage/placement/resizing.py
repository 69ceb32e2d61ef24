"""`resize`: every member takes its new size at once, in place or after a plan of moves."""

from __future__ import annotations

from typing import TYPE_CHECKING

import orjson

from moorage.model import checker, shares
from moorage.model.requests import Request, Spec
from moorage.model.wire import Json
from moorage.placement import explain
from moorage.placement.rejection import Rejection

if TYPE_CHECKING:
    from moorage.placement.desk import Desk

SEARCHES_FOR_ONE_RESIZE = 3


def resize(desk: Desk, request_id: str, body: str, meta: str | None) -> None:
    terms, request = orjson.loads(body), desk.request(request_id)
    spec = resized(desk, request, terms["resources"])
    if over := shares.over_quota_to_resize(desk.books, request, spec):
        raise Rejection("no_room", f"to grow, it {over}")
    if lack := checker.lack_to_resize(request, spec):
        if not terms.get("wait", True) or not explain.could_grow(desk.finder, request, spec):
            raise Rejection("no_room", lack)
        count, detail = len(request.members), f"{lack}; moves are being sought"
        desk.say("pending", id=request_id, count=count, reason="fragmentation", detail=detail)
        withdraw(desk, request_id)
        _seek(desk, request_id, {"resources": terms["resources"], "tries": 0})
        return
    if request.members:
        desk.respec(request, spec, request.meta, "resized")
    else:
        desk.say("accepted", id=request_id)
        desk.respec(request, spec, request.meta, None)
    withdraw(desk, request_id)


def resized(desk: Desk, request: Request, resources: dict[str, int]) -> Spec:
    return desk.books.spec(request.spec.resized(resources))


def withdraw(desk: Desk, request_id: str) -> None:
    if request_id in desk.books.records["resizes"]:
        desk.books.apply(("put", "resizes", request_id, None))
        desk.plans.cancel("resize", request_id)


def conclude(desk: Desk, request_id: str, search_again: bool) -> None:
    """A plan has ended, or none was found."""
    books = desk.books
    if (wanted := books.records["resizes"].get(request_id)) is None:
        return None
    if (request := books.requests.get(request_id)) is None:
        return books.apply(("put", "resizes", request_id, None))
    spec = resized(desk, request, wanted["resources"])
    lack = shares.over_quota_to_resize(books, request, spec) or checker.lack_to_resize(
        request, spec
    )
    if lack and search_again and wanted["tries"] < SEARCHES_FOR_ONE_RESIZE:
        return _seek(desk, request_id, wanted)
    books.apply(("put", "resizes", request_id, None))
    if lack:
        detail = f"{lack}, and no moves were found that make the room; its size stays as it was"
        return desk.say("rejected", id=request_id, reason="no_room", detail=detail)
    return desk.respec(request, spec, request.meta, "resized")


def _seek(desk: Desk, request_id: str, wanted: Json) -> None:
    desk.books.apply(("put", "resizes", request_id, wanted | {"tries": wanted["tries"] + 1}))
    desk.searches.ask("resize", request_id, resources=wanted["resources"])
