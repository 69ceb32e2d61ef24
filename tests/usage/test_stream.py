"""What reports do to forecasts, and what bad ones do not."""

import random

import orjson
import pytest

from moorage.model.principals import Principal
from moorage.usage.backlog import Backlog
from moorage.usage.stream import live_time
from tests.support.harness import Harness, release
from tests.support.state import StoredHarness
from tests.support.usage import HOT, evenly_booked, host, minutes, reports, usage, vm

DAY = 86_400


def cpu(pool, name="a1"):
    forecast = pool.state.tables.forecasts.get(f"{name}/0")
    return forecast and forecast.cpu


def quietly(pool, *commands):
    return [orjson.loads(e) for each in commands for e in pool.engine.read(orjson.dumps(each), 1)]


def test_one_report_is_a_forecast_and_only_a_ref_makes_an_event():
    pool = evenly_booked()
    report = {"type": "usage", "members": [{"id": "a1", "cpu": "1500m", "memory": "10Ki"}]}
    assert quietly(pool, report) == []
    forecast = pool.state.tables.forecasts["a1/0"]
    assert (forecast.cpu.mean, forecast.memory.mean) == (1500, 10 * 1024)
    assert [(e["type"], e["command"]) for e in pool.send(report)] == [("accepted", "usage")]


def test_steady_reports_write_few_rows():
    pool, chance, rows = evenly_booked(), random.Random(1), []
    for at in range(0, 7200, 30):
        quietly(pool, usage(at, a1=chance.gauss(2, 0.2)))
        rows.append(cpu(pool))
    assert len(set(rows)) < len(rows) / 10
    assert rows[-1].mean == pytest.approx(2000, rel=0.06)
    assert rows[-1].deviation == pytest.approx(200, rel=0.3)
    assert rows[-1].until > 7200


def test_the_forecast_does_not_depend_on_how_often_reports_come():
    means = []
    for every in 30, 300:
        pool = evenly_booked()
        quietly(pool, *(usage(at, a1=1 if at <= 7200 else 3) for at in range(0, 9001, every)))
        means.append(cpu(pool).mean)
    assert means == pytest.approx([2150, 2150], rel=0.06)


@pytest.mark.parametrize(
    "bad",
    [
        usage(600, a1=4),  # late
        usage(3600, a1=4),  # for a time that has been reported
        usage(3601, a1=10**9),
        usage(3601, nobody=4),
        {"type": "usage", "members": [{"id": "a1", "index": 7, "cpu": 4}, {"id": "a1"}]},
    ],
)
def test_a_bad_report_changes_nothing(bad):
    pools = evenly_booked(), evenly_booked()
    for pool, between in zip(pools, ([], [bad] * 3), strict=True):
        pool.send(*reports(minutes(0, 60), a1=1), *between, *reports(minutes(65, 120), a1=2))
    assert pools[0].state.tables.forecasts == pools[1].state.tables.forecasts


def test_use_beyond_the_booking_is_believed_only_the_second_time():
    pool = evenly_booked(*reports(minutes(0, 60), a1=1), usage(3900, a1=15), usage(4200, a1=1))
    assert cpu(pool).peak <= 4000
    pool.send(*reports(minutes(75, 300), a1=7))
    assert cpu(pool).mean > 6500


def test_a_first_report_beyond_the_booking_leaves_no_trace_unless_it_is_borne_out():
    pool = evenly_booked(usage(0, a1=15, a2=7), *reports(minutes(5, 10), a1=1, a2=6))
    assert (cpu(pool).mean, cpu(pool).peak) == (1000, 1000)
    assert cpu(pool).deviation < 300
    assert (cpu(pool, "a2").since, cpu(pool, "a2").peak) == (0, pytest.approx(7000, rel=0.01))


def test_short_bursts_beyond_the_booking_count_once_they_recur():
    pool = Harness(host("a"), vm("a1", "a", 0.1))
    pool.send(*(usage(60 * n, a1=3 if n % 3 == 2 else 0.1) for n in range(120)))
    assert cpu(pool).mean == pytest.approx(1070, rel=0.15)
    assert cpu(pool).peak > 2900


@pytest.mark.parametrize("cores", [-1, "lots", True, 1e300])
def test_a_malformed_report_is_refused_with_its_place(cores):
    [event] = quietly(evenly_booked(), usage(a1=1, a2=cores))
    assert event["reason"] == "invalid"
    assert "members[1].cpu" in event["detail"]


def test_a_member_twice_in_one_report_counts_once():
    pool = evenly_booked()
    pool.send({"type": "usage", "members": [{"id": "a1", "cpu": n} for n in (1, 4, 4)]})
    assert cpu(pool).mean == 1000


def test_a_forecast_follows_a_move():
    pool = evenly_booked(*reports(minutes(0, 60), **HOT), {"type": "move", "id": "a1", "to": "b"})
    pool.send_as(Principal("b's", "agent", node="b"), usage(3900, a1=0))
    assert cpu(pool).since == 0
    assert 3000 < cpu(pool).mean < 3800


@pytest.mark.parametrize(
    "anew",
    [
        [release("a1"), vm("a1", "a")],
        [{"type": "stop", "id": "a1"}, {"type": "start", "id": "a1"}],
        [{"type": "resize", "id": "a1", "resources": {"cpu": 1}}],
    ],
)
def test_a_member_that_starts_anew_or_is_cut_down_has_no_past(anew):
    pool = evenly_booked(*reports(minutes(0, 60), **HOT), *anew)
    assert cpu(pool) is None
    pool.send(usage(3900, a1=0.5))
    assert (cpu(pool).mean, cpu(pool).since) == (500, 3900)


def test_a_resize_that_leaves_room_keeps_the_forecast():
    pool = evenly_booked(*reports(minutes(0, 60), **HOT))
    pool.send({"type": "resize", "id": "b1", "resources": {"cpu": 1}}, usage(9000, b1=0.2))
    assert cpu(pool, "b1").since == 0


def test_nothing_is_left_once_the_members_are_gone():
    pool = evenly_booked(usage(**HOT), {"type": "rebalance"}, *map(release, HOT))
    tables = pool.state.tables
    assert not (tables.forecasts or tables.pressure or tables.left)
    assert not [name for name in tables.counters if name.startswith("use_")]


@pytest.mark.parametrize(
    ("by", "heard"),
    [
        (Principal("a's", "agent", node="a"), {"a1/0": 6000}),
        (Principal("b's", "agent", node="b"), {"b1/0": 6000, "red/0": 6000}),
        (Principal("red's", "member", tenant="red"), {"red/0": 4000}),
        (Principal("blue's", "member", tenant="blue"), {}),
    ],
)
def test_a_token_speaks_only_for_its_own_and_learns_nothing_of_the_rest(by, heard):
    pool = evenly_booked(vm("red", "b", tenant="red"))
    [answer] = pool.send_as(by, usage(a1=6, b1=6, red=6, nobody=6) | {"ref": "r"})
    assert answer["type"] == "accepted"
    assert {key: row.cpu.mean for key, row in pool.state.tables.forecasts.items()} == heard
    pool.send(usage(a1=6, b1=6))
    assert cpu(pool).mean == cpu(pool, "b1").mean == 6000


@pytest.mark.parametrize("by", [Principal("v", "viewer"), Principal("o", "operator", pool="far")])
def test_a_token_that_may_not_report_is_told_so_even_with_no_ref(by):
    pool = evenly_booked()
    assert [event["reason"] for event in pool.send_as(by, usage(a1=1))] == ["forbidden"]
    assert not pool.state.tables.forecasts


def nightly(pool, first, last, level=lambda at: 3.5 if 2 <= at % DAY // 3600 < 4 else 0.2):
    pool.send(*(usage(at, a1=level(at)) for at in range(first, last, 900)))


def test_days_that_are_alike_give_a_pattern_which_outlasts_a_restart():
    pool = StoredHarness(host("a"), vm("a1", "a"))
    nightly(pool, 0, DAY + 5400)
    assert cpu(pool).ahead < 500
    nightly(pool, DAY + 5400, 2 * DAY + 5400)
    assert cpu(pool).mean < 500 < 3000 < cpu(pool).ahead

    pool = Harness.restarted(pool.save())
    nightly(pool, 2 * DAY + 5400, 3 * DAY + 5400)
    assert cpu(pool).since == 0
    assert cpu(pool).mean < 500 < 3000 < cpu(pool).ahead


def test_noise_gives_no_pattern():
    pool, chance = evenly_booked(), random.Random(1)
    nightly(pool, 0, 4 * DAY, lambda at: chance.uniform(0, 4))
    assert not cpu(pool).daily


def test_a_live_pool_takes_only_a_real_time_as_when_a_report_was_measured():
    assert live_time(1.8e9 - 60, 1.8e9, 0) == 1.8e9 - 60
    assert live_time(1.8e9 - 60, 1.9e9, 0.1e9) == 1.9e9 - 60
    assert live_time(300, 1.8e9, 0) is None


RED = Principal("red's", "member", tenant="red")


def test_a_team_cannot_hide_what_its_host_measures():
    pool = evenly_booked(vm("red", "a", tenant="red"))
    for at in minutes(1, 60, every=1):
        pool.send_as(RED, usage(at - 1, red=0))
        pool.send(usage(at, red=4))
    assert (cpu(pool, "red").mean, cpu(pool, "red").since) == (4000, 60)
    pool.send_as(RED, usage(7200, red=0))  # its host has fallen silent
    assert cpu(pool, "red").at == 7200


def test_a_teams_word_says_nothing_of_the_rest_of_the_pool():
    pool = Harness(host("a"), host("b"), *(vm(n, "a") for n in HOT), vm("red", "b", tenant="red"))
    dry_run = {"type": "rebalance", "dry_run": True}
    by_bookings = pool.send(dry_run)[-1]["moves"]
    pool.send_as(RED, usage(red=4))
    assert cpu(pool, "red").mean == 4000
    assert not pool.state.tables.pressure
    planned = pool.send(dry_run)[-1]
    assert planned["moves"] == by_bookings != []
    assert "unserved" not in planned["before"]
    pool.send(usage(a1=0.4, a2=0.4, a3=0.4, b1=0.4))
    assert pool.state.tables.counters["use_share_cpu"] == 0.1
    assert not pool.send(dry_run)[-1]["moves"]


def test_after_an_outage_a_silence_is_soon_noticed_as_quickly_as_before():
    pool = evenly_booked(*reports(minutes(0, 10, 1), a1=1), *reports(minutes(80, 150, 1), a1=1))
    assert cpu(pool).until <= 150 * 60 + 2400


def test_a_repeat_does_not_cut_short_the_life_of_an_hourly_report():
    pool = evenly_booked(*reports(minutes(0, 180, 60), a1=1), usage(a1=4))
    assert cpu(pool).mean > 1000
    assert cpu(pool).until > 240 * 60


def test_a_pool_that_is_made_anew_inherits_no_forecast():
    old, new = evenly_booked(*reports(minutes(0, 60), a1=4)), evenly_booked()
    new.pool._forecaster = old.pool._forecaster  # the usage service outlives a pool
    new.send(usage(3900, a1=1))
    assert (cpu(new).mean, cpu(new).since) == (1000, 3900)


def test_reports_that_waited_are_known_by_their_age():
    backlog = Backlog()
    waits = [backlog.waited(stamp, 3600 + stamp / 1000) for stamp in range(0, 3601, 30)]
    assert waits[:-1] == pytest.approx(range(3600, 0, -30), abs=4)
    assert waits[-1] == 0


@pytest.mark.parametrize("ahead", [-7200, 7200])
def test_a_brokers_wrong_clock_is_not_taken_for_a_backlog(ahead):
    backlog = Backlog()
    waits = [backlog.waited(now + ahead, now) for now in range(0, 300, 30)]
    assert not any(waits[1:])
    assert backlog.waited(300 + ahead, 900) == 600
