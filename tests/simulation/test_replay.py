import json
import random

import pytest

from moorage.embedded.engine import Engine
from moorage.simulation.inputs import read_workload
from moorage.simulation.replay import replay
from moorage.simulation.scenario import Failure, Scenario

GIB = 2**30


def nodes(count, cpu=4):
    capacity = {"cpu": cpu, "memory": "64Gi"}
    return [{"type": "node", "id": f"n{n}", "capacity": capacity} for n in range(count)]


def place(name, cpu, at, memory="8Gi"):
    return {"type": "place", "id": name, "resources": {"cpu": cpu, "memory": memory}, "at": at}


def release(name, at):
    return {"type": "release", "id": name, "at": at}


@pytest.fixture
def workload(tmp_path):
    def read(content):
        is_trace = isinstance(content, str)
        path = tmp_path / ("trace.csv" if is_trace else "commands.jsonl")
        path.write_text(content if is_trace else "\n".join(map(json.dumps, content)))
        return read_workload(path)

    return read


@pytest.mark.parametrize("policy", ["adaptive", "spread", "pack"])
def test_it_decides_as_run_does_when_moves_take_no_time(workload, policy):
    dice, commands = random.Random(1), []
    for n in range(600):
        commands += [
            place(f"vm{n}", dice.choice([1, 1, 2, 3, 8]), 20 * n, "1Gi"),
            release(f"vm{n}", 20 * n + dice.randrange(1, 600)),
        ]
    commands.sort(key=lambda command: command["at"])
    cluster, simulated, engine = nodes(6, cpu=8), [], Engine()
    result = replay(workload(commands), Scenario(cluster, {"policy": policy}), 0, simulated.extend)

    for command in [{"type": "configure", "policy": policy}, *cluster]:
        engine.read(json.dumps(command).encode(), 1)
    ran = [event for command in commands for event in engine.read(json.dumps(command).encode(), 1)]
    assert simulated == ran
    events = list(map(json.loads, ran))
    assert result.moves == sum(event["type"] == "moved" for event in events) > 0
    assert result.blocked == len({event["id"] for event in events if event["type"] == "pending"})
    assert result.arrivals == 600


@pytest.mark.parametrize(("rate", "wait"), [(None, 0), (GIB, 8), (2 * GIB, 4)])
def test_a_move_takes_time_in_proportion_to_memory(workload, rate, wait):
    commands = [place("a", 2, 0), place("b", 2, 0), place("big", 4, 10)]
    result = replay(workload(commands), Scenario(nodes(2), {"policy": "spread"}, rate))
    assert (result.blocked, result.never_placed) == (1, 0)
    assert (result.moves, result.memory_moved_bytes) == (1, 8 * GIB)
    assert result.mean_wait_seconds == pytest.approx(wait / 3)


def test_a_lifetime_counts_from_the_start(workload):
    trace = workload("arrival,lifetime,cpu\n0,100,4\n10,20,4\n50,100,4\n130,5,4\n")
    result = replay(trace, Scenario(nodes(1), {}))
    # They start at 0, 100, 120 and 220.
    assert (result.blocked, result.never_placed) == (3, 0)
    assert result.mean_wait_seconds == pytest.approx((90 + 70 + 90) / 4)


def test_an_end_is_kept_even_by_a_request_that_waits(workload):
    result = replay(workload("arrival,end,cpu\n0,100,4\n10,30,4\n"), Scenario(nodes(1), {}))
    assert (result.blocked, result.never_placed, result.mean_wait_seconds) == (1, 1, 10)


def test_means_are_weighted_by_time(workload):
    commands = [place("a", 4, 0, "64Gi"), place("b", 4, 0, "64Gi"), release("b", 1)]
    result = replay(workload([*commands, release("a", 10_000)]), Scenario(nodes(2), {}))
    assert result.peak_nodes_in_use == 2
    means = result.nodes_in_use, result.utilisation, result.unevenness
    assert means == pytest.approx((1, 0.5, 0.5), abs=0.002)
    assert {len(points) for points in result.series.values()} == {200}
    assert result.series["time"][-1] == pytest.approx(10_000, rel=0.01)


def test_room_held_for_a_waiting_request_is_not_utilisation(workload):
    trace = workload("arrival,lifetime,cpu\n0,10000,6\n1,10,10\n")
    result = replay(trace, Scenario(nodes(1, cpu=10), {}))
    assert result.utilisation == pytest.approx(0.3, abs=0.002)  # 60% of the CPU, and no memory


def test_lost_work_that_cannot_restart_is_blocked(workload):
    commands = [place("a", 4, 0), place("b", 4, 0), release("a", 100), release("b", 100)]
    result = replay(workload(commands), Scenario(nodes(2), {}, failures=[Failure(["n1"], 40)]))
    assert (result.blocked, result.mean_wait_seconds) == (1, 30)


def test_the_series_go_on_for_as_long_as_work_waits(workload):
    trace = workload("arrival,runs_for,cpu\n0,100,4\n1,100,4\n2,100,4\n")
    series = replay(trace, Scenario(nodes(1), {})).series
    assert series["time"][-1] == 200
    assert (max(series["waiting"]), series["waiting"][-1]) == (2, 0)


def test_a_short_wait_shows_in_a_long_series(workload):
    trace = workload("arrival,lifetime,cpu\n0,100000.5,4\n100000,999999,4\n")
    assert max(replay(trace, Scenario(nodes(1), {})).series["waiting"]) == 1


def test_the_compared_settings_win_over_the_files_own(workload):
    commands = [{"type": "configure", "policy": "spread"}, place("a", 1, 0), place("b", 1, 1)]
    assert replay(workload(commands), Scenario(nodes(2), {"policy": "pack"})).peak_nodes_in_use == 1
