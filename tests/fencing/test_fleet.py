import pytest

from tests.agent.fleet.fenced import FencedWorld


@pytest.mark.parametrize("seed", range(8))
def test_no_vm_runs_twice_through_silences_splits_and_failed_fences(seed):
    """`python -m tests.agent.fleet 1 --first SEED --fenced` prints a seed's history."""
    FencedWorld(seed).run()
