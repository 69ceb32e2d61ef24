"""What one replay measured."""

from collections.abc import Sequence
from typing import NamedTuple


class Waits(NamedTuple):
    """Of some of the requests."""

    arrivals: int
    blocked: int
    mean_wait_seconds: float
    p95_wait_seconds: float
    longest_wait_seconds: float


class Outage(NamedTuple):
    at: float
    nodes: int


class Result(NamedTuple):
    """`unevenness`, `utilisation` and `nodes_in_use` are means over time."""

    arrivals: int
    blocked: int
    """Arrivals that could not start at once."""
    never_placed: int
    mean_wait_seconds: float
    p95_wait_seconds: float
    moves: int
    memory_moved_bytes: int
    unevenness: float
    utilisation: float
    nodes_in_use: float
    peak_nodes_in_use: int
    series: dict[str, list[float]]
    """About 200 points each of time, unevenness, utilisation, nodes_in_use, waiting and moves."""
    longest_wait_seconds: float
    evictions: int
    by_size: dict[str, Waits]
    by_tenant: dict[str, Waits]
    lost: int = 0
    """Members whose node went down."""
    never_restarted: int = 0
    placed_anew: int = 0
    """Adopted members that could not stay on their node."""
    refused: int = 0
    """The workload's commands that were rejected, other than for want of room."""
    outages: Sequence[Outage] = ()
    span_seconds: float = 0.0
    """Until the workload's last command."""
    unserved_cpu: float | None = None
    """A share of the demand. None if it was not measured."""
    unserved_memory: float | None = None
    unserved_series: dict[str, list[float]] | None = None
    """Points of time, and of each measured resource."""


Outcomes = dict[str, list[Result]]
"""For each variant, a result for each seed."""
