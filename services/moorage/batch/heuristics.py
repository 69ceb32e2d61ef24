"""Schedules built in one pass: MCT, Min-Min and LJFR-SJFR."""

from __future__ import annotations

import numpy as np
from numba import njit

from moorage.batch.problem import Assignment, Problem, Times


def mct(problem: Problem) -> Assignment:
    """Each task in turn goes to the machine that finishes it first."""
    return mct_in_order(problem.etc, problem.ready, np.arange(len(problem.etc)))


def min_min(problem: Problem) -> Assignment:
    """Of all the tasks left, the one that can finish first goes next."""
    shortest_first = np.argsort(np.ascontiguousarray(problem.etc.T), axis=1, kind="stable")
    return _min_min(problem.etc, problem.ready, shortest_first)


def ljfr_sjfr(problem: Problem) -> Assignment:
    """The longest tasks go to the fastest machines, one each.

    Then the machine that comes free takes the shortest and the longest task left, by turns.
    A task's length and a machine's slowness are the means of their finite times.
    """
    usable = np.isfinite(problem.etc)
    times = np.where(usable, problem.etc, 0)
    tasks = np.argsort(times.sum(1) / np.maximum(usable.sum(1), 1), kind="stable")
    machines = np.argsort(times.sum(0) / np.maximum(usable.sum(0), 1), kind="stable")
    return _ljfr_sjfr(problem.etc, problem.ready, tasks, machines)


@njit(cache=True, nogil=True)
def mct_in_order(etc: Times, ready: Times, order: Assignment) -> Assignment:
    finishes, assignment = ready.copy(), np.zeros(len(etc), np.int64)
    for task in order:
        machine = np.argmin(finishes + etc[task])
        assignment[task] = machine
        finishes[machine] += etc[task, machine]
    return assignment


@njit(cache=True, nogil=True)
def _min_min(etc: Times, ready: Times, shortest_first: Assignment) -> Assignment:
    # A machine's best offer is its shortest task left, so a round need not look at every task.
    finishes, assignment = ready.copy(), np.full(len(etc), -1, np.int64)
    heads = np.zeros(len(ready), np.int64)
    for _ in range(len(etc)):
        earliest, chosen = np.inf, 0
        for machine in range(len(ready)):
            while assignment[shortest_first[machine, heads[machine]]] >= 0:
                heads[machine] += 1
            finish = finishes[machine] + etc[shortest_first[machine, heads[machine]], machine]
            if finish < earliest:
                earliest, chosen = finish, machine
        assignment[shortest_first[chosen, heads[chosen]]] = chosen
        finishes[chosen] = earliest
    return assignment


@njit(cache=True, nogil=True)
def _ljfr_sjfr(
    etc: Times, ready: Times, shortest_first: Assignment, fastest_first: Assignment
) -> Assignment:
    finishes, assignment = ready.copy(), np.zeros(len(etc), np.int64)
    unused = np.ones(len(ready), np.bool_)
    shortest, longest = 0, len(etc) - 1
    for turn in range(len(etc)):
        opening = turn < len(ready)
        if opening or (turn - len(ready)) % 2:
            task, longest = shortest_first[longest], longest - 1
        else:
            task, shortest = shortest_first[shortest], shortest + 1
        chosen = -1
        for machine in fastest_first:
            if etc[task, machine] == np.inf:
                continue
            if opening and unused[machine]:
                chosen = machine
                break
            if chosen < 0 or finishes[machine] < finishes[chosen]:
                chosen = machine
        assignment[task], unused[chosen] = chosen, False
        finishes[chosen] += etc[task, chosen]
    return assignment
