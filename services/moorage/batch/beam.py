"""Beam search: place the largest tasks first, and keep the states likeliest to end well."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from moorage.batch.beliefs import LEFT, MOST_ODDS, TAKEN, outlook
from moorage.batch.problem import Assignment, Problem, Times
from moorage.search.kernels.compiled import Floats, Ints, kernel

MOST_CELLS, MOST_STATES = 8192, 1 << 23
USUAL_CHOICES = 5
GRADES, GRADES_A_UNIT = 1024, 32
"""Children are ranked by grade, which spares a sort. One below the last grade is dropped."""


def steps_for(tasks: int, machines: int, width: int, pairs: int | None = None) -> int:
    """About how many steps of a walk take as long as a search."""
    pairs, (cells, width) = pairs or USUAL_CHOICES * tasks, _limited(tasks, machines, width)
    tables = min(pairs * cells, MOST_ODDS)
    return 10_000 + tasks * machines * (400 + width) // 3000 + (tables + 2 * pairs * width) // 50


def _limited(tasks: int, machines: int, width: int) -> tuple[int, int]:
    """The cells and the width that memory allows. A wider beam gets finer cells."""
    return min(2 * width, MOST_CELLS), min(width, MOST_STATES // (tasks + 2 * machines))


def beam_search(
    problem: Problem, prices: Times, target: float, width: int, random: np.random.Generator
) -> tuple[Assignment, int]:
    """An assignment that is meant to end by the target, and the steps that it counts for."""
    (etc, ready), (tasks, machines) = problem, problem.etc.shape
    cells, width = _limited(tasks, machines, width)
    # Perturb the order, so that each search differs.
    sizes = (etc * prices).min(axis=1) * random.lognormal(0, 0.1, tasks)
    order = np.argsort(-sizes, kind="stable")
    view = outlook(Problem(etc[order], ready), prices, target, cells, random)
    slacks = np.empty((2, width, machines), np.float32)
    slacks[0, 0] = view.slacks
    origins = np.empty((tasks, width), np.int32)
    scores = np.zeros((np.diff(view.starts).max() + 2, width), np.float32)
    alive = _advance(*view[:6], slacks, origins, scores, np.empty(GRADES + 1, np.int64))
    idle = (slacks[tasks & 1, :alive] - view.odds.shape[1] // 2) * view.cell_times
    state, homes = int(idle.min(axis=1).argmax()), np.empty(tasks, np.int64)
    for rank in reversed(range(tasks)):
        choice, state = divmod(int(origins[rank, state]), width)
        homes[order[rank]] = view.machines[view.starts[rank] + choice]
    return homes, steps_for(tasks, machines, width, len(view.machines))


@kernel
def _read(odds: Floats, slack: np.float32) -> np.float32:
    within = min(max(slack, np.float32(0)), np.float32(len(odds) - 1))
    return np.float32(odds[np.uint32(within)] - abs(slack - within))


@kernel
def _grade(best: np.float32, score: np.float32) -> int:
    return int(min((best - score) * np.float32(GRADES_A_UNIT), np.float32(GRADES)))


@kernel
def _advance(
    starts: Ints, machines: Ints, costs: Floats, moves: Floats, rows: Ints, odds: Floats,
    slacks: Floats, origins: NDArray[np.int32], scores: Floats, counts: Ints,
) -> int:  # fmt: skip
    """Returns how many states are alive at the end. `origins` gets each one's choice and parent."""
    width, alive, own = slacks.shape[1], 1, scores[-1]
    for task in range(len(origins)):
        parents, children = slacks[task & 1], slacks[1 - (task & 1)]
        first, choices = starts[task], starts[task + 1] - starts[task]
        # A child's score is its parent's with every machine left out, plus the gain from one.
        for choice in range(choices):
            pair = first + choice
            machine, before, after = machines[pair], odds[rows[pair]], odds[rows[pair] + 1]
            left, taken, cost = moves[pair, LEFT], moves[pair, TAKEN], costs[pair]
            for state in range(alive):
                slack = parents[state, machine]
                without = _read(after, slack + left)
                own[state] += without - _read(before, slack)
                scores[choice, state] = _read(after, slack + taken) - without - cost
        best = np.float32(-1e30)
        for choice in range(choices):
            for state in range(alive):
                scores[choice, state] += own[state]
                best = max(best, scores[choice, state])
        for grade in range(len(counts)):
            counts[grade] = 0
        for choice in range(choices):
            for state in range(alive):
                counts[_grade(best, scores[choice, state])] += 1
        last, room = 0, width
        while last < GRADES - 1 and counts[last] < room:
            last, room = last + 1, room - counts[last]
        born = 0
        for choice in range(choices):
            for state in range(alive):
                grade = _grade(best, scores[choice, state])
                if grade > last or (grade == last and not room):
                    continue
                room -= grade == last
                child, parent = children[born], parents[state]
                for machine in range(len(child)):
                    child[machine] = parent[machine]
                for other in range(choices):
                    child[machines[first + other]] += moves[first + other, int(other == choice)]
                own[born], origins[task, born] = (
                    scores[choice, state] - best,
                    choice * width + state,
                )
                born += 1
        alive = born
    return alive
