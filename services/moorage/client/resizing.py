"""Follows a `resize` through its events, to the driver's word. No I/O happens here."""

from collections.abc import Iterable
from typing import Literal

from moorage.client.transport import Json

DRIVER_SECONDS = 60.0
UNCONFIRMED_SECONDS = 3.0
"""How long to listen for the refusal of an agent that would not confirm a success."""
_ENDS = ("released", "forgotten", "lost", "evicted", "exited", "start_failed")


class Resizing:
    def __init__(self, answer: Json, running: Iterable[int]) -> None:
        self.seq: int = answer["seq"]
        self.refusal: str | None = None
        self.detail: str | None = None
        """Why it waits for moves."""
        self._id = answer["id"]
        self._open = set() if answer["type"] == "accepted" else set(running)
        self._told: dict[int, Json] = {}
        self.follow(answer)

    @property
    def is_settled(self) -> bool:
        return not self._open

    @property
    def outcome(self) -> Literal["waiting", "applying", "booked", "confirmed"]:
        if self._open:
            return "applying" if self._told else "waiting"
        return "confirmed" if self._told and not self.unconfirmed_nodes() else "booked"

    def unconfirmed_nodes(self) -> set[str]:
        """Those from which no word of success will come."""
        return {told["node"] for told in self._told.values() if not told.get("confirms")}

    def follow(self, event: Json) -> None:
        self.seq = event["seq"]
        if event.get("id") != self._id:
            return
        index = event.get("index", 0)
        told = self._told.get(index)
        match event["type"]:
            case "pending" if not self._told:
                self.detail = event["detail"]
            case "rejected" if not (self._told or event.keys() & {"ref", "count"}):  # given up
                self.refusal = event["detail"]
                self._open.clear()
            case "resized" if not told:
                self._told[index], self.detail = event, None
                if not event.get("confirms"):
                    self._open.discard(index)
            case "action_failed" if told and event["action"] == "resize":
                self._refuse(event, event["detail"])
            case "observed" if told and index in self._open and not event.get("outdated"):
                if event["resources"] != told["resources"]:
                    self._refuse(event, "it holds another size, at which it is now booked")
                self._open.discard(index)
            case kind if kind in _ENDS:
                self._open.discard(index)
                self._told.pop(index, None)

    def _refuse(self, event: Json, cause: str) -> None:
        where = f"{self._id}[{event['index']}] on {event['node']}"
        self.refusal = self.refusal or f"{where}: {cause}"
