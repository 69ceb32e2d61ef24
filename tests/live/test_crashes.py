"""Services that are stopped go on from what was committed."""

import json

from tests.live.client import Client, kinds, node, place
from tests.stack import SERVICES


def test_services_stop_cleanly_and_go_on_from_redis(shared_stack):
    alone = {"tags": ["db"], "rules": [{"kind": "anti_affinity", "tag": "db"}]}
    with Client(shared_stack) as client:
        before = client.ask([node("a"), place("first", **alone), place("second", **alone)])
        assert kinds(before) == ["accepted", "placed", "pending"]
        for name in SERVICES:
            shared_stack[name].terminate()
        for name in SERVICES:
            assert shared_stack[name].wait(10) == 0
            assert json.loads(shared_stack[name].output().splitlines()[-1])["message"] == "Stopped."
            shared_stack[name].start()
        after = client.ask([place("first", 2), {"type": "release", "id": "first"}])
    assert [(event["type"], event["id"]) for event in after] == [
        ("rejected", "first"),
        ("released", "first"),
        ("placed", "second"),
    ]
