"""Follows one request through its events. No I/O happens here."""

from moorage.client.transport import Json


class Progress:
    def __init__(self, request: str, count: int, waits: bool) -> None:
        self._request, self._count = request, count
        self._fatal = ("expired",) if waits else ("expired", "no_room")
        self._running: dict[int, Json] = {}
        self._moves: dict[int, Json] = {}
        self.pending: Json | None = None
        self.ending: Json | None = None
        """The event after which the members can no longer all start."""

    @property
    def is_settled(self) -> bool:
        return self.ending is not None or len(self._running) >= self._count

    @property
    def placed(self) -> list[Json]:
        return [self._running[index] for index in sorted(self._running)]

    def follow(self, event: Json) -> None:
        if event.get("id") != self._request:
            return
        index = event.get("index", 0)
        match event["type"]:
            case "placed":
                self._running[index], self.ending = event, None
            case "pending":
                self.pending, self.ending = event, None
            case "lost" | "evicted":
                self._running.pop(index, None)
            case "released" | "forgotten":
                self._running.pop(index, None)
                self.ending = event
            case "rejected" if event["reason"] in self._fatal:
                self.ending = event
            case "move_started":
                self._moves[index] = event
            case "moved" if index in self._running:
                start = self._moves.pop(index, {})
                held = {name: start[name] for name in ("cores", "devices") if name in start}
                self._running[index] = self._running[index] | held | {"node": event["to"]}
            case "resized" if index in self._running:
                self._running[index] = self._running[index] | {"resources": event["resources"]}
