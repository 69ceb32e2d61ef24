from moorage.scheduling.cycle import Scheduler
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
