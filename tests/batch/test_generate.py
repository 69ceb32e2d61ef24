import numpy as np
import pytest

from moorage.batch.generate import generate


@pytest.mark.parametrize(
    ("consistency", "all_ordered", "even_ordered"),
    [("consistent", True, True), ("semi-consistent", False, True), ("inconsistent", False, False)],
)
def test_consistency_orders_the_machines(consistency, all_ordered, even_ordered):
    etc = generate(50, 8, consistency)
    assert (np.diff(etc) >= 0).all() == all_ordered
    assert (np.diff(etc[:, ::2]) >= 0).all() == even_ordered


@pytest.mark.parametrize(
    ("tasks", "machines", "most"),
    [("low", "low", 1e3), ("high", "low", 3e4), ("low", "high", 1e5), ("high", "high", 3e6)],
)
def test_variation_sets_the_range(tasks, machines, most):
    etc = generate(200, 8, "inconsistent", tasks, machines)
    assert etc.min() >= 1 and 0.8 * most < etc.max() <= most


def test_a_seed_repeats():
    assert (generate(5, 3, seed=1) == generate(5, 3, seed=1)).all()
    assert (generate(5, 3, seed=1) != generate(5, 3, seed=2)).all()
