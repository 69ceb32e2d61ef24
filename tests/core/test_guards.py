"""Handlers and searches that fail, and the largest quantities and answers."""

import pytest

from moorage.migration.planner import Planner
from moorage.placement import placer
from moorage.placement.dispatch import dispatch
from moorage_schemas.limits import MAX_AMOUNT
from tests.support.harness import Harness, adopt, configure, node, place, release
from tests.support.state import StoredHarness, picture


def test_a_handler_that_raises_spoils_nothing(monkeypatch):
    def fail_late(manager, command):
        dispatch(manager, command)
        manager.reconcile()
        raise ZeroDivisionError

    harness = Harness(node("a", cpu=1), place("first"), place("second"))
    before = picture(harness.state)
    with monkeypatch.context() as patch:
        patch.setattr(placer, "dispatch", fail_late)
        (answer,) = harness.send(release("first", once="key"))
    assert (answer["type"], answer["reason"]) == ("rejected", "internal")
    assert picture(harness.state) == before
    events = harness.send(release("first", once="key"))
    assert [(e["type"], e["id"]) for e in events] == [("released", "first"), ("placed", "second")]


def test_totals_are_exact_past_64_bits():
    each, nodes = MAX_AMOUNT - 1, 1200
    harness = Harness(*[node(f"n{number}", disk=each) for number in range(nodes)])
    harness.send(node("spare", disk=2**20), adopt("old", "n0", {"disk": 2**20 + 1}))
    (short,) = harness.send(place("short", {"disk": each}, count=nodes))
    harness.send(node("spare", disk=2**20 + 1))
    (enough,) = harness.send(place("enough", {"disk": each}, count=nodes))
    assert (short["reason"], enough["reason"]) == ("capacity", "fragmentation")


def test_adoption_stops_before_a_node_overflows():
    harness = Harness(node("a", disk="1Ti"), node("b", cpu=1))
    events = harness.send(*[adopt(f"w{n}", "a", {"disk": MAX_AMOUNT}) for n in range(1200)])
    assert events[-1]["reason"] == "refused"
    assert harness.send(place("next"))[0]["node"] == "b"


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        ({"type": "drain", "node": "a"}, "drain_blocked"),
        ({"type": "resize", "id": "x", "resources": {"cpu": 4}}, "rejected"),
        ({"type": "rebalance"}, "rejected"),
    ],
)
def test_a_planner_that_crashes_is_reported_as_that(command, kind, monkeypatch):
    monkeypatch.setattr(Planner, "_find_moves", lambda *_: 1 / 0)
    pool = node("a", cpu=4), node("b", cpu=4), adopt("x", "a"), adopt("y", "a")
    last = Harness(*pool).send(command)[-1]
    assert (last["type"], last.get("reason", "internal")) == (kind, "internal")
    assert "ZeroDivisionError" in last["detail"]


def test_no_command_announces_more_than_the_limit():
    meta = {"text": "x" * 16_000}
    harness = Harness(place("small", count=34_000), place("few", count=4000, meta=meta))
    (placed,) = harness.send(place("large", count=34_000, meta=meta))
    (updated,) = harness.send({"type": "update", "id": "small", "meta": meta})
    (named,) = harness.send(place("n" * 1000, count=100_000))
    assert [each["reason"] for each in (placed, updated, named)] == [
        "invalid",
        "refused",
        "invalid",
    ]
    assert "the limit is 64 MiB" in placed["detail"]
    assert list(harness.state.requests) == ["small", "few"]


def test_default_resources_count_towards_that_limit():
    many = {f"{n}{'x' * 1000}": 1 for n in range(60)}
    harness = Harness({"type": "configure", "default_resources": many})
    spec = {"type": "place_spec", "id": "s", "spec": "a(700):b(700)", "resources": {"cpu": 1}}
    assert [each["reason"] for each in harness.send(place("x", count=2000), spec)] == [
        "refused"
    ] * 2
    assert not harness.state.requests


def test_a_removed_pool_gives_no_search_the_number_of_an_earlier_one():
    harness = Harness({"type": "rebalance"}, {"type": "remove_pool"}, {"type": "rebalance"})
    assert harness.state.tables.counters["asks"] == 2


def test_only_an_empty_pool_is_removed_and_it_keeps_its_seq():
    remove = {"type": "remove_pool"}
    tenant = {"type": "tenant", "id": "red", "weight": 2, "once": "key"}
    harness = StoredHarness(configure(policy="pack"), tenant, node("a", cpu=1), place("x"))
    (refusal,) = harness.send(remove)
    assert refusal["detail"] == "the pool is not empty: it has 1 node and 1 request"
    *_, answer = harness.send(release("x"), {"type": "remove_node", "node": "a"}, remove)
    assert answer["type"] == "accepted"
    assert [name for name, rows in harness.save().items() if rows] == ["pool"]
    assert harness.send(node("b", cpu=1))[0]["seq"] == answer["seq"] + 1
    assert harness.state.settings.policy == "adaptive"
