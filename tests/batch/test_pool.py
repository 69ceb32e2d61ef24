"""The `schedule` command, as `moorage run` handles it."""

import json
from typing import get_args

import pytest

from moorage.batch.solve import SOLVERS
from moorage.embedded.engine import Engine
from moorage.placement import paging
from moorage.placement.controllers import batches
from moorage_schemas.batches import Solver
from moorage_schemas.events import EVENTS


def send(engine, kind, **fields):
    record = json.dumps({"type": kind, **fields}).encode()
    events = [json.loads(event) for event in engine.read(record, 1)]
    for event in events:
        EVENTS[event["type"]].model_validate(event)
    return events


def schedule(engine, **fields):
    return send(engine, "schedule", **{"id": "s", "solver": "mct"} | fields)


def slots(event):
    return [tuple(task.values()) for task in event["tasks"]]


@pytest.fixture
def engine():
    engine = Engine()
    for name, speed in ("b", 1), ("a", 2):
        send(engine, "node", id=name, capacity={"cpu": 1}, core_speed=speed)
    return engine


def test_the_command_offers_every_solver():
    assert set(get_args(Solver)) == set(SOLVERS)


def test_columns_are_the_open_nodes_and_workloads_go_by_their_speeds(engine):
    accepted, done = schedule(engine, etc=[[1, None], [9, 2]], ready={"a": 3}, tasks=["x", "y"])
    assert accepted["type"] == "accepted"
    assert slots(done) == [("x", "b", 0, 1), ("y", "a", 3, 5)]
    assert (done["assignment"], done["makespan"], done["flowtime"]) == ([0, 1], 5, 6)
    assert slots(schedule(engine, workloads=[8])[1]) == [(0, "a", 0, 4)]


def test_steps_repeat_exactly(engine):
    terms = {"workloads": list(range(1, 40)), "solver": None, "steps": 20, "seed": 3}
    assert slots(schedule(engine, **terms)[1]) == slots(schedule(engine, **terms)[1])


@pytest.mark.parametrize(("change", "slot"), [("node_down", ("b", 4, 9)), ("cordon", ("a", 2, 7))])
def test_a_redo_keeps_what_has_started_unless_its_node_is_down(engine, change, slot):
    schedule(engine, etc=[[None, 2], [None, 5]])
    send(engine, change, node="a")
    done = schedule(engine, etc=[[2], [5]], now=4)[1]
    assert slots(done) == [(0, "a", 0, 2), (1, *slot)]
    assert done["assignment"][0] is None


def test_a_batch_comes_and_goes_in_parts(engine, monkeypatch):
    monkeypatch.setattr(paging, "EVENT_BYTES", 1)
    assert len(schedule(engine, etc=[[1, 2]], parts=2)) == 1
    assert "row 2 has 1 columns" in schedule(engine, etc=[[1]], part=2, parts=2)[0]["detail"]
    _, *parts = schedule(engine, etc=[[5, 2]], part=2, parts=2)
    assert [(each["part"], each["assignment"]) for each in parts] == [(1, [0]), (2, [1])]
    assert not engine.pools["default"].placer.state.tables.batch_parts


def test_an_unfinished_batch_expires(engine):
    schedule(engine, etc=[[1, 2]], parts=2)
    assert send(engine, "configure", at=batches.UPLOAD_SECONDS)[0]["reason"] == "expired"
    assert not engine.pools["default"].placer.state.tables.batch_parts


@pytest.mark.parametrize(
    ("fields", "detail"),
    [
        ({"etc": [[1, 2], [1]]}, "etc row 2, column 2 is missing"),
        ({"etc": [[1, -2]]}, "etc row 1, column 2 must not be negative"),
        ({"etc": [[1, 2], [None, None]]}, "etc row 2 is null in every column"),
        ({"etc": [[1]]}, "the pool has 2 open nodes"),
        ({"etc": [[1]], "machines": ["c"]}, "no node 'c'"),
        ({"workloads": [1], "ready": {"a": -1}}, "ready.a must be at least 0"),
        ({"workloads": [1], "ready": [0, -1]}, "ready[1] must be at least 0"),
        ({"workloads": [1], "solver": "mtc"}, "solver must be"),
        ({"workloads": [1], "now": 1}, "no schedule 's' to redo"),
        ({"workloads": [1], "part": 2, "parts": 2}, "part 1 is next"),
        ({}, "etc is required"),
    ],
)
def test_bad_input_is_rejected_with_its_place(engine, fields, detail):
    (event,) = schedule(engine, **fields)
    assert detail in event["detail"]
