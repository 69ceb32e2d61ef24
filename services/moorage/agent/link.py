"""Whether the agent may trust what it has heard from the pool. No I/O happens here.

An event counts only once a later heartbeat has been accepted. That tells the agent that the pool
was not restored in between, and tells a restored pool all that the agent may have acted on.
"""

from __future__ import annotations

from moorage.agent.desired import DesiredState, member_of
from moorage.agent.ports import Failure, Json, Member

MOST_UNCONFIRMED_EVENTS = 5000


class Contested(Failure):
    """Another agent has this node."""


class Link:
    def __init__(self, desired: DesiredState, reconciles: bool) -> None:
        self._desired, self.reconciles = desired, reconciles
        self.epoch = 0
        """Rises whenever the events must be read again from `desired.seq`."""
        self.floor: int | None = None
        """The pool's `seq` when it was reached. Nothing is done until the events come that far."""
        self.is_unknown = False
        """Whether the pool has no such node."""
        self.held: set[Member] = set()
        """Members with events that do not count yet."""
        self._inbox: list[Json] = []
        self._received = self._received_before_beat = desired.seq
        self._is_urgent = False
        self.lose_touch()

    @property
    def listens(self) -> bool:
        return self.floor is not None and not self._desired.doubt

    @property
    def is_in_step(self) -> bool:
        return self.listens and self._desired.seq >= (self.floor or 0)

    def lose_touch(self) -> None:
        desired = self._desired
        if desired.owes_report:  # the pool may have been restored once more
            desired.doubt = "rolled_back" if desired.doubt == "rolled_back" else "records"
        self.start_over()

    def start_over(self) -> None:
        self.epoch += 1
        self.floor, self._inbox, self.held, self._is_urgent = None, [], set(), False
        self._received = self._received_before_beat = self._desired.seq

    def receive(self, event: Json) -> None:
        self._received = event["seq"]
        if "id" in event:
            self._inbox.append(event)
            if self._desired.concerns(event):
                self.held.add(member_of(event))
        self._is_urgent |= event["type"] == "reconciling"

    def wants_beat(self, awaited_seq: int) -> bool:
        """Whether events wait to count, that should not wait for the next regular heartbeat."""
        if self.floor is None:
            return False
        if len(self._inbox) > MOST_UNCONFIRMED_EVENTS or self._is_urgent:
            return True
        needed = max(self.floor, awaited_seq)
        return self._received >= self.floor and (
            bool(self.held) or self._desired.seq < needed <= self._received
        )

    def heartbeat(self) -> Json:
        desired = self._desired
        self._received_before_beat, self._is_urgent = self._received, False
        command: Json = {"type": "heartbeat", "node": desired.node, "agent": desired.agent}
        if self.reconciles:
            command |= {"heard": desired.heard, "confirms": True}
            command |= {"rolled_back": True} if desired.doubt == "rolled_back" else {}
        return command

    def hear(self, answer: Json) -> list[Json]:
        """Take in the answer to a heartbeat. Return the events that now count."""
        desired, reason = self._desired, answer.get("reason")
        if reason == "conflict":
            raise Contested(f"another agent has the node {desired.node!r}: {answer['detail']}")
        if reason not in (None, "unknown"):
            raise Failure(f"the heartbeat was refused: {answer['detail']}")
        is_behind = max(answer["seq"], 1) <= self._received_before_beat
        self.is_unknown = reason == "unknown"
        if self.is_unknown or (is_behind and desired.doubt != "rolled_back"):
            if is_behind:
                desired.doubt = "rolled_back"
            elif desired.members or desired.owes_report:
                desired.doubt = desired.doubt or "records"
            else:
                desired.seq = answer["seq"]  # nothing before this can be about the node
            self.start_over()
            return []
        desired.heard = answer["at"]
        if desired.doubt == "rolled_back" or (answer.get("reconcile") and not desired.owes_report):
            desired.doubt, desired.owes_report = "records", self.reconciles
            desired.seq = min(desired.seq, answer["seq"])
            self.start_over()
        if self.floor is None:
            self.floor = answer["seq"]
            return []
        upto = self._received_before_beat
        events = [each for each in self._inbox if each["seq"] <= upto]
        if events and (events[-1]["type"], events[-1]["seq"]) == ("forgotten", upto):
            upto = events.pop()["seq"] - 1  # the next event may book the same guest anew
        self._inbox = self._inbox[len(events) :]
        for event in events:
            desired.follow(event)
        desired.seq = max(desired.seq, upto)
        self.held = {member_of(each) for each in self._inbox if desired.concerns(each)}
        return events
