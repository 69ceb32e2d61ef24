"""Forged proposals, handlers that fail, and the largest quantities."""

import pytest

from moorage.model.wire import Refusal
from moorage.placement import placer, work
from moorage.request.canonical import canonical_body
from moorage_schemas.limits import MAX_AMOUNT
from tests.support.books import picture
from tests.support.harness import Harness, adopt, node, place, release, rule


def proposal(*nodes, **fields):
    admit = "admit", "new", canonical_body(place("new", **fields)), None, None
    return [admit, *[("start", "new", index, node_id, None) for index, node_id in enumerate(nodes)]]


FORGERIES = {
    "needs 3 cpu, and a has 2 free": proposal("a", resources={"cpu": 3}),
    "needs 1 cpu, and a has 0 free": proposal("a", "a", "a", count=3),
    "would break its rule anti_affinity": proposal("a", rules=[rule("anti_affinity", "bar")]),
    "allows at most 0 tagged foo": proposal("a", tags=["foo"]),
    "would leave founder alone": proposal("b", tags=["club"]),
    "would lack affinity": proposal("b", rules=[rule("affinity", "bar")]),
    "closed takes no new work": proposal("closed"),
    "member 0 is not waiting": [*proposal("a"), ("start", "new", 0, "b", None)],
    "fewer than 3 members": proposal("b", "b", count=3),
    "the id is in use": proposal("b") * 2,
    "the node is not empty": [("node", "a", None)],
    "does not match the books": proposal("nowhere"),
}


@pytest.mark.parametrize("detail", FORGERIES)
def test_the_validator_refuses_a_forged_proposal_whole(detail):
    harness = Harness(
        *[node(name, cpu=4) for name in ("a", "b", "closed")],
        {"type": "cordon", "node": "closed"},
        adopt("bar", "a", tags=["bar"], rules=[rule("anti_affinity", "foo")]),
        adopt("founder", "a", tags=["club"], rules=[rule("affinity", "club")]),
    )
    before = picture(harness.books), harness.books.seq
    refusal = harness.pool.validator.replay(("default", None, 0.0, FORGERIES[detail]))
    assert isinstance(refusal, Refusal)
    assert detail in refusal.detail
    assert (picture(harness.books), harness.books.seq) == before
    assert harness.send(place("new"))[0]["type"] == "placed"


def test_a_handler_that_raises_spoils_nothing(monkeypatch):
    def fail_late(*arguments):
        work.release(*arguments)
        arguments[0].wake()
        raise ZeroDivisionError

    harness = Harness(node("a", cpu=1), place("first"), place("second"))
    before = picture(harness.books)
    with monkeypatch.context() as patch:
        patch.setitem(placer.HANDLERS, "release", fail_late)
        (answer,) = harness.send(release("first", once="key"))
    assert (answer["type"], answer["reason"]) == ("rejected", "internal")
    assert picture(harness.books) == before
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
