"""Room that is held for requests which have run out of patience."""

from __future__ import annotations

from moorage.model.books import Books
from moorage.model.requests import Request
from moorage.model.wire import Change


def holdings(books: Books, holder: Request, held: bool) -> list[Change]:
    """The changes that put a request's reservation in force, or out of it."""
    return [
        ("put", "holds", f"for{holder.order}/{node}", amounts if held else None)
        for node, amounts in books.records["reserved"][holder.id].items()
    ]


def liftings(books: Books, request: Request, held: bool = False) -> list[Change]:
    """The same for all that a request may use: its own, and those of lower priority."""
    holders = map(books.requests.__getitem__, books.records["reserved"])
    usable = [h for h in holders if h is request or h.spec.priority < request.spec.priority]
    return [change for holder in usable for change in holdings(books, holder, held)]
