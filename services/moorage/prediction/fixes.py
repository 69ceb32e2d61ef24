"""What would start a waiting request, as commands. Each fix has been rehearsed and has worked.

A *remedy* looks at the request as it stands and may send some commands. A *route* is remedies in
order; it makes a fix if all the request's members have started by its end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from moorage.model.entities import Request
from moorage.model.wire import Json
from moorage.placement.rejection import Rejection
from moorage.prediction import node_remedies as nodes
from moorage.prediction import request_remedies as requests
from moorage.prediction.draft import Draft, Fix
from moorage.prediction.rehearsal import Rehearsal

Remedy = Callable[[Draft], None]
Route = Sequence[Remedy]

MANY_MEMBERS = 1000
"""Starting more on trial is slow, so such a request gets one fix."""
RULES_KEPT_IF_HARMLESS = 16
"""With more rules, a fix that drops some drops them all."""
HINT_WORK = 50_000

_UNPIN: Route = requests.confirm_stops, requests.end_back_off
_FIRST: Route = *_UNPIN, requests.raise_quota
_ROUTES: list[Route] = [
    (*_FIRST, requests.confirm_moves),
    (*_FIRST, nodes.reopen),
    (*_FIRST, nodes.remove_taints),
    (*_UNPIN, requests.ask_for_less),
    (*_FIRST, requests.use_reserved_room),
    (*_FIRST, nodes.add_copies),
    (*_FIRST, nodes.reopen_homes, nodes.enlarge_homes),
    (*_FIRST, requests.make_movable),
]
_NEW_ROOM: list[Route] = [
    (*_FIRST, nodes.add_made_to_measure),
    (*_FIRST, nodes.enlarge_nearest),
]
"""Tried if none of the others adds room."""
_LEADS: list[Route] = [(), (requests.go_first,), (requests.go_first, requests.raise_quota_for_all)]
"""If other requests take what a route provides, it is tried again after the next of these."""
_LAST_RESORT: Route = requests.make_movable, nodes.add_copies, nodes.add_made_to_measure


def find_fixes(rehearsal: Rehearsal, request: Request) -> list[Fix]:
    found: dict[str, Fix] = {}
    for fix in filter(None, _candidates(rehearsal, request, found)):
        found.setdefault(fix.detail, fix)
        if request.unplaced() > MANY_MEMBERS:
            break
    return list(found.values())


def find_hints(rehearsal: Rehearsal, request: Request) -> list[Fix]:
    """Changes that start only some of it, or start it only once moves have been made."""
    hints, before = [], request.unplaced()

    def has_helped() -> bool:
        return request.unplaced() < before

    for remedy in requests.allow_moves, requests.lower_min_count:
        with rehearsal.attempt(), suppress(Rejection):
            remedy(draft := Draft(rehearsal, request))
            if not draft.is_empty and rehearsal.play_out(has_helped, HINT_WORK) and has_helped():
                hints.append(draft.fix)
    return hints


def _candidates(
    rehearsal: Rehearsal, request: Request, found: dict[str, Fix]
) -> Iterator[Fix | None]:
    follow = partial(_follow, rehearsal, request)
    yield from map(follow, _ROUTES)
    for route in _NEW_ROOM:
        if not any(c["type"] == "node" for fix in found.values() for c in fix.commands):
            yield follow(route)
    yield _with_fewer_rules(rehearsal, request, ())
    if not found:
        yield _with_fewer_rules(rehearsal, request, _LAST_RESORT) or follow(
            (*_FIRST, *_LAST_RESORT)
        )
    if not found:
        no_rules = partial(requests.keep_rules, kept=[])
        bare: Route = *_FIRST, no_rules, requests.drop_tags, requests.make_movable
        yield follow((*bare, nodes.add_made_to_measure))


def _follow(rehearsal: Rehearsal, request: Request, route: Route) -> Fix | None:
    state = rehearsal.state
    for lead in _LEADS:
        with rehearsal.attempt(), suppress(Rejection):
            draft, starts_before = (
                Draft(rehearsal, request),
                state.generation - len(request.members),
            )
            for remedy in (*lead, *route):
                remedy(draft)
                if draft.has_started:
                    return draft.fix
            others_started = state.generation - len(request.members) > starts_before
            if draft.is_empty or not (others_started or state.tables.reservations):
                break
    return None


def _with_fewer_rules(rehearsal: Rehearsal, request: Request, then: Route) -> Fix | None:
    """Drop every hard rule, and take back one by one those that were not in the way."""
    rules: list[Json] = request.spec.fields.get("rules", [])
    hard = [rule for rule in rules if not rule.get("soft")]

    def without(dropped: list[Json]) -> Fix | None:
        keep = partial(requests.keep_rules, kept=[rule for rule in rules if rule not in dropped])
        return _follow(rehearsal, request, (*_FIRST, keep, *then)) if dropped else None

    fix, dropped = without(hard), hard
    for rule in hard if fix and len(hard) <= RULES_KEPT_IF_HARMLESS else ():
        if milder := without(fewer := [each for each in dropped if each != rule]):
            fix, dropped = milder, fewer
    return fix
