from tests.support.harness import Harness, node, place


def test_an_event_has_the_time_of_its_command_or_of_its_timer():
    pool = Harness(node("a", cpu=1))
    events = pool.send(
        place("late", {"cpu": 2}, expires_in=10) | {"at": 5.25},
        place("web") | {"at": 100},
        {"type": "nonsense"},
        {"type": "release", "id": "web", "at": 50},
    )
    assert [(event["type"], event["at"]) for event in events] == [
        ("pending", 5.25),
        ("rejected", 15.25),
        ("placed", 100),
        ("rejected", 100),
        ("released", 100),
    ]
