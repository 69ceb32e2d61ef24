import json
import socket
import subprocess
import sys

from click.shell_completion import ShellComplete

from moorage.cli import starts
from moorage.cli.main import main


def test_work_is_placed_explained_and_released(moorage, server):
    assert "Add a node" in moorage("status").stdout
    moorage("node add a cpu=4,memory=8Gi -l zone=east")
    moorage("node add b cpu=4 memory=8Gi -l zone=west --taint slow")
    assert "x[0]    a" in moorage("place x cpu=3 --dry-run").stdout
    moorage("requests x", 1)

    line = "place x cpu=3 --not-on zone=east --tolerate slow --tenant shop --priority 2 --json"
    request = json.loads(moorage(line).stdout)
    assert (request["members"][0]["node"], request["priority"]) == ("b", 2)
    assert "37.5%" in moorage("tenants").stdout
    assert "x[0]  shop    3 cpu" in moorage("nodes b").stdout
    assert "conflict" in moorage("place x cpu=1", 1).stderr

    moorage("place big cpu=9 --dry-run", 3)
    moorage("place big cpu=9 --timeout 0.1", 3)
    assert "2 of 2  less than 9 cpu free" in moorage("why big").stdout
    waiting = json.loads(moorage("requests --state waiting --json").stdout)
    assert [item["id"] for item in waiting] == ["big"]
    moorage("release big")
    assert "1 running, 0 waiting" in moorage("status").stdout
    assert json.loads(moorage("nodes --pool other --json").stdout) == []
    for flag in ("", "--dry-run"):
        assert "forgotten unit" in moorage(f"place y memory=4 {flag}", 1).stderr


def test_a_drain_is_not_done_until_its_moves_are(moorage, server):
    moorage("node add a cpu=4")
    moorage("place x cpu=1")
    moorage("node add b cpu=4")
    moorage("drain a")  # returns once the move is planned
    assert "moving to b" in moorage("drain a --timeout 0.1", 3).stdout
    moorage("node remove a", 1)
    moorage("apply -", input='{"type": "move_done", "move": 1}')
    assert "a is drained" in moorage("drain a --wait").stdout
    moorage("uncordon a")
    moorage("place y cpu=1 -n 2 --on node=b --dry-run")
    assert json.loads(moorage("rebalance --dry-run --json").stdout)["dry_run"]
    events = moorage("watch --after 1 --limit 2 --json").stdout.splitlines()
    assert [json.loads(event)["seq"] for event in events] == [2, 3]


def test_ids_stay_text_and_only_plain_ones_are_completed(moorage, server):
    name = "[red]<b>:smile:\x1b[2J"
    moorage("node add oak cpu=1")
    moorage(f"node add '{name}' cpu=4 -l 'zone={name}'")
    moorage(f"place '{name}' cpu=2 --tenant '{name}'")
    for line in ("nodes", f"nodes '{name}'", "requests", f"why '{name}'", "tenants"):
        output = moorage(line).stdout
        assert "[red]<b>:smile:\\x1b[2J" in output
        assert "\x1b" not in output
    offered = ShellComplete(main, {}, "moorage", "").get_completions(["drain"], "")
    assert [item.value for item in offered] == ["oak"]


def test_no_server_is_one_sentence(moorage):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        result = moorage(f"status --url http://127.0.0.1:{unheard.getsockname()[1]}", 2)
    assert result.stderr.count("\n") == 1
    assert "moorage serve" in result.stderr


def test_mistyped_arguments_say_what_is_expected(moorage):
    assert "cpu=2 memory=4Gi" in moorage("place web 2", 2).stderr
    assert "Give an id" in moorage("place cpu=2 memory=4Gi", 2).stderr
    assert "twice" in moorage("place web cpu=2 cpu=3", 2).stderr


def test_help_and_status_load_nothing_heavy():
    code = """
import sys, moorage.cli.main
assert not {"httpx", "rich", "pydantic", "numpy"} & set(sys.modules)
import moorage.cli.display, moorage.client
assert not {"numpy", "numba", "faust"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_labels_and_taints_change_one_by_one_and_none_goes_unsaid(moorage, server):
    def marks():
        node = json.loads(moorage("nodes a --json").stdout)
        return node["labels"], node["taints"]

    first = moorage("node add a cpu=4 memory=8Gi -l zone=east -l 'rack=r 1' --taint slow")
    assert first.stderr == moorage("node add a cpu=8 memory=8Gi").stderr == ""
    said = moorage("node add a cpu=4 -l zone=west --taint old").stderr.splitlines()
    assert marks() == ({"zone": "west"}, ["old"])
    assert said.pop() == "a no longer has any memory."
    for line in said:
        moorage(line.partition(": moorage ")[2])
    assert marks() == ({"zone": "west", "rack": "r 1"}, ["old", "slow"])
    moorage("node label a row=2 --remove zone")
    moorage("node taint a --remove old --remove slow")
    assert marks() == ({"rack": "r 1", "row": "2"}, [])
    moorage("node label a", 2)
    moorage("node label a --remove zone", 1)
    moorage("node label b zone=east", 1)
    moorage("node down a")
    assert "a is down" in moorage("node label a zone=east", 1).stderr


def test_place_sees_out_the_search_for_a_preemption(moorage, server, monkeypatch):
    monkeypatch.setattr(starts, "SEARCH_SECONDS", 60)
    moorage("node add a cpu=4")
    moorage("place low cpu=4 --evictable")
    assert "1 running, 0 waiting" in moorage("place high cpu=4 --priority 5").stdout


def test_place_says_that_moves_are_making_room(moorage, server, monkeypatch):
    monkeypatch.setattr(starts, "SEARCH_SECONDS", 60)
    moorage("apply -", input='{"type": "configure", "make_room": true, "policy": "spread"}')
    for name in "ab":
        moorage(f"node add {name} cpu=4")
        moorage(f"place on-{name} cpu=2")
    assert "being moved to make room" in moorage("place big cpu=4", 3).stdout
    assert "make room" not in moorage("place huge cpu=9", 3).stdout
