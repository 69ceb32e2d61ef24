"""Stopping, starting and scaling, and what follows an exit."""

import re
from pathlib import Path

import pytest

from moorage.model.lifecycle import TRANSITIONS
from tests.support.harness import Harness, adopt, configure, node, place, release, rule
from tests.support.hosts import beat, do, told
from tests.support.state import StoredHarness

APART = {"tags": ["db"], "rules": [rule("anti_affinity", "db")]}
DB = {"cpu": 2, "disk": "800Gi"}


def with_disks(*commands):
    return StoredHarness(*(node(name, cpu=4, disk="1Ti") for name in "ab"), *commands)


def exited(harness, request_id, **fields):
    generation = harness.state.member(request_id, 0).generation
    return told(harness.send(do("exited", request_id, generation=generation, **fields)))


def test_the_manual_shows_the_transition_table():
    manual = (Path(__file__).parents[2] / "docs/lifecycle.md").read_text("utf-8")
    rows = re.findall(r"^\| (\w+) \| ((?:`\w+`(?:, )?)+) \| (\w+) \|", manual, re.MULTILINE)
    shown = {(was, each): now for was, on, now in rows for each in re.findall(r"\w+", on)}
    assert shown == TRANSITIONS


def test_a_stopped_request_keeps_its_name_and_rules_and_frees_its_room_and_tags():
    harness = StoredHarness(node("a", cpu=4), place("db", {"cpu": 4}, **APART))
    assert told(harness.send(do("stop", "db"))) == ["released kept db a"]
    harness = harness.checked_restart()
    events = harness.send(place("db"), place("rival", {"cpu": 1}, **APART), do("start", "db"))
    assert told(events) == ["rejected db conflict", "placed rival a", "pending db capacity"]
    assert told(harness.send(node("b", cpu=4))) == ["placed db b"]


def test_stopping_what_waits_takes_it_out_of_the_queue():
    harness = Harness(node("a", cpu=1), place("old"), place("new"), do("stop", "new"))
    assert told(harness.send(release("old"))) == ["released old a"]
    assert told(harness.send(do("start", "new"), do("start", "new"))) == ["placed new a"]


def test_one_member_is_stopped_started_and_released():
    harness = Harness(node("a", cpu=4), place("web", count=2), do("stop", "web", index=1))
    assert told(harness.send(release("web", index=0))) == ["released web a"]
    assert told(harness.send(do("start", "web", index=0))) == ["rejected web unknown"]
    assert told(harness.send(release("web"))) == ["removed web a"]
    assert not harness.state.requests
    assert not harness.state.tables.homes


@pytest.mark.parametrize("movable", [None, True])
def test_local_storage_is_kept_even_from_higher_work_while_it_waits_to_start(movable):
    harness = with_disks(adopt("db", "a", DB, movable=movable), do("stop", "db"))
    harness.send(adopt("busy", "a", {"cpu": 4}, movable=False), do("cordon", node="b"))
    events = harness.send(do("start", "db"), place("x", {"disk": "800Gi"}, priority=9))
    assert told(events) == ["pending db capacity", "pending x capacity"]
    harness = harness.checked_restart()
    assert told(harness.send(release("busy"))) == ["released busy a", "placed db a"]
    assert harness.state.nodes["a"].used() == {"cpu": 2000, "disk": 800 << 30}


def test_a_member_gets_the_disk_back_that_has_its_data_and_frees_its_gpu():
    disks = [{"id": f"d{n}", "kind": "ssd", "capacity": {"disk": "100Gi"}} for n in range(2)]
    gpu = {"id": "g", "kind": "gpu", "capacity": {"gpu": 1}}
    on_ssd = {"kind": "ssd", "resources": {"disk": "40Gi"}}
    on_gpu = {"kind": "gpu", "resources": {"gpu": 1}}
    harness = StoredHarness(node("a", cpu=8) | {"devices": [*disks, gpu]})
    held = [{"id": "d1", "resources": {"disk": "40Gi"}}, {"id": "g", "resources": {"gpu": 1}}]
    harness.send(adopt("db", "a", devices=held), do("stop", "db"))
    large = on_ssd | {"resources": {"disk": "70Gi"}}
    assert told(harness.send(place("x", devices=[large], count=2, wait=False))) == [
        "rejected x no_room"
    ]
    assert told(harness.send(place("g", devices=[on_gpu]), release("g")))[0] == "placed g a"
    placed = harness.checked_restart().send(do("start", "db"))[-1]
    assert [each["id"] for each in placed["devices"]] == ["d1", "g"]


@pytest.mark.parametrize(
    "mishap", [do("start_failed", "db", generation=1, detail=""), do("node_down", node="a")]
)
def test_work_that_must_come_back_keeps_its_storage(mishap):
    harness = with_disks(adopt("db", "a", DB), do("cordon", node="b"), mishap, do("stop", "db"))
    events = harness.send(do("node", "a"), do("uncordon", node="a"), place("x", DB))
    assert told(events) == ["pending x capacity"]


def test_a_disk_grows_where_it_is_while_its_member_is_stopped():
    harness = with_disks(adopt("db", "a", DB, stopped=True))
    sizes = (do("resize", "db", resources={"disk": size}) for size in ("2Ti", "900Gi"))
    assert told(harness.send(*sizes)) == ["rejected db no_room"]
    assert harness.checked_restart().state.nodes["a"].kept == {"disk": 900 << 30}


def test_min_count_outlasts_scaling_down_and_up():
    harness = Harness(node("a", cpu=4), place("job", count=4, min_count=3))
    harness.send(do("scale", "job", count=1), do("scale", "job", count=4))
    assert harness.state.requests["job"].spec.min_count == 3


def test_kept_storage_counts_against_the_quota_once():
    harness = with_disks(do("tenant", "default", quota={"disk": "1Ti"}), place("db", DB))
    assert told(harness.send(do("stop", "db"), place("x", DB)))[1] == "pending x quota"
    assert told(harness.send(do("start", "db"))) == ["placed db a"]
    assert told(harness.send(do("stop", "db"), release("db")))[1:] == ["removed db a", "placed x a"]


def test_a_node_that_keeps_storage_is_not_removed_until_that_is_given_up():
    harness = with_disks(adopt("db", "a", DB, stopped=True), do("node_down", node="a"))
    events = harness.send(do("remove_node", node="a"), do("start", "db"))
    assert told(events) == ["rejected refused", "pending db capacity"]
    events = harness.send(do("update", "db", movable=True), do("remove_node", node="a"))
    assert told(events) == ["placed db b"]


def test_a_start_that_expires_leaves_it_stopped():
    harness = Harness(node("a", cpu=1), place("db", expires_in=5), do("stop", "db"), place("x"))
    assert told(harness.send(do("start", "db"), configure(at=9)))[-1] == "rejected db expired"
    assert told(harness.send(release("x"), do("start", "db")))[-1] == "placed db a"


def test_it_starts_again_only_once_its_agent_has_confirmed_the_stop():
    harness = StoredHarness(node("a", cpu=1), beat("a"), place("db"), node("b", cpu=4))
    assert told(harness.send(do("stop", "db"), do("start", "db")))[1] == "pending db stopping"
    harness = harness.checked_restart()
    assert not told(harness.send(do("stopped", "db", node="b"), do("stopped", "db", generation=0)))
    assert told(harness.send(do("stopped", "db", node="a", generation=1))) == ["placed db b"]


def test_an_unconfirmed_eviction_outlasts_a_stop_and_a_start():
    harness = Harness(node("a", cpu=1), beat("a"), place("db", evictable=True))
    harness.send(place("top", priority=1), node("b", cpu=1), do("stop", "db"))
    assert told(harness.send(do("start", "db"))) == ["pending db stopping"]
    events = harness.send(release("top"), do("node_down", node="a"))
    assert told(events) == ["released top a", "placed db b"]


def test_scaling_touches_only_the_highest_members_and_fills_gaps():
    harness = StoredHarness(node("a", cpu=4), place("web", count=3), release("web", index=1))
    events = harness.send(do("scale", "web", count=6))
    assert [(e["type"], e.get("index")) for e in events[1:]] == [
        *(("placed", 1), ("placed", 3)),
        ("pending", None),
    ]
    harness = harness.checked_restart()
    events = harness.send(do("stop", "web", index=3), do("scale", "web", count=2))
    assert [(e["type"], e["index"]) for e in events[-3:]] == [
        *(("removed", 3), ("released", 2), ("released", 4)),
    ]
    request = harness.checked_restart().state.requests["web"]
    assert (sorted(request.members), request.unplaced(), request.stopped) == ([0, 1], 0, ())


@pytest.mark.parametrize(
    ("on_exit", "cause", "phase"),
    [
        (None, None, "gone"),
        (None, "shutdown", "stopped"),
        (None, "crash", "waiting"),
        ("release", "crash", "gone"),
        ("stop", "crash", "stopped"),
        ("restart", "shutdown", "waiting"),
        ("restart", "missing", "stopped"),
        ("release", "missing", "stopped"),
    ],
)
def test_on_exit_overrules_the_drivers_choice_unless_it_is_missing(on_exit, cause, phase):
    harness = Harness(node("a", cpu=1), place("db", on_exit=on_exit))
    request = harness.state.requests["db"]
    exited(harness, "db", cause=cause)
    assert request.phase(0) == phase


def test_a_crash_loop_backs_off_says_why_and_stays_on_its_node():
    harness = Harness(node("a", cpu=1), place("db", on_exit="restart"), node("b", cpu=9))
    now = 0
    for pause in 1, 2, 4:
        generation = harness.state.member("db", 0).generation
        pending = harness.send(do("exited", "db", generation=generation, detail="kernel panic"))[-1]
        assert pending["detail"] == "it ended on a, and is soon tried again: kernel panic"
        assert not told(harness.send(configure(at=now + pause - 0.1)))
        assert told(harness.send(configure(at=(now := now + pause)))) == ["placed db a"]
    exited(harness, "db")
    assert told(harness.send(do("start", "db")))[-1] == "placed db a"


def test_what_is_started_by_hand_is_booked_where_it_runs():
    harness = Harness(node("a", cpu=1), node("b", cpu=1), adopt("db", "a", stopped=True))
    harness.send(adopt("x", "a"))
    assert told(harness.send(do("found", "db", node="a"))) == [
        "placed adopted db a",
        "violation db",
    ]
    events = harness.send(*(do("found", name, node="b") for name in ("db", "nobody")))
    assert told(events) == ["rejected db conflict", "rejected nobody unknown"]


def test_an_agent_with_no_snapshot_learns_what_is_booked_on_its_node():
    harness = Harness(node("a", cpu=4), place("db", cores=1))
    (booked,) = harness.send(do("found", "db", node="a"))
    assert (booked["generation"], booked["resources"], booked["cores"]) == (1, {"cpu": 1}, [0])
    drift = harness.send(do("report", node="a", running=[]))[1]
    assert (drift["kind"], drift["generation"]) == ("missing", 1)


def test_what_an_agent_reports_as_running_is_not_started():
    harness = Harness(node("a", cpu=4), node("b", cpu=4), place("db"), do("stop", "db"))
    harness.send(do("report", node="b", running=[{"id": "db"}]))
    assert "runs on b" in harness.send(do("start", "db"))[0]["detail"]
    harness.send(do("report", node="b", running=[]))
    assert harness.send(do("start", "db"))[-1]["type"] == "placed"


def seen_after_its_stop():
    harness = StoredHarness(node("a", cpu=4), beat("a"), place("db"), do("stop", "db"))
    harness.send(do("report", node="a", running=[{"id": "db", "generation": 1}]))
    return harness.checked_restart()


@pytest.mark.parametrize("order", [1, -1])
def test_a_report_that_crossed_a_stop_does_not_refuse_the_next_start(order):
    harness = seen_after_its_stop()
    commands = [do("start", "db"), do("stopped", "db", node="a", generation=1)][::order]
    first, second = (told(harness.send(each)) for each in commands)
    assert not any(each.startswith(("rejected", "placed")) for each in first)
    assert second == ["placed db a"] and not harness.state.tables.drift


def test_a_bare_confirmation_does_not_outweigh_the_agents_report():
    events = seen_after_its_stop().send(do("stopped", "db"), do("start", "db"))
    assert "runs on a" in events[-1]["detail"]


def test_what_is_forgotten_and_runs_on_stays_in_sight():
    harness = Harness(node("a", cpu=4), beat("a"), place("db"), do("forget", "db"))
    harness.send(do("report", node="a", running=[{"id": "db"}]))
    harness.send(do("stopped", "db", node="a", generation=1))
    assert harness.state.tables.drift["a"] == [("db", 0, "unbooked")]


def test_its_last_node_hears_that_it_was_found_elsewhere():
    harness = Harness(node("a", cpu=4), place("db"), node("b", cpu=4), do("stop", "db"))
    assert harness.send(do("found", "db", node="b"))[0]["was_on"] == "a"


def test_what_arrives_on_a_node_that_is_down_but_heard_is_not_restarted():
    harness = Harness(node("a", cpu=4), place("db"), node("b", cpu=4), manual_moves=True)
    harness.send(do("move", "db", to="b"), do("node_down", node="b"))
    harness.send(do("heartbeat", node="b", agent="b"))
    lost = harness.send(do("move_done", move=1))[-1]
    assert (lost["type"], lost["kept"]) == ("lost", True)
