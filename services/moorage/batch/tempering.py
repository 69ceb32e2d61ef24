"""The default solver: parallel tempering among the pairs that the LP relaxation finds cheap."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from moorage.batch.problem import Assignment, Budget, Problem, Times
from moorage.batch.relaxation import Relaxation
from moorage.batch.walk import COMPANIONS, WAYS, Random, draw, walk
from moorage.search.compiled import Floats, Ints

RUNS = 2
"""Independent, and one to a core. The number is fixed so that a seed repeats on any machine."""
REPLICAS = 10
COLDEST, HOTTEST = 0.005, 0.1
CHEAP_BELOW = 0.22
"""These three are in units of the gap that is left, shared out as if among 16 machines."""
FIRST_LEVEL = 0.55
FEWEST_CHOICES, MOST_CHOICES = 2, 12
TARGET = 0.95
FAR, BOLDEST, MEEKEST = 0.01, 0.4, 0.9
"""While the gap is over FAR, the target is a share of it that falls for as long as records do."""
FIRST_FINE, LEAST_FINES, FINE_STEP = 3.0, (2.4, 1.7), 0.2
"""In units of a machine's price. Which floor does best differs by problem, so each run has one."""
STEPS_BETWEEN_EXCHANGES = 1500
STEPS_FOR_EACH_REPLICA = 1500
"""For each task. A budget with fewer affords fewer replicas, which then cool as it runs out."""
STEPS_A_SECOND = 3_000_000


def tempering(
    problem: Problem, relaxed: Relaxation, known: Assignment, budget: Budget
) -> Assignment:
    """Improve on a known assignment."""
    if problem.makespan(known) <= relaxed.bound * (1 + 1e-9):
        return known
    runs = [_Run(problem, relaxed, known, budget, number) for number in range(RUNS)]
    with ThreadPoolExecutor(RUNS) as threads:
        futures = [threads.submit(run.search, runs) for run in runs]
        try:
            return min((future.result() for future in futures), key=problem.makespan)
        except BaseException:
            budget.stop.set()
            raise


class _Run:
    """Times are counted in units of the bound."""

    def __init__(
        self, problem: Problem, relaxed: Relaxation, known: Assignment, budget: Budget, number: int
    ) -> None:
        self._budget, self._scale, self._prices = budget, relaxed.bound, relaxed.prices
        self._first, self._least_fine = number == 0, LEAST_FINES[number]
        self._generator = np.random.default_rng([budget.seed, number])
        self._etc = problem.etc / relaxed.bound
        # A machine that comes free after the bound charges the rest to each task that it takes.
        self._ready = np.minimum(problem.ready / relaxed.bound, 1)
        self._etc += problem.ready / relaxed.bound - self._ready
        self._reduced = self._etc * relaxed.prices
        self._reduced -= self._reduced.min(axis=1, keepdims=True)
        self._best = known.copy()
        self.record = np.array([problem.makespan(known) / relaxed.bound])

    def search(self, runs: list[_Run]) -> Assignment:
        budget, (tasks, machines) = self._budget, self._etc.shape
        steps = budget.steps // RUNS if budget.steps else (budget.seconds or 0) * STEPS_A_SECOND
        affordable = steps / (STEPS_FOR_EACH_REPLICA * tasks)
        replicas = int(np.clip(affordable, 1, REPLICAS))
        start = _rounded(self._etc, self._reduced, self._ready, self._prices)
        start_loads = Problem(self._etc, self._ready).finishes(start)
        if start_loads.max() < self.record[0]:
            self._best[:], self.record[0] = start, start_loads.max()
        homes, loads = np.tile(start, (replicas, 1)), np.tile(start_loads, (replicas, 1))
        costs, order = np.zeros(replicas), np.arange(replicas)
        fines = np.full(machines, FIRST_FINE)
        random = self._generator.integers(0, 1 << 63, 1, np.uint64)
        scratch = np.zeros((4, WAYS + 16), np.float32), np.zeros(COMPANIONS + 1, np.int64)
        stride = min(STEPS_BETWEEN_EXCHANGES * max(machines // 32, 1), max(int(steps) // 20, 1))
        rounds, taken, listed_for = (
            max(min(30_000, int(steps) // 20) // (stride * replicas), 1),
            0,
            np.inf,
        )
        aim, before = BOLDEST, np.inf
        while (spent := budget.spent(taken * RUNS)) < 1 and self.record[0] > 1 + 1e-9:
            left = self.record[0] - 1
            aim = min(max(aim * (0.9 if left < before else 1.03), BOLDEST), MEEKEST)
            gap, before = min(left, max(FAR, aim * left)), left
            unit = min(gap, 0.01 + machines / tasks / 8) * 16 / machines
            if unit < 0.85 * listed_for:
                listed_for, pairs = unit, self._pairs(CHEAP_BELOW * unit, homes)
            # With too few replicas to span the temperatures, they start hot and end cold.
            span = (replicas - 1) / (REPLICAS - 1)
            levels = np.linspace(0, span, replicas) + (1 - span) * (1 - spent) * FIRST_LEVEL
            temperatures = unit * COLDEST * (HOTTEST / COLDEST) ** levels
            temperatures *= min(16 / machines, 1) ** (1 / 3)  # more must be in order at once
            _exchange(
                self._etc, self._reduced, *pairs, homes, loads, costs, order, fines, self._prices,
                1 + TARGET * gap, temperatures, rounds, stride, random, *scratch, self._best,
                self.record, self._least_fine,
            )  # fmt: skip
            taken += rounds * stride * replicas
            if self._first:
                budget.report(spent, min(run.record[0] for run in runs) * self._scale)
        return self._best

    def _pairs(self, limit: float, homes: Ints) -> tuple[Ints, Ints, Ints, Floats]:
        """The machines that each task may choose, and for any two, the tasks that have both."""
        reduced, (tasks, machines) = self._reduced, self._etc.shape
        most = min(MOST_CHOICES, machines)
        # Where machines differ only in speed, all are equally cheap; chance then shares them out.
        shaken = reduced + self._generator.random(reduced.shape) * (0.05 * limit)
        shaken[self._etc + self._ready > self.record[0]] = np.inf
        cheapest = np.argpartition(shaken, most - 1, axis=1)[:, :most]
        values = np.take_along_axis(shaken, cheapest, axis=1)
        fewest = np.sort(values, axis=1)[:, min(FEWEST_CHOICES, most) - 1, None]
        allowed = np.zeros(reduced.shape, np.bool_)
        np.put_along_axis(
            allowed, cheapest, (values <= np.maximum(fewest, limit)) & (values < np.inf), axis=1
        )
        allowed[np.arange(tasks), homes] = True
        choices = np.argwhere(allowed & (allowed.sum(axis=1, keepdims=True) > 1))
        if not len(choices):
            choices = np.array([[0, homes[0, 0]]])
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
        return np.ascontiguousarray(choices), starts, task, terms.astype(np.float32)


def _rounded(etc: Times, reduced: Times, ready: Times, prices: Times) -> Assignment:
    """Near the LP's solution: the tasks that care most choose first, then the largest."""
    sizes = np.maximum((etc * prices).min(axis=1), 1e-12)
    regrets = np.partition(reduced, 1, axis=1)[:, 1] if etc.shape[1] > 1 else sizes
    loads, homes = ready.copy(), np.empty(len(etc), np.int64)
    for task in np.argsort(-(regrets + 0.01 * sizes), kind="stable"):
        ends = loads + etc[task]
        home = homes[task] = np.argmin(reduced[task] + 1e-3 * sizes[task] * ends)
        loads[home] = ends[home]
    return homes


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
