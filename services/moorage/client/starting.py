"""Follows members from their `placed` to their driver's word. No I/O happens here."""

from collections.abc import Mapping

from moorage.client.transport import Json

_ENDS = ("released", "forgotten", "lost", "evicted", "exited")


class Starting:
    def __init__(self, request: str, seq: int, generations: Mapping[int, int]) -> None:
        """By index, the copies to follow. Their `placed` events come after that `seq`."""
        self.seq = seq
        self.refusal: str | None = None
        self._id, self._open = request, dict(generations)
        self._placed: set[int] = set()

    @property
    def is_settled(self) -> bool:
        return bool(self.refusal) or not self._open

    def follow(self, event: Json) -> None:
        self.seq, index = event["seq"], event.get("index")
        if event.get("id") != self._id:
            return
        kind = event["type"]
        if kind == "start_failed":  # of any copy: it may have failed before it was seen placed
            self.refusal = (
                self.refusal or f"{self._id}[{index}] on {event['node']}: {event['detail']}"
            )
        elif index not in self._open:
            return
        elif kind == "placed" and event["generation"] == self._open[index]:
            self._placed.add(index)
            if event.get("adopted"):
                del self._open[index]
        elif index in self._placed and (kind == "observed" or kind in _ENDS):
            del self._open[index]
