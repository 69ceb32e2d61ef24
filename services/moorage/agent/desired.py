"""What should run on one node, by the pool's events. No I/O happens here."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from moorage.agent.ports import Json

Member = tuple[str, int]
Phase = Literal["placed", "starting", "running", "incoming", "arrived", "moving", "answered"]
"""`starting` and `moving` are saved before the driver is called, so a restart calls it again."""

WORK_FIELDS = ("id", "index", "generation", "tenant", "resources", "meta", "cores", "devices")
ENDINGS = ("released", "lost", "evicted", "exited", "start_failed")


@dataclass
class MemberState:
    """What the agent has to run, stop or move for one member."""

    work: Json | None = None
    """The copy that should run here."""
    phase: Phase = "placed"
    adopted: bool = False
    needs_resize: bool = False
    arrival: Json | None = None
    departure: Json | None = None
    leaving: Json | None = None
    """A copy that must stop, as must any older one."""
    may_run: bool = False
    """Whether the leaving copy is stopped even if the driver does not list it."""
    owes_stopped: bool = False
    """Whether the pool waits for a `stopped` command before it places the member again."""

    def retire(self) -> None:
        """Mark the current copy to be stopped."""
        if self.work:
            self.may_run |= self.phase not in ("placed", "incoming")
            self.leaving, self.work = self.work, None
        self.arrival = self.departure = None

    def take(self, event: Json, phase: Phase) -> None:
        self.retire()
        self.work = {name: event[name] for name in WORK_FIELDS if event.get(name) is not None}
        self.phase, self.needs_resize = phase, False
        if self.leaving and self.leaving["generation"] == event["generation"]:
            self.leaving, self.may_run = None, False  # the same copy is wanted here again


@dataclass
class DesiredState:
    pool: str
    node: str
    agent: str
    seq: int = 0
    members: dict[Member, MemberState] = field(default_factory=dict)
    left_alone: set[Member] = field(default_factory=set)
    """Work that was forgotten, or offered for adoption once already."""
    outbox: list[Json] = field(default_factory=list)

    def follow(self, event: Json) -> bool:
        """Take in the next event. Say whether it concerns this node."""
        self.seq = event["seq"]
        if "id" not in event or "index" not in event:
            return False
        member = event["id"], event["index"]
        if member not in self.members and self.node not in (event.get("node"), event.get("to")):
            return False
        state = self.members.setdefault(member, MemberState())
        if event["type"] == "forgotten":
            state.work = None
            if not state.may_run:
                state.leaving = None  # a copy left by the move that `forget` has aborted
            self.left_alone.add(member)
        else:
            _follow(state, event, self.node)
        self.prune(member)
        return True

    def prune(self, member: Member) -> None:
        if (state := self.members.get(member)) and not (state.work or state.leaving):
            del self.members[member]

    def resume_from(self, snapshot: Json) -> None:
        """Go on from a snapshot, when the events before it are no longer kept.

        A snapshot does not tell placed from adopted, nor released from forgotten. So such work is
        neither started nor stopped, and shows as drift.
        """
        self.seq = snapshot["seq"]
        booked = {(each["id"], each["index"]): each for each in snapshot["allocations"]}
        waiting = {each["id"] for each in snapshot["waiting"]}
        for member, state in [*self.members.items()]:
            if member not in booked and member[0] not in waiting:
                state.work = None
                self.left_alone.add(member)
            elif member not in booked or booked[member]["node"] != self.node:
                state.retire()
                state.owes_stopped = member not in booked
            self.prune(member)
        for member, seat in booked.items():
            if seat["node"] == self.node:
                _resume(self.members.setdefault(member, MemberState()), seat)
        for move in snapshot["moves"]:
            self.follow(
                booked[move["id"], move["index"]] | move | {"type": "move_started", "seq": self.seq}
            )


def _resume(state: MemberState, seat: Json) -> None:
    if not state.work or state.work["generation"] != seat["generation"]:
        state.take(seat, "running")
        state.adopted = True
    elif state.work["resources"] != seat["resources"]:
        state.work, state.needs_resize = state.work | {"resources": seat["resources"]}, True
    if state.phase == "incoming":
        state.phase = "arrived"
    elif not seat["moving_to"]:
        _stay(state)


def _follow(state: MemberState, event: Json, node: str) -> None:
    kind = event["type"]
    if kind == "placed":
        state.owes_stopped = False
        state.retire()
        if event["node"] == node:
            state.adopted = event.get("adopted", False)
            state.take(event, "running" if state.adopted else "placed")
            if state.adopted:
                state.leaving, state.may_run = None, False
    elif kind in ENDINGS:
        state.retire()
        state.owes_stopped = kind == "evicted" and event["node"] == node
    elif kind == "move_started" and event["to"] == node:
        state.take(event, "incoming")
        state.arrival = event
    elif not state.work:
        return
    elif kind == "resized":
        state.work, state.needs_resize = state.work | {"resources": event["resources"]}, True
    elif kind == "move_started":
        if state.departure and state.departure["move"] != event["move"]:
            _stay(state)
        state.departure = event
    elif kind == "moved" and event["to"] == node:
        state.phase = "arrived"
    elif kind == "moved" or (kind == "move_aborted" and event["to"] == node):
        state.retire()
        state.may_run = False
    elif kind == "move_aborted":
        _stay(state)


def _stay(state: MemberState) -> None:
    state.departure = None
    if state.phase in ("moving", "answered"):
        state.phase = "running"
