"""Trades makespan for flowtime, by annealing with single moves and swaps."""

from __future__ import annotations

import numba
import numpy as np

from moorage.batch.problem import Assignment, Budget, Problem, Times
from moorage.batch.walk import Random, draw
from moorage.search.kernels.compiled import Ints

SLICE = 20_000


def objective(problem: Problem, assignment: Assignment, weight: float) -> float:
    """Flowtime is divided among the machines, which brings it near the makespan in size."""
    flowtime = problem.ends(assignment).sum() / len(problem.ready)
    return float((1 - weight) * problem.makespan(assignment) + weight * flowtime)


def weigh_flowtime(
    problem: Problem, known: Assignment, weight: float, budget: Budget
) -> Assignment:
    (tasks, machines), homes, best = problem.etc.shape, known.copy(), known
    lowest = objective(problem, known, weight)
    # Each machine's tasks as a linked list; the heads follow the tasks.
    after = np.full(tasks + machines, -1)
    for task, home in enumerate(homes):
        after[task], after[tasks + home] = after[tasks + home], task
    choices = np.argsort(problem.etc * _worth(problem), axis=1)[:, :8].copy()
    random = np.random.default_rng(budget.seed).integers(0, 1 << 63, 1, np.uint64)
    loads, taken = problem.finishes(homes), 0
    stride = min(SLICE, max((budget.steps or SLICE * 20) // 20, 1))
    while (spent := budget.spent(taken)) < 1:
        temperature = 0.02 * lowest / tasks * 0.01**spent
        _anneal(*problem, choices, homes, after, loads, weight, temperature, stride, random)
        taken += stride
        if (value := objective(problem, homes, weight)) < lowest:
            best, lowest = homes.copy(), value
            budget.report(spent, problem.makespan(best))
    return best


def _worth(problem: Problem) -> Times:
    """Higher for a fast machine, so that every machine is among some tasks' choices."""
    usable = np.isfinite(problem.etc)
    worth: Times = (usable.sum(axis=0) + 1) / (
        np.where(usable, problem.etc, 0).sum(axis=0) + 1e-300
    )
    return np.minimum(worth, 1e200)


@numba.njit(cache=True, nogil=True)
def _shift(
    etc: Times, ready: Times, homes: Ints, after: Ints, loads: Times, task: int, to: int
) -> float:
    """Move a task, and return the change in flowtime: of any two, the shorter delays the other."""
    tasks, old = len(homes), homes[task]
    change = ready[to] + etc[task, to] - ready[old] - etc[task, old]
    at = tasks + old
    while after[at] >= 0:
        if after[at] == task:
            after[at] = after[task]
        else:
            at = after[at]
            change -= min(etc[at, old], etc[task, old])
    at = after[tasks + to]
    while at >= 0:
        change += min(etc[at, to], etc[task, to])
        at = after[at]
    after[task], after[tasks + to], homes[task] = after[tasks + to], task, to
    loads[old] -= etc[task, old]
    loads[to] += etc[task, to]
    return float(change)


@numba.njit(cache=True, nogil=True)
def _latest(after: Ints, loads: Times) -> float:
    latest, heads = 0.0, len(after) - len(loads)
    for machine in range(len(loads)):
        latest = max(latest, loads[machine] if after[heads + machine] >= 0 else 0.0)
    return latest


@numba.njit(cache=True, nogil=True)
def _anneal(
    etc: Times, ready: Times, choices: Ints, homes: Ints, after: Ints, loads: Times,
    weight: float, temperature: float, steps: int, random: Random,
) -> None:  # fmt: skip
    tasks, machines = etc.shape
    makespan = _latest(after, loads)
    for _ in range(steps):
        task = int(draw(random) * tasks)
        a, b = homes[task], choices[task, int(draw(random) * choices.shape[1])]
        if draw(random) < 0.1:
            b = int(draw(random) * machines)
        other = after[tasks + b] if draw(random) < 0.6 else -1
        for _ in range(int(draw(random) * (tasks / machines + 1))):
            other = after[other] if other >= 0 and after[other] >= 0 else other
        if a == b or etc[task, b] == np.inf or (other >= 0 and etc[other, a] == np.inf):
            continue
        change = _shift(etc, ready, homes, after, loads, task, b)
        if other >= 0:
            change += _shift(etc, ready, homes, after, loads, other, a)
        latest = _latest(after, loads)
        rise = (1 - weight) * (latest - makespan) + weight * change / machines
        if rise <= -temperature * np.log(1 - draw(random)):
            makespan = latest
        else:
            _shift(etc, ready, homes, after, loads, task, a)
            if other >= 0:
                _shift(etc, ready, homes, after, loads, other, b)
