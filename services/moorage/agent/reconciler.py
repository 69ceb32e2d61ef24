"""Compares what is wanted with what runs, and says what to do. No I/O happens here."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from moorage.agent.ledger import Duty, Ledger, Member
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


def plan(ledger: Ledger, seen: list[Seen] | None, busy: Collection[Member]) -> list[Action]:
    """The next action of each member that is not busy. `seen` is None if listing failed."""
    copies: dict[Member, list[Seen]] = {}
    for each in seen or ():
        copies.setdefault(each.key[:2], []).append(each)
    actions = (
        _next(duty, None if seen is None else copies.get(member, []))
        for member, duty in ledger.duties.items()
        if member not in busy
    )
    return [action for action in actions if action]


def _next(duty: Duty, copies: list[Seen] | None) -> Action | None:
    if leaving := duty.leaving:
        # A driver need not know the generation of what was adopted, or tell it from a namesake.
        found = [
            leaving | {"generation": each.key.generation}
            for each in copies or ()
            if (
                duty.may_run
                if each.unbooked is not None
                else each.key.generation <= leaving["generation"]
            )
        ]
        is_unsure = duty.may_run or copies is None
        return Action("stop", leaving, copies=found or ([leaving] if is_unsure else []))
    if not (work := duty.work) or duty.phase in ("incoming", "answered"):
        return None
    if duty.phase in ("placed", "starting"):
        for each in copies or ():
            if each.unbooked is None and each.key.generation < work["generation"]:
                older = work | {"generation": each.key.generation}
                return Action("stop", older, copies=[older])
        is_here = any(each.key.generation == work["generation"] for each in copies or ())
        return Action("found" if is_here else "start", work)
    ours = [each for each in copies or () if _is_copy(duty, each)]
    if duty.phase == "arrived":
        return Action("receive", work, duty.arrival)
    if duty.phase != "moving" and ours and not any(each.running for each in ours):
        return Action("exited", work, status=ours[0].status)
    if duty.departure:
        return Action("move", work, duty.departure)
    return Action("resize", work) if duty.needs_resize else None


def _is_copy(duty: Duty, seen: Seen) -> bool:
    if duty.work and seen.key.generation == duty.work["generation"]:
        return True
    return duty.adopted or seen.unbooked is not None


def begin(ledger: Ledger, action: Action) -> None:
    duty = ledger.duties[action.member]
    if action.kind in ("start", "found"):
        duty.phase = "starting"
    elif action.kind == "move":
        duty.phase = "moving"


def finish(ledger: Ledger, action: Action, failure: Failure | None) -> list[Json]:
    """Note how an action ended, though events may have overtaken it. Return what to send."""
    duty, work = ledger.duties.get(action.member, Duty()), action.work
    member = {"id": work["id"], "index": work["index"]}
    copy = member | {"generation": work["generation"]}
    detail = {"detail": str(failure)[:DETAIL_CHARACTERS]} if failure else {}
    failed = {"type": "action_failed", "node": ledger.node, "action": action.kind} | member | detail
    is_current = duty.work is not None and duty.work["generation"] == work["generation"]
    commands: list[Json] = []
    if action.kind == "stop":
        if failure:
            return [failed]
        if duty.leaving == work:
            commands += [{"type": "stopped"} | member] if duty.owes_stopped else []
            duty.leaving, duty.may_run, duty.owes_stopped = None, False, False
    elif not is_current or isinstance(failure, Unsettled):
        pass
    elif action.kind == "exited":
        status = {} if action.status is None else {"status": action.status}
        commands.append({"type": "exited"} | copy | status)
        duty.oust()
    elif action.kind == "resize":
        commands += [failed] if failure else []
        duty.needs_resize = duty.work != work
    elif action.kind == "move":
        if action.move and duty.departure and duty.departure["move"] == action.move["move"]:
            answer = "move_failed" if failure else "move_done"
            commands.append({"type": answer, "move": action.move["move"]} | detail)
            duty.phase = "answered"
    elif failure and action.kind == "start":
        commands.append({"type": "start_failed"} | copy | detail)
        duty.oust()
        duty.may_run = False
    elif failure:
        commands.append(failed)
    elif duty.phase in ("starting", "arrived"):
        duty.phase, duty.arrival = "running", None
    ledger.tidy(action.member)
    return commands


def adoptions(ledger: Ledger, seen: list[Seen]) -> list[Json]:
    """Offer each piece of unbooked work once, if the driver gives its fields."""
    ledger.left_alone &= {each.key[:2] for each in seen}
    commands = []
    for each in seen:
        member = each.key[:2]
        is_known = member in ledger.duties or member in ledger.left_alone
        if each.running and each.unbooked is not None and not is_known:
            ledger.left_alone.add(member)
            fields = {"type": "adopt", "id": each.key.id, "node": ledger.node}
            commands.append(each.unbooked | fields)
    return commands


def report(ledger: Ledger, seen: list[Seen]) -> Json | None:
    """What runs here; None while a move would look like drift."""
    if any(duty.departure or duty.phase == "incoming" for duty in ledger.duties.values()):
        return None
    running = []
    for each in sorted(seen, key=lambda each: each.key):
        if each.running:
            duty = ledger.duties.get(each.key[:2])
            is_dated = each.unbooked is None and not (duty and duty.adopted)
            generation = (
                {"generation": each.key.generation} if is_dated and each.key.generation else {}
            )
            running.append({"id": each.key.id, "index": each.key.member} | generation)
    return {"type": "report", "node": ledger.node, "running": running}
