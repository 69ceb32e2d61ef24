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
        first, member = (guest.names[-1], 0), each.key[:2]
        is_taken = member in marked or _is_another(desired.members.get(member))
        # A restore may have brought back the id under which it was adopted.
        if first not in marked and not each.running and _is_to_start(desired.members.get(first)):
            member = first
        elif each.unbooked is not None and is_taken:
            member = guest.names[-2], 0
        found[next(named, member)] = each
    return found


def _is_to_start(state: MemberState | None) -> bool:
    is_to_start = state and state.work and state.phase in ("placed", "starting")
    return bool(state and is_to_start and state.was_adopted)


def _is_another(state: MemberState | None) -> bool:
    return bool(state and not state.was_adopted and not state.is_idle)


def next_step(node: str, member: Member, state: MemberState, seen: Seen | None) -> Step:
    guest = seen.guest if seen else None
    if guest and guest.in_transit and not (state.work and state.phase == "moving"):
        return []
    if step := _stop(node, state, seen) or _meet_fate(node, member, state, seen):
        return step
    if state.leaving and state.owes_stopped:
        is_kept = seen and seen.unbooked is None and not (state.work or seen.running)
        news = _observe_kept(node, member, state, guest) if guest and is_kept else []
        return [*news, stopped(node, state.leaving)]
    state.settle_leaving()
    if work := state.work:
        return _run(member, state, work, seen)
    if not seen or not guest or seen.running or state.fate:
        return []
    if seen.unbooked is not None and not state.by_name:
        return []
    if guest.needs_claim or seen.key[:2] != member:
        return _claim(about(member) | {"generation": seen.key.generation}, seen)
    return _observe_kept(node, member, state, guest)


def _has_arrived(state: MemberState, seen: Seen) -> bool:
    """It may come back by migration before the agent gets round to the copy that was here."""
    is_current = state.work is not None and seen.key.generation == state.work["generation"]
    return is_current and state.phase in ("incoming", "arrived")


def _stop(node: str, state: MemberState, seen: Seen | None) -> Action | None:
    if not (leaving := state.leaving):
        return None
    if seen is None or seen.guest is None:
        move = state.called_off
        return Action("recall", leaving, move) if move and move["from"] == node else None
    is_elsewhere, guest = state.fate == "discard", seen.guest
    may_be_twice = not guest.is_tied and (is_elsewhere or "starts_only_here" not in guest.facts)
    is_due = state.reason == "asked" or (state.reason == "lost" and may_be_twice)
    if not (seen.running and is_due) or _has_arrived(state, seen):
        return None
    # If it runs elsewhere too, even a shutdown would write to their disks.
    force = {"force": True} if is_elsewhere else {}
    return Action("stop", leaving, copies=[copy_of(seen) | force])


def _meet_fate(node: str, member: Member, state: MemberState, seen: Seen | None) -> Action | None:
    """See to its definition, or give that up if it no longer applies."""
    fate, move, is_unwanted = state.fate, state.called_off, state.work is None
    if fate and seen and seen.guest and not _has_arrived(state, seen):
        is_spared = fate == "discard" and (seen.guest.is_tied or seen.unbooked is not None)
        if not is_spared and (fate == "disown" or not seen.running):
            return Action(fate, about(member) | {"generation": 0}, copies=[copy_of(seen)])
    is_on_its_way = fate == "remove" and move is not None and move["to"] == node
    runs_on = fate == "discard" and seen is not None and seen.running
    if not (is_unwanted and is_on_its_way):
        state.called_off = None
    if not (is_unwanted and (is_on_its_way or runs_on)):
        state.fate = None
    return None


def _observe_kept(node: str, member: Member, state: MemberState, guest: Guest) -> list[Json]:
    return _observe(state, about(member) | {"node": node}, guest)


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
    if (
        (move := state.departure or {}).get("stalled")
        and is_running
        and not (guest and guest.in_transit)
    ):
        # Its destination may have been declared down, and the guest would be restarted from there.
        return [{"type": "move_failed", "move": move["move"], "detail": "it had stalled"}]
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
