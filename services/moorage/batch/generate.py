"""Random ETC matrices, by the range-based method of Braun et al. (JPDC 2001)."""

import numpy as np

from moorage.batch.problem import Times

TASK_RANGES = {"high": 3000, "low": 100}
MACHINE_RANGES = {"high": 1000, "low": 10}
SORTED_COLUMNS = {
    "consistent": slice(None),
    "semi-consistent": slice(None, None, 2),
    "inconsistent": slice(0),
}
"""Among these machines, one that is faster for one task is faster for all."""


def generate(
    tasks: int,
    machines: int,
    consistency: str = "inconsistent",
    task_variation: str = "high",
    machine_variation: str = "high",
    seed: int = 0,
) -> Times:
    random = np.random.default_rng(seed)
    sizes = random.uniform(1, TASK_RANGES[task_variation], (tasks, 1))
    etc = random.uniform(1, MACHINE_RANGES[machine_variation], (tasks, machines))
    etc *= sizes
    etc[:, SORTED_COLUMNS[consistency]].sort(axis=1)
    return etc
