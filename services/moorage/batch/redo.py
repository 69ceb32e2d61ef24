"""Makes a schedule again from the last one, and leaves the tasks that have started in place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from moorage.batch.problem import Problem, Schedule, Times

GONE = -1
"""In an assignment: the task ended on a machine that is no longer there."""


class Slot(NamedTuple):
    """Where and when a task runs."""

    machine: str
    start: float
    end: float


def redo(
    problem: Problem,
    machines: Sequence[str],
    last: Sequence[Slot | None],
    now: float,
    solve: Callable[[Times, Times], Schedule],
) -> Schedule:
    """`last` has an entry for each task, None for a new one. `solve` takes times and ready times.

    A task that began before `now` stays, unless its machine is gone and it had not ended.
    """
    columns = {name: column for column, name in enumerate(machines)}
    assignment = np.full(len(last), GONE, np.int64)
    starts, ends = np.zeros(len(last)), np.zeros(len(last))
    ready, rest = np.maximum(problem.ready, float(now)), []
    for task, slot in enumerate(last):
        if slot and slot.start < now and (slot.machine in columns or slot.end <= now):
            column = assignment[task] = columns.get(slot.machine, GONE)
            starts[task], ends[task] = slot.start, slot.end
            if column != GONE:
                ready[column] = max(ready[column], slot.end)
        elif np.isposinf(problem.etc[task]).all():
            raise ValueError(f"row {task + 1}: no machine can run this task")
        else:
            rest.append(task)
    bound, origin = float(ends.max(initial=0)), float(now)
    if rest:
        fresh = solve(problem.etc if len(rest) == len(last) else problem.etc[rest], ready)
        assignment[rest], starts[rest], ends[rest] = fresh.assignment, fresh.starts, fresh.ends
        bound, origin = max(bound, fresh.lower_bound), fresh.origin
    makespan, origin = float(ends.max(initial=0)), float(starts.min(initial=origin))
    return Schedule(assignment, starts, ends, makespan, float(ends.sum()), bound, origin)


def wait_for_left_out(ready: dict[str, float], left_out: Iterable[Slot], now: float) -> None:
    """A task that has begun occupies its machine until it ends, even if it is no longer listed."""
    for machine, start, end in left_out:
        if start < now and machine in ready:
            ready[machine] = max(ready[machine], end)


def slots(schedule: Schedule, machines: Sequence[str], last: Sequence[Slot | None]) -> list[Slot]:
    """Each task's slot. Only the `last` schedule knows the names of machines that are gone."""
    rows = schedule.assignment.tolist(), schedule.starts.tolist(), schedule.ends.tolist()
    return [
        before if before and column == GONE else Slot(machines[column], start, end)
        for before, column, start, end in zip(last, *rows, strict=True)
    ]
