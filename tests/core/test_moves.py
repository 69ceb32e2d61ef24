"""Random commands in the middle of plans, with restarts, judged by the naive model."""

import pytest

from moorage.placement.controllers.plans import Plans
from moorage.prediction import answers
from tests.support.harness import Harness, adopt, configure, node, place
from tests.support.naive_moves import NaiveMovingPool
from tests.support.seeds import seeds
from tests.support.state import StoredHarness
from tests.support.workloads import MovingWorkload


class Run:
    def __init__(self, manual_moves):
        self.harness, self.naive = StoredHarness(manual_moves=manual_moves), NaiveMovingPool()

    def send(self, command):
        self.naive.follow(command, self.harness.send(command))
        if not self.naive.moves and not self.harness.state.tables.plans:
            self.naive.check_at_rest()
            self.check_nothing_is_held()

    def restart(self):
        self.harness = self.harness.checked_restart()

    def check_nothing_is_held(self):
        state, naive = self.harness.state, self.naive
        if state.tables.reservations:
            assert all(state.requests[each].pins for each in state.tables.reservations)
            return
        assert not any(
            state.tables.by_name[name] for name in ("moves", "plans", "steps", "holds", "asks")
        )
        for known in state.nodes.values():
            assert not known.held
            for name, free in known.free.items():
                assert free == 1000 * naive.free(naive.nodes[known.id], name)


@pytest.mark.parametrize("manual_moves", [True, False])
@pytest.mark.parametrize("seed", seeds(5))
def test_nothing_in_the_middle_of_a_plan_breaks_a_rule_or_leaks_room(seed, manual_moves):
    run = Run(manual_moves)
    run.send(configure(patience=10**6))  # so that only plans and pinned members hold room
    workload = MovingWorkload(seed, run.naive)
    for node_id in workload.nodes:
        run.send(workload.node(node_id))
    for _ in range(200):
        run.send(workload.command())
        if workload.chance(0.1 if run.naive.moves else 0.02):
            run.restart()

    run.send(configure(paused=False))
    for _ in range(200):
        if run.naive.moves:
            run.send({"type": "move_done", "move": min(run.naive.moves)})
    run.check_nothing_is_held()
    run.restart()


def test_a_plan_that_never_can_start_is_not_searched_for_ever(monkeypatch):
    tries = []

    def refuse(*arguments):
        tries.append(arguments)
        return len(tries) > 100 and pytest.fail("it is searched again without end")

    monkeypatch.setattr(Plans, "_start_move", refuse)
    harness = Harness(node("a", cpu=2), node("b", cpu=1), adopt("small", "a"))
    assert [event["type"] for event in harness.send(place("big", {"cpu": 2}))] == ["pending"]
    assert tries
    assert not harness.state.tables.holds


WANTING_MOVES = [
    ("making_room", place("big", {"cpu": 2})),
    ("drains", {"type": "drain", "node": "a"}),
]


@pytest.mark.parametrize(("controller", "command"), WANTING_MOVES)
def test_a_plan_that_is_unusable_though_nothing_changed_backs_off(monkeypatch, controller, command):
    tries = []
    name = f"moorage.placement.controllers.{controller}.rehearse"
    monkeypatch.setattr(name, lambda *_: tries.append(1) or [])
    harness = Harness(node("a", cpu=2), node("b", cpu=1), adopt("small", "a"))
    harness.send(configure(patience=10**6), command)
    assert 1 <= len(tries) <= 2
    harness.pool.pass_time(3600)
    assert 10 < len(tries) < 25
    monkeypatch.undo()
    harness.pool.pass_time(3901)
    assert harness.state.requests["small"].members[0].node.id == "b"


@pytest.mark.parametrize("command", [command for _, command in WANTING_MOVES])
def test_a_plan_whose_room_was_taken_meanwhile_is_sought_again_at_once(command):
    harness = Harness(node("a", cpu=2), node("b", cpu=1), node("c", cpu=1), adopt("small", "a"))
    harness.send_together(command)
    placer = harness.pool.placer
    stale = answers.answer(placer.selector, next(iter(placer.state.tables.plan_requests)))
    (taken,) = (name for name in "bc" if f'"{name}"' in stale.body)
    harness.send_together(adopt("thief", taken, movable=False))
    harness.pool.handle(stale)
    assert harness.state.requests["small"].members[0].node.id not in ("a", taken)
