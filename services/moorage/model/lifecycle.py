"""The life of a member, in one table."""

from typing import Literal

Phase = Literal["waiting", "running", "stopped", "gone"]
StopEvent = Literal["released", "forgotten", "exited", "lost", "evicted", "start_failed"]
Sequel = Literal["stop", "restart"]
"""What follows a stop, in place of what its event implies."""
Trigger = StopEvent | Sequel | Literal["placed", "start", "scale"]

TRANSITIONS: dict[tuple[Phase, Trigger], Phase] = {
    ("gone", "scale"): "waiting",
    ("waiting", "placed"): "running",
    ("waiting", "stop"): "stopped",
    ("waiting", "released"): "gone",
    ("waiting", "forgotten"): "gone",
    ("running", "lost"): "waiting",
    ("running", "evicted"): "waiting",
    ("running", "start_failed"): "waiting",
    ("running", "restart"): "waiting",
    ("running", "stop"): "stopped",
    ("running", "exited"): "gone",
    ("running", "released"): "gone",
    ("running", "forgotten"): "gone",
    ("stopped", "start"): "waiting",
    ("stopped", "released"): "gone",
    ("stopped", "forgotten"): "gone",
}
"""A request lasts until all its members are gone. A running member may also move: see `moves`."""

STILL_RUNS_AFTER: tuple[StopEvent, ...] = ("released", "evicted", "forgotten")
"""The pool decides these, and the node follows. The others report what has happened there."""
