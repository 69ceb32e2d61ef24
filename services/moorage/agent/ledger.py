"""What the pool's events want on one node. No I/O happens here."""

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
class Duty:
    """All that is owed for one member."""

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

    def oust(self) -> None:
        if self.work:
            self.may_run |= self.phase not in ("placed", "incoming")
            self.leaving, self.work = self.work, None
        self.arrival = self.departure = None

    def take(self, event: Json, phase: Phase) -> None:
        self.oust()
        self.work = {name: event[name] for name in WORK_FIELDS if event.get(name) is not None}
        self.phase, self.needs_resize = phase, False
        if self.leaving and self.leaving["generation"] == event["generation"]:
            self.leaving, self.may_run = None, False  # it has come back


@dataclass
class Ledger:
    pool: str
    node: str
    agent: str
    seq: int = 0
    duties: dict[Member, Duty] = field(default_factory=dict)
    left_alone: set[Member] = field(default_factory=set)
    """Work that was forgotten, or offered for adoption once already."""
    outbox: list[Json] = field(default_factory=list)

    def follow(self, event: Json) -> bool:
        """Take in the next event. Say whether it concerns this node."""
        self.seq = event["seq"]
        if "id" not in event or "index" not in event:
            return False
        member = event["id"], event["index"]
        if member not in self.duties and self.node not in (event.get("node"), event.get("to")):
            return False
        duty = self.duties.setdefault(member, Duty())
        if event["type"] == "forgotten":
            duty.work = None
            if not duty.may_run:
                duty.leaving = None  # left by the move that this aborted
            self.left_alone.add(member)
        else:
            _follow(duty, event, self.node)
        self.tidy(member)
        return True

    def tidy(self, member: Member) -> None:
        if (duty := self.duties.get(member)) and not (duty.work or duty.leaving):
            del self.duties[member]

    def resume_from(self, snapshot: Json) -> None:
        """Bridge events that are gone.

        A snapshot does not tell placed from adopted, nor released from forgotten. So such work is
        neither started nor stopped, and shows as drift.
        """
        self.seq = snapshot["seq"]
        booked = {(each["id"], each["index"]): each for each in snapshot["allocations"]}
        waiting = {each["id"] for each in snapshot["waiting"]}
        for member, duty in [*self.duties.items()]:
            if member not in booked and member[0] not in waiting:
                duty.work = None
                self.left_alone.add(member)
            elif member not in booked or booked[member]["node"] != self.node:
                duty.oust()
                duty.owes_stopped = member not in booked
            self.tidy(member)
        for member, seat in booked.items():
            if seat["node"] == self.node:
                _resume(self.duties.setdefault(member, Duty()), seat)
        for move in snapshot["moves"]:
            self.follow(
                booked[move["id"], move["index"]] | move | {"type": "move_started", "seq": self.seq}
            )


def _resume(duty: Duty, seat: Json) -> None:
    if not duty.work or duty.work["generation"] != seat["generation"]:
        duty.take(seat, "running")
        duty.adopted = True
    elif duty.work["resources"] != seat["resources"]:
        duty.work, duty.needs_resize = duty.work | {"resources": seat["resources"]}, True
    if duty.phase == "incoming":
        duty.phase = "arrived"
    elif not seat["moving_to"]:
        _stay(duty)


def _follow(duty: Duty, event: Json, node: str) -> None:
    kind = event["type"]
    if kind == "placed":
        duty.owes_stopped = False
        duty.oust()
        if event["node"] == node:
            duty.adopted = event.get("adopted", False)
            duty.take(event, "running" if duty.adopted else "placed")
            if duty.adopted:
                duty.leaving, duty.may_run = None, False
    elif kind in ENDINGS:
        duty.oust()
        duty.owes_stopped = kind == "evicted" and event["node"] == node
    elif kind == "move_started" and event["to"] == node:
        duty.take(event, "incoming")
        duty.arrival = event
    elif not duty.work:
        return
    elif kind == "resized":
        duty.work, duty.needs_resize = duty.work | {"resources": event["resources"]}, True
    elif kind == "move_started":
        if duty.departure and duty.departure["move"] != event["move"]:
            _stay(duty)
        duty.departure = event
    elif kind == "moved" and event["to"] == node:
        duty.phase = "arrived"
    elif kind == "moved" or (kind == "move_aborted" and event["to"] == node):
        duty.oust()
        duty.may_run = False
    elif kind == "move_aborted":
        _stay(duty)


def _stay(duty: Duty) -> None:
    duty.departure = None
    if duty.phase in ("moving", "answered"):
        duty.phase = "running"
