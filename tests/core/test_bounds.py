"""Limits hold, nothing grows without bound, and no record stops the next."""

import gc
import sys
from random import Random

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.embedded.engine import Engine
from moorage.model.rows import load_state
from moorage_schemas import limits
from moorage_schemas.quantities import stored
from tests.support.harness import Harness, configure, node, place, release, rule
from tests.support.state import StoredHarness

SEEDED = settings(derandomize=True, max_examples=300, deadline=None, database=None)
GOOD = [
    node("n", {"zone": "a"}, cpu=4, memory="8Gi"),
    place("a", {"cpu": "250m"}, count=2, tags=["t"], rules=[rule("cardinality", "t", max=2)]),
    {"type": "place_spec", "id": "s", "spec": "a(2),AND(notin,node,a:x=1)", "resources": {}},
    {"type": "resize", "id": "a", "resources": {"memory": "1.5 GiB"}},
    {"type": "schedule", "id": "b", "workloads": [1, 2], "solver": "mct"},
]
NASTY = [b"NaN", b"1e999", b"9" * 400, b"[" * 3000, b"\xff\xfe", b"\\ud800", b"\0", b"-", b"null"]


def test_past_the_limit_a_request_cannot_wait(monkeypatch):
    monkeypatch.setattr(limits, "MAX_WAITING_REQUESTS", 2)
    events = Harness(node("n", cpu=1)).send(*(place(name) for name in "abcd"))
    assert [event["type"] for event in events] == ["placed", "pending", "pending", "rejected"]
    assert events[-1]["detail"].endswith("it cannot wait, because 2 requests already do")


def test_a_tenant_with_the_usual_terms_makes_room_for_another(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TENANTS", 1)
    terms = [
        {"type": "tenant", "id": name, "weight": w}
        for name, w in zip("abab", (2, 2, 1, 2), strict=False)
    ]
    kinds = [event["type"] for event in Harness().send(*terms)]
    assert kinds == ["accepted", "rejected", "accepted", "accepted"]


def test_names_that_come_and_go_leave_nothing_behind():
    harness = Harness(configure(make_room=False), *(node(f"n{n}", cpu=8) for n in range(4)))

    def churn(first):
        for n in range(first, first + 1500):
            fields = {"tenant": f"t{n}", "tags": [f"g{n}"], "rules": [rule("affinity", f"g{n}")]}
            harness.send(place("fits", {"cpu": 1}, **fields), place("waits", {f"r{n % 300}": 1}))
            harness.send(release("fits"), release("waits"))
        for _ in range(4):  # each pass stops tracking one level of nested constant tuples
            gc.collect()
        return len(gc.get_objects())

    assert churn(0) + 1000 > churn(1500)
    assert len(harness.pool.placer.state.touched_tenants) < 5
    assert len(harness.pool.placer.manager.scheduler.queue._resources) < 200


@pytest.mark.parametrize("seed", range(4))
def test_a_mangled_record_is_answered_and_stops_nothing(seed):
    random, engine = Random(seed), Engine()
    for line in range(1, 600):
        record = orjson.dumps(random.choice(GOOD))
        for _ in range(random.randrange(3)):
            at = random.randrange(len(record) + 1)
            piece = random.choice([*NASTY, random.randbytes(1), b""])
            record = record[:at] + piece + record[at + random.randrange(3) :]
        events = [orjson.loads(event) for event in engine.read(record, line)]
        assert events and all(event.get("reason") != "internal" for event in events), record


@SEEDED
@given(
    st.sampled_from(["cpu", "memory"]),
    st.text("0123456789.eE+- mkKMGTiB_,", max_size=12) | st.floats(),
)
def test_a_quantity_is_a_bounded_whole_number_or_is_refused(name, written):
    try:
        amount = stored(name, written)
    except ValueError as error:
        assert str(error)
    else:
        assert type(amount) is int and 0 <= amount <= limits.MAX_AMOUNT


def test_the_largest_sums_do_not_overflow():
    most = limits.MAX_AMOUNT
    harness = Harness(*(node(f"n{n}", disk=most) for n in range(1200)))
    events = harness.send(place("all", {"disk": most}, count=1201))
    assert [event["reason"] for event in events] == ["capacity"]


def test_a_state_that_is_loaded_again_and_again_does_not_pile_up():
    harness = StoredHarness(node("n", cpu=10**5), place("many", count=20_000))
    tables = harness.save()
    gc.collect()
    # Copies are freed in proportion to the heap, whose size depends on the tests that came before.
    blocks = [sys.getallocatedblocks()]
    gc.disable()
    try:
        while len(blocks) < 3 or blocks[-1] > blocks[-2]:
            load_state("default", tables)
            blocks.append(sys.getallocatedblocks())
            assert blocks[-1] < 1.5 * blocks[0]
    finally:
        gc.enable()
