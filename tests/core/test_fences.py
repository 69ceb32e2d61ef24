"""When the pool asks for a node to be powered off, and when that request no longer stands."""

import pytest

from tests.support.harness import adopt, configure, node
from tests.support.hosts import do
from tests.support.state import StoredHarness

NAMES = "abcdef"


class Fleet:
    def __init__(self, names=NAMES, **settings):
        self.now, self.asked = 0, []
        nodes = (node(name, cpu=4) for name in names)
        self.pool = StoredHarness(configure(**settings), *nodes, adopt("db", "a"))
        self.beat(names)

    def send(self, command):
        events = self.pool.send(command | {"at": self.now})
        self.asked += [(e["node"], e["at"]) for e in events if e["type"] == "fence_requested"]
        return next(event for event in events if "ref" in event)

    def beat(self, names, **fields):
        for name in names:
            self.send(do("heartbeat", node=name, agent=name, **fields))

    def hear(self, names, seconds):
        for _ in range(seconds // 5):
            self.now += 5
            self.beat(names)

    def standing(self):
        return self.send(do("check_fences"))["nodes"]

    def restart(self):
        self.pool = StoredHarness.restarted(self.pool.save())


@pytest.fixture
def fleet():
    return Fleet()


def test_a_silent_node_is_asked_for_once_and_keeps_its_work_until_it_is_down(fleet):
    fleet.hear("bcdef", 200)
    assert (fleet.asked, fleet.standing()) == ([("a", 60)], ["a"])
    failed = fleet.send(do("fence_failed", node="a", detail="no answer"))
    assert (failed["type"], fleet.standing()) == ("fence_failed", ["a"])
    assert fleet.pool.state.member("db", 0).node.id == "a"
    fleet.send(do("node_down", node="a", unheard_since=fleet.now))
    assert (fleet.standing(), fleet.pool.state.member("db", 0).node.id) == ([], "b")


def test_a_request_is_void_once_the_node_is_heard(fleet):
    fleet.hear("bcdef", 60)
    fleet.hear(NAMES, 5)
    assert fleet.standing() == [] and not fleet.pool.state.tables.fences
    assert fleet.send(do("node_down", node=["a"], unheard_since=60))["reason"] == "refused"
    assert fleet.send(do("fence_failed", node="a", detail="late"))["reason"] == "unknown"
    fleet.hear("bcdef", 60)
    assert fleet.asked == [("a", 60), ("a", 125)]


@pytest.mark.parametrize("silent_for", [40, 70])
@pytest.mark.parametrize("is_restart", [False, True])
def test_after_an_outage_of_the_pool_every_node_has_time_to_be_heard(fleet, silent_for, is_restart):
    fleet.hear("bcdef", silent_for)
    fleet.asked.clear()
    fleet.now += 1 if is_restart else 600
    if is_restart:
        fleet.restart()
    resumed = fleet.now
    assert fleet.standing() == []
    fleet.hear("bcdef", 25)
    assert (fleet.asked, fleet.standing()) == ([], [])
    fleet.hear("bcdef", 10)
    assert (fleet.asked, fleet.standing()) == ([("a", resumed + 30)], ["a"])


def test_a_request_that_is_renewed_still_says_why_it_failed(fleet):
    fleet.hear("bcdef", 70)
    fleet.send(do("fence_failed", node="a", detail="no answer"))
    fleet.now += 600
    fleet.hear("bcdef", 35)
    assert [name for name, _ in fleet.asked] == ["a", "a"]
    assert fleet.pool.state.tables.fences["a"].failure == "no answer"


@pytest.mark.parametrize("fence_after", [0, 30])
def test_a_split_fences_nobody_nor_those_that_are_slow_to_return(fence_after):
    fleet = Fleet(fence_after=fence_after)
    fleet.hear("bcdef", 5)
    fleet.hear("cdef", 5)
    fleet.hear("def", 300)
    fleet.hear("cdef", 20)
    fleet.hear("bcdef", 5)
    assert fleet.asked == []
    fleet.hear("bcdef", 10)
    assert [name for name, _ in fleet.asked] == ["a"]


def test_a_request_does_not_stand_while_many_are_silent(fleet):
    fleet.hear("bcdef", 60)
    fleet.hear("def", 40)
    assert fleet.standing() == []


def test_a_third_may_be_fenced_and_nodes_that_are_down_count_no_more(fleet):
    fleet.hear("cdef", 60)
    assert fleet.standing() == ["a", "b"]
    fleet.send(do("node_down", node=["a", "b"]))
    fleet.hear("def", 60)
    assert fleet.standing() == ["c"]


def test_a_drained_node_may_reboot_but_a_cordoned_one_with_work_is_fenced(fleet):
    fleet.send(do("cordon", node="a"))
    fleet.send(do("drain", node="b"))
    fleet.hear("cdef", 600)
    assert fleet.asked == [("a", 60)]


def test_a_planned_absence_is_not_fenced_until_it_is_overdue(fleet):
    fleet.send(do("cordon", node="a", away_for=300))
    fleet.hear("bcdef", 300)
    assert fleet.asked == [("a", 300)]
    fleet.send(do("cordon", node="a", away_for=300))
    assert fleet.standing() == [] and not fleet.pool.state.tables.fences
    fleet.send(do("uncordon", node="a"))
    fleet.hear("bcdef", 60)
    assert (fleet.asked[1:], fleet.standing()) == ([("a", 360)], ["a"])


def test_restored_records_fence_nothing(fleet):
    fleet.beat("b", rolled_back=True, heard=0)
    fleet.hear("bcdef", 300)
    assert fleet.asked == []


def test_a_removed_node_takes_its_request_along(fleet):
    fleet.hear("abcde", 60)
    fleet.send(do("remove_node", node="f"))
    fleet.send(node("f", cpu=4))
    assert fleet.standing() == [] and not fleet.pool.state.tables.fences
