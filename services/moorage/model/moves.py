"""The life of a move, in one table."""

from typing import NamedTuple

MOVING, STALLED = "moving", "stalled"


class Outcome(NamedTuple):
    state: str | None
    """None ends the move."""
    event: str | None
    arrives: bool = False


TRANSITIONS: dict[tuple[str, str], Outcome] = {
    (MOVING, "done"): Outcome(None, "moved", arrives=True),
    (MOVING, "failed"): Outcome(None, "move_aborted"),
    (MOVING, "released"): Outcome(None, "move_aborted"),
    (MOVING, "timeout"): Outcome(STALLED, "move_stalled"),
    (MOVING, "node_down"): Outcome(STALLED, "move_stalled"),
    (STALLED, "done"): Outcome(None, "moved", arrives=True),
    (STALLED, "failed"): Outcome(None, "move_aborted"),
    (STALLED, "released"): Outcome(None, "move_aborted"),
    (STALLED, "node_down"): Outcome(STALLED, None),
}
"""By a move's state and what befalls it. Until it ends, it keeps its room on both nodes."""
