"""What one replay measured."""

from typing import NamedTuple


class Waits(NamedTuple):
    """Of some of the requests."""

    arrivals: int
    blocked: int
    mean_wait_seconds: float
    p95_wait_seconds: float
    longest_wait_seconds: float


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
    """About 200 points each of time, unevenness, utilisation, nodes_in_use and waiting."""
    longest_wait_seconds: float
    evictions: int
    by_size: dict[str, Waits]
    by_tenant: dict[str, Waits]


Outcomes = dict[str, list[Result]]
"""For each variant, a result for each seed."""
