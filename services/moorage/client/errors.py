"""What the client raises."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from moorage_schemas.events import Pending, Placed, Rejected


class MoorageError(Exception):
    """The message tells a person what went wrong and what to try, and holds no secret."""


class Unreachable(MoorageError):
    """No answer came. A command may still take effect: send it again with the same `once`."""


class Throttled(Unreachable):
    """The server takes no more from this sender for now. Nothing was done."""


class Forbidden(MoorageError):
    """The token is good, and may not do that."""


class NotFound(MoorageError):
    """The pool has no such node or request."""


class EventsGone(MoorageError):
    """The events after that `seq` are not kept."""

    def __init__(self, after: int | None) -> None:
        super().__init__(
            f"The events after seq {after} are not kept; read a snapshot and go on from its seq."
        )


class NotPlaced(MoorageError):
    """The request was rejected, or was ended by someone else (and `event` is None)."""

    def __init__(self, message: str, event: Rejected | None, placed: list[Placed]) -> None:
        super().__init__(message)
        self.event, self.placed = event, placed


class StillWaiting(MoorageError):
    """Time ran out. The request goes on waiting, and `event` says why, if one has."""

    def __init__(self, message: str, event: Pending | None, placed: list[Placed]) -> None:
        super().__init__(message)
        self.event, self.placed = event, placed
