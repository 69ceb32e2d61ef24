"""What the console's routes work out: tables, search, attention and fullness."""

import pytest

from moorage.model.forecasts import Estimate, Forecast
from moorage.model.principals import OWNER, Principal
from moorage.web import restricted, views
from moorage.web.console import attention, search, tables
from tests.support.harness import Harness, adopt, configure, node, place, rule
from tests.support.hosts import beat, do

RED = Principal("red-ci", "member", "red")
DOWN = tables.Window(descending=True)
GPUS = [{"id": f"g{n}", "kind": "gpu", "capacity": {"vram": 80}} for n in range(2)]


def show(harness, view, *subject, by=OWNER):
    return restricted.as_seen_by(by, "default", view)(harness.pool.placer.selector, *subject)


def ids(page):
    return [each["id"] for each in page["items"]]


def concerns(harness, now=0, by=OWNER):
    return {each["kind"]: each for each in show(harness, attention.attention, now, by=by)["groups"]}


@pytest.fixture(scope="module")
def crowded():
    claim = {"kind": "gpu", "resources": {"vram": 1}, "exclusive": True}
    return Harness(
        *(node(name, {"zone": name[0]}, cpu=16, memory="64Gi") for name in ("cpu", "half", "ram")),
        node("gpus", cpu=16) | {"devices": GPUS},
        adopt("a", "cpu", {"cpu": 16, "memory": "2Gi"}),
        adopt("b", "half", {"cpu": 10, "memory": "40Gi"}, tenant="red"),
        adopt("c", "ram", {"cpu": 2, "memory": "70Gi"}),
        place("d", count=2, devices=[claim]),
    )


def test_one_resource_that_has_run_out_fills_a_node(crowded):
    (group,) = show(crowded, views.node_map, "", None)["groups"]
    shown = dict(
        zip(group["ids"], zip(group["fullest"], group["fullness"], strict=True), strict=True)
    )
    assert (shown["cpu"], shown["ram"]) == (("cpu", 1), ("memory", 1.094))
    assert show(crowded, views.node_map, "", "gpu devices")["groups"][0]["fullness"] == [
        None, None, None, 1
    ]  # fmt: skip
    assert [each["fullness"] for each in show(crowded, views.node, "gpus")["devices"]] == [1, 1]


def test_nodes_are_sorted_by_the_fullest_resource_or_a_chosen_one(crowded):
    assert ids(show(crowded, tables.nodes, DOWN, "booked")) == ["ram", "cpu", "gpus", "half"]
    assert ids(show(crowded, tables.nodes, DOWN, "booked", "cpu"))[:2] == ["cpu", "half"]
    page = show(crowded, tables.nodes, tables.Window(text="ZONE=", offset=1, limit=1))
    assert (page["total"], ids(page)) == (3, ["half"])


def test_a_member_cannot_sort_nodes_by_others_work(crowded):
    assert ids(show(crowded, tables.nodes, DOWN, "members"))[0] == "gpus"
    assert ids(show(crowded, tables.nodes, DOWN, "members", by=RED)) == [
        "half",
        "cpu",
        "gpus",
        "ram",
    ]


def test_numbers_in_the_ids_of_nodes_count_as_numbers():
    harness = Harness(*(node(name, cpu=1) for name in ("n10", "n9", "n100")))
    assert ids(show(harness, tables.nodes, tables.Window())) == ["n9", "n10", "n100"]


def test_the_largest_tenants_and_the_most_urgent_waits_come_first_whatever_their_names():
    harness = Harness(configure(make_room=False), node("n", cpu=20_000))
    harness.send(*(place(f"w{n}", {"cpu": n + 1}, tenant=f"t{n:03}") for n in range(150)))
    harness.send(*(place(f"x{n:03}", {"cpu": 10_000}, tenant=f"t{129 - n:03}") for n in range(130)))
    harness.send(place("z", {"cpu": 10_000}, tenant="t149", priority=5))
    assert ids(show(harness, tables.tenants, DOWN, "share"))[:2] == ["t149", "t148"]
    page = show(harness, tables.requests, DOWN, "urgency", None, "waiting")
    assert (page["total"], ids(page)[:3]) == (131, ["z", "x129", "x128"])
    started = harness.send(node("m", cpu=30_000))
    assert [each["id"] for each in started if each["type"] == "placed"] == ids(page)[:3]


def test_pages_of_ties_miss_and_repeat_nothing():
    harness = Harness(node("n", cpu=99), *(place(f"w{n}") for n in range(10)))
    pages = (tables.Window(True, offset, 3) for offset in range(0, 12, 3))
    found = [name for page in pages for name in ids(show(harness, tables.requests, page, "size"))]
    assert found == [f"w{n}" for n in range(10)]


def test_one_search_finds_every_kind_and_the_best_match_first():
    harness = Harness(
        node("db-host", {"role": "db"}, cpu=9),
        place("old-DB", tenant="dba"),
        place("db-1", tags=["db"], count=2, tenant="red"),
        adopt("4f2a", "db-host", facts={"names": ["Payroll"]}),
    )
    groups = show(harness, search.search, " dB", 10)["groups"]
    assert [(each["kind"], ids(each)) for each in groups] == [
        ("tag", ["db"]),
        ("request", ["db-1", "old-DB"]),
        ("node", ["db-host"]),
        ("tenant", ["dba"]),
        ("label", ["role=db"]),
    ]
    for text, name in ("db-1[1]", "db-1"), ("payr", "4f2a"):
        ((hit,),) = (each["items"] for each in show(harness, search.search, text, 10)["groups"])
        assert (hit["id"], hit["nodes"]) == (name, ["db-host"])
    own = {each["kind"]: each for each in show(harness, search.search, "db", 10, by=RED)["groups"]}
    assert (own["request"]["total"], own["node"]["items"][0]["count"]) == (1, 2)
    assert "tenant" not in own


def test_an_imported_guest_is_found_by_the_name_in_its_meta():
    harness = Harness(
        node("pve1", cpu=9),
        adopt("vm:100", "pve1", meta={"kind": "qemu", "name": "Payroll"}),
        adopt("payroll-old", "pve1", meta={"name": ["not", "text"]}),
    )
    (found,) = show(harness, search.search, "payroll", 10)["groups"]
    for page in found, show(harness, tables.requests, tables.Window(True, text="payroll")):
        assert [(each["id"], each["names"], each["nodes"]) for each in page["items"]] == [
            ("vm:100", ["Payroll"], ["pve1"]),
            ("payroll-old", [], ["pve1"]),
        ]
    assert not show(harness, search.search, "payroll", 10, by=RED)["groups"]


def test_a_quiet_pool_needs_no_attention():
    assert not concerns(Harness(node("a", cpu=2), node("b", cpu=2), place("w")))


def test_every_kind_of_trouble_is_listed_and_a_member_hears_of_its_own():
    apart = {"tags": ["db"], "rules": [rule("anti_affinity", "db")]}
    harness = Harness(
        configure(move_timeout=5, agent_timeout=10**6, make_room=False),
        *(node(name, cpu=4) for name in "abcdef"),
        adopt("db1", "a", {"cpu": 3}, tenant="red", **apart),
        adopt("db2", "a", {"cpu": 3}, tenant="red", **apart),
        adopt("pinned", "b", movable=False),
        do("drain", node="b"),
        adopt("mover", "c"),
        do("move", "mover", to="d"),
        do("node_down", node="e"),
        do("report", node="f", running=[{"id": "stray"}]),
        place("huge", {"cpu": 99}),
        configure(at=10, paused=True),
        manual_moves=True,
    )
    state = harness.pool.placer.state
    busy = Estimate(mean=3900, deviation=0, ahead=3900, peak=3900, since=0, at=0, until=10**6)
    state.put(state.tables.forecasts, "mover/0", Forecast(busy))
    found = concerns(harness, 1000)
    subjects = {
        kind: [item.get("id") or item.get("node") for item in group["items"]]
        for kind, group in found.items()
        if kind != "failover"
    }
    assert subjects == {
        "stalled": ["mover"], "violation": ["db2", "db1"], "overfilled": ["a"], "down": ["e"],
        "hot": ["c"], "blocked": ["b"], "drift": ["f"], "waiting": ["huge"], "paused": [None],
    }  # fmt: skip
    assert found["overfilled"]["items"][0]["detail"] == "It has booked 6 of 4 cpu."
    assert "waiting" not in concerns(harness, 10)
    assert list(concerns(harness, 1000, RED)) == ["violation"]
    for kinds, where, name, expected in (
        ((), "d", None, ["stalled"]),
        (("overfilled", "drift"), "a", None, ["overfilled"]),
        ((), None, "db1", ["violation"]),
    ):
        groups = show(harness, attention.attention, 1000, kinds, 0, 5, where, name)["groups"]
        assert [each["kind"] for each in groups if each["kind"] != "failover"] == expected


def test_the_silence_of_every_agent_needs_attention_though_no_node_is_called_unreachable():
    harness = Harness(node("a", cpu=1), node("b", cpu=1), beat("a"), beat("b"))
    assert not concerns(harness, 29)
    assert list(concerns(harness, 31)) == ["unheard"]
    harness.send(do("node_down", node=["a", "b"]))
    assert list(concerns(harness, 31)) == ["down"]


def test_a_watched_pool_needs_attention_for_a_silent_connector_and_not_for_being_paused():
    harness = Harness(node("a", cpu=1), configure(connector={"cluster": "lab"}))
    assert not concerns(harness, 299)
    assert "stopped reading lab" in concerns(harness, 301)["unheard"]["items"][0]["detail"]


def test_a_silent_node_is_unreachable_and_then_to_be_fenced():
    harness = Harness(node("a", cpu=4), node("b", cpu=1), place("w", {"cpu": 2}, tenant="red"))
    assert concerns(harness)["failover"]["items"][0]["node"] == "a"
    harness.send(beat("a"), *(beat("b") | {"at": at} for at in range(0, 45, 5)))
    assert concerns(harness)["unreachable"]["items"][0]["node"] == "a"
    harness.send(*(beat("b") | {"at": at} for at in range(45, 90, 5)))
    assert list(concerns(harness))[1:] == ["fenced"]
    assert list(concerns(harness, by=RED)) == ["unreachable"]
