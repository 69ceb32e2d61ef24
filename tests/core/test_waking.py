import pytest

from moorage.scheduling.cycle import Scheduler
from moorage.scheduling.diagnosis import diagnose
from tests.support.harness import Harness, adopt, configure, node, place, release


def test_a_release_wakes_no_request_that_its_node_could_not_take(monkeypatch):
    big = [{"kind": "label", "key": "kind", "in": ["big"]}]
    harness = Harness(
        configure(make_room=False),
        *(node("a", {"kind": "big"}, cpu=4), node("b", cpu=8)),
        *(adopt("on a", "a", {"cpu": 4}), adopt("on b", "b", {"cpu": 4})),
        *(place(f"w{cpu}", {"cpu": cpu}, rules=big) for cpu in (2, 3)),
    )
    turns, give_turn = [], Scheduler.give_turn
    monkeypatch.setattr(
        Scheduler, "give_turn", lambda *both: turns.append(both) or give_turn(*both)
    )
    harness.send(release("on b"))
    assert not turns
    assert harness.send(release("on a"))[1]["id"] == "w2"


def test_pinned_members_are_not_tried_for_changes_on_other_nodes(monkeypatch):
    work = adopt("db", "a", evictable=True, movable=False), place("top", priority=1)
    harness = Harness(node("a", cpu=1), *work, node("b", cpu=4), place("huge", {"cpu": 9}))
    tries = []
    monkeypatch.setattr(Scheduler, "_try_pinned", lambda *arguments: tries.append(arguments))
    harness.send(place("web"), release("web"))
    assert not tries


@pytest.mark.parametrize(
    ("change", "reason", "words"),
    [
        (node("a", cpu=1), "capacity", "could not hold even when empty"),
        (node("a", cpu=2) | {"taints": ["gpu"]}, "rules", "does not tolerate the taint gpu"),
        ({"type": "cordon", "node": "a"}, "capacity", "a is cordoned"),
    ],
)
def test_a_pinned_member_is_told_why_its_node_does_not_take_it(change, reason, words):
    pinned = adopt("db", "a", {"cpu": 2}, evictable=True, movable=False)
    placer = Harness(node("a", cpu=2), pinned, place("top", priority=1), change).pool.placer
    diagnosis = diagnose(placer.selector, placer.state.requests["db"])
    assert diagnosis.reason == reason
    assert words in diagnosis.detail


def test_a_new_kind_of_request_gets_a_search_however_many_have_failed():
    harness = Harness(node("a", cpu=2), node("b", cpu=1), adopt("small", "a"))
    harness.pool.placer.manager.searches.allowance = -(10**9)
    assert harness.send(place("big", {"cpu": 2}))[-1]["type"] == "placed"
