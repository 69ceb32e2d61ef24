"""Belief propagation: how likely each machine is to end just under a target, from any slack.

Tasks are taken largest first. A machine's *slack* is the target less its load, in *cells*. A task
that is still undecided counts for its expected share, so that slack stays near zero.
"""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np

from moorage.batch.problem import Problem, Times
from moorage.search.kernels.compiled import Floats, Ints, kernel

COLDNESS = 3.0
"""A choice is e times less likely for each gap / (COLDNESS * machines) of reduced cost."""
DEAREST, MOST_CHOICES, RAREST = 20.0, 14, 1e-4
"""A task's choices are pruned by highest cost (in that unit), most choices, and least share."""
BALANCINGS, SWEEPS = 40, 10
OVERRUN = 0.05
"""Running over the target by this share of the gap is e times less likely than meeting it."""
LEAST_GAP = 0.3
"""A share of the target's distance from the bound, for when the prices leave no room at all."""
MOST_ODDS = 1 << 24
FLOOR = np.float32(1e-30)
LEFT, TAKEN = range(2)


class Outlook(NamedTuple):
    """A *pair* is a task and a machine that it may choose. Pairs are listed task by task."""

    starts: Ints
    machines: Ints
    costs: Floats
    moves: Floats
    """By pair, what the machine's slack gains if the task is LEFT to others, or TAKEN."""
    rows: Ints
    """By pair, the row of `odds` that holds before the task is decided. The next holds after."""
    odds: Floats
    """By row and slack, the logarithm of the chance that the machine ends well."""
    slacks: Floats
    """Before any task is decided. The middle cell stands for none."""
    cell_times: Times


class _Pairs(NamedTuple):
    tasks: Ints
    machines: Ints
    times: Times
    starts: Ints
    """Where each task's pairs begin."""

    def shares(self, weights: Times) -> Times:
        shares: Times = weights / np.add.reduceat(weights, self.starts[:-1])[self.tasks]
        return shares


def outlook(
    problem: Problem, prices: Times, target: float, cells: int, random: np.random.Generator
) -> Outlook:
    """Times are in units of the lower bound, and the tasks must come largest first."""
    pairs, gap = _cheap_pairs(problem, prices, target, random)
    tilts, costs, reaches = _balance(pairs, problem.ready, prices, target, gap)
    cells = min(cells, MOST_ODDS // (len(costs) + len(prices)))
    cell_times = 2 * reaches / cells
    idle = (np.arange(cells) + 0.5 - cells // 2) * cell_times[:, None]
    overruns = np.maximum(-idle, 0) / np.maximum(OVERRUN * gap, cell_times / 2)[:, None]
    endings = np.exp(-tilts[:, None] * abs(idle) - overruns).astype(np.float32) + FLOOR
    rooms = (target - problem.ready) / cell_times + cells // 2
    sizes = pairs.times / cell_times[pairs.machines]
    shares, offers = _propagate(pairs, np.exp(-costs), sizes, rooms, endings)
    kept = shares > RAREST
    starts, machines = _starts(pairs.tasks[kept], len(problem.etc)), pairs.machines[kept]
    moves, slacks = _centred(machines, sizes[kept], shares[kept], rooms)
    rows, odds = _odds(machines, np.rint(moves).astype(np.int64), offers[kept], endings)
    return Outlook(
        starts, machines, costs[kept].astype(np.float32), moves, rows, odds, slacks, cell_times
    )


def _cheap_pairs(
    problem: Problem, prices: Times, target: float, random: np.random.Generator
) -> tuple[_Pairs, float]:
    """Also returns the *gap*: what the target leaves to be spent on reduced costs and idle time."""
    etc, ready = problem
    late = etc + ready > np.maximum((etc + ready).min(axis=1, keepdims=True), target)
    priced = np.where(late, np.inf, etc * prices)
    gap = max(target - prices @ ready - priced.min(axis=1).sum(), LEAST_GAP * (target - 1))
    # Break ties between equally cheap machines at random.
    costs = COLDNESS * len(ready) / gap * priced + 0.1 * random.random(etc.shape)
    costs -= costs.min(axis=1, keepdims=True)
    cheap = np.zeros(etc.shape, np.bool_)
    most = min(MOST_CHOICES, len(ready))
    np.put_along_axis(cheap, np.argpartition(costs, most - 1, axis=1)[:, :most], True, axis=1)
    tasks, machines = np.argwhere(cheap & (costs <= DEAREST)).T.copy()
    return _Pairs(tasks, machines, etc[tasks, machines], _starts(tasks, len(etc))), gap


def _balance(
    pairs: _Pairs, ready: Times, prices: Times, target: float, gap: float
) -> tuple[Times, Times, Times]:
    """The LP's prices level the loads only if every task takes its very cheapest machine. So tilt
    them until the expected loads are level, and sharpen them while those are over the target.

    Returns the tilted prices, the pairs' costs, and how far each machine's slack may stray.
    """
    (tasks, machines, times, starts), count = pairs, len(ready)
    largest, coldness = np.full(count, gap), COLDNESS * count / gap
    np.maximum.at(largest, machines, times)
    tried = coldness * prices
    for _ in range(BALANCINGS):
        tilts, costs = tried, tried[machines] * times
        costs = np.minimum(costs - np.minimum.reduceat(costs, starts[:-1])[tasks], 3 * DEAREST)
        shares = pairs.shares(np.exp(-costs))
        loads = ready + np.bincount(machines, shares * times, count)
        variances = np.bincount(machines, shares * (1 - shares) * times**2, count)
        newton = (loads - loads @ prices) / (variances + largest**2 / 4)
        tried = np.maximum(tilts + 0.7 * newton, tilts / 2)
        if loads @ prices > target and tried.sum() < 8 * coldness:
            tried *= 1.07
    return tilts, costs, 1.3 * largest + 3 * np.sqrt(variances) + abs(loads - target) + 2 * gap


def _propagate(
    pairs: _Pairs, weights: Times, sizes: Times, rooms: Times, endings: Floats
) -> tuple[Times, Times]:
    """For each pair, its share of its task and the task's offer, once the messages have settled."""
    (count, cells), machines = endings.shape, pairs.machines
    moves, slacks = _centred(machines, sizes, pairs.shares(weights), rooms)
    shifts, origins = np.rint(moves).astype(np.int64), slacks.clip(0, cells - 1).astype(np.int64)
    by_machine, firsts = np.argsort(machines, kind="stable"), _starts(np.sort(machines), count)
    welcomes, offers = np.ones(len(weights)), np.empty(len(weights))
    behind, ahead = (np.empty((rows, cells), np.float32) for rows in (np.diff(firsts).max() + 1, 2))
    for _ in range(SWEEPS):
        _sweep(
            firsts, by_machine, pairs.starts, pairs.tasks, shifts, weights, endings, origins,
            welcomes, offers, behind, ahead,
        )  # fmt: skip
    return pairs.shares(weights * welcomes), offers


def _starts(ascending: Ints, count: int) -> Ints:
    return np.searchsorted(ascending, np.arange(count + 1))


def _centred(machines: Ints, sizes: Times, shares: Times, rooms: Times) -> tuple[Floats, Floats]:
    """The likelier move is a whole number of cells, so that only rare moves are ever rounded."""
    expected = np.where(
        shares < 0.5, np.rint(shares * sizes), sizes - np.rint((1 - shares) * sizes)
    )
    slacks = rooms - np.bincount(machines, expected, len(rooms))
    moves = np.column_stack([expected, expected - sizes])
    return moves.astype(np.float32), slacks.astype(np.float32)


def _odds(machines: Ints, shifts: Ints, offers: Times, endings: Floats) -> tuple[Ints, Floats]:
    count, cells = endings.shape
    by_machine, firsts = np.argsort(machines, kind="stable"), _starts(np.sort(machines), count)
    odds = np.empty((len(machines) + count, cells), np.float32)
    for machine, pairs in enumerate(np.split(by_machine, firsts[1:-1])):
        _look_back(pairs, shifts, offers, endings[machine], odds[firsts[machine] + machine :])
    np.log(odds, out=odds)
    # Without a slope at the floor, an overloaded machine would take more load at no cost.
    slope = 0.1 * abs(np.arange(cells, dtype=np.float32) - cells // 2)
    np.subtract(odds, slope, out=odds, where=odds < np.log(FLOOR) + 7)
    return np.argsort(by_machine) + machines, odds


@kernel
def _blend(blended: Floats, chances: Floats, left: int, taken: int, offer: float) -> None:
    for cell in range(len(blended)):
        blended[cell] = FLOOR
    for shift, weight in (left, np.float32(1 - offer)), (taken, np.float32(offer)):
        into, source = blended[max(-shift, 0) :], chances[max(shift, 0) :]
        for cell in range(len(chances) - abs(shift)):
            into[cell] += weight * source[cell]


@kernel
def _look_back(pairs: Ints, shifts: Ints, offers: Times, ending: Floats, chances: Floats) -> None:
    """Row k of `chances` becomes the chance of a good end with the pairs from k on undecided."""
    for cell in range(len(ending)):
        chances[len(pairs), cell] = ending[cell]
    for k in range(len(pairs) - 1, -1, -1):
        pair = pairs[k]
        _blend(chances[k], chances[k + 1], shifts[pair, LEFT], shifts[pair, TAKEN], offers[pair])


@numba.njit(cache=True, nogil=True, fastmath=True)
def _overlap(ahead: Floats, behind: Floats, shift: int) -> float:
    first, second, total = ahead[max(-shift, 0) :], behind[max(shift, 0) :], 1e-40
    for cell in range(len(ahead) - abs(shift)):
        total += np.float64(first[cell]) * second[cell]
    return total


@kernel
def _sweep(
    firsts: Ints, by_machine: Ints, starts: Ints, tasks: Ints, shifts: Ints, weights: Times,
    endings: Floats, origins: Ints, welcomes: Times, offers: Times, behind: Floats, ahead: Floats,
) -> None:  # fmt: skip
    """A task *offers* itself to a machine as far as the others do not welcome it. A machine
    *welcomes* a task as far as it is likelier to end well with it, given the other offers."""
    for machine in range(len(endings)):
        pairs = by_machine[firsts[machine] : firsts[machine + 1]]
        for pair in pairs:
            total = weights[pair]
            for other in range(starts[tasks[pair]], starts[tasks[pair] + 1]):
                total += weights[other] * welcomes[other] * (other != pair)
            offers[pair] = min(max(weights[pair] / total, 1e-7), 1 - 1e-7)
        _look_back(pairs, shifts, offers, endings[machine], behind)
        for cell in range(ahead.shape[1]):
            ahead[0, cell] = cell == origins[machine]
        for k in range(len(pairs)):
            pair, now, rest = pairs[k], ahead[k & 1], behind[k + 1]
            left, taken = shifts[pair, LEFT], shifts[pair, TAKEN]
            welcome = _overlap(now, rest, taken) / _overlap(now, rest, left)
            welcomes[pair] = np.sqrt(welcomes[pair] * welcome)  # undamped, they oscillate
            _blend(ahead[1 - (k & 1)], now, -left, -taken, offers[pair])
