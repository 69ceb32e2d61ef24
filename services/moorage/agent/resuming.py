"""Rebuilds the desired state from a snapshot, so that nothing is started and nothing destroyed."""

from __future__ import annotations

from collections.abc import Sequence

from moorage.agent.desired import DesiredState, MemberState, follow_move, member_of
from moorage.agent.ports import Json, Member, Seen
from moorage.agent.reconciler import about


def resume_blind(desired: DesiredState, seq: int, seen: Sequence[Seen]) -> None:
    """With no snapshot. The answers to `found` and `report` then say what is booked here."""
    known = {*desired.members, *(each.key[:2] for each in seen)}
    empty: Json = {"allocations": [], "moves": [], "stopped": [], "stopping": []}
    resume(desired, empty | {"seq": seq}, seen)
    desired.left_alone -= {each.key[:2] for each in seen if each.guest}  # its mark says if it is
    desired.to_confirm = dict.fromkeys(known, 0) | desired.to_confirm


def resume(desired: DesiredState, snapshot: Json, seen: Sequence[Seen]) -> None:
    """After a gap in the events the ledger still counts. After any other doubt it does not."""
    is_trusted, node, before = desired.doubt == "gap", desired.node, desired.members
    desired.seq, desired.doubt, desired.members = snapshot["seq"], None, {}
    if not is_trusted:
        desired.outbox, desired.to_confirm = [], {}
    copies = {each.key[:2]: each for each in seen}
    seats = {member_of(seat): seat for seat in snapshot["allocations"]}
    for member, seat in seats.items():
        old = before.get(member, MemberState())
        if seat["node"] == node:
            desired.members[member] = _booked_here(old, seat, is_trusted)
            desired.left_alone.discard(member)
        elif seat["moving_to"] != node and (copy := copies.get(member)):
            desired.members[member] = _booked_elsewhere(old, seat, copy, is_trusted)
    for move in snapshot["moves"]:
        if node in (move["from"], move["to"]):
            member = member_of(move)
            state = desired.members.setdefault(member, MemberState())
            event = seats[member] | move | {"type": "move_started", "doubted": not is_trusted}
            follow_move(state, event | {"stalled": move["state"] != "moving"}, node)
    for each in snapshot["stopped"]:
        if each["node"] == node:
            desired.members[member_of(each)] = _named(each)
    for stop in snapshot["stopping"]:
        if stop["node"] == node:
            _owe_stop(desired, member_of(stop), stop, copies.get(member_of(stop)), is_trusted)


def _booked_here(old: MemberState, seat: Json, is_trusted: bool) -> MemberState:
    is_same = old.work is not None and old.work["generation"] == seat["generation"]
    if old.work and is_same and is_trusted:
        if old.work.get("resources") != seat["resources"]:
            old.resize(seat["resources"])
        if old.phase == "incoming":
            old.phase = "arrived"
        elif not seat["moving_to"]:
            old.stay()
        return old
    state = _named(seat)
    # An inventory may book work that this driver has never listed.
    state.take(seat, "adopted" if is_same and old.phase == "adopted" else "doubted")
    return state


def _named(entry: Json) -> MemberState:
    was_adopted = bool(entry.get("was_adopted"))
    return MemberState(by_name=was_adopted, was_adopted=was_adopted)


def _booked_elsewhere(old: MemberState, seat: Json, copy: Seen, is_trusted: bool) -> MemberState:
    state = MemberState()
    if is_trusted and (work := old.work or old.leaving) and work["generation"] < seat["generation"]:
        state.leaving, state.reason, state.fate = work, "lost", "discard"
    elif copy.unbooked is None and not copy.running and copy.key.generation < seat["generation"]:
        state.fate = "discard"  # it has been started since it last ran here
    return state


def _owe_stop(
    desired: DesiredState, member: Member, stop: Json, copy: Seen | None, is_trusted: bool
) -> None:
    state = desired.members.setdefault(member, MemberState(was_adopted=True))
    if stop.get("forgotten"):
        desired.to_confirm[member] = stop["generation"]
        if not state.work:
            state.fate = "disown"
            desired.left_alone.add(member)
        return
    # A later copy shows that the stop took place, in a history which the pool has lost.
    is_past = not is_trusted and copy is not None and copy.key.generation > stop["generation"]
    state.leaving = about(member) | {"generation": stop["generation"]}
    is_over = is_past or state.work
    state.reason, state.owes_stopped = "ended" if is_over else "asked", True
    if stop.get("released") and not is_over:
        state.fate = "remove"
