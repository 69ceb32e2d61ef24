from functools import partial
from itertools import product
from threading import Event

import numpy as np
import pytest

from moorage.batch.generate import SORTED_COLUMNS, generate
from moorage.batch.problem import Problem
from moorage.batch.redo import Slot, redo
from moorage.batch.solve import SOLVERS, etc_from, schedule
from tests.support.seeds import seeds


def small(seed):
    random = np.random.default_rng(seed)
    tasks, machines = random.integers(1, 7), random.integers(1, 4)
    etc = random.integers(0, 30, (tasks, machines)).astype(float)
    etc[:, 1:][random.random((tasks, machines - 1)) < 0.2] = np.inf
    return etc, random.choice([0, 0, 5, 20, 500], machines).astype(float)


@pytest.mark.parametrize("seed", seeds(20))
@pytest.mark.parametrize("steps", [20_000, 200_000], ids=["tempering alone", "with beams"])
def test_the_bound_is_below_the_optimum_and_the_solver_reaches_it(seed, steps):
    etc, ready = small(seed)
    every = map(np.array, product(range(etc.shape[1]), repeat=len(etc)))
    optimum = min(map(Problem(etc, ready).makespan, every))
    result = schedule(etc, ready, steps=steps)
    assert result.lower_bound <= optimum * (1 + 1e-9)
    assert result.makespan == optimum


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("etc", [[[0, 0], [0, 0]], [[3], [1]], [[2, 1, 5]]])
def test_zero_times_one_machine_and_few_tasks_work(solver, etc):
    result = schedule(etc, solver=solver, steps=200)
    assert result.lower_bound <= result.makespan == result.ends.max()


def test_each_machine_runs_its_shortest_task_first():
    result = schedule([[3], [1]], [10], steps=1)
    assert (result.starts.tolist(), result.makespan, result.flowtime) == ([11, 10], 14, 25)


def test_a_seed_with_a_budget_in_steps_repeats():
    etc = np.random.default_rng(1).uniform(1, 100, (120, 6))
    first, second = (schedule(etc, steps=1_500_000, seed=3) for _ in range(2))
    assert first.assignment.tolist() == second.assignment.tolist()
    assert first.makespan < schedule(etc, solver="min-min").makespan
    assert first.gap < 0.02


def test_the_bound_leaves_out_a_machine_that_is_too_slow_for_any_whole_task():
    result = schedule([[1, 1, 9]] * 8, steps=1000)
    assert result.makespan == 4
    assert result.lower_bound > 3.9  # split among all three, the tasks would end at 3.79


@pytest.mark.parametrize("consistency", SORTED_COLUMNS)
def test_many_tasks_on_few_machines_come_close_to_the_bound(consistency):
    assert schedule(generate(1000, 8, consistency), steps=4_000_000).gap < 0.001


def test_machines_that_differ_only_in_speed_end_together():
    random = np.random.default_rng(1)
    etc = etc_from(random.uniform(1, 100, 400), random.uniform(1, 4, 30))
    assert schedule(etc, steps=400_000).gap < 0.005


def test_flowtime_can_be_bought_with_makespan():
    random = np.random.default_rng(1)
    etc = np.sort(random.uniform(1, 100, (100, 1)) * random.uniform(1, 10, (100, 5)))
    quick, early = (schedule(etc, steps=200_000, flowtime_weight=w) for w in (0, 0.9))
    assert early.flowtime < quick.flowtime and early.makespan >= quick.makespan


def test_a_stop_gives_the_best_so_far():
    stop = Event()
    etc = np.random.default_rng(1).uniform(1, 100, (200, 8))
    result = schedule(etc, seconds=1000, stop=stop, report=lambda *_: stop.set())
    assert result.makespan <= schedule(etc, solver="mct").makespan


@pytest.mark.parametrize(
    ("etc", "message"),
    [
        ([[1, 2], [1]], "row 2 does not have 2 times"),
        ([[1, 2], [1, -1]], "row 2, column 2: the time is negative"),
        ([[np.nan, 2]], "row 1, column 1: the time is missing"),
        ([[1, 2], [np.inf, np.inf]], "row 2: no machine can run"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_place(etc, message):
    with pytest.raises(ValueError, match=message):
        schedule(etc)


@pytest.mark.parametrize("solver", ["mct", "tempering"])
def test_unix_ready_times_give_the_same_schedule_and_gap(solver):
    etc = np.random.default_rng(1).uniform(1, 100, (30, 5))
    etc[:, 4] = np.inf  # its ready time is no start of anything
    ready, now = np.array([0, 8, 0, 16, 0]), 1_800_000_000
    plain = schedule(etc, ready, solver=solver, steps=2000)
    late = schedule(etc, ready + now * (np.arange(5) < 4), solver=solver, steps=2000)
    assert late.assignment.tolist() == plain.assignment.tolist()
    assert late.makespan - now == pytest.approx(plain.makespan)
    assert late.gap == pytest.approx(plain.gap, rel=1e-4)
    assert late.gap > 0.001


def test_a_schedule_that_is_made_again_keeps_its_gap_at_unix_times():
    def gap(now):
        problem = Problem(np.full((4, 2), 10.0), np.zeros(2))
        last = [Slot("a", now - 5, now + 5), None, None, None]
        return redo(problem, "ab", last, now, partial(schedule, solver="mct")).gap

    assert gap(1_800_000_000) == pytest.approx(gap(5), rel=1e-4)
    assert gap(5) > 0.01
