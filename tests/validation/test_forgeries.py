"""Proposals that placement would never make."""

import pytest

from moorage.model.changes import (
    Admit,
    Adopt,
    Emit,
    Put,
    Respec,
    SetNode,
    Shift,
    Start,
    StartMove,
    Stop,
)
from moorage.model.wire import DECISION_VERSION, Decision, Refusal
from moorage.request.canonical import canonical_body
from tests.support.harness import Harness, adopt, configure, node, place, rule
from tests.support.state import picture


def proposal(*nodes, **fields):
    admit = Admit("new", canonical_body(place("new", **fields)))
    return [admit, *[Start("new", index, node_id, None) for index, node_id in enumerate(nodes)]]


def event(kind, **fields):
    return [Emit({"type": kind, **fields})]


HOLD = "for4/held"
LIFT, PUT_BACK = Put("holds", HOLD, None), Put("holds", HOLD, {"slots": 4000})
INTO_HELD_ROOM = proposal("held", resources={"slots": 1})
WITH_THE_RIGHT = [
    Admit("vip", '{"priority":1,"resources":{"slots":1000}}'),
    Start("vip", 0, "held", None),
]
FORGERIES = [
    ("needs 3 cpu, and a has 2 free", proposal("a", resources={"cpu": 3})),
    ("needs 1 cpu, and a has 0 free", proposal("a", "a", "a", count=3)),
    ("would break its rule anti_affinity", proposal("a", rules=[rule("anti_affinity", "bar")])),
    ("allows at most 0 tagged foo", proposal("a", tags=["foo"])),
    ("would leave founder alone", proposal("b", tags=["club"])),
    ("would lack affinity", proposal("b", rules=[rule("affinity", "bar")])),
    ("closed takes no new work", proposal("closed")),
    ("member 0 is not waiting", [*proposal("a"), Start("new", 0, "b", None)]),
    ("fewer than 3 members", proposal("b", "b", count=3)),
    ("the id is in use", proposal("b") * 2),
    ("the node is not empty", [SetNode("a", None)]),
    ("wrong slot", [SetNode("new", {"slot": 0})]),
    ("does not match", proposal("nowhere")),
    ("uses 1 of its quota of 1", proposal("b", "b", count=2, tenant="capped")),
    ("only a new request can be adopted", [*proposal(count=2), Adopt("new", 0, "a", None)]),
    ("only by a move", [Shift("bar", 0, "b", None)]),
    ("no such fields", [Stop("bar", 0, "released", {"type": "placed"})]),
    ("'placed' event", event("placed", id="ghost", index=0, node="nowhere")),
    ("'released' event", event("released", id="bar", index=0, node="a")),
    ("'moved' event", event("moved", id="bar", index=0, move=1)),
    ("'resized' event", event("resized", id="bar", index=0, node="a", resources={"cpu": 9})),
    ("'drained' event", event("drained", node="a")),
    ("'pending' event", event("pending", id="ghost", count=1)),
    ("'violation' event", event("violation", id="ghost", index=0)),
    ("'accepted' event", event("accepted", ref="someone else's")),
    ("nobody told", [Respec("bar", '{"resources":{"cpu":2000}}', None)]),
    ("no such row", [Put("moves", "1", {"id": "bar"})]),
    ("no such row", [Put("holds", "7/a", {"cpu": 1000})]),
    ("no such row", [Put("drains", "nowhere", {"stuck": None})]),
    ("no such row", [Put("settings", "colour", "red")]),
    ("does not match", [Put("nonsense", "key", 1)]),
    ("does not match", [Put("settings", "max_moving", "many")]),
    ("does not match", [Put("tenants", "red", {"weight": 0})]),
    ("does not match", [Put("holds", HOLD, {"slots": -4000})]),
    ("held has 0 free", INTO_HELD_ROOM),
    ("may not use the room reserved for big", [LIFT, *INTO_HELD_ROOM, PUT_BACK]),
    ("not the room that is reserved", [LIFT]),
    ("not the room that is reserved", [Put("holds", HOLD, {"slots": 1})]),
    ("asked for no cores", [*proposal(), Start("new", 0, "b", '{"cores":[99],"devices":[]}')]),
    ("asked for no cores", [StartMove("small", 0, 1, "b", '{"cores":[9],"devices":[]}', "move")]),
    ("does not match", [Admit("new", '{"resources":{"cpu":-50000}}')]),
    ("only a new request can be adopted", [Adopt("big", 0, "closed", None)]),
    ("cores and devices", [Respec("bar", '{"cores":2,"resources":{"cpu":1000}}', None)]),
    ("'rejected' event", event("rejected", id="bar", reason="expired", count=1)),
    ("no such row", [Put("plans", "abc", {"cause": "balance", "subject": "", "claims": {}})]),
    ("no such row", [Put("reserved", "bar", {"b": {"cpu": 1000}})]),
    ("leave its rows", [Put("agents", "b", {"agent": "x", "heard": 0}), SetNode("b", None)]),
    ("outlast", [StartMove("bar", 0, 1, "b", None, "move"), Stop("bar", 0, "released")]),
    ("only for a while", [Put("tenants", "capped", None), Put("tenants", "capped", {})]),
    ("reserved for big", [Put("holds", HOLD, {"slots": 1}), *INTO_HELD_ROOM, PUT_BACK]),
    ("reserved for big", [LIFT, *WITH_THE_RIGHT, *INTO_HELD_ROOM, PUT_BACK]),
    ("reserved for big", [LIFT, Respec("small", '{"resources":{"slots":2000}}', None), PUT_BACK]),
    ("for no cause", [LIFT, Put("reserved", "big", None), Put("plans", "9", None)]),
    ("for no cause", [LIFT, Put("reserved", "big", None), *INTO_HELD_ROOM]),
]


@pytest.fixture
def harness():
    harness = Harness(
        *[node(name, cpu=4) for name in ("a", "b", "closed")],
        node("held", slots=4),
        {"type": "cordon", "node": "closed"},
        {"type": "tenant", "id": "capped", "quota": {"cpu": 1}},
        adopt("bar", "a", tags=["bar"], rules=[rule("anti_affinity", "foo")]),
        adopt("founder", "a", tags=["club"], rules=[rule("affinity", "club")]),
        adopt("small", "held", {"slots": 1}),
        place("big", {"slots": 4}),
        configure(at=1000),
    )
    assert list(harness.state.tables.holds) == [HOLD]
    return harness


@pytest.mark.parametrize(("detail", "changes"), FORGERIES)
def test_a_forged_proposal_is_refused_whole(harness, detail, changes):
    before = picture(harness.state), harness.state.seq
    refusal = harness.pool.validator.replay(
        Decision("default", None, 0.0, changes, DECISION_VERSION)
    )
    assert isinstance(refusal, Refusal)
    assert detail in refusal.detail
    assert (picture(harness.state), harness.state.seq) == before
    assert harness.send(place("new"))[0]["type"] == "placed"


def test_higher_priority_may_use_reserved_room(harness):
    changes = [LIFT, *proposal("held", resources={"slots": 1}, priority=1), PUT_BACK]
    (placed,) = harness.pool.validator.replay(Decision("default", None, 1000.0, changes))
    assert b'"placed"' in placed
