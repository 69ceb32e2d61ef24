"""The life of a move, in one table."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct, field

MoveState = Literal["moving", "stalled"]
MoveEvent = Literal["done", "failed", "released", "timeout", "node_down"]

PACE, USUAL_PACE = "move_pace", 1.0
"""The counter of the seconds that moves take for a unit of `bulk`, and its value until one ends."""
MOST_FAILURES = 3
"""After so many failed moves in a row, no plan moves a member."""


class Move(Struct, frozen=True, gc=False):
    """A move that has started and not ended."""

    id: str
    index: int
    source: str = field(name="from")
    to: str
    grant: str | None
    cause: str
    step: str | None
    """The key of the plan's step that it carries out."""
    state: MoveState
    since: float


class Transition(NamedTuple):
    state: MoveState | None
    """None ends the move."""
    announced_as: str | None
    arrives: bool = False


TRANSITIONS: dict[tuple[MoveState, MoveEvent], Transition] = {
    ("moving", "done"): Transition(None, "moved", arrives=True),
    ("moving", "failed"): Transition(None, "move_aborted"),
    ("moving", "released"): Transition(None, "move_aborted"),
    ("moving", "timeout"): Transition("stalled", "move_stalled"),
    ("moving", "node_down"): Transition("stalled", "move_stalled"),
    ("stalled", "done"): Transition(None, "moved", arrives=True),
    ("stalled", "failed"): Transition(None, "move_aborted"),
    ("stalled", "released"): Transition(None, "move_aborted"),
    ("stalled", "node_down"): Transition("stalled", None),
}
"""Until a move ends, it keeps its room on both nodes."""


def bulk(usage: Iterable[tuple[str, int]]) -> float:
    """What a move's time is taken to grow with: its GiB of memory, and one for setting it up."""
    return 1 + dict(usage).get("memory", 0) / (1 << 30)
