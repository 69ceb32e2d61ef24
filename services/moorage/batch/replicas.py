"""Parallel tempering's replicas: random walks that swap temperatures with their neighbours."""

from __future__ import annotations

import numba
import numpy as np

from moorage.batch.problem import Assignment, Problem, Times
from moorage.batch.walk import COMPANIONS, WAYS, Random, draw, walk
from moorage.search.kernels.compiled import Floats, Ints

FEWEST_CHOICES, MOST_CHOICES = 2, 12
FIRST_FINE, FINE_STEP = 3.0, 0.2
"""In units of a machine's price."""


class Replicas:
    """Times are in units of the lower bound. `best` is the best that any replica has reached."""

    def __init__(
        self, problem: Problem, prices: Times, reduced: Times, start: Assignment, count: int,
        least_fine: float, generator: np.random.Generator,
    ) -> None:  # fmt: skip
        self._etc, self._ready = problem
        self._prices, self._reduced, self._generator = prices, reduced, generator
        loads = problem.finishes(start)
        self.best, self._record = start.copy(), np.array([loads.max()])
        self._homes, self._loads = np.tile(start, (count, 1)), np.tile(loads, (count, 1))
        self._costs, self._order = np.zeros(count), np.arange(count)
        self._fines, self._least_fine = np.full(len(loads), FIRST_FINE), least_fine
        self._random = generator.integers(0, 1 << 63, 1, np.uint64)
        self._scratch = np.zeros((4, WAYS + 16), np.float32), np.zeros(COMPANIONS + 1, np.int64)

    @property
    def left(self) -> float:
        """How far `best` ends above the bound."""
        return float(self._record[0]) - 1

    def walk(self, target: float, temperatures: Times, rounds: int, stride: int) -> int:
        """Walk among the pairs last listed. Returns the number of steps."""
        _exchange(
            self._etc, self._reduced, *self._pairs, self._homes, self._loads, self._costs,
            self._order, self._fines, self._prices, target, temperatures, rounds, stride,
            self._random, *self._scratch, self.best, self._record, self._least_fine,
        )  # fmt: skip
        return rounds * stride * len(self._order)

    def list_pairs(self, limit: float) -> None:
        """List the machines that each task may choose, and for any two, the tasks with both."""
        reduced, (tasks, machines) = self._reduced, self._etc.shape
        most = min(MOST_CHOICES, machines)
        # Where machines differ only in speed, all are equally cheap: break ties at random.
        shaken = reduced + self._generator.random(reduced.shape) * (0.05 * limit)
        shaken[self._etc + self._ready > self._record[0]] = np.inf
        cheapest = np.argpartition(shaken, most - 1, axis=1)[:, :most]
        values = np.take_along_axis(shaken, cheapest, axis=1)
        fewest = np.sort(values, axis=1)[:, min(FEWEST_CHOICES, most) - 1, None]
        allowed = np.zeros(reduced.shape, np.bool_)
        np.put_along_axis(
            allowed, cheapest, (values <= np.maximum(fewest, limit)) & (values < np.inf), axis=1
        )
        allowed[np.arange(tasks), self._homes] = True
        choices = np.argwhere(allowed & (allowed.sum(axis=1, keepdims=True) > 1))
        if not len(choices):
            choices = np.array([[0, self._homes[0, 0]]])
        lefts = np.arange(len(choices))
        links = []
        for distance in range(1, int(allowed.sum(axis=1).max()) + 1):
            left = lefts[:-distance][choices[:-distance, 0] == choices[distance:, 0]]
            links.append(np.column_stack([choices[left], choices[left + distance, 1]]))
        task, first, second = self._generator.permutation(np.concatenate(links)).T
        by_pair = np.argsort(keys := first * machines + second, kind="stable")
        task, first, second = task[by_pair], first[by_pair], second[by_pair]
        starts = np.searchsorted(keys[by_pair], np.arange(machines * machines + 1))
        dearer = reduced[task, second] - reduced[task, first]
        terms = np.column_stack([self._etc[task, first], self._etc[task, second], dearer])
        self._pairs = np.ascontiguousarray(choices), starts, task, terms.astype(np.float32)


@numba.njit(cache=True, nogil=True)
def _exchange(
    etc: Times, reduced: Times, choices: Ints, pair_starts: Ints, pair_tasks: Ints,
    pair_terms: Floats, homes: Ints, loads: Times, costs: Times, order: Ints, fines: Times,
    prices: Times, target: float, temperatures: Times, rounds: int, stride: int, random: Random,
    ways: Floats, marks: Ints, best: Assignment, record: Times, least: float,
) -> None:  # fmt: skip
    """Walk each replica, then let neighbours trade temperatures. `order` has the coldest first."""
    priced, energies = np.empty(len(fines)), np.empty(len(order))
    for _ in range(rounds):
        for machine in range(len(fines)):
            over = loads[order[0], machine] > target
            fines[machine] = min(
                max(fines[machine] * (1 + FINE_STEP if over else 1 - FINE_STEP), least), 1e4
            )
            priced[machine] = fines[machine] * prices[machine]
        for level, replica in enumerate(order):
            costs[replica] += walk(
                etc, reduced, choices, pair_starts, pair_tasks, pair_terms, homes[replica],
                loads[replica], priced, target, temperatures[level], stride, random, ways, marks,
                best, record,
            )  # fmt: skip
            energies[replica] = costs[replica]
            for machine in range(len(fines)):
                energies[replica] += priced[machine] * max(loads[replica, machine] - target, 0)
        for level in range(len(order) - 1, 0, -1):
            hot, cold = order[level], order[level - 1]
            colder = 1 / temperatures[level - 1] - 1 / temperatures[level]
            if draw(random) < np.exp(min((energies[cold] - energies[hot]) * colder, 0)):
                order[level], order[level - 1] = cold, hot
