"""Follows one request through its events. No I/O happens here."""

from moorage.client.transport import Json


class Progress:
    def __init__(self, request: str, count: int, waits: bool) -> None:
        self._request, self._asked, self._count = request, count, count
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
        is_over = self.ending and not (self._running or self.ending.get("kept"))
        if is_over and event["type"] in ("placed", "pending"):  # a new request of that name
            self._count = self._asked
        match event["type"]:
            case "placed":
                self._running[index], self.ending = event, None
            case "pending":
                self.pending, self.ending = event, None
            case "lost" | "exited" if event.get("kept"):
                self._running.pop(index, None)
                self.ending = event
            case "lost" | "evicted" | "start_failed":
                self._running.pop(index, None)
            case "exited" if event.get("restarts"):
                self._running.pop(index, None)
            case "released" | "forgotten" | "removed":
                self._running.pop(index, None)
                if (index or 0) < self._count:
                    self.ending = event
            case "accepted":
                self._follow_command(event)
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

    def _follow_command(self, event: Json) -> None:
        """What befalls a waiting member has no event but the command's answer."""
        match event.get("command"):
            case "stop":
                self.ending = event | {"type": "released", "kept": True}
            case "release":
                self.ending = event | {"type": "released"}
            case "forget":
                self.ending = event | {"type": "forgotten"}
            case "start" if self.ending and self.ending.get("kept"):
                self.ending = None
            case "scale":
                self._count = event["count"]
                self.ending = self.ending if self.ending and self.ending.get("kept") else None
