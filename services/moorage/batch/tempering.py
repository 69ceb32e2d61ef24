"""The default solver: beam searches, then parallel tempering from the best of them."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from moorage.batch.beam import beam_search, steps_for
from moorage.batch.problem import Assignment, Budget, Problem, Times
from moorage.batch.relaxation import HORIZON, Relaxation
from moorage.batch.replicas import FIRST_FINE, Replicas

RUNS = 2
"""Independent, and one to a core. The number is fixed so that a seed repeats on any machine."""
STEPS_A_SECOND, MOST_STEPS = 3_000_000, 1 << 60
CLOSED = 1e-9

BEAMS_SHARE = 0.7
FIRST_GAPS = 3.0, 1.0
"""By run, in units of (machines / tasks) squared: about what can be reached on inconsistent and on
consistent machines."""
GAP_SPREAD, LEAST_OF_RECORD = 0.35, 0.65
FRESH = 0.35
"""How often a search aims by the best makespan alone, so that no run sticks at a tiny gap."""
FIRST_WIDTH, WIDENING = 400, 1.25
PARTIAL, PARTS = 0.5, (0.3, 0.8)
"""How often a search keeps some of the best schedule, and what share of the tasks it then frees."""
MOST_TASKS, MOST_TIMES = 1 << 14, 1 << 22
"""Beyond either, a beam's tables are too coarse or too large, and tempering works alone."""
QUENCH_STEPS, QUENCH_TEMPERATURES, QUENCH_GAP = 500, np.geomspace(0.01, 0.003, 10), 1.4
"""Steps for each task; and in units of the gap that the search aimed for."""

REPLICAS = 10
COLDEST, HOTTEST = 0.005, 0.1
CHEAP_BELOW = 0.22
"""These three are in units of the gap that is left, shared out as if among 16 machines."""
USUAL_GAP, LEAST_UNIT = 20.0, 0.03
"""A gap above USUAL_GAP (in the units of FIRST_GAPS) is scaled down, or the walks run too hot."""
FIRST_LEVEL = 0.55
TARGET = 0.95
FAR, BOLDEST, MEEKEST = 0.01, 0.4, 0.9
"""While the gap is over FAR, the target is a share of it, lowered while the best improves."""
LEAST_FINES = 2.4, 1.7
"""In units of a machine's price. Which floor does best differs by problem, so each run has one."""
STEPS_BETWEEN_EXCHANGES = 1500
STEPS_FOR_EACH_REPLICA = 1500
"""For each task. A budget with fewer affords fewer replicas, which then cool as it runs out."""


def tempering(
    problem: Problem, relaxed: Relaxation, known: Assignment, budget: Budget
) -> Assignment:
    """Improve on a known assignment."""
    if problem.makespan(known) <= relaxed.bound * (1 + CLOSED):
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
    """Times are counted in units of the bound. `left` is the gap between it and the best so far."""

    def __init__(
        self, problem: Problem, relaxed: Relaxation, known: Assignment, budget: Budget, number: int
    ) -> None:
        self._budget, self._scale, self._prices = budget, relaxed.bound, relaxed.prices
        self._number, self._generator = number, np.random.default_rng([budget.seed, number])
        # A machine that comes free after the bound charges the rest to each task that it takes.
        ready = np.minimum(problem.ready / relaxed.bound, 1)
        etc = problem.etc / relaxed.bound
        etc += problem.ready / relaxed.bound - ready
        self._problem, self._fits = Problem(etc, ready), etc + ready <= HORIZON
        self._reduced = etc * relaxed.prices
        self._reduced -= self._reduced.min(axis=1, keepdims=True, where=self._fits, initial=np.inf)
        self._best, self.left = known, problem.makespan(known) / relaxed.bound - 1
        self._steps = min(
            MOST_STEPS if budget.steps is None else budget.steps // RUNS,
            MOST_STEPS if budget.seconds is None else budget.seconds * STEPS_A_SECOND,
        )
        self._taken = 0
        self._stride = STEPS_BETWEEN_EXCHANGES * max(len(ready) // 32, 1)

    def search(self, runs: list[_Run]) -> Assignment:
        self._runs = runs
        start = _rounded(self._problem, np.where(self._fits, self._reduced, np.inf), self._prices)
        self._keep(start, self._problem.finishes(start).max() - 1)
        self._search_beams()
        self._temper(self._best if self._taken else start)
        return self._best

    def _search_beams(self) -> None:
        """Run wider and wider beam searches, each aiming near the gap that has done best so far."""
        (tasks, machines), random = self._problem.etc.shape, self._generator
        if tasks > MOST_TASKS or tasks * machines > MOST_TIMES:
            return
        liked, liked_left = FIRST_GAPS[self._number] * (machines / tasks) ** 2, np.inf
        width, searches, steps = FIRST_WIDTH, 0, steps_for(tasks, machines, FIRST_WIDTH)
        while self.left > CLOSED:
            next_share = (WIDENING * steps + QUENCH_STEPS * tasks) / max(self._steps, 1)
            if self._spent() + next_share > BEAMS_SHARE:
                break
            gap = self.left * random.uniform(LEAST_OF_RECORD, 1)
            if searches > 1 and random.random() < PARTIAL:
                self._search_beam(math.ceil(tasks * random.uniform(*PARTS)), gap, width)
            else:
                if searches < 4 or random.random() > FRESH:
                    gap = min(gap, liked * random.lognormal(0, GAP_SPREAD if searches else 0))
                left, steps = self._search_beam(tasks, gap, width)
                if left < liked_left:
                    liked, liked_left = gap, left
                width = min(int(width * WIDENING), 1 << 20)
            searches += 1

    def _search_beam(self, count: int, gap: float, width: int) -> tuple[float, int]:
        """Place this many tasks anew, mostly small ones. Returns the gap left, and the steps."""
        (etc, ready), homes = self._problem, self._best.copy()
        sizes = etc[np.arange(len(etc)), homes] * self._generator.lognormal(0, 1, len(etc))
        freed, kept = np.split(np.argsort(sizes), [count])
        part = Problem(etc[freed], Problem(etc[kept], ready).finishes(homes[kept]))
        homes[freed], steps = beam_search(part, self._prices, 1 + gap, width, self._generator)
        self._taken += steps
        return self._quench(homes, gap, QUENCH_STEPS * count), steps

    def _quench(self, start: Assignment, gap: float, steps: int) -> float:
        """A beam often overloads a few machines, which a short cold walk mends."""
        replicas, unit = self._replicas(start, 1), gap * 16 / len(self._prices)
        replicas.list_pairs(CHEAP_BELOW * unit)
        rounds = steps // (len(QUENCH_TEMPERATURES) * self._stride)
        for temperatures in unit * QUENCH_TEMPERATURES[:, None]:
            target = 1 + TARGET * min(replicas.left, QUENCH_GAP * gap)
            self._taken += replicas.walk(target, temperatures, max(rounds, 1), self._stride)
            self._keep(replicas.best, replicas.left)
            if self._spent() >= 1:
                break
        return replicas.left

    def _temper(self, start: Assignment) -> None:
        tasks, machines = self._problem.etc.shape
        steps = max(int(self._steps - self._taken), int(self._steps * (1 - BEAMS_SHARE)))
        count = int(np.clip(steps / (STEPS_FOR_EACH_REPLICA * tasks), 1, REPLICAS))
        replicas, stride = self._replicas(start, count), min(self._stride, max(steps // 20, 1))
        rounds = max(min(30_000, steps // 20) // (stride * count), 1)
        usual, widest = USUAL_GAP * (machines / tasks) ** 2, 0.01 + machines / tasks / 8
        aim, before, listed_for = BOLDEST, np.inf, np.inf
        while (spent := self._spent()) < 1 and (left := self.left) > CLOSED:
            aim = min(max(aim * (0.9 if left < before else 1.03), BOLDEST), MEEKEST)
            gap, before = min(left, max(FAR, aim * left)), left
            unit = min(gap, widest, max(usual, LEAST_UNIT * gap)) * 16 / machines
            if unit < 0.85 * listed_for:
                listed_for = unit
                replicas.list_pairs(CHEAP_BELOW * unit)
            # With too few replicas to span the temperatures, they start hot and end cold.
            span = (count - 1) / (REPLICAS - 1)
            levels = np.linspace(0, span, count) + (1 - span) * (1 - spent) * FIRST_LEVEL
            temperatures = unit * COLDEST * (HOTTEST / COLDEST) ** levels
            # Colder with more machines, since all must meet the target at once.
            temperatures *= min(16 / machines, 1) ** (1 / 3)
            self._taken += replicas.walk(1 + TARGET * gap, temperatures, rounds, stride)
            self._keep(replicas.best, replicas.left)

    def _replicas(self, start: Assignment, count: int) -> Replicas:
        fine = LEAST_FINES[self._number]
        return Replicas(
            self._problem, self._prices, self._reduced, start, count, fine, self._generator
        )

    def _keep(self, homes: Assignment, left: float) -> None:
        if left < self.left:
            self._best, self.left = homes.copy(), left

    def _spent(self) -> float:
        """The share of the budget. The first run also reports it, for all."""
        spent = self._budget.spent(self._taken * RUNS)
        if self._number == 0 and self._taken:
            makespan = (1 + min(run.left for run in self._runs)) * self._scale
            self._budget.report(min(spent, 1), makespan)
        return spent


def _rounded(problem: Problem, reduced: Times, prices: Times) -> Assignment:
    """Near the LP's solution: tasks with most to lose choose first, then the largest."""
    etc, ready = problem
    sizes = np.maximum((etc * prices).min(axis=1), 1e-12)
    regrets = np.partition(reduced, 1, axis=1)[:, 1] if etc.shape[1] > 1 else sizes
    loads, homes = ready.copy(), np.empty(len(etc), np.int64)
    for task in np.argsort(-(regrets + 0.01 * sizes), kind="stable"):
        ends = loads + etc[task]
        fines = FIRST_FINE / len(ready) * np.maximum(ends - 1, 0)
        home = homes[task] = np.argmin(reduced[task] + fines + 1e-3 * sizes[task] * ends)
        loads[home] = ends[home]
    return homes
