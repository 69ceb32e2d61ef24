"""What an operator does to running work. Each test has a pool of its own on one server."""

import json
import re
import threading
import time
from contextlib import contextmanager

import httpx
import pytest

from moorage.cli.remote import Remote
from moorage.client import BlockingClient, resizing
from moorage.client.owner import OwnerToken


@pytest.fixture
def pool(shared_server, monkeypatch, request, moorage):
    monkeypatch.setenv("MOORAGE_URL", shared_server)
    monkeypatch.setenv("MOORAGE_POOL", request.node.name)
    with BlockingClient(shared_server, pool=request.node.name) as client:
        # Most agents here beat only once.
        client.send({"type": "configure", "policy": "pack", "agent_timeout": 3600})
        for name in "ab":
            client.send({"type": "node", "id": name, "capacity": {"cpu": 4}, "labels": {"z": name}})
        yield client


@contextmanager
def answering(pool, kind, *commands):
    """Plays an executor, which sends these once it sees an event of that kind."""
    after = pool.read("status")["seq"]

    def play():
        if any(event.type == kind for event in pool.events(after, 20)):
            pool.send_many(commands)

    (thread := threading.Thread(target=play)).start()
    yield
    thread.join()


def nodes_of(pool, name):
    return [member["node"] for member in pool.read("request", id=name)["members"]]


def test_forget_drops_a_request_and_has_nobody_stop_it(pool, moorage):
    moorage("place router cpu=1")
    assert json.loads(moorage("forget router --json").stdout)["type"] == "forgotten"
    moorage("requests router", 1)
    moorage("forget router", 1)


def test_a_rule_flag_never_does_nothing_in_silence(pool, moorage):
    for flag in ("", "--dry-run"):
        assert "add --tag x" in moorage(f"place web cpu=1 -n 2 --apart x {flag}", 2).stderr
    moorage("requests web", 1)
    moorage("place db cpu=1 -n 2 --apart db")
    moorage("place web cpu=1 -n 2 --spread front@z")
    assert nodes_of(pool, "db") == nodes_of(pool, "web") == ["a", "b"]
    assert "tenant shop" in moorage("place t cpu=1 --apart db --tenant shop", 2).stderr
    moorage("release db --index 1")
    moorage("place pair cpu=1 -n 2 --apart db")
    assert nodes_of(pool, "pair") == ["b", "b"]
    assert "z=c" in moorage("place typo cpu=1 --not-on z=b,c").stderr
    moorage("""place early cpu=1 --rule '{"kind": "anti_affinity", "tag": "late"}'""")


def test_update_changes_only_what_it_names(pool, moorage):
    moorage("""place db cpu=1 --tag x --apart x --disk vms/a.img,ro --meta '{"os": "bsd"}'""")
    assert "something to change" in moorage("update db", 2).stderr
    assert "would count nothing" in moorage("update db --tag y", 2).stderr
    moorage("update db --priority 0 --network lan,mac=52:54:00:00:00:01")
    found = pool.read("request", id="db")
    assert (found["tags"], len(found["rules"])) == (["x"], 1)
    assert found["meta"] == {
        "os": "bsd",
        "disks": [{"pool": "vms", "volume": "a.img", "read_only": True}],
        "networks": [{"network": "lan", "mac": "52:54:00:00:00:01"}],
    }
    moorage("update db --no-tags --no-rules --priority 3")
    found = pool.read("request", id="db")
    assert (found["tags"], found["rules"], found["priority"]) == ([], [], 3)
    for flag in ("--disk a.img", "--disk p/v,size=1", "--network ,mac=x", "--meta 3", "--rule {"):
        moorage(f"place bad cpu=1 {flag}", 2)


def test_a_move_is_followed_to_its_end(pool, moorage):
    moorage("place db cpu=1")
    moorage("place web cpu=1 -n 2")
    assert "--index" in moorage("move web b", 2).stderr
    with answering(pool, "move_started", {"type": "move_failed", "move": 1, "detail": "no route"}):
        assert "no route" in moorage("move db b --wait", 1).stdout
    with answering(pool, "move_started", {"type": "move_done", "move": 2}):
        assert "moved" in moorage("move db b --wait").stdout
    with answering(pool, "move_started", {"type": "release", "id": "db"}):
        assert "released" in moorage("move db a --wait", 1).stdout
    moorage("move web b --index 1 --timeout 0.1", 3)


def test_a_resize_says_what_came_of_it(pool, moorage, monkeypatch):
    monkeypatch.setattr(resizing, "UNCONFIRMED_SECONDS", 60)  # the refusal ends the wait
    moorage("place db cpu=1")
    moorage("place web cpu=2")
    assert moorage("resize db cpu=2").stdout == "db is now booked at 2 cpu.\n"
    moorage("resize db cpu=9", 1)
    with answering(pool, "move_started", {"type": "move_done", "move": 1}):
        assert "booked at 3 cpu" in moorage("resize db cpu=3 --wait").stdout
    (node,) = nodes_of(pool, "db")
    pool.send({"type": "heartbeat", "node": node, "agent": "x"})
    refusal = {"type": "action_failed", "id": "db", "node": node, "action": "resize"}
    with answering(pool, "resized", refusal | {"detail": "no balloon"}):
        result = moorage("resize db cpu=1", 1)
    assert (result.stdout, "no balloon" in result.stderr) == ("", True)


def test_a_drain_says_what_is_stuck_while_the_rest_still_moves(pool, moorage):
    moorage("place pinned cpu=1 --on z=a")
    moorage("place free cpu=1")
    said = moorage("drain a", 3).stdout
    assert "moving to b" in said
    assert "pinned cannot go" in said
    pool.send({"type": "move_done", "move": 1})
    assert "pinned cannot go" in moorage("drain a --wait", 3).stdout
    assert "pinned cannot go" in moorage("nodes a").stdout
    moorage("update pinned --no-rules")
    assert "stuck" not in moorage("drain a").stdout


def test_a_drain_of_two_nodes_can_be_tried_first_and_may_evict(pool, moorage):
    for name in "ab":
        pool.send({"type": "adopt", "id": f"on-{name}", "node": name, "resources": {"cpu": 2}})
    pool.send({"type": "node", "id": "c", "capacity": {"cpu": 4}})
    spare = {"id": "spare", "node": "c", "resources": {"cpu": 2}, "evictable": True, "priority": -1}
    pool.send({"type": "adopt", **spare})
    assert "1 move (optimal), about 1 s" in moorage("drain a --dry-run").stdout
    assert "No plan exists" in moorage("drain a b --dry-run", 3).stdout
    plan = json.loads(moorage("drain a b --dry-run --evict --json").stdout)
    assert (plan["count"], plan["evictions"]) == (2, [{"id": "spare", "index": 0}])
    assert pool.read("node", id="a")["state"] == "open"
    assert "Plan: 1 move (optimal)" in moorage("drain a").stdout


def test_a_failover_check_foretells_node_down(pool, moorage):
    moorage("place big cpu=3")
    assert "All work could restart" in moorage("check-failover").stdout
    moorage("place other cpu=3")
    assert "big[0]" in moorage("check-failover --scope z", 1).stdout
    assert len(json.loads(moorage("check-failover --json", 1).stdout)["failures"]) == 2
    assert "no node has the label" in moorage("check-failover --scope rack", 2).stderr
    moorage("node down a typo", 1)
    assert "big: 0 running, 1 waiting" in moorage("node down a").stdout


def test_a_node_whose_agent_is_alive_is_not_called_down(pool, moorage):
    moorage("place db cpu=1")
    pool.send({"type": "configure", "agent_timeout": 60})
    stop = threading.Event()

    def beat():
        while not stop.wait(0.1):
            pool.send({"type": "heartbeat", "node": "a", "agent": "x"})

    (thread := threading.Thread(target=beat)).start()
    try:
        while not pool.read("node", id="a")["agent"]:
            time.sleep(0.05)
        assert "would run twice" in moorage("node down a", 1).stderr
    finally:
        stop.set()
        thread.join()
    pool.send({"type": "configure", "agent_timeout": 1.5})
    assert "db: 1 running on b" in moorage("node down a").stdout


def test_stopped_work_shows_everywhere_until_it_starts(pool, moorage):
    pool.send({"type": "heartbeat", "node": "a", "agent": "x"})
    moorage("place db cpu=1 -n 2 --on-exit restart")
    assert "yet to confirm" in moorage("stop db --index 1 --timeout 0.1", 3).stdout
    assert pool.read("snapshot")["stopped"] == [{"id": "db", "index": 1, "node": "a"}]
    assert "(stopping)" in moorage("start db", 3).stdout
    pool.send({"type": "stopped", "id": "db", "index": 1})
    confirmations = [{"type": "stopped", "id": "db", "index": index} for index in (0, 1)]
    with answering(pool, "released", *confirmations):
        assert "yet to confirm" not in moorage("stop db --wait").stdout
    for line in ("status", "why db", "requests db"):
        assert ", 2 stopped" in moorage(line).stdout
    for line in ("requests --state stopped", "nodes a"):
        assert "stopped" in moorage(line).stdout
    assert "  stopped   db[0] on a" in moorage("why db").stdout
    moorage("place db cpu=1 -n 2 --on-exit restart", 3)
    assert "1 running, 0 waiting, 1 stopped" in moorage("start db --index 0").stdout
    assert "2 running, 0 waiting, 1 stopped" in moorage("scale db 3").stdout
    moorage("scale db 20", 3)
    assert "moorage stop" in moorage("scale db 0", 2).stderr
    assert "1 running, 0 waiting\n" in moorage("scale db 1").stdout
    assert "(scale to 20)" in moorage("history db").stdout
    moorage("update db --on-exit stop")
    assert pool.read("request", id="db")["on_exit"] == "stop"


def test_why_has_the_drivers_words_even_once_it_is_placed_again(pool, moorage):
    pool.place("db", {"cpu": 1})
    failure = {"type": "start_failed", "id": "db", "detail": "no KVM"}
    for _ in range(7):  # each doubles the back-off, from a second to over a minute
        pool.send({"type": "start", "id": "db"})
        (member,) = pool.read("request", id="db")["members"]
        pool.send(failure | {"generation": member["generation"]})
    assert "no KVM" in json.loads(moorage("why db --json").stdout)["detail"]
    moorage("start db")
    assert json.loads(moorage("why db --json").stdout)["failure"]["detail"] == "no KVM"
    pool.send(
        {"type": "action_failed", "id": "db", "node": "a", "action": "stop", "detail": "busy"}
    )
    said = moorage("why db").stdout
    assert ("no KVM" in said, "(stop): busy" in said) == (True, True)


def test_drift_shows_until_it_is_settled(pool, moorage, shared_server):
    moorage("place db cpu=1")
    pool.send({"type": "report", "node": "a", "running": [{"id": "ghost"}]})
    assert "Drift: 2 differences" in moorage("status").stdout
    assert "1 missing, 1 unbooked" in moorage("nodes").stdout
    assert "ghost[0]" in moorage("nodes a").stdout
    assert [each["id"] for each in json.loads(moorage("nodes --drift --json").stdout)] == ["a"]
    metrics = httpx.get(f"{shared_server}/metrics", trust_env=False, auth=OwnerToken()).text
    assert float(re.search(r'moorage_drift_members{kind="unbooked"} (.+)', metrics)[1]) >= 1
    pool.send({"type": "report", "node": "a", "running": [{"id": "db"}]})
    assert "drift" not in (moorage("status").stdout.partition("\n")[2] + moorage("nodes").stdout)


def test_only_the_drivers_word_makes_it_resized(pool, moorage):
    pool.send({"type": "node", "id": "a", "facts": {}})
    generation = pool.place("db", {"cpu": 1})[0].generation

    def observed(booked, held):
        sizes = {"booked": {"cpu": booked}, "resources": {"cpu": held}}
        return {"type": "observed", "id": "db", "generation": generation, **sizes}

    with answering(pool, "resized", observed(1, 1)):
        assert "yet to apply" in moorage("resize db cpu=2 --timeout 0.5", 3).stdout
    with answering(pool, "resized", observed(3, 3)):
        assert moorage("resize db cpu=3").stdout == "Resized db to 3 cpu.\n"
    refusal = {"type": "action_failed", "id": "db", "node": "a", "action": "resize"}
    with answering(pool, "resized", refusal | {"detail": "no hot-plug"}, observed(1, 3)):
        assert "no hot-plug" in moorage("resize db cpu=1", 1).stderr
    assert pool.read("request", id="db")["resources"] == {"cpu": 3}


def test_a_node_that_was_down_comes_back_as_it_was(pool, moorage):
    moorage("place db cpu=1 --on z=a")
    moorage("update db --not-movable")
    assert "moorage node up a" in moorage("node down a").stdout
    assert "moorage node up a" in moorage("uncordon a", 1).stderr
    for line in ("nodes a", "why db"):
        assert "moorage node up a" in moorage(line).stdout
    assert moorage("node up a").stdout == "a is open.\n"
    assert (nodes_of(pool, "db"), pool.read("node", id="a")["capacity"]) == (["a"], {"cpu": 4})
    moorage("drain a b", 3)
    assert "not down" in moorage("node up a").stdout
    assert "a, b (drain)" in moorage("history --node b").stdout


def test_waiting_for_a_start_takes_the_drivers_word(pool, moorage):
    pool.send({"type": "node", "id": "a", "facts": {}})
    pool.send({"type": "heartbeat", "node": "a", "agent": "x"})
    with answering(pool, "placed", {"type": "observed", "id": "db", "generation": 1}):
        moorage("place db cpu=1 --on z=a --wait")
    moorage("start db --wait")
    assert "yet to start" in moorage("scale db 2 --timeout 0.3", 3).stderr
    failure = {"type": "start_failed", "id": "bad", "generation": 3, "detail": "no disk"}
    with answering(pool, "placed", failure):
        assert "no disk" in moorage("place bad cpu=1 --on z=a --wait", 3).stderr
    pool.send({"type": "observed", "id": "db", "generation": 99})
    assert {each["type"] for each in pool.items("history", id="db")} == {"placed", "accepted"}


@pytest.mark.parametrize("is_placed_again", [False, True])
def test_a_start_that_fails_before_the_first_look_ends_the_wait(
    pool, moorage, monkeypatch, is_placed_again
):
    pool.send({"type": "node", "id": "a", "facts": {}})
    pool.send({"type": "heartbeat", "node": "a", "agent": "x"})
    poll = Remote.poll

    def fail_first(remote, view, name, done, seconds):
        pool.send({"type": "start_failed", "id": name, "generation": 1, "detail": "no disk"})
        if is_placed_again:
            poll(remote, view, name, lambda request: not request["waiting"], seconds)
        return poll(remote, view, name, done, seconds)

    monkeypatch.setattr(Remote, "poll", fail_first)
    assert "no disk" in moorage("place bad cpu=1 --on z=a --timeout 20", 3).stderr
