"""Remedies that change a request, its tenant or the settings, or that report what has happened."""

from __future__ import annotations

from bisect import bisect_left
from functools import partial

import numpy as np

from moorage.model import shares
from moorage.model.entities import Awaiting
from moorage.model.plain_json import Json
from moorage.model.terms import text_of
from moorage.prediction.draft import Draft, quantities, rounded, waiting_partners
from moorage.prediction.new_nodes import members_a_node
from moorage.scheduling.capacity import free_on_open_nodes
from moorage.scheduling.obstacles import in_words, some_of
from moorage.search.kernels.compiled import Ints
from moorage.search.kernels.layout import OPEN
from moorage_schemas.limits import MAX_PRIORITY, MIN_BYTES
from moorage_schemas.quantities import BYTE_RESOURCES

MOST_MOVES_CONFIRMED = 16


def confirm_stops(draft: Draft) -> None:
    request = draft.request
    if pins := {i: pin for i, pin in sorted(request.pins.items()) if pin.awaiting is Awaiting.STOP}:
        for index in pins:
            draft.send("stopped", id=request.id, index=index)
        nodes = some_of(sorted({pin.node for pin in pins.values()}))
        draft.say(f"make sure that it has stopped on {nodes} and confirm that")


def start_the_rest(draft: Draft) -> None:
    if draft.request.unplaced() < draft.request.need():
        draft.send("start", id=draft.request.id)
        draft.say("start its stopped members too")


def end_back_off(draft: Draft) -> None:
    if any(pin.awaiting is Awaiting.BACK_OFF for pin in draft.request.pins.values()):
        draft.send("update", id=draft.request.id)
        draft.say("end its back-off with an update")


def confirm_moves(draft: Draft) -> None:
    numbers = sorted(map(int, draft.state.tables.moves))
    plans = draft.state.tables.plans.values()
    if len(numbers) > MOST_MOVES_CONFIRMED and all(p.subject != draft.request.id for p in plans):
        return
    for number in numbers:
        if not draft.has_started:
            draft.send("move_done", move=number)
            draft.say("let the executor finish move ", str(number), " and confirm that")


def raise_quota(draft: Draft) -> None:
    request = draft.request
    _raise_quota(draft, shares.overdrafts_to_start(draft.state, request, request.unplaced()))


def raise_quota_for_all(draft: Draft) -> None:
    """So that the tenant's other requests cannot use up what this one needs."""
    _raise_quota(draft, shares.overdrafts_to_start_all(draft.state, draft.request.spec.tenant))


def raise_quota_for_partners(draft: Draft) -> None:
    if waiting_partners(draft):
        raise_quota_for_all(draft)


def add_more_for_others(draft: Draft) -> None:
    """For when it cannot get ahead of them."""
    draft.rounds = len(draft.state.pending)


def go_first(draft: Draft) -> None:
    others = (each.spec.priority for each in draft.state.pending if each is not draft.request)
    _raise_priority(draft, max(others, default=None), "ahead of the others that wait")


def use_reserved_room(draft: Draft) -> None:
    state = draft.state
    holders = (state.requests[each] for each in (*state.tables.reservations, *state.tables.overdue))
    priorities = (each.spec.priority for each in holders if each is not draft.request)
    _raise_priority(draft, max(priorities, default=None), "so that it may use reserved room")


def ask_for_less(draft: Draft, evenly: bool = False) -> None:
    """The most that its members could have. With `evenly`, as many on each node as on the next."""
    state, selector, request = draft.state, draft.selector, draft.request
    spec, count = request.spec, request.unplaced()
    if request.members or request.pins or not spec.amounts:
        return
    allowed = (selector.survey(spec).verdicts >= 0) & (selector.columns.values[OPEN] > 0)
    if not allowed.any():
        return
    asked = dict(spec.amounts)
    free = {name: free_on_open_nodes(selector, name)[allowed] for name in asked}
    parts = np.minimum([free[name] / amount for name, amount in asked.items()], 1)
    nearest = np.lexsort((-parts.sum(axis=0), -parts.min(axis=0)))[:count]
    each_takes = -(-count // len(nearest))
    most = {name: int(free[name][nearest].min()) // each_takes for name in asked}
    if count > 1 and not evenly:
        most = _most_that_fits(free, asked, most, count, members_a_node(spec, count))
    for over in shares.overdrafts_to_start(state, request, count):
        left = (over.quota - over.used - over.resizing) // count
        most[over.resource] = min(most.get(over.resource, left), left)
    less = {name: rounded(name, most[name], False) for name in asked if most[name] < asked[name]}
    if less and all(n >= (MIN_BYTES if name in BYTE_RESOURCES else 1) for name, n in less.items()):
        draft.send("resize", id=request.id, resources=quantities(less))
        draft.say(f"ask for at most {in_words(less)}")


def make_movable(draft: Draft) -> None:
    if homes := sorted({pin.node for pin in draft.request.pins.values()}):
        draft.send("update", id=draft.request.id, movable=True)
        draft.say(f"mark it movable, which leaves behind whatever it keeps on {some_of(homes)}")


def keep_rules(draft: Draft, kept: list[Json]) -> None:
    request = draft.request
    dropped = [rule for rule in request.spec.fields.get("rules", []) if rule not in kept]
    if dropped:
        # A spec of those rules alone has them parsed, and so can describe them.
        alone = draft.state.spec(text_of({"resources": {}, "rules": dropped}))
        names = [rule.describe() for rule in alone.rules or alone.soft_rules]
        draft.send("update", id=request.id, rules=kept)
        draft.say(f"drop its rule{'s' * (len(names) > 1)} {some_of(names)}")


def drop_tags(draft: Draft) -> None:
    if draft.request.spec.fields.get("tags"):
        draft.send("update", id=draft.request.id, tags=[])
        draft.say("drop its tags")


def allow_moves(draft: Draft) -> None:
    settings = draft.state.settings
    if not settings.make_room:
        draft.send("configure", make_room=True)
        draft.say("turn make_room on, so that moves make room for it")
    if settings.paused:
        draft.send("configure", paused=False)
        draft.say("let the paused moves go on")


def lower_min_count(draft: Draft) -> None:
    if (need := draft.request.need()) > 1:
        draft.send("update", id=draft.request.id, min_count=1)
        draft.say(f"lower its min_count from {need}, so that some members start now")


def _most_that_fits(
    free: dict[str, Ints], asked: dict[str, int], least: dict[str, int], count: int, a_node: int
) -> dict[str, int]:
    """Raise each amount in turn for as long as the nodes still take `count` members in all."""
    most = {name: max(1, min(least[name], asked[name])) for name in asked}

    def is_too_much(name: str, amount: int) -> bool:
        copies = [np.maximum(free[each], 0) // n for each, n in (most | {name: amount}).items()]
        return bool(np.minimum(np.min(copies, axis=0), a_node).sum() < count)

    for name in asked:
        amounts = range(most[name], asked[name] + 1)
        most[name] += bisect_left(amounts, True, key=partial(is_too_much, name)) - 1
        most[name] = max(most[name], 1)
    return most


def _raise_quota(draft: Draft, overdrafts: list[shares.Overdraft]) -> None:
    for tenant in dict.fromkeys(each.tenant for each in overdrafts):
        own = [each for each in overdrafts if each.tenant == tenant]
        enough = {each.resource: rounded(each.resource, each.enough, True) for each in own}
        quota = shares.terms_of(draft.state, tenant).quota | enough
        draft.send("tenant", id=tenant, quota=quantities(quota))
        draft.say(f"raise the quota of tenant {tenant} to {in_words(enough)}")


def _raise_priority(draft: Draft, above: int | None, why: str) -> None:
    if above is not None and draft.request.spec.priority <= above < MAX_PRIORITY:
        draft.send("update", id=draft.request.id, priority=above + 1)
        draft.say(f"raise its priority to {above + 1}, {why}")
