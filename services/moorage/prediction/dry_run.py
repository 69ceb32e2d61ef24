"""What a `place` would do, with the moves and evictions that it would set off."""

from __future__ import annotations

from typing import NamedTuple

import orjson
from msgspec.structs import replace

from moorage.model.changes import Emit
from moorage.model.effects import MemberStopped, MoveStarted
from moorage.model.entities import Member, Request
from moorage.model.moves import Move
from moorage.model.terms import text_of
from moorage.model.wire import Command
from moorage.placement.once import OnceKeys, digest
from moorage.placement.rejection import Reason, Rejection
from moorage.prediction.rehearsal import Effort, Rehearsal

MOST_WORK = 600_000
"""As much as placement itself lets a new request spend."""


class Outcome(NamedTuple):
    request: Request | None
    """As it would then stand. One that may not wait is shown as waiting."""
    rejection: Rejection | None = None
    moves: tuple[Move, ...] = ()
    evicted: tuple[Member, ...] = ()
    is_exact: bool = True
    """If false, the searches were cut short, and more might start."""


def dry_run(rehearsal: Rehearsal, place: Command, effort: Effort = "as placement") -> Outcome:
    """The rehearsal is left as the command would leave the pool."""
    state, mark = rehearsal.state, rehearsal.state.mark()
    try:
        if place.once and OnceKeys(state).is_repeat(place, digest(place)):
            request = state.requests.get(place.id)
            is_others = request and place.by and place.by.tenant not in (None, request.spec.tenant)
            return Outcome(None if is_others else request)
        if rejection := _rejection(rehearsal, place):
            body = text_of(orjson.loads(place.body) | {"wait": True})
            rehearsal.send(replace(place, body=body))
            return Outcome(state.requests.get(place.id), rejection)
        rehearsal.send(place)
    except Rejection as refusal:
        return Outcome(None, refusal)
    request = state.requests[place.id]
    is_exact = rehearsal.play_out(lambda: not request.waiting, MOST_WORK, effort)
    effects = state.journal[mark:]
    moves = tuple(each.move for each in effects if isinstance(each, MoveStarted))
    evicted = tuple(each.member for each in effects if isinstance(each, MemberStopped))
    return Outcome(request, None, moves, evicted, is_exact)


def _rejection(rehearsal: Rehearsal, place: Command) -> Rejection | None:
    """That of the members which could not start and may not wait."""
    state = rehearsal.state
    first = len(state.changes)
    with rehearsal.attempt():
        rehearsal.send(place)
        for change in state.changes[first:]:
            if isinstance(change, Emit) and change.event["type"] == "rejected":
                reason: Reason = change.event["reason"]
                return Rejection(reason, change.event["detail"])
    return None
