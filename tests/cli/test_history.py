import json
import time

from moorage.client import BlockingClient
from tests.support.harness import adopt, node, place


def test_a_vm_and_a_node_have_a_history_after_they_are_gone(moorage, serve, monkeypatch):
    server = serve("--confirm-moves")
    beat = {"type": "heartbeat", "node": "oak", "agent": "one"}
    with BlockingClient(server.url) as client:
        client.send_many([node("oak", cpu=4), node("db", cpu=4), beat, adopt("db", "oak")])
        client.send_many([place("web"), place("web"), {"type": "move", "id": "db", "to": "db"}])
        update = {"type": "update", "id": "db", "priority": 1, "once": "same"}
        client.send_many([update, update, {"type": "release", "id": "db"}, beat])
        client.send({"type": "release", "id": "web"})
        client.send({"type": "node_down", "node": ["oak", "db"]})
        client.send_many([{"type": "remove_node", "node": "oak"}, beat])
    server.kill()
    server.wait()
    monkeypatch.setenv("MOORAGE_URL", serve().url)

    def told(words):
        events = json.loads(moorage(f"history {words} --json").stdout)
        assert all(abs(event["at"] - time.time()) < 600 for event in events)
        return [each.get("command", each["type"]) for each in events if each.get("id") != "web"]

    moved = ["placed", "move_started", "moved"]
    assert told("db") == [*moved, "update", "released"]
    assert told("--node oak") == ["node", *moved, "node_down", "remove_node"]
    assert told("db --node oak --last 2") == moved[1:]
    assert told("nobody") == []
    assert "(update priority=1)" in moorage("history db").stdout
    assert "check --pool" in moorage("history --pool nope", 1).stderr
    said = moorage("history db --last 1")
    assert time.strftime("%Y-") in said.stdout
    assert (said.stdout.endswith("released  db[0] on db  by owner\n"), said.stderr) == (True, "")
    assert "heartbeat" not in moorage("watch --after 0 --limit 4").stdout
    assert "forgotten unit" in moorage("serve --history-size 64", 2).stderr
