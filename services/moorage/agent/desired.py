"""What should run on one node, by the pool's events. No I/O happens here."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from moorage.agent.ports import Json, Member

Phase = Literal[
    "placed", "starting", "running", "adopted", "doubted", "incoming", "arrived", "moving",
    "answered",
]  # fmt: skip
"""`starting` and `moving` are saved before the driver is called, so a restart calls it again.

Work that is `adopted` or `doubted` has yet to be seen running, and is never started. The second
comes from records that may be wrong.
"""
Reason = Literal["asked", "lost", "ended"]
"""Why a copy leaves: the pool wants it stopped, takes its node for dead, or was told it is over."""
Fate = Literal["remove", "discard", "disown"]
"""What is to become of a guest's definition. Each is a method of `GuestDriver`."""

WORK_FIELDS = (
    "id", "index", "generation", "tenant", "resources", "meta", "cores", "devices", "definition",
    "granted", "was_adopted", "confined", "terms",
)  # fmt: skip
ORDERS = frozenset({
    "placed", "resized", "released", "removed", "forgotten", "lost", "evicted", "exited",
    "start_failed", "move_started", "moved", "move_aborted", "move_stalled",
})  # fmt: skip


@dataclass
class MemberState:
    """What the agent has to run, stop or move for one member. With none, it keeps a guest."""

    work: Json | None = None
    """The copy that should run here."""
    phase: Phase = "placed"
    adopted: bool = False
    """Whether a copy of any generation is this work."""
    was_adopted: bool = False
    """Whether a guest that is not marked may be this work. Anyone can place a free id."""
    by_name: bool = False
    """Whether its id may be a name that the host has for a guest."""
    needs_resize: bool = False
    applied: Json | None = None
    """The resources that it had before a resize, until the driver has carried one out."""
    shares_size: bool = False
    """Whether its size was last set by what another member of its request holds."""
    arrival: Json | None = None
    departure: Json | None = None
    leaving: Json | None = None
    """A copy that must stop, as must any older one."""
    reason: Reason = "ended"
    may_run: bool = False
    """Whether the leaving copy is stopped even if the driver does not list it."""
    owes_stopped: bool = False
    """Whether the pool may be waiting for a `stopped` command."""
    called_off: Json | None = None
    """A move that was under way, to or from here, when the member was told to stop."""
    fate: Fate | None = None
    told: str | None = None
    """A digest of the last `observed` that the pool has answered."""

    @property
    def is_idle(self) -> bool:
        return not (self.work or self.leaving or self.fate)

    def retire(self, reason: Reason) -> None:
        """Mark the current copy to be stopped."""
        if self.work:
            self.may_run |= self.phase not in ("placed", "incoming")
            if reason == "asked" and self.phase in ("incoming", "moving", "answered"):
                self.called_off = self.arrival or self.departure
            if not (self.leaving and self.reason == "asked"):
                self.reason = reason
            self.leaving = self.work
        self.let_go()

    def let_go(self) -> None:
        self.work = self.arrival = self.departure = None

    def settle_leaving(self) -> None:
        self.leaving, self.may_run, self.owes_stopped = None, False, False

    def take(self, event: Json, phase: Phase) -> None:
        self.retire("ended")
        self.work = {name: event[name] for name in WORK_FIELDS if event.get(name) is not None}
        self.phase, self.adopted = phase, phase in ("adopted", "doubted")
        self.needs_resize, self.shares_size, self.applied, self.told = False, False, None, None
        is_same = self.leaving and self.leaving["generation"] == event["generation"]
        if self.adopted or (is_same and not self.owes_stopped):
            self.settle_leaving()  # the copy that runs here is wanted here
            self.fate = self.called_off = None

    def resize(self, resources: Json) -> None:
        if self.work:
            self.applied = self.applied or self.work.get("resources")
            self.work, self.needs_resize = self.work | {"resources": resources}, True

    def stay(self) -> None:
        self.departure = None
        if self.phase in ("moving", "answered"):
            self.phase = "running"


@dataclass
class DesiredState:
    pool: str
    node: str
    agent: str
    seq: int = 0
    heard: float = 0
    """The `at` of the last accepted heartbeat, by which a restored pool knows itself."""
    doubt: Literal["gap", "records", "rolled_back"] | None = None
    """Why all this must be read afresh: events are gone, or the pool's records may be wrong."""
    owes_report: bool = False
    """Whether the pool waits to hear that this node is reconciled."""
    members: dict[Member, MemberState] = field(default_factory=dict)
    left_alone: set[Member] = field(default_factory=set)
    """Work that was forgotten, and is not offered for adoption."""
    to_confirm: dict[Member, int] = field(default_factory=dict)
    """By generation, work that is not to be stopped, but whose end the pool may wait for."""
    outbox: list[Json] = field(default_factory=list)
    """The outcomes of actions, which cannot be read off the host again."""
    team: str | None = None
    """The team on whose topics it last read events, if any."""

    def read_from(self, team: str | None) -> None:
        """A team's events begin with its token, and its `seq` cannot show what came in between."""
        if team not in (None, self.team) and self.seq:
            self.doubt = self.doubt or "gap"
        self.team = team

    def concerns(self, event: Json) -> bool:
        """Whether the event changes what this node has to do."""
        if event["type"] not in ORDERS and not _is_booking(event):
            return False
        is_here = self.node in (event.get("node"), event.get("from"), event.get("to"))
        return is_here or member_of(event) in self.members

    def follow(self, event: Json) -> None:
        """Take in the next event."""
        self.seq = event["seq"]
        if not self.concerns(event):
            return
        member = member_of(event)
        state = self.members.setdefault(member, MemberState())
        is_here = self.node in (event.get("node"), event.get("to"))
        match event["type"]:
            case "placed":
                _place(state, event, is_here)
                if is_here and state.adopted:
                    self.left_alone.discard(member)
                    self.to_confirm.pop(member, None)
            case "accepted":
                state.by_name, state.was_adopted, state.fate = True, True, None
                self.left_alone.discard(member)
            case "drift":
                if is_here and state.is_idle:
                    state.take(event, "doubted")
            case "resized":
                state.shares_size = event.get("held_by", event["index"]) != event["index"]
                state.resize(event["resources"])
            case "forgotten":
                if is_here:
                    self._forget(member, state)
            case kind if kind.startswith("move"):
                follow_move(state, event, self.node)
            case _:
                _end(state, event, is_here)

    def _forget(self, member: Member, state: MemberState) -> None:
        if state.work:
            self.to_confirm[member] = state.work["generation"]
        state.let_go()
        if not state.may_run and not state.owes_stopped:
            state.leaving = None  # a copy left by the move that `forget` has aborted
        state.fate = "disown"
        self.left_alone.add(member)


def member_of(about: Json) -> Member:
    return about["id"], about.get("index", 0)


def _is_booking(event: Json) -> bool:
    """Of work that was adopted while off, or that the pool has here without the agent's knowing."""
    if event["type"] == "drift":
        return event["kind"] == "missing" and "generation" in event
    return event["type"] == "accepted" and bool(event.get("stopped"))


def _place(state: MemberState, event: Json, is_here: bool) -> None:
    if state.called_off and state.called_off["to"] == event["node"] and not is_here:
        state.called_off = None  # it is wanted there after all
    if not is_here:
        state.retire("lost")
        state.fate = state.fate or "discard"
    elif event.get("adopted"):
        state.take(event, "adopted")
        state.by_name = state.was_adopted = True
    else:
        state.take(event, "placed")
        state.was_adopted = bool(event.get("was_adopted"))
        state.by_name &= state.was_adopted
        if state.reason == "lost" and state.fate != "discard":
            state.reason = "ended"  # it has run nowhere else, so a guest may go on running


def _end(state: MemberState, event: Json, is_here: bool) -> None:
    kind, is_kept = event["type"], event.get("kept") or event.get("restarts")
    if kind == "lost" and is_kept:
        state.let_go()
    elif kind in ("released", "evicted") and is_here:
        if not state.work and not state.leaving:
            unknown = {"id": event["id"], "index": event["index"], "generation": 0}
            state.take(unknown, "doubted")
        # It may have been booked and released long before the host had an agent.
        state.by_name &= bool(is_kept or kind == "evicted" or state.phase != "adopted")
        state.retire("asked")
        state.reason, state.owes_stopped = "asked", True
    else:
        state.retire("lost" if kind == "lost" else "ended")
    if kind in ("released", "removed", "exited") and not is_kept:
        state.fate = "remove" if is_here else state.fate or "discard"


def follow_move(state: MemberState, event: Json, node: str) -> None:
    kind, is_arrival = event["type"], event["to"] == node
    if kind == "move_started" and is_arrival:
        state.take(event, "incoming")
        state.arrival = event
    elif kind == "move_started" and event["from"] == node:
        if not state.work:  # its cores and devices are those of the destination
            state.take(event | {"cores": None, "devices": None}, "doubted")
        if state.departure and state.departure["move"] != event["move"]:
            state.stay()
        state.departure = event
    elif not state.work:
        if kind == "moved" and is_arrival:
            state.fate = None
    elif kind == "move_stalled":
        state.arrival = state.arrival and state.arrival | {"stalled": True}
        state.departure = state.departure and state.departure | {"stalled": True}
    elif kind == "moved" and is_arrival:
        state.phase, state.fate = "arrived", None
    elif kind == "move_aborted" and not is_arrival:
        state.stay()
    elif kind == "move_aborted" and (state.arrival or {}).get("doubted"):
        state.let_go()
    elif kind != "move_started":
        state.retire("ended")
        state.may_run = False
        if kind == "moved":
            state.fate = "discard"
