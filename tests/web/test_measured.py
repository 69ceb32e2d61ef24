"""Measured use beside bookings: in the views, at the command line and in the metrics."""

import shlex

import pytest
from prometheus_client import CollectorRegistry
from pydantic import TypeAdapter

from moorage.cli import display
from moorage.model.forecasts import Estimate, Forecast
from moorage.model.principals import Principal
from moorage.observe.pools import WatchedPools
from moorage.search.selector import NodeSelector
from moorage.web import restricted, shapes, top, views
from tests.support.harness import Harness, adopt, node, place

GIB, DAY = 1 << 30, 86_400
SIZE = {"cpu": 8, "memory": "16Gi"}


class Pool(Harness):
    @property
    def selector(self):
        return NodeSelector(self.state)

    def measure(self, key, cpu=None, gib=None, days=8, peak=1, deviation=0, has_stopped=False):
        now = self.state.clock
        times = now - days * DAY, now, now + (-1 if has_stopped else 600)

        def estimate(amount, unit):
            if amount is not None:
                mean = round(amount * unit)
                return Estimate(mean, round(mean * deviation), mean, round(mean * peak), *times)

        forecast = Forecast(estimate(cpu, 1000), estimate(gib, GIB))
        self.state.put(self.state.tables.forecasts, key, forecast)

    def fits(self, **query):
        return {each["id"]: each["fits"] for each in top.oversized(self.selector, **query)["items"]}


@pytest.fixture
def pool():
    """`oak` is hot, `elm` is cool, `ash` is empty, and nothing on `yew` reports."""
    nodes = (node(name, cpu=8, memory="64Gi") for name in ("oak", "elm", "ash", "yew"))
    pool = Pool(
        *(each | {"overcommit": {"cpu": 4}} for each in nodes),
        adopt("db", "oak", SIZE, tenant="shop"),
        adopt("etl", "oak", SIZE, tenant="lab"),
        adopt("mute", "oak", SIZE, tenant="lab"),
        adopt("wiki", "elm", SIZE, tenant="lab"),
        adopt("old", "yew", SIZE, tenant="lab"),
    )
    pool.measure("db/0", 3, 12)
    pool.measure("etl/0", 5, 8)
    pool.measure("wiki/0", 0.4, 1, peak=2)
    pool.measure("old/0", 0.1, 1, has_stopped=True)
    return pool


def words(lines):
    return [" ".join(w for w in line.plain.split() if w.strip("█░#.")) for line in lines]


def test_a_nodes_use_is_set_against_what_it_physically_has(pool):
    by_id = {each["id"]: each for each in views.nodes(pool.selector)["items"]}
    oak = {"used": 8, "physical": 8, "share": 1, "reporting": 2, "silent": 1}
    assert (by_id["oak"]["measured"]["cpu"], by_id["oak"]["hot"]) == (oak, True)
    assert (by_id["ash"]["measured"]["cpu"]["used"], by_id["ash"]["hot"]) == (0, False)
    assert "measured" not in by_id["yew"], "unknown is not idle"
    status = views.status(pool.selector)
    assert (status["measured"]["cpu"]["used"], status["hot_nodes"]) == (8.4, 1)
    assert views.node_map(pool.selector)["groups"][0]["measured"] == [1, 0.05, 0, None]


def test_a_pool_with_no_reports_shows_no_use():
    pool = Pool(node("oak", cpu=8), place("web", {"cpu": 1}))
    for view in views.status, views.nodes, views.requests, views.node_map, views.snapshot:
        assert "measured" not in str(view(pool.selector))
    assert words(display.nodes(views.nodes(pool.selector)["items"]))[0] == (
        "node state cpu running labels"
    )
    assert words(display.top(top.top(pool.selector)))[0].startswith("No cpu use is known")


def test_top_ranks_nodes_and_members(pool):
    answer = top.top(pool.selector)
    TypeAdapter(shapes.Top).validate_python(answer)
    assert words(display.top(answer)) == [
        "The cpu use of 3 of 5 running members is known.",
        "",
        "node cpu used booked memory used booked running",
        "oak 100% 300% 31% 75% 3 hot, 1 unmeasured",
        "elm 5% 100% 2% 25% 1",
        "ash 0% 0% 0% 0% 0",
        "",
        "member node tenant cpu used peak booked memory used peak booked",
        "etl[0] oak lab 5 5 8 8 GiB 8 GiB 16 GiB",
        "db[0] oak shop 3 3 8 12 GiB 12 GiB 16 GiB",
        "wiki[0] elm lab 0.4 0.8 8 1 GiB 2 GiB 16 GiB",
    ]
    assert [each["id"] for each in top.top(pool.selector, "memory", 1)["members"]] == ["db"]
    assert [each["id"] for each in top.top(pool.selector, node="elm")["members"]] == ["wiki"]


def test_lists_show_use_beside_bookings(pool):
    nodes = words(display.nodes(views.nodes(pool.selector)["items"]))
    assert nodes[0] == "node state cpu booked cpu used memory booked memory used running labels"
    assert nodes[3:] == [
        "oak open 75% 100% 75% 31% 3 hot, 1 unmeasured",
        "yew open 25% unknown 25% unknown 1",
    ]
    assert "db shop 1 0 8 cpu, 16 GiB memory 3 cpu, 12 GiB memory" in words(
        display.requests(views.requests(pool.selector)["items"])
    )
    oak = words(display.node(views.node(pool.selector, "oak")))
    assert "cpu 75% 24 of 32 100% 8 of 8 (1 unmeasured)" in oak
    assert "mute[0] lab 8 cpu, 16 GiB memory" in oak
    assert "db[0] oak 3 cpu, 12 GiB memory" in words(
        display.request(views.request(pool.selector, "db"))
    )
    assert "1 node is hot. See: moorage top" in words(display.status(views.status(pool.selector)))


def test_the_resize_that_fits_leaves_room_above_the_peak_and_can_be_sent(pool):
    answer = top.oversized(pool.selector)
    TypeAdapter(shapes.Oversized).validate_python(answer)
    assert words(display.oversized(answer))[1:] == [
        "wiki lab 1 8 cpu, 16 GiB memory 0.8 cpu, 2 GiB memory 8 "
        "moorage resize wiki cpu=2 memory=5Gi",
        "",
        "Resizing 1 request would free 6 cpu, 11 GiB memory.",
    ]
    assert pool.send(answer["items"][0]["command"])[0]["type"] == "resized"
    assert pool.fits() == {}


@pytest.mark.parametrize(
    ("use", "fits"),
    [
        ({"cpu": 0.4, "gib": 1, "peak": 10}, None),
        ({"cpu": 0.4, "gib": 1, "deviation": 4}, None),
        ({"cpu": 0.4, "gib": 1, "days": 6.9}, None),
        ({"cpu": 0.4, "gib": 1, "has_stopped": True}, None),
        ({"cpu": 0.4}, {"cpu": 1}),
        ({"cpu": 7, "gib": 1.01}, {"memory": 21 * GIB // 8}),
        ({"cpu": 0, "gib": 0}, {"cpu": 1, "memory": GIB // 8}),
    ],
)
def test_advice_is_cautious(pool, use, fits):
    pool.measure("wiki/0", **use)
    assert pool.fits().get("wiki") == fits


def test_a_short_history_is_counted_and_can_be_asked_for(pool):
    pool.measure("wiki/0", 0.4, days=2)
    assert top.oversized(pool.selector)["too_new"] == 1
    assert pool.fits(days=2) == {"wiki": {"cpu": 1}}


def test_members_share_a_size_so_the_largest_counts_and_all_must_report():
    name = "-a b; $(c)"
    pool = Pool(node("oak", cpu=8), place(name, {"cpu": 2.5}, count=2))
    pool.measure(f"{name}/0", 0.1)
    assert pool.fits() == {}
    pool.measure(f"{name}/1", 0.27)
    assert pool.fits() == {name: {"cpu": 0.7}}
    line = [*display.oversized(top.oversized(pool.selector))][1].plain
    assert shlex.split(line[line.index("moorage") :])[2:] == ["--", name, "cpu=0.7"]
    pool.send({"type": "stop", "id": name, "index": 1})
    assert pool.fits() == {}


def test_a_member_sees_the_use_of_its_own_work_alone(pool):
    def show(view, *subject, **query):
        own = restricted.as_seen_by(Principal("ci", "member", "shop"), "default", view)
        return own(pool.selector, *subject, **query)

    answer = show(top.top)
    assert ([each["id"] for each in answer["members"]], answer["nodes"]) == (["db"], [])
    assert (answer["reporting"], answer["silent"]) == (1, 0)
    assert show(top.top, tenant="lab")["members"] == []
    assert show(top.oversized)["count"] == show(top.oversized, tenant="lab")["count"] == 0
    for view in views.status, views.nodes, views.node_map, views.snapshot:
        assert "measured" not in str(show(view))
    oak = show(views.node, "oak")
    assert not oak.keys() & {"measured", "hot"}
    assert [each["measured"]["cpu"]["used"] for each in oak["work"]] == [3]


def test_metrics(pool):
    (watched := WatchedPools()).add(pool.state)
    (registry := CollectorRegistry()).register(watched)
    read = registry.get_sample_value
    kinds = "physical", "booked", "used"
    assert [read("moorage_cpu_cores", {"kind": kind}) for kind in kinds] == [32, 40, 8.4]
    assert read("moorage_memory_bytes", {"kind": "used"}) == 21 * GIB
    assert read("moorage_measured_members", {"resource": "cpu", "state": "silent"}) == 2
    assert read("moorage_hot_nodes") == 1
