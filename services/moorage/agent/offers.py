"""What the agent asks the pool about work that it has no booking for. No I/O happens here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from moorage.agent.desired import DesiredState, MemberState
from moorage.agent.guests import described
from moorage.agent.ports import Guest, Json, Member, Seen
from moorage.agent.reconciler import about, copy_of


class Answer(NamedTuple):
    """The pool's answer to the last command about a member. A later event about it voids this."""

    command: str
    event: Json
    until: float
    """When the command may be tried again."""

    @property
    def refusal(self) -> str | None:
        return self.event["reason"] if self.event["type"] == "rejected" else None

    def rules_out(self, command: Json) -> bool:
        """Whether the command would only be refused again."""
        is_same = self.command == command["type"]
        leads_to_it = (command["type"], self.command) == ("observed", "adopt")
        return self.refusal is not None and (is_same or leads_to_it)


def offer(desired: DesiredState, member: Member, seen: Seen, last: Answer | None) -> list[Json]:
    """Work that runs is `found`, and adopted if the pool has never heard of it."""
    state = desired.members.get(member)
    is_forgotten = member in desired.left_alone or (seen.guest and seen.guest.forgotten)
    if (is_forgotten and not (state and state.by_name)) or (seen.guest and seen.guest.in_transit):
        return []
    if state and (state.work or state.leaving or state.fate in ("remove", "disown")):
        return []
    if not seen.running:
        is_unknown = last and (last.command, last.refusal) == ("observed", "unknown")
        is_ours = seen.guest and seen.unbooked is None and member[1] == 0
        return _adoption(desired, member, seen, stopped=True) if is_unknown and is_ours else []
    if last is None or last.command not in ("found", "adopt") or last.event.get("stopped"):
        doubt = {"if_adopted": True} if seen.guest and seen.unbooked is not None else {}
        return [{"type": "found", "node": desired.node} | about(member) | doubt]
    if (last.command, last.refusal) == ("found", "unknown"):
        return _adoption(desired, member, seen)
    if (last.command, last.event["type"]) == ("found", "accepted"):  # it is booked here
        state = desired.members.setdefault(member, MemberState())
        state.take(copy_of(seen) | about(member) | last.event, "doubted")
        state.was_adopted |= seen.unbooked is not None
    return []


def _adoption(desired: DesiredState, member: Member, seen: Seen, **more: bool) -> list[Json]:
    fields, name = seen.unbooked, member[0]
    if guest := seen.guest:
        fields = {"resources": guest.size} | described(guest) | _recovered(guest)
        if member[1]:  # an adoption has one member, which is then matched by this name
            name = guest.names[-1]
    if fields is None:
        return []
    return [fields | more | {"type": "adopt", "id": name, "node": desired.node}]


def _recovered(guest: Guest) -> Json:
    """A damaged record must not keep the guest from being booked."""
    if not (terms := guest.terms):
        return {}
    from moorage_schemas.commands.requests import Adopt  # slow to import, and seldom needed

    try:
        Adopt.model_validate(terms | {"type": "adopt", "id": "-", "node": "-", "resources": {}})
    except ValueError:
        return {}
    return terms | {"recovered": True}


def report(desired: DesiredState, copies: Mapping[Member, Sequence[Seen]]) -> Json:
    """What runs here."""
    running = []
    for member, listed in sorted(copies.items()):
        state = desired.members.get(member)
        for each in listed:
            is_dated = not (each.guest or each.unbooked is not None or (state and state.adopted))
            dated = {"generation": each.key.generation} if is_dated and each.key.generation else {}
            running += [about(member) | dated] if each.running else []
    return {"type": "report", "node": desired.node, "running": running}
