"""One tenant's work is full of marked text, and another reads all that it can."""

import random
from contextlib import suppress
from typing import get_args

import orjson
import pytest

from moorage.model.audience import as_seen_by
from moorage.model.principals import Principal
from moorage.request.intake import read_command
from moorage.web import restricted, views
from moorage.web.console import attention, previews, search, tables
from tests.support.harness import Harness, configure, rule
from tests.support.hosts import NAS, beat, do, guest, host
from tests.support.seeds import seeds

MARK = "s3cret"
VICTIM = Principal(f"{MARK}-ci", "member", MARK)
READER = Principal("blue-ci", "member", "blue")
AGENT = Principal("idle's", "agent", node="idle")
TERMS = {"max_priority": 3, "storage": ["vms"], "rules_about_others": True, "guarantee": {"cpu": 3}}
OF_A_POOL = views.status, views.nodes, views.requests, views.moves, views.snapshot, views.node_map


def work(rng, name, prefix):
    """The two tenants share one tag, so that their rules bear on each other."""
    shuns = rule("anti_affinity", "db", tenants="all")
    needs = rule("affinity", "db", tenants="all")
    rules = rng.choice([[], [], [shuns], [needs], [{"kind": "any", "of": [shuns, needs]}]])
    volumes = [f"{prefix}v{rng.randrange(3)}"] * rng.randrange(2)
    command = guest(name, *volumes, cpu=rng.randint(1, 4), rules=rules, priority=rng.randrange(4))
    command["meta"]["note"] = prefix
    command |= {"tags": [f"{prefix}tag", *["db"] * rng.randrange(2)], "ref": f"{prefix}ref"}
    return command | {"evictable": rng.random() < 0.5, "expires_in": rng.choice([None, 500])}


def story(rng, harness):
    """Yields who sends what."""
    for _ in range(60):
        by, prefix = rng.choice([(VICTIM, MARK), (READER, "blue")])
        name, node = f"{prefix}{rng.randrange(5)}", rng.choice("abc")
        own = [work(rng, name, prefix)] * 5 + [do(k, name) for k in ("release", "stop", "start")]
        own += [do("update", name, tags=["db"] * rng.randrange(2)), do("scale", name, count=2)]
        yield by, rng.choice([*own, do("resize", name, resources={"cpu": rng.randint(1, 4)})])
        staff = [do(kind, node=node) for kind in ("drain", "uncordon", "uncordon", "node_down")]
        staff += [do("node", node), do("stopped", name), configure(at=harness.state.clock + 200)]
        staff += [do("move_done", move=int(each)) for each in harness.state.tables.moves]
        staff += [do("report", node=node, running=[{"id": name}]), do("check_failover")]
        yield None, rng.choice([*staff, do("rebalance", dry_run=True)])


def all_views(reader, selector, rng):
    def show(view, *subject):
        with suppress(KeyError, restricted.Forbidden):
            return restricted.as_seen_by(reader, "default", view)(selector, *subject)

    yield from map(show, (*OF_A_POOL, views.tenants))
    yield from (show(views.node, name) for name in selector.state.nodes)
    for name in list(selector.state.requests):
        yield from (show(views.request, name), show(views.why, name))
    yield show(views.try_place, read_command(orjson.dumps(work(rng, "try", "blue")), ()))

    window = tables.Window(descending=True)
    yield from (show(tables.nodes, window, sort) for sort in get_args(tables.NodeSort))
    yield from (show(tables.requests, window, sort) for sort in get_args(tables.RequestSort))
    yield show(tables.tenants, window)
    yield from (show(search.search, text, 10) for text in ("3cre", "tag", "db", "v"))
    yield show(attention.attention, selector.state.clock + 1000)
    tried = [work(rng, "try", "blue"), *(work(rng, name, "blue") for name in ["blue0", "blue1"])]
    for name in list(selector.state.requests):
        tried += [do("stop", name), do("resize", name, resources={"cpu": 5})]
    for command in [*tried, do("rebalance"), do("node_down", node="a")]:
        shown = show(previews.preview, reader, [command], list(selector.state.requests))
        yield shown and {**shown, "commands": None}  # which are the reader's own words


@pytest.mark.parametrize("seed", seeds(2))
def test_nothing_of_one_tenant_reaches_another_or_the_agent_of_another_node(seed):
    rng = random.Random(seed)
    harness = Harness(configure(agent_timeout=10**6), host("idle", 0), manual_moves=True)
    harness.send(*(host(name, 5, vms=NAS) for name in "abc"), *map(beat, "abc"))
    harness.send(host("c", 5, vms=NAS, local=[f"{MARK}.qcow2"]))
    harness.send(do("tenant", MARK, **TERMS), do("tenant", "blue", **TERMS))
    own = 0
    for step, (by, command) in enumerate(story(rng, harness)):
        events = harness.send_as(by, command)
        for reader in READER, AGENT:
            seen = [shown for event in events if (shown := as_seen_by(reader, event))]
            assert by != reader or seen[0] == events[0], "its answer"
            if reader == READER:
                booked = (e for e in events if "index" in e and e["type"] != "drift")
                about_own = [e["seq"] for e in booked if e["id"].startswith("blue")]
                assert set(about_own) <= {event["seq"] for event in seen}
                own += len(about_own)
            if step % 20 == 19:
                seen += all_views(reader, harness.pool.placer.selector, rng)
            assert MARK not in str(seen)
    assert own


def test_an_agent_hears_that_what_it_last_ran_has_been_placed_elsewhere():
    harness = Harness(host("idle", vms=NAS), guest("db", "db"), host("b", 64, vms=NAS))
    events = harness.send(do("stop", "db"), do("stopped", "db"), do("start", "db"))
    seen = [shown for event in events if (shown := as_seen_by(AGENT, event))]
    assert [(each["type"], each["node"]) for each in seen] == [
        ("released", "idle"),
        ("placed", "b"),
    ]
