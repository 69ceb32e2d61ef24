"""Timers count the seconds that pass, whatever a host's clock is set to."""

import json
from contextlib import closing

import pytest

from moorage.embedded.data_file import DataFile
from moorage.embedded.site import Site
from moorage.messaging.clock import Clock, Reading, elapsed
from moorage.request.intake import read_command
from tests.support.harness import node, place

NOON, YEAR = 1_800_000_000, 365 * 86_400


@pytest.mark.parametrize(
    ("now", "seconds"),
    [
        (Reading("a", 130, (NOON + YEAR, NOON + YEAR)), 30),
        (Reading("a", 130, (NOON - YEAR, NOON - YEAR)), 30),
        (Reading("b", 5, (NOON + YEAR, NOON + 30)), 30),
        (Reading("b", 5, (NOON + 30, NOON + YEAR)), 30),
        (Reading("b", 5, (NOON - YEAR, NOON + 30)), 30),
        (Reading("b", 5, (NOON - YEAR, NOON - YEAR)), 0),
        (Reading("b", 5, (NOON + YEAR, NOON + YEAR)), YEAR),
    ],
)
def test_time_between_two_workers_is_the_least_that_any_clock_vouches_for(now, seconds):
    assert elapsed(Reading("a", 100, (NOON, NOON)), now) == seconds


class Server:
    def __init__(self, path):
        self.path, self.uptime, self.error = path, 0.0, 0

    def run(self, seconds, *commands, anchored=True):
        """Start, take the commands, run for so long, and return the requests that are left."""
        with closing(DataFile(self.path)) as file:
            reading = Reading("boot", self.uptime, (NOON + self.uptime + self.error,))
            clock = Clock(file.anchor(), reading, lambda: self.uptime)
            site = Site(file, clock=clock)
            if anchored:
                file.save_anchor(clock.anchor(reading))
            site.step(
                [read_command(json.dumps(each).encode(), ()) for each in commands], clock.now()
            )
            self.uptime += seconds
            site.step([], clock.now())
            return sorted(site.selector("default").state.requests)


WAITING = node("a", cpu=1), *(place(f"{s}s", {"cpu": 9}, expires_in=s) for s in (10, 20, 30))


@pytest.mark.parametrize("jump", [YEAR, -YEAR])
def test_a_jump_neither_fires_timers_nor_freezes_them(tmp_path, jump):
    server = Server(tmp_path / "site.db")
    assert server.run(1, *WAITING) == ["10s", "20s", "30s"]
    server.error = jump
    assert server.run(10) == ["20s", "30s"]
    server.error = 0
    server.uptime += 10  # while it is down
    assert server.run(0) == ["30s"]


def test_a_pool_that_was_stored_with_a_time_in_the_future_goes_on(tmp_path):
    server = Server(tmp_path / "site.db")
    server.error = YEAR
    server.run(0, *WAITING, anchored=False)
    server.error = 0
    assert server.run(6) == ["10s", "20s", "30s"]
    assert server.run(6) == ["20s", "30s"]
    assert server.run(9) == ["30s"]
