"""Compares what is wanted with what runs, for work that a stop ends. No I/O happens here.

A member's next step is an action of the driver, or commands for the pool. `guests` has the steps
of work that outlasts a stop.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from moorage.agent.desired import DesiredState, Fate, MemberState, member_of
from moorage.agent.ports import Failure, Json, Member, Seen, Unsettled

DETAIL_CHARACTERS = 1000


class Action(NamedTuple):
    kind: Literal["start", "stop", "resize", "move", "receive", "claim", "recall"] | Fate
    work: Json
    move: Json | None = None
    copies: Sequence[Json] = ()
    """What it acts on, as the driver lists it. A `stop` with none only frees limits."""

    @property
    def member(self) -> Member:
        return member_of(self.work)


Step = Action | list[Json]


def about(member: Member) -> Json:
    return {"id": member[0], "index": member[1]}


def copy_of(seen: Seen) -> Json:
    return about(seen.key[:2]) | {"generation": seen.key.generation}


def stopped(node: str, copy: Json) -> Json:
    generation = {"generation": copy["generation"]} if copy["generation"] else {}
    return {"type": "stopped", "node": node} | about(member_of(copy)) | generation


def exited(work: Json, **fields: object) -> Json:
    known = {name: value for name, value in fields.items() if value is not None}
    return {"type": "exited", "generation": work["generation"]} | about(member_of(work)) | known


def settle_doubted_move(state: MemberState, is_running: bool) -> list[Json]:
    """The records of a move may be from before a restore, so it is answered and not carried out."""
    if (move := state.departure) and move.get("doubted"):
        return [{"type": "move_failed", "move": move["move"], "detail": "its record was in doubt"}]
    if (move := state.arrival) and move.get("doubted") and is_running and state.phase == "incoming":
        return [{"type": "move_done", "move": move["move"]}]
    return []


def next_step(state: MemberState, copies: list[Seen] | None) -> Step:
    """`copies` is None if listing failed."""
    state.fate = state.called_off = None
    if state.leaving:
        return _stop(state, state.leaving, copies)
    if not (work := state.work) or state.phase == "answered":
        return []
    if state.phase in ("placed", "starting"):
        for each in copies or ():
            if each.unbooked is None and each.key.generation != work["generation"]:
                return Action("stop", copy_of(each), copies=[work | copy_of(each)])
        if not any(each.key.generation == work["generation"] for each in copies or ()):
            return Action("start", work)
        state.phase = "running"
    ours = [each for each in copies or () if _is_copy(state, each)]
    is_running = any(each.running for each in ours)
    if state.phase == "arrived":
        return Action("receive", work, state.arrival)
    if (answer := settle_doubted_move(state, is_running)) or state.phase == "incoming":
        return answer
    if state.phase in ("adopted", "doubted") and is_running:
        state.phase = "running"
    if move := state.departure:
        if state.phase == "moving" or is_running or not ours:
            return Action("move", work, move)
        return [{"type": "move_failed", "move": move["move"], "detail": "it has ended"}]
    if ours and not is_running:
        return [exited(work, status=ours[0].status)]
    if state.phase == "doubted" and copies is not None:
        return [exited(work, cause="missing", detail="it does not run here")]
    return Action("resize", work) if state.needs_resize else []


def _stop(state: MemberState, leaving: Json, copies: list[Seen] | None) -> Action:
    # Adopted work has no generation in the driver, so stop it only if ours may still run.
    found = [
        leaving | copy_of(each)
        for each in copies or ()
        if (state.may_run if each.unbooked is not None else _is_left(state, leaving, each))
    ]
    is_unsure = state.may_run or copies is None
    return Action("stop", leaving, copies=found or ([leaving] if is_unsure else []))


def _is_left(state: MemberState, leaving: Json, seen: Seen) -> bool:
    is_any = state.adopted and not state.work
    return is_any or bool(seen.key.generation <= leaving["generation"])


def _is_copy(state: MemberState, seen: Seen) -> bool:
    if state.work and seen.key.generation == state.work["generation"]:
        return True
    return state.adopted or seen.unbooked is not None


def begin(desired: DesiredState, action: Action) -> None:
    state = desired.members[action.member]
    if action.kind == "start":
        state.phase = "starting"
    elif action.kind == "move":
        state.phase = "moving"


def finish(
    desired: DesiredState, action: Action, failure: Failure | None, keeps: bool
) -> list[Json]:
    """Note how an action ended, though events may have overtaken it. Return what to send."""
    state, work = desired.members.get(action.member, MemberState()), action.work
    detail = {"detail": str(failure)[:DETAIL_CHARACTERS] or "it failed"} if failure else {}
    said = about(action.member) | detail
    failed = {"type": "action_failed", "node": desired.node, "action": action.kind} | said
    is_current = state.work is not None and state.work["generation"] == work["generation"]
    match action.kind:
        case "move":
            move = state.departure
            if move and move["move"] == (action.move or {})["move"]:
                if isinstance(failure, Unsettled):
                    return [failed]
                state.phase = "answered"
                answer = "move_failed" if failure else "move_done"
                return [{"type": answer, "move": move["move"]} | detail]
            return []
        case "resize" if is_current:
            return _finish_resize(state, work, [failed] if failure else [], keeps)
        case "start" if failure and is_current and not isinstance(failure, Unsettled):
            moves = [state.departure] if state.departure else []  # the pool settles that first
            state.retire("ended")
            state.may_run = False
            aborted = [{"type": "move_failed", "move": each["move"]} | detail for each in moves]
            return [*aborted, {"type": "start_failed", "generation": work["generation"]} | said]
        case _ if failure:
            return [failed]
        case "start" | "receive" if state.work and is_current:
            if state.phase in ("starting", "arrived"):
                state.phase, state.arrival = "running", None
            state.work = {
                name: each
                for name, each in state.work.items()
                if name not in ("definition", "granted")
            }
        case "stop" if state.leaving == work and not keeps:
            owed = [stopped(desired.node, work)] if state.owes_stopped else []
            state.settle_leaving()
            return owed
        case "claim":
            state.by_name = False
        case "recall":
            state.called_off = None
        case kind if kind == state.fate:
            state.fate, state.by_name, state.called_off = None, False, None
    return []


def _finish_resize(state: MemberState, work: Json, failed: list[Json], keeps: bool) -> list[Json]:
    booked, before = work["resources"], state.applied
    state.needs_resize, state.told = state.work != work, None
    if not failed:
        state.applied, held = booked if state.needs_resize else None, booked
    elif before and before != booked and not state.shares_size:
        held = dict.fromkeys(booked, 0) | before  # with no way to look, nothing has changed
    else:
        return failed
    if keeps:  # a guest's size is read off the host
        return failed
    sizes = {"generation": work["generation"], "resources": held, "booked": booked}
    return [*failed, {"type": "observed"} | about(member_of(work)) | sizes]
