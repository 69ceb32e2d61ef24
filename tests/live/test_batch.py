"""Schedules through Kafka."""

from tests.live.client import Client, kinds, node
from tests.live.test_moves import expect


def test_a_batch_in_parts_waits_for_the_service_and_can_be_redone(shared_stack):
    batch = {"type": "schedule", "id": "s", "solver": "mct"}
    parts = [batch | {"etc": [[1, 2]] * 5000, "part": part, "parts": 2} for part in (1, 2)]
    with Client(shared_stack) as client:
        shared_stack["batch"].stop()
        try:
            answers = client.ask([node("a"), node("b"), *parts, parts[0]])
        finally:
            shared_stack["batch"].start()
        assert kinds(answers) == ["accepted"] * 4 + ["rejected"]
        assert expect(client, "scheduled", part=2)["makespan"] == 6667
        client.send([batch | {"etc": [[1, 2]] * 2, "now": 7000}])
        assert expect(client, "scheduled", parts=1)["assignment"] == [0, 0]
