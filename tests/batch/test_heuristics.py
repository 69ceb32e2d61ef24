import numpy as np
import pytest

from moorage.batch.heuristics import ljfr_sjfr, mct, min_min
from moorage.batch.problem import Problem


def test_mct_takes_tasks_in_turn_and_counts_ready_times():
    etc = np.array([[4.0, 5], [1, 3], [2, 9]])
    assert mct(Problem(etc, np.zeros(2))).tolist() == [0, 1, 0]
    assert mct(Problem(etc, np.array([2.0, 0]))).tolist() == [1, 0, 0]


@pytest.mark.parametrize("seed", range(5))
def test_min_min_agrees_with_its_definition(seed):
    rng = np.random.default_rng(seed)
    etc, ready = rng.random((40, 5)), rng.random(5)
    etc[:, 1:][rng.random((40, 4)) < 0.3] = np.inf
    left, finishes, expected = etc.copy(), ready.copy(), [None] * 40
    for _ in range(40):
        task, machine = np.unravel_index((left + finishes).argmin(), left.shape)
        expected[task], left[task] = machine, np.inf
        finishes[machine] += etc[task, machine]
    assert min_min(Problem(etc, ready)).tolist() == expected


def test_ljfr_sjfr_opens_with_the_longest_then_alternates():
    # 12 and 10 open, and end at 12 and 20; then 1, 8 (both on the fast one), 2 and 3.
    etc = np.outer([1.0, 2, 3, 8, 10, 12], [2, 1])
    assert ljfr_sjfr(Problem(etc, np.zeros(2))).tolist() == [1, 0, 1, 1, 0, 1]


@pytest.mark.parametrize("solve", [mct, min_min, ljfr_sjfr])
@pytest.mark.parametrize("shape", [(1, 1), (6, 1), (2, 7), (30, 4)])
def test_tasks_go_only_where_they_can_run(solve, shape):
    only = np.random.default_rng(0).integers(shape[1], size=shape[0])
    etc = np.full(shape, np.inf)
    etc[np.arange(shape[0]), only] = np.arange(shape[0]) % 3
    assert solve(Problem(etc, np.zeros(shape[1]))).tolist() == only.tolist()
