"""The way in for Python programs: NumPy arrays in, a schedule out."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from threading import Event

import numpy as np
from numpy.typing import ArrayLike

from moorage.batch import heuristics
from moorage.batch.problem import Assignment, Budget, Problem, Schedule, Times
from moorage.batch.relaxation import Relaxation, relax

SOLVERS = ("tempering", "struggle", "steady-state", "mct", "min-min", "ljfr-sjfr")
DEFAULT_SECONDS = 10.0
MOST_MACHINES = 5_000
MOST_TIMES = 50_000_000
LONGEST_TIME = 1e100

_HEURISTICS: dict[str, Callable[[Problem], Assignment]] = {
    "mct": heuristics.mct,
    "min-min": heuristics.min_min,
    "ljfr-sjfr": heuristics.ljfr_sjfr,
}


def etc_from(workloads: ArrayLike, speeds: ArrayLike) -> Times:
    """The matrix for machines that differ only in speed."""
    work, rates = np.asarray(workloads, np.float64), np.asarray(speeds, np.float64)
    if work.ndim != 1 or rates.ndim != 1:
        raise ValueError("workloads and speeds must each be a list of numbers")
    _require((work >= 0) & (work <= LONGEST_TIME), "the workload of task {} is negative or missing")
    _require((rates > 0) & (rates < np.inf), "the speed of machine {} must be above zero")
    _require_size(len(work), len(rates))
    return work[:, None] / rates


def schedule(
    etc: ArrayLike,
    ready: ArrayLike | None = None,
    *,
    solver: str = "tempering",
    seconds: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    flowtime_weight: float = 0.0,
    start: ArrayLike | None = None,
    similarity: str | None = None,
    with_min_min: bool = False,
    stop: Event | None = None,
    report: Callable[[float, float], None] | None = None,
) -> Schedule:
    """Give each task a machine. `etc[t, m]` is infinite where task t cannot use machine m.

    Raises ValueError, with the row and column counted from 1, if the input makes no sense.
    """
    problem = given = _checked(etc, ready)
    if solver not in SOLVERS:
        raise ValueError(f"there is no solver {solver!r} (known: {', '.join(SOLVERS)})")
    if not 0 <= flowtime_weight <= 1 or (flowtime_weight and solver != "tempering"):
        raise ValueError("flowtime_weight must be from 0 to 1, and needs the solver 'tempering'")
    if seed < 0 or not (seconds is None or seconds >= 0) or not (steps is None or steps >= 0):
        raise ValueError("seconds, steps and seed must not be negative")
    if not len(problem.etc):
        return Schedule(np.zeros(0, np.int64), np.zeros(0), np.zeros(0), 0, 0, 0)
    seconds = DEFAULT_SECONDS if seconds is None and steps is None else seconds
    budget = Budget(seconds, steps, seed, stop or Event())
    # The solvers' tolerances are shares of the makespan, which a clock's large times would swamp.
    origin = float(given.ready[np.isfinite(given.etc).any(axis=0)].min())
    problem = Problem(given.etc, np.maximum(given.ready - origin, 0))
    if report:
        budget.report = lambda share, makespan: report(share, origin + makespan)

    known = _HEURISTICS.get(solver, heuristics.mct)(problem)
    if start is not None and solver == "tempering":
        known = min(_checked_start(problem, start), known, key=problem.makespan)
    relaxed = relax(problem, problem.makespan(known), budget)
    if solver == "tempering":
        known = _default(problem, relaxed, known, budget, flowtime_weight)
    elif solver not in _HEURISTICS:
        known = _genetic(problem, budget, solver, similarity, with_min_min)
    ends, makespan = given.ends(known), given.makespan(known)
    starts = np.maximum(ends - given.etc[np.arange(len(known)), known], given.ready[known])
    is_optimal = relaxed.bound >= problem.makespan(known) * (1 - 1e-11)
    bound = makespan if is_optimal else min(origin + relaxed.bound, makespan)
    return Schedule(known, starts, ends, makespan, float(ends.sum()), bound, origin)


def _default(
    problem: Problem, relaxed: Relaxation, known: Assignment, budget: Budget, weight: float
) -> Assignment:
    from moorage.batch.tempering import tempering

    if not weight:
        return tempering(problem, relaxed, known, budget)
    from moorage.batch.flowtime import weigh_flowtime

    seconds, steps, report = budget.seconds, budget.steps, budget.report
    half = replace(budget, seconds=seconds and seconds / 2, steps=steps and steps // 2)
    half.report = lambda share, makespan: report(share / 2, makespan)
    known = tempering(problem, relaxed, known, half)
    now = time.monotonic()
    rest = replace(half, began=now, seconds=seconds and seconds - (now - budget.began))
    rest.report = lambda share, makespan: report(0.5 + share / 2, makespan)
    return weigh_flowtime(problem, known, weight, rest)


def _genetic(
    problem: Problem, budget: Budget, solver: str, similarity: str | None, with_min_min: bool
) -> Assignment:
    from moorage.batch.struggle import SIMILARITIES, steady_state, struggle

    if solver == "steady-state":
        return steady_state(problem, budget, with_min_min=with_min_min)
    if similarity is None:
        return struggle(problem, budget, with_min_min=with_min_min)
    if similarity not in SIMILARITIES:
        raise ValueError(
            f"there is no similarity {similarity!r} (known: {', '.join(SIMILARITIES)})"
        )
    return struggle(problem, budget, similarity, with_min_min)


def _checked(etc: ArrayLike, ready: ArrayLike | None) -> Problem:
    if isinstance(etc, list) and etc and all(isinstance(row, list) for row in etc):
        lengths = np.array([len(row) for row in etc])
        _require(lengths == lengths[0], f"row {{}} does not have {lengths[0]} times, as row 1 has")
    times = np.ascontiguousarray(etc, np.float64)
    if times.ndim != 2 or not times.shape[1]:
        raise ValueError("the matrix needs a row for each task, and a column for each machine")
    _require_size(*times.shape)
    _require(~np.isnan(times), "row {}, column {}: the time is missing")
    _require(times >= 0, "row {}, column {}: the time is negative")
    _require((times <= LONGEST_TIME) | (times == np.inf), "row {}, column {}: the time is absurd")
    _require(np.isfinite(times).any(axis=1), "row {}: no machine can run this task")
    free = np.zeros(times.shape[1]) if ready is None else np.array(ready, np.float64)
    if free.shape != times.shape[1:]:
        raise ValueError(f"there are {free.size} ready times for {times.shape[1]} machines")
    _require(
        (free >= 0) & (free <= LONGEST_TIME), "the ready time of machine {} is negative or missing"
    )
    return Problem(times if times.flags.writeable else times.copy(), free)


def _checked_start(problem: Problem, start: ArrayLike) -> Assignment:
    """A task that cannot stay where it was goes to the machine that is fastest for it."""
    homes, (tasks, machines) = np.array(start, np.int64), problem.etc.shape
    if homes.shape != (tasks,):
        raise ValueError(f"start names {homes.size} machines for {tasks} tasks")
    stays = (homes >= 0) & (homes < machines)
    stays &= np.isfinite(problem.etc[np.arange(tasks), homes * stays])
    return np.where(stays, homes, problem.etc.argmin(axis=1))


def _require_size(tasks: int, machines: int) -> None:
    if machines > MOST_MACHINES or tasks * machines > MOST_TIMES:
        raise ValueError(
            f"the limits are {MOST_MACHINES:,} machines and {MOST_TIMES:,} times in all"
        )


def _require(holds: ArrayLike, complaint: str) -> None:
    if not np.all(holds):
        raise ValueError(complaint.format(*np.argwhere(np.logical_not(holds))[0] + 1))
