"""The ways in which a pool's state can change. A decision is a list of these.

On the wire each is an array of its tag and its fields in order. Those are part of the stored
format: add a field only at the end, and with a default.
"""

from collections.abc import Sequence
from typing import Any, Literal, final

from msgspec import Struct

from moorage.model.lifecycle import Sequel, StopEvent
from moorage.model.moves import MoveEvent
from moorage.model.nodes import NodeFields
from moorage.model.plain_json import Json

Destination = tuple[str, int, str]
"""A request's id, a member's index, and the node that it goes to."""


class _Change(Struct, array_like=True, omit_defaults=True, gc=False):
    pass


class Emit(_Change, tag="say"):
    """Announce something that no other change does. The state stays as it is."""

    event: Json


class Put(_Change, tag="put"):
    """Write a row of one of the `StoredRows`, or with None delete it."""

    table: str
    key: str
    row: Any


class SetNode(_Change, tag="node"):
    """Add or describe a node, or with None remove it."""

    id: str
    fields: NodeFields | None


@final
class Admit(_Change, tag="admit"):
    """Take in a new request, with all its members waiting."""

    id: str
    spec: str
    meta: str | None = None
    asked: str | None = None
    """The command's body, if that differs from the spec."""


class Drop(_Change, tag="drop"):
    """One waiting member, or with None every one, stops waiting. One that is stopped goes too."""

    id: str
    index: int | None
    event: Literal["removed", "forgotten"] | None = None
    """Tells the node on which one member last ran."""


class Halt(_Change, tag="halt"):
    """A waiting member becomes a stopped one."""

    id: str
    index: int


class Resume(_Change, tag="resume"):
    """A member that is stopped, or that its request lacks, begins to wait."""

    id: str
    index: int


@final
class Start(_Change, tag="start"):
    """A waiting member runs on a node, with the cores and devices of its grant."""

    id: str
    index: int
    node: str
    grant: str | None


class Adopt(_Change, tag="adopt"):
    """The same for a member that runs already, and so need not fit."""

    id: str
    index: int
    node: str
    grant: str | None
    was_found: bool = False
    """Its request is not new: an agent has found it running."""


class Stop(_Change, tag="stop"):
    """A running member is taken off its node."""

    id: str
    index: int
    event: StopEvent
    details: Json | None = None
    """More fields for the event."""
    then: Sequel | None = None


class Recall(_Change, tag="recall"):
    """A pinned member's stop is confirmed or its back-off is over, or it has become movable."""

    id: str
    index: int


class StartMove(_Change, tag="move"):
    """A member begins to move, and takes room on both nodes until that ends."""

    id: str
    index: int
    number: int
    node: str
    grant: str | None
    cause: str
    step: str | None = None
    later: Sequence[Destination] = ()
    """The moves that will meet the minimum counts which this one leaves unmet."""
    reasons: Json | None = None
    """More fields for the event."""


class AdvanceMove(_Change, tag="advance"):
    """A move goes through one of `moves.TRANSITIONS`."""

    id: str
    index: int
    number: int
    event: MoveEvent
    detail: str | None = None


class Shift(_Change, tag="shift"):
    """A move that takes no time. It is for trials, and validation refuses it."""

    id: str
    index: int
    node: str
    grant: str | None


class Respec(_Change, tag="respec"):
    """A request takes on another spec."""

    id: str
    spec: str
    meta: str | None
    is_fact: bool = False
    """It records what is so on a host, and so need not fit."""


Change = (
    Emit | Put | SetNode | Admit | Drop | Start | Adopt | Stop | Recall | StartMove | AdvanceMove
    | Shift | Respec | Halt | Resume
)  # fmt: skip
