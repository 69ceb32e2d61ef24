"""What placement does when time passes."""

from __future__ import annotations

from collections.abc import Iterator

from moorage.placement import agents, scheduling
from moorage.placement.desk import Desk
from moorage.placement.searches import ASK_AGAIN_SECONDS


def next_due(desk: Desk) -> float | None:
    records, waiting = desk.books.records, desk.waiting
    if not (
        records["moves"] or records["avoided"] or records["asks"] or records["uploads"]
        or records["agents"] or records["failures"]
        or waiting.has_timers() or desk.books.settings["auto_balance"]
    ):  # fmt: skip
        return None  # as for most commands, so it is worth knowing at once
    return min(_times(desk), default=None)


def _times(desk: Desk) -> Iterator[float]:
    records, settings = desk.books.records, desk.books.settings
    if desk.plans.underway:
        yield records["moves"][next(iter(desk.plans.underway))]["since"] + settings["move_timeout"]
    yield from records["avoided"].values()
    yield from (each["until"] for each in records["failures"].values() if each["until"] is not None)
    for due in desk.waiting.next_expiry(), desk.waiting.patience.due(), desk.heartbeats.due():
        if due is not None:
            yield due
    for upload in records["uploads"].values():
        yield upload["since"] + scheduling.UPLOAD_SECONDS
    for ask in records["asks"].values():
        yield ask["since"] + ASK_AGAIN_SECONDS
    if settings["auto_balance"] and desk.searches.may_be_uneven():
        yield records["notes"].get("balance_at", 0)


def fire(desk: Desk) -> None:
    books = desk.books
    records, settings, now = books.records, books.settings, books.clock
    while desk.plans.underway:
        move = records["moves"][key := next(iter(desk.plans.underway))]
        if move["since"] + settings["move_timeout"] > now:
            break
        desk.advance(int(key), "timeout", f"no word after {settings['move_timeout']:g} seconds")
    desk.heartbeats.close_the_silent()
    desk.waiting.expire()
    agents.end_rests(desk)
    scheduling.expire(desk)
    desk.waiting.patience.review()
    for node in sorted(node for node, until in records["avoided"].items() if until <= now):
        books.apply(("put", "avoided", node, None))
        desk.searches.note_change()
    for key, ask in list(records["asks"].items()):
        if ask["since"] + ASK_AGAIN_SECONDS <= now:
            desk.searches.ask_again(key, ask)
    if settings["auto_balance"] and records["notes"].get("balance_at", 0) <= now:
        desk.searches.balance_if_uneven()
