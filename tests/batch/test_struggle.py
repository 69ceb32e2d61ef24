from functools import partial

import numpy as np
import pytest

from moorage.batch import similarity as sim
from moorage.batch.breeding import Population
from moorage.batch.heuristics import mct, min_min
from moorage.batch.problem import Budget, Problem
from moorage.batch.struggle import SIMILARITIES, WORST, challenge, steady_state, struggle, table_of

every_solver = pytest.mark.parametrize(
    "solve",
    [steady_state, *(partial(struggle, similarity=name) for name in SIMILARITIES)],
    ids=["steady-state", *SIMILARITIES],
)
PROBLEM = Problem(np.random.default_rng(0).uniform(1, 100, (60, 5)), np.zeros(5))


def genes(*rows):
    return np.array(rows, np.int32)


def test_keys():
    listed_as_6_3_5_4_2_1_7 = genes(4, 3, 1, 2, 1, 0, 4)
    assert sim.key_of(sim.KEY_A, listed_as_6_3_5_4_2_1_7, 9.5, 5) == 9.5
    assert sim.key_of(sim.KEY_B, listed_as_6_3_5_4_2_1_7, 9.5, 5) == 14
    assert sim.key_of(sim.KEY_C, genes(0, 3, 1), 9.5, 5) == 3 + 2 + 1


def test_measures():
    one, other = genes(0, 0, 3), genes(0, 2, 0)
    assert sim.distance(sim.HAMMING, one, other) == 2
    assert sim.distance(sim.EUCLIDEAN, one, other) == 13
    assert sim.distance(sim.COSINE, one, other) == pytest.approx(1 - 8 / (18 * 11) ** 0.5)


def test_buckets_are_linear_and_clamped():
    table = sim.Table.of(np.array([10.0, 12, 14, 50]))
    keys = [0.0, 10.0, 19.0, 20.0, 35.0, 50.0, 99.0]
    assert [sim.bucket_of(table, key) for key in keys] == [0, 0, 0, 1, 2, 3, 3]


def test_the_rival_has_the_nearest_key_in_the_bucket_or_is_the_most_like_of_a_few():
    table, rows = sim.Table.of(np.array([10.0, 12, 14, 50])), genes([0], [1], [2], [3])
    rng = np.random.default_rng(0)
    assert sim.look_up(table, 12.5, rows, rows[3], rng) == 1
    sim.rekey(table, 1, 41.0)
    assert sim.look_up(table, 12.5, rows, rows[3], rng) == 2
    assert sim.look_up(table, 43.0, rows, rows[3], rng) == 1
    drawn = [sim.look_up(table, 25.0, rows, rows[3], rng) for _ in range(200)]
    assert 90 < drawn.count(3) < 140


@pytest.mark.parametrize(
    ("rule", "before", "child", "after"),
    [
        (sim.HAMMING, [[0, 0, 1], [1, 1, 1]], [0, 1, 0], [[0, 0, 1], [1, 1, 1]]),
        (sim.HAMMING, [[0, 1, 0], [1, 1, 1]], [0, 0, 1], [[0, 0, 1], [1, 1, 1]]),
        (WORST, [[0, 0, 1], [1, 1, 1]], [0, 1, 0], [[0, 0, 1], [0, 1, 0]]),
    ],
    ids=["less fit than its like", "fitter than its like", "fitter than the worst"],
)
def test_a_child_replaces_its_rival_only_if_fitter(rule, before, child, after):
    assert after_challenge([[1.0, 1], [2, 2], [3, 3]], rule, before, child) == after


def test_flowtime_breaks_ties():
    etc, slow, quick = [[9.0, 9, 9], [1, 1, 2]], [0, 2], [0, 1]
    assert after_challenge(etc, sim.HAMMING, [slow], quick) == [quick]
    assert after_challenge(etc, sim.HAMMING, [quick], slow) == [quick]


def after_challenge(etc, rule, rows, child):
    problem = Problem(np.array(etc), np.zeros(len(etc[0])))
    population, brood = Population.of(problem, genes(*rows)), Population.of(problem, genes(child))
    table = table_of(problem, population, rule)
    challenge(problem, population, table, rule, brood, np.random.default_rng(0))
    return population.genes.tolist()


@every_solver
def test_a_seed_repeats_improves_and_reports(solve):
    told = []
    found = solve(PROBLEM, Budget(steps=5001, seed=1, report=lambda *news: told.append(news)))
    assert found.tolist() == solve(PROBLEM, Budget(steps=5001, seed=1)).tolist()
    assert PROBLEM.makespan(found) < PROBLEM.makespan(min_min(PROBLEM))
    makespans = [makespan for _, makespan in told]
    assert makespans == sorted(makespans, reverse=True)
    assert told[-1] == pytest.approx((1, PROBLEM.makespan(found)))


@every_solver
@pytest.mark.parametrize("shape", [(1, 1), (5, 1), (2, 6), (20, 4)])
def test_zeros_barred_machines_and_late_idle_ones(solve, shape):
    etc = np.random.default_rng(1).choice([0, 1, 5, np.inf], shape)
    etc[:, 0] = np.minimum(etc[:, 0], 7)
    problem = Problem(etc, 100.0 * (np.arange(shape[1]) == 2))
    found = solve(problem, Budget(steps=500))
    assert problem.makespan(found) <= problem.makespan(mct(problem)) < 100


def test_stop_ends_a_search_with_no_other_limit():
    budget = Budget(report=lambda *_: budget.stop.set())
    assert PROBLEM.makespan(struggle(PROBLEM, budget)) <= PROBLEM.makespan(mct(PROBLEM))


def test_min_min_is_a_seed_only_on_request():
    def start(asked):
        return PROBLEM.makespan(struggle(PROBLEM, Budget(steps=1), "c", asked, 2))

    assert start(True) <= PROBLEM.makespan(min_min(PROBLEM)) < start(False)


def test_bad_options_are_named():
    with pytest.raises(ValueError, match="similarity is 'd'"):
        struggle(PROBLEM, Budget(steps=1), "d")
    with pytest.raises(ValueError, match="population is 1"):
        steady_state(PROBLEM, Budget(steps=1), population=1)
