"""A preview says what its commands then do, and changes nothing."""

import random

import httpx
import pytest

from moorage.client.owner import OwnerToken
from moorage.model.principals import OWNER, Principal
from moorage.web.console.previews import preview
from tests.support.harness import Harness, adopt, configure, node, place, rule
from tests.support.hosts import do
from tests.support.state import picture

STOPS = "released", "evicted", "lost"


def previewed(harness, *commands, by=OWNER):
    return preview(harness.pool.placer.selector, by, list(commands))


def some_command(rng):
    name, where = f"w{rng.randrange(8)}", rng.choice("abcd")
    size = {"cpu": rng.randint(1, 5)}
    new = place(name, size, priority=rng.randrange(3), evictable=rng.random() < 0.5)
    return rng.choice(
        [
            *[new] * 5,
            *(do(kind, name) for kind in ("stop", "start", "release")),
            do("scale", name, count=rng.randint(1, 3)),
            do("resize", name, resources=size),
            do("move", name, to=where),
            *(do(kind, node=where) for kind in ("cordon", "uncordon", "uncordon", "node_down")),
            do("drain", node=where, evict=rng.random() < 0.5),
            do("node", where),
            do("rebalance", goal=rng.choice(["balance", "consolidate"])),
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_what_is_shown_is_the_first_that_happens_and_nothing_changes_until_then(seed):
    rng, harness = random.Random(seed), Harness(*(node(name, cpu=8) for name in "abcd"))
    effects = 0
    for _ in range(60):
        state = harness.pool.placer.state
        state.settle()
        before, shown = picture(state), previewed(harness, some_command(rng))
        assert picture(state) == before
        assert previewed(harness, *shown["commands"])["plan"] == shown["plan"]
        others_wait = bool(state.pending or state.tables.drains)
        events = harness.send(*shown["commands"])
        assert bool(shown["rejected"]) == any(each["type"] == "rejected" for each in events)
        for name, kinds, field in ("moves", ["move_started"], "to"), ("stops", STOPS, "node"):
            said = [(each["id"], each["index"], each[field]) for each in shown[name]]
            done = [(e["id"], e["index"], e[field]) for e in events if e["type"] in kinds]
            # The pool may go on to find room for other work that waits.
            assert said == (done[: len(said)] if others_wait else done)
            effects += len(said)
    assert effects


def lopsided():
    work = (adopt(f"w{n}", "a", {"cpu": 2}) for n in range(4))
    return Harness(node("a", cpu=8), node("b", cpu=8), *work)


@pytest.mark.parametrize("command", [do("rebalance"), do("drain", node="a")])
def test_a_plan_outlasts_other_changes_but_not_other_moves(command):
    harness = lopsided()
    shown = previewed(harness, command)
    assert shown["commands"][0]["moves"] == shown["moves"] != []
    harness.send(node("c", cpu=64), adopt("small", "c"))
    assert previewed(harness, *shown["commands"])["plan"] == shown["plan"]
    harness.send(do("rebalance"))
    assert previewed(harness, *shown["commands"])["plan"] != shown["plan"]


def test_a_repair_that_cannot_help_lists_what_remains():
    apart = {"tags": ["db"], "rules": [rule("anti_affinity", "db")]}
    harness = Harness(node("a", cpu=3), *(adopt(name, "a", {"cpu": 2}, **apart) for name in "xy"))
    shown = previewed(harness, do("rebalance", goal="repair"))
    assert not shown["moves"]
    assert [each.get("id") for each in shown["violations"]] == ["y", "x", None]


def test_a_paused_pool_shows_the_moves_that_it_will_make_later():
    harness = lopsided()
    harness.send(configure(paused=True))
    shown = previewed(harness, do("rebalance"))
    assert (shown["paused"], shown["counts"]["moves"]) == (True, 2)


def test_a_blocked_drain_says_what_cannot_leave():
    harness = lopsided()
    harness.send(adopt("fixed", "a", movable=False))
    shown = previewed(harness, do("drain", node="a"))
    assert shown["counts"]["moves"] == 4
    assert "fixed" in shown["blocked"][0]["detail"]


def test_a_member_is_refused_what_it_may_not_send_and_learns_nothing_by_a_shared_name():
    harness, red = lopsided(), Principal("red-ci", "member", "red")
    assert previewed(harness, do("stop", "w0"), by=red)["rejected"]["reason"] == "forbidden"
    spec = do("place_spec", "w0", spec="x(1)", resources={"cpu": 1})
    assert previewed(harness, spec, by=red)["results"] == []


def test_a_repeat_of_a_members_own_command_shows_nothing_of_whoever_has_the_name_now():
    harness, red = lopsided(), Principal("red-ci", "member", "red")
    first = place("db", once="key")
    harness.send_as(red, first, do("release", "db"))
    harness.send(place("db", {"cpu": 7}, tenant="blue"))
    assert previewed(harness, first, by=red)["results"] == []


def test_over_http_an_old_plan_is_refused_and_bad_commands_are_named(shared_server):
    with httpx.Client(base_url=f"{shared_server}/v1", auth=OwnerToken(), timeout=90) as http:

        def post(path, body, **query):
            return http.post(path, params={"pool": "previews", **query}, json=body)

        post("commands", [node("a", cpu=8), place("web", count=2)])
        old = post("preview", do("stop", "web")).json()
        post("commands", do("scale", "web", count=3))
        assert post("apply", old["commands"], plan=old["plan"]).status_code == 409
        new = post("preview", do("stop", "web")).json()
        assert [each["how"] for each in new["stops"]] == ["stopped"] * 3
        assert post("apply", new["commands"], plan=new["plan"]).json()[0]["type"] == "released"
        for body, cause in (
            (place("x", {"cpu": "lots"}), "not a quantity"),
            ([5], "JSON object"),
            (do("check_failover"), "nothing to preview"),
            (do("stop", "web", pool="other"), "for the pool"),
        ):
            answer = post("preview", body)
            assert (answer.status_code, cause in answer.json()["detail"]) == (422, True)
