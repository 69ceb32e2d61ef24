"""Compares what is wanted with what runs, and says what to do. No I/O happens here."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from moorage.agent.desired import DesiredState, Member, MemberState
from moorage.agent.ports import Failure, Json, Seen, Unsettled

DETAIL_CHARACTERS = 1000


class Action(NamedTuple):
    kind: Literal["start", "stop", "resize", "move", "receive", "found", "exited"]
    """The last two need no driver: they only note what it listed."""
    work: Json
    move: Json | None = None
    copies: Sequence[Json] = ()
    """What a `stop` stops. With none, only limits are left to free."""
    status: int | None = None

    @property
    def member(self) -> Member:
        return self.work["id"], self.work["index"]


def next_actions(
    desired: DesiredState, seen: list[Seen] | None, busy: Collection[Member]
) -> list[Action]:
    """The next action of each member that is not busy. `seen` is None if listing failed."""
    copies: dict[Member, list[Seen]] = {}
    for each in seen or ():
        copies.setdefault(each.key[:2], []).append(each)
    actions = (
        _next(state, None if seen is None else copies.get(member, []))
        for member, state in desired.members.items()
        if member not in busy
    )
    return [action for action in actions if action]


def _next(state: MemberState, copies: list[Seen] | None) -> Action | None:
    if leaving := state.leaving:
        # Adopted work has no generation in the driver, so stop it only if ours may still run.
        found = [
            leaving | {"generation": each.key.generation}
            for each in copies or ()
            if (
                state.may_run
                if each.unbooked is not None
                else each.key.generation <= leaving["generation"]
            )
        ]
        is_unsure = state.may_run or copies is None
        return Action("stop", leaving, copies=found or ([leaving] if is_unsure else []))
    if not (work := state.work) or state.phase in ("incoming", "answered"):
        return None
    if state.phase in ("placed", "starting"):
        for each in copies or ():
            if each.unbooked is None and each.key.generation < work["generation"]:
                older = work | {"generation": each.key.generation}
                return Action("stop", older, copies=[older])
        is_here = any(each.key.generation == work["generation"] for each in copies or ())
        return Action("found" if is_here else "start", work)
    ours = [each for each in copies or () if _is_copy(state, each)]
    if state.phase == "arrived":
        return Action("receive", work, state.arrival)
    if state.phase != "moving" and ours and not any(each.running for each in ours):
        return Action("exited", work, status=ours[0].status)
    if state.departure:
        return Action("move", work, state.departure)
    return Action("resize", work) if state.needs_resize else None


def _is_copy(state: MemberState, seen: Seen) -> bool:
    if state.work and seen.key.generation == state.work["generation"]:
        return True
    return state.adopted or seen.unbooked is not None


def begin(desired: DesiredState, action: Action) -> None:
    state = desired.members[action.member]
    if action.kind in ("start", "found"):
        state.phase = "starting"
    elif action.kind == "move":
        state.phase = "moving"


def finish(desired: DesiredState, action: Action, failure: Failure | None) -> list[Json]:
    """Note how an action ended, though events may have overtaken it. Return what to send."""
    state, work = desired.members.get(action.member, MemberState()), action.work
    member = {"id": work["id"], "index": work["index"]}
    copy = member | {"generation": work["generation"]}
    detail = {"detail": str(failure)[:DETAIL_CHARACTERS]} if failure else {}
    failed = (
        {"type": "action_failed", "node": desired.node, "action": action.kind} | member | detail
    )
    is_current = state.work is not None and state.work["generation"] == work["generation"]
    commands: list[Json] = []
    if action.kind == "stop":
        if failure:
            return [failed]
        if state.leaving == work:
            commands += [{"type": "stopped"} | member] if state.owes_stopped else []
            state.leaving, state.may_run, state.owes_stopped = None, False, False
    elif not is_current or isinstance(failure, Unsettled):
        pass
    elif action.kind == "exited":
        status = {} if action.status is None else {"status": action.status}
        commands.append({"type": "exited"} | copy | status)
        state.retire()
    elif action.kind == "resize":
        commands += [failed] if failure else []
        state.needs_resize = state.work != work
    elif action.kind == "move":
        if action.move and state.departure and state.departure["move"] == action.move["move"]:
            answer = "move_failed" if failure else "move_done"
            commands.append({"type": answer, "move": action.move["move"]} | detail)
            state.phase = "answered"
    elif failure and action.kind == "start":
        commands.append({"type": "start_failed"} | copy | detail)
        state.retire()
        state.may_run = False
    elif failure:
        commands.append(failed)
    elif state.phase in ("starting", "arrived"):
        state.phase, state.arrival = "running", None
    desired.prune(action.member)
    return commands


def adoptions(desired: DesiredState, seen: list[Seen]) -> list[Json]:
    """An `adopt` for each workload that Moorage did not start. Each is offered only once."""
    desired.left_alone &= {each.key[:2] for each in seen}
    commands = []
    for each in seen:
        member = each.key[:2]
        is_known = member in desired.members or member in desired.left_alone
        if each.running and each.unbooked is not None and not is_known:
            desired.left_alone.add(member)
            fields = {"type": "adopt", "id": each.key.id, "node": desired.node}
            commands.append(each.unbooked | fields)
    return commands


def report(desired: DesiredState, seen: list[Seen]) -> Json | None:
    """What runs here; None while a move would look like drift."""
    if any(state.departure or state.phase == "incoming" for state in desired.members.values()):
        return None
    running = []
    for each in sorted(seen, key=lambda each: each.key):
        if each.running:
            state = desired.members.get(each.key[:2])
            is_dated = each.unbooked is None and not (state and state.adopted)
            generation = (
                {"generation": each.key.generation} if is_dated and each.key.generation else {}
            )
            running.append({"id": each.key.id, "index": each.key.member} | generation)
    return {"type": "report", "node": desired.node, "running": running}
