"""What would start a waiting request, as commands. Each fix has been rehearsed and has worked.

A *remedy* looks at the request as it stands and may send some commands. A *route* is remedies in
order; it makes a fix if all the request's members have started by its end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from moorage.model.entities import Request
from moorage.model.plain_json import Json
from moorage.placement.rejection import Rejection
from moorage.prediction import fact_remedies as facts
from moorage.prediction import headroom_remedies as headroom
from moorage.prediction import new_nodes
from moorage.prediction import node_remedies as nodes
from moorage.prediction import request_remedies as requests
from moorage.prediction.draft import Draft, Fix, Step, worded
from moorage.prediction.proof import SEARCH_WORK, Strength, pruned, strength
from moorage.prediction.rehearsal import Rehearsal

Remedy = Callable[[Draft], None]
Route = Sequence[Remedy]

MANY = 1000
"""Of members to start, or of requests that wait. Rehearsing is then slow, so one fix must do."""
RULES_KEPT_IF_HARMLESS = 16
"""With more rules, a fix that drops some drops them all."""

_UNPIN: Route = (
    requests.start_the_rest,
    facts.fence_the_silent,
    requests.confirm_stops,
    facts.free_volumes,
    requests.end_back_off,
)
_FIRST: Route = *_UNPIN, requests.raise_quota, requests.raise_quota_for_partners
_HOMES: Route = nodes.reopen_homes, facts.provide_at_home, facts.free_volumes, nodes.enlarge_homes
_ALL_IT_HAS: Route = *_HOMES, nodes.open_any, nodes.open_too_small, nodes.enlarge_nearest
# Each list of routes gives at most one fix: that of its first route that works.
_AS_IT_IS: list[list[Route]] = [
    [(*_FIRST, requests.confirm_moves)],
    [(*_FIRST, nodes.uncordon), (*_FIRST, nodes.open_any)],
    [(*_FIRST, nodes.remove_taints)],
    [(*_FIRST, facts.rebind), (*_FIRST, facts.provide)],
    [(*_FIRST, requests.use_reserved_room)],
]
_LESS: list[Route] = [
    (*_UNPIN, requests.ask_for_less),
    (*_UNPIN, partial(requests.ask_for_less, evenly=True)),
]
_MORE_ROOM: list[Route] = [
    (*_FIRST, new_nodes.add_copies),
    (*_FIRST, *_HOMES),
    (*_FIRST, new_nodes.add_made_to_measure),
    (*_FIRST, nodes.enlarge_nearest),
    (*_FIRST, *_ALL_IT_HAS, new_nodes.add_made_to_measure),
]
_LEADS: list[Route] = [
    (),
    (requests.go_first,),
    (requests.go_first, requests.raise_quota_for_all),
    (requests.add_more_for_others, requests.raise_quota_for_all),
]
"""If other requests take what a route provides, it is tried again after the next of these."""
_NEW_NODES: Route = new_nodes.add_copies, new_nodes.add_made_to_measure


def find_fixes(rehearsal: Rehearsal, request: Request) -> list[Fix]:
    found: dict[str, Fix] = {}
    is_costly = max(request.unplaced(), len(rehearsal.state.pending)) > MANY
    for steps in filter(None, _Search(rehearsal, request, is_costly).candidates(found)):
        fix = worded(steps if is_costly else pruned(rehearsal, request, steps))
        found.setdefault(fix.detail, fix)
        if is_costly:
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
            if draft.steps and rehearsal.play_out(has_helped, SEARCH_WORK) and has_helped():
                hints.append(worded(draft.steps))
    return hints


class _Search:
    def __init__(self, rehearsal: Rehearsal, request: Request, is_costly: bool) -> None:
        self._rehearsal, self._request, self._is_costly = rehearsal, request, is_costly

    def candidates(self, found: dict[str, Fix]) -> Iterator[list[Step] | None]:
        """What gives something up comes after what does not. Two at once is a last resort."""
        # As the only fix, asking for less may be absurd.
        last = (_MORE_ROOM, _LESS) if self._is_costly else (_LESS, _MORE_ROOM)
        for routes in (*_AS_IT_IS, *last):
            yield next(filter(None, map(self._follow, routes)), None)
        if self._rehearsal.state.settings.headroom:
            yield self._follow((*_FIRST, headroom.give_up_headroom))
        yield self._with_fewer_rules(())
        if not found:
            yield self._with_fewer_rules((*_HOMES, *_NEW_NODES, *_ALL_IT_HAS))
        if not found:
            yield self._follow((*_FIRST, requests.drop_tags, *_HOMES))
        yield self._follow((*_FIRST, requests.make_movable))
        if not found:
            elsewhere: Route = requests.make_movable, *_NEW_NODES
            yield self._follow((*_FIRST, *elsewhere)) or self._with_fewer_rules(elsewhere)
        if not found:
            yield self._follow((*_FIRST, facts.scale_down))
        if not found:
            no_rules = partial(requests.keep_rules, kept=[])
            bare: Route = *_FIRST, no_rules, requests.drop_tags, requests.make_movable
            yield self._follow((*bare, new_nodes.add_made_to_measure))

    def _follow(self, route: Route) -> list[Step] | None:
        """The first way to take that route which is sound, or else the one that comes nearest."""
        best: list[Step] | None = None
        best_strength = Strength.FAILS
        if self._rehearsal.state.settings.headroom:  # whatever else it lacks, it may then lack that
            route = (*route, headroom.add_spares, headroom.give_up_headroom)
        for lead in _LEADS:
            steps, is_contested = self._draft((*lead, *route), search_work=0)
            if steps and self._is_costly:
                return steps
            found = strength(self._rehearsal, self._request, steps) if steps else Strength.FAILS
            if found is Strength.ONLY_TOGETHER and (
                (slower := self._draft((*lead, *route), SEARCH_WORK)[0])
                and strength(self._rehearsal, self._request, slower) is Strength.SOUND
            ):
                return slower
            if found > best_strength:
                best, best_strength = steps, found
            if found is Strength.SOUND or not (steps or is_contested):
                break
        return best

    def _draft(self, route: Route, search_work: int) -> tuple[list[Step] | None, bool]:
        """The steps if they start it, and whether others may have taken what they provided."""
        state, request = self._rehearsal.state, self._request
        with self._rehearsal.attempt(), suppress(Rejection):
            draft = Draft(self._rehearsal, request, search_work)
            starts_before = state.generation - len(request.members)
            for remedy in route:
                remedy(draft)
                if draft.has_started:
                    return draft.steps, False
            others_started = state.generation - len(request.members) > starts_before
            is_held = state.tables.reservations or state.tables.overdue
            return None, bool(draft.steps and (others_started or is_held))
        return None, True

    def _with_fewer_rules(self, then: Route) -> list[Step] | None:
        """Drop every hard rule, and take back one by one those that were not in the way."""
        rules: list[Json] = self._request.spec.fields.get("rules", [])
        hard = [rule for rule in rules if not rule.get("soft")]

        def without(dropped: list[Json]) -> list[Step] | None:
            kept = [rule for rule in rules if rule not in dropped]
            keep = partial(requests.keep_rules, kept=kept)
            return self._follow((*_FIRST, keep, *then)) if dropped else None

        steps, dropped = without(hard), hard
        for rule in hard if steps and len(hard) <= RULES_KEPT_IF_HARMLESS else ():
            if milder := without(fewer := [each for each in dropped if each != rule]):
                steps, dropped = milder, fewer
        return steps
