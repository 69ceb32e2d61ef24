"""The default settings, on small forms of the benchmark's generated traces."""

import pytest

from benchmarks.use import moorage
from benchmarks.use_peers import proxmox
from benchmarks.use_traces import generated


@pytest.fixture(scope="module")
def days():
    return dict(generated(vms=80))


def test_jobs_that_come_and_go_are_served_with_fewer_moves_than_by_evening_out_load(days):
    day = days["jobs on and off"]
    alone, _ = day.score(lambda *_: ())
    unserved, moves = day.score(moorage(day))
    _, moves_to_stay_even = day.score(proxmox(day, threshold=0.05, margin=0.1))
    assert unserved < alone / 2
    assert moves < moves_to_stay_even / 3


def test_a_quiet_day_makes_no_move(days):
    assert days["quiet"].score(moorage(days["quiet"])) == (0, 0)
