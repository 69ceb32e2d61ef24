"""Random commands, with every event judged by the naive model."""

import pytest

from tests.support.harness import Harness, configure, release
from tests.support.naive import NaivePool
from tests.support.seeds import seeds
from tests.support.state import picture
from tests.support.workloads import Workload


@pytest.mark.parametrize("enforce", ["placement", "validator"])
@pytest.mark.parametrize("seed", seeds(10))
def test_no_order_of_commands_breaks_a_rule_or_a_turn_or_leaves_work_waiting(seed, enforce):
    harness, naive = Harness(configure(enforce=enforce, make_room=False)), NaivePool()
    for command in Workload(seed).commands(250):
        events = harness.send(command)
        naive.follow(command, events)
        assert enforce == "validator" or events[0]["type"] != "retried"
    running = {(copy.work.id, copy.index, copy.node.id) for copy in naive.copies}
    members = [member for node in harness.state.nodes.values() for member in node.members]
    assert running == {(member.request.id, member.index, member.node.id) for member in members}


@pytest.mark.parametrize("seed", seeds(4))
def test_both_copies_of_the_state_agree_and_nothing_outlives_its_release(seed):
    harness, workload = Harness(configure(enforce="validator")), Workload(seed)
    placer = harness.pool.placer
    harness.send(*workload.commands(300))
    placer.state.settle()
    assert picture(placer.state) == picture(harness.state)

    harness.send(*map(release, workload.requests))
    placer.state.settle()
    for state in placer.state, harness.state:
        assert (state.requests, state.specs, state.usage, state.tag_counts.all) == ({}, {}, {}, {})
        assert not any(any(node.used().values()) for node in state.nodes.values())
    assert not placer.manager.scheduler.queue.lines
    assert not list(placer.manager.scheduler.queue)
