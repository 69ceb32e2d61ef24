"""A batch to schedule, what a solver may spend on it, and what comes out."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Event
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]
Assignment = NDArray[np.int64]
"""A machine for each task."""


class Problem(NamedTuple):
    etc: Times
    """By task and machine; infinite where a task cannot use a machine."""
    ready: Times

    def finishes(self, assignment: Assignment) -> Times:
        """When each machine is done, or comes free if it has no task."""
        times = self.etc[np.arange(len(assignment)), assignment]
        finishes: Times = self.ready + np.bincount(assignment, times, len(self.ready))
        return finishes

    def ends(self, assignment: Assignment) -> Times:
        """When each task ends, if each machine runs its shortest first."""
        times = self.etc[np.arange(len(assignment)), assignment]
        order, ends = np.lexsort((times, assignment)), np.empty(len(times))
        for tasks in np.split(order, np.flatnonzero(np.diff(assignment[order])) + 1):
            if len(tasks):
                ends[tasks] = self.ready[assignment[tasks[0]]] + np.cumsum(times[tasks])
        return ends

    def makespan(self, assignment: Assignment) -> float:
        """The latest end of a task. A machine with none does not count, however late."""
        return float(self.finishes(assignment)[assignment].max(initial=0))


@dataclass
class Budget:
    """A solver stops at the first of its limits. With steps alone, a seed repeats exactly."""

    seconds: float | None = None
    steps: int | None = None
    seed: int = 0
    stop: Event = field(default_factory=Event)
    """Set it to have the best so far at once."""
    report: Callable[[float, float], None] = lambda share, makespan: None
    """Told, now and then, the share of the budget that is spent and the best makespan."""
    began: float = field(default_factory=time.monotonic)

    def spent(self, steps: int) -> float:
        """From 0 to 1, or more once it is time to stop."""
        shares = [float(self.stop.is_set())]
        if self.seconds is not None:
            shares.append((time.monotonic() - self.began) / max(self.seconds, 1e-9))
        if self.steps is not None:
            shares.append(steps / max(self.steps, 1))
        return max(shares)


class Schedule(NamedTuple):
    assignment: Assignment
    starts: Times
    ends: Times
    makespan: float
    flowtime: float
    lower_bound: float
    origin: float = 0.0
    """The earliest that any task could start."""

    @property
    def gap(self) -> float:
        """How far the makespan is above the bound, as a share of the time from origin to bound."""
        span = self.lower_bound - self.origin
        return (self.makespan - self.lower_bound) / span if span > 0 else 0.0
