import orjson
import pytest

from moorage.request.intake import read_command
from moorage.search.selector import NodeSelector
from moorage.web import views
from tests.support.harness import Harness, adopt, configure, node, place, rule
from tests.support.state import picture


@pytest.fixture
def selector():
    harness = Harness(
        configure(make_room=False),
        node("a", {"zone": "east"}, cpu=4),
        node("b", {"zone": "west"}, cpu=4),
        node("c", {"zone": "west"}, cpu=4),
        adopt("db", "a", tags=["db"], meta={"image": "x"}),
        adopt("big", "b", {"cpu": 2.5}),
        {"type": "cordon", "node": "c"},
        place("web", {"cpu": 2}, rules=[rule("anti_affinity", "db")]),
    )
    return NodeSelector(harness.state)


def test_why_counts_what_ruled_each_node_out_and_offers_remedies(selector):
    why = views.why(selector, "web")
    assert {each["cause"]: each["nodes"] for each in why["ruled_out"]} == {
        "cordoned, down or unreachable": 1,
        "less than 2 cpu free": 1,
        "its rule anti_affinity (tag db, scope node)": 1,
    }
    assert why["nearest"][0] == {"node": "b", "detail": "needs 2 cpu, and b has 1.5 free"}
    assert {"Uncordon c.", "Ask for at most 1.5 cpu.", "Add 1 node like a."} <= set(why["remedies"])


def test_a_trial_changes_nothing(selector):
    before = picture(selector.state)
    command = read_command(orjson.dumps(place("x", {"cpu": 3}, count=2, min_count=1)), (1,))
    trial = views.try_place(selector, command)
    assert (trial["placements"], trial["waiting"]) == ([{"index": 0, "node": "a"}], 1)
    assert picture(selector.state) == before


def test_pages_follow_each_other(selector):
    first = views.nodes(selector, None, 2)
    second = views.nodes(selector, first["next"], 2)
    assert [each["id"] for each in first["items"] + second["items"]] == ["a", "b", "c"]
    assert second["next"] is None


def test_the_views_agree_with_each_other(selector):
    status, snapshot = views.status(selector), views.snapshot(selector)
    assert (status["running"], status["waiting"], status["used"]) == (2, 1, {"cpu": 3.5})
    assert snapshot["seq"] == status["seq"] == 8
    assert snapshot["allocations"][0] == views.node(selector, "a")["work"][0]
    assert views.requests(selector, None, 9, "waiting")["items"][0]["reason"] == "rules"
    assert views.node_map(selector)["groups"][1]["states"] == ["open", "cordoned"]
    assert views.tenants(selector)["items"][0]["waiting"] == 1
