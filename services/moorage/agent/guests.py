"""The next step for a guest, which outlasts a stop. No I/O happens here.

A guest that runs is stopped only if the pool asked, or has given its node up for dead. Any other
disagreement is put to the pool, whose records then follow the host.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from hashlib import blake2b

import orjson

from moorage.agent.desired import DesiredState, MemberState
from moorage.agent.ports import Guest, Json, Member, Seen
from moorage.agent.reconciler import (
    Action,
    Step,
    about,
    copy_of,
    exited,
    settle_doubted_move,
    stopped,
)

MIB = 1024**2


def whole_size(resources: Json) -> Json:
    """The size of a guest that is booked with these resources."""
    memory = math.ceil(resources.get("memory", 0) / MIB) * MIB
    return {"cpu": max(1, math.ceil(resources.get("cpu", 0))), "memory": memory}


def match(desired: DesiredState, seen: Iterable[Seen]) -> dict[Member, Seen]:
    """Each guest by the member that it is: the one it is marked as, or one that names it."""
    naming = {m[0]: m for m, state in desired.members.items() if state.by_name and m[1] == 0}
    guests = [(each, each.guest) for each in seen if each.guest]
    marked = {each.key[:2] for each, _ in guests if each.unbooked is None}
    found: dict[Member, Seen] = {}
    # Should two be marked alike, the one that runs counts.
    for each, guest in sorted(guests, key=lambda pair: pair[0].running):
        names = [*guest.names, *(guest.forgotten or ())[:1]]
        state = desired.members.get(each.key[:2]) if each.unbooked is None else None
        free = [] if state and state.work else names
        named = (naming[n] for n in free if n in naming and naming[n] not in marked)
        # A restore may have brought back the id under which it was adopted.
        first = guest.names[-1], 0
        is_wanted = first not in marked and _is_to_start(desired.members.get(first))
        found[next(named, first if is_wanted and not each.running else each.key[:2])] = each
    return found


def _is_to_start(state: MemberState | None) -> bool:
    return bool(state and state.work and state.phase in ("placed", "starting"))


def next_step(node: str, member: Member, state: MemberState, seen: Seen | None) -> Step:
    guest = seen.guest if seen else None
    if guest and guest.in_transit and not (state.work and state.phase == "moving"):
        return []
    if step := _leave(node, member, state, seen):
        return step
    if work := state.work:
        return _run(member, state, work, seen)
    if not seen or not guest or seen.running or state.fate:
        return []
    if seen.unbooked is not None and not state.by_name:
        return []
    if guest.needs_claim or seen.key[:2] != member:
        return _claim(about(member) | {"generation": seen.key.generation}, seen)
    return _observe(state, about(member) | {"node": node}, guest)


def _leave(node: str, member: Member, state: MemberState, seen: Seen | None) -> Step:
    """Stop the guest, see to its definition, and then confirm that it is off."""
    leaving, guest = state.leaving, seen.guest if seen else None
    is_tied = bool(guest and guest.is_tied)
    waits_here = bool(guest and "starts_only_here" in guest.facts and state.fate != "discard")
    is_due = state.reason == "asked" or (state.reason == "lost" and not (is_tied or waits_here))
    # It may have come back by migration before the agent got round to the copy that was here.
    is_back = bool(seen and state.work and seen.key.generation == state.work["generation"])
    if is_back and state.phase in ("incoming", "arrived"):
        is_due, state.fate = False, None
    if leaving and seen and seen.running and is_due:
        # If it runs elsewhere too, even a shutdown would write to their disks.
        force = {"force": True} if state.fate == "discard" else {}
        return Action("stop", leaving, copies=[copy_of(seen) | force])
    move = state.called_off
    is_awaited = bool(move and move["to"] == node and state.fate == "remove" and not state.work)
    if move and leaving and move["from"] == node and not seen:
        return Action("recall", leaving, move)
    if not is_awaited:
        state.called_off = None
    if (fate := state.fate) and seen and (fate == "disown" or not seen.running):
        if fate != "discard" or not (is_tied or seen.unbooked is not None):
            return Action(fate, about(member) | {"generation": 0}, copies=[copy_of(seen)])
        state.fate = None
    elif not is_awaited and not (fate == "discard" and seen and not state.work):
        state.fate = None
    if leaving and state.owes_stopped:
        news = []
        if seen and guest and seen.unbooked is None and not (state.work or seen.running):
            news = _observe(state, about(member) | {"node": node}, guest)
        return [*news, stopped(node, leaving)]
    state.settle_leaving()
    return []


def _run(member: Member, state: MemberState, work: Json, seen: Seen | None) -> Step:
    guest, is_running = seen.guest if seen else None, bool(seen and seen.running)
    if state.phase in ("placed", "starting"):
        if seen and seen.key[:2] != member:
            return _claim(work | {"generation": seen.key.generation}, seen)
        return Action("start", work)
    if (answer := settle_doubted_move(state, is_running)) or state.phase == "answered":
        return answer
    if state.phase == "incoming":
        move = state.arrival or {}
        is_plain = is_running and move.get("stalled")  # its source may never say so
        return [{"type": "move_done", "move": move["move"]}] if is_plain else []
    if is_running and state.phase == "arrived":
        return Action("receive", work, state.arrival)
    if is_running and state.phase in ("adopted", "doubted"):
        state.phase = "running"
    is_marked = seen and seen.key == (*member, work["generation"]) and seen.unbooked is None
    if seen and guest and state.phase != "moving":
        if is_running and (guest.needs_claim or not is_marked):
            return _claim(work, seen)
        state.by_name &= seen.key[:2] != member
    if is_running and state.needs_resize and state.phase != "moving":
        return Action("resize", work)
    if state.departure:
        return Action("move", work, state.departure)
    if not seen or not guest:
        is_foreign = state.phase == "adopted"  # it may be no guest at all, and shows as drift
        return [] if is_foreign else [exited(work, cause="missing", detail="it is not on the host")]
    copy = about(member) | {"generation": work["generation"]}
    if is_running:
        return _observe(state, copy, guest, _sizes(state, work, guest))
    # Only a guest that was seen to run has crashed: the others may have been stopped long ago.
    cause = "missing" if state.phase in ("adopted", "doubted") else guest.cause
    ending = exited(work, cause=cause, status=seen.status, detail=guest.detail)
    return [*_observe(state, copy, guest), ending]


def _claim(work: Json, seen: Seen) -> Action:
    return Action("claim", work, copies=[copy_of(seen)])


def _sizes(state: MemberState, work: Json, guest: Guest) -> Json:
    """What the guest holds, where that is not what its booking gives it."""
    booked, before, held = work.get("resources", {}), state.applied or {}, {}
    for name, amount in guest.size.items():
        given = whole_size(booked)[name]
        is_set_aside = name == "cpu" and work.get("cores")
        # Members of one request are booked alike, so the largest counts.
        if amount != given and not is_set_aside and not (state.shares_size and amount < given):
            was_so = name in before and whole_size(before)[name] == amount
            held[name] = before[name] if was_so else amount
    return {"resources": held, "booked": booked} if held and booked else {}


def _observe(state: MemberState, who: Json, guest: Guest, sizes: Json | None = None) -> list[Json]:
    command = {"type": "observed"} | who | described(guest) | (sizes or {})
    return [] if digest(command) == state.told else [command]


def described(guest: Guest) -> Json:
    definition = {"definition": guest.definition} if guest.definition else {}
    return {"facts": guest.facts} | definition


def digest(observed: Json) -> str:
    news = [observed.get(name) for name in ("facts", "definition", "resources", "booked")]
    return blake2b(orjson.dumps(news, option=orjson.OPT_SORT_KEYS), digest_size=12).hexdigest()


def booked_twice(desired: DesiredState, copies: dict[Member, Seen]) -> list[Member]:
    """Adoptions that have no guest of their own, and name the guest of another booking."""
    names = {
        name
        for member, seen in copies.items()
        if seen.guest and seen.unbooked is None and (state := desired.members.get(member))
        for name in (seen.guest.names if state.work and state.phase == "running" else ())
    }
    return [
        member
        for member, state in desired.members.items()
        if state.work and state.phase == "adopted" and member not in copies and member[0] in names
    ]
