"""A pool exists only while it holds something, and only so many may."""

import json
import sqlite3
from contextlib import closing

import pytest

from moorage.embedded import engine
from moorage.embedded.data_file import DataFile
from moorage.embedded.site import Site
from moorage.model.principals import Principal
from moorage.placement import pools
from moorage.request.intake import read_command
from tests.support.harness import node, place

MISTAKES = (
    {"type": "release", "id": "web"},
    {"type": "nonsense"},
    place("web", wait=False),
)


def parsed(command, pool, by=None):
    return read_command(json.dumps(command | {"pool": pool}).encode(), (), by=by)


@pytest.fixture(params=["run", "serve"])
def way_in(request, tmp_path, monkeypatch):
    """A function that answers a command, and the pools that are in memory."""
    monkeypatch.setattr(engine, "VACANT_POOLS_KEPT", 0)
    if request.param == "run":
        one = engine.Engine()
        yield lambda *command: json.loads(one.handle(parsed(*command))[0]), one.pools
    else:
        with closing(DataFile(tmp_path / "site.db")) as file:
            site = Site(file)
            yield lambda *command: json.loads(site.step([parsed(*command)], 0)[0][0]), site.pools


def test_a_mistake_leaves_nothing_in_memory_and_no_seq_is_used_twice(way_in):
    ask, loaded = way_in
    assert [ask(command, "tpyo")["seq"] for command in MISTAKES] == [1, 2, 3]
    assert not loaded
    assert ask(node("a", cpu=4), "tpyo")["seq"] == 4
    assert ask(place("web"), "tpyo")["type"] == "placed"


def test_past_the_limit_a_new_pool_is_refused_until_another_is_emptied(way_in, monkeypatch):
    ask, loaded = way_in
    monkeypatch.setattr(pools, "MAX_POOLS", 2)
    assert [ask(node("n"), name).get("reason") for name in "abca"] == [None, None, "refused", None]
    assert "limit of 2 pools" in ask(place("web"), "c")["detail"]
    assert loaded.keys() == {"a", "b"}
    ask({"type": "remove_node", "node": "n"}, "b")
    assert ask(node("n"), "c").items() >= {"type": "accepted", "id": "n", "seq": 3}.items()


def test_a_vacant_pool_with_many_once_keys_is_not_loaded_for_each_command(way_in):
    ask, loaded = way_in
    for number in range(300):
        ask(node("a") | {"once": str(number)}, "old")
    ask({"type": "remove_node", "node": "a"}, "old")
    assert "old" in loaded


def test_a_vacant_pool_is_not_listed_after_a_restart_and_a_read_does_not_load_it(tmp_path):
    with closing(DataFile(tmp_path / "site.db")) as file:
        Site(file).step([parsed(MISTAKES[0], "tpyo"), parsed(node("a"), "real")], 0)
        site = Site(file)
        assert (site.selector("tpyo").state.seq, site.seq("tpyo"), site.seq("never")) == (1, 1, 0)
        assert site.names() == list(site.pools) == ["real"]


@pytest.mark.parametrize(
    "by", [Principal("x", "member", "red"), Principal("x", "operator", pool="real")]
)
def test_a_name_that_a_lesser_token_makes_up_is_not_stored(tmp_path, by):
    report = {"type": "usage", "members": [{"id": "web", "cpu": 1}], "ref": "r"}
    with closing(DataFile(tmp_path / "site.db")) as file:
        site = Site(file)
        sent = [parsed(each, "made up", by) for each in (*MISTAKES, report)]
        assert [json.loads(each)["seq"] for each in site.step(sent, 0)[0]] == [0] * 4
        file.history.catch_up()
        assert not (site.pools or file.pools() or file.tables("made up"))
        sent = [parsed(MISTAKES[0], "real", by), parsed(node("a"), "real")]
        assert [json.loads(each)["seq"] for each in site.step(sent * 2, 0)[0]] == [0, 1, 2, 3]
        assert [json.loads(each)["seq"] for each in file.log.read("real", 0)[0]] == [1, 2, 3]
    with closing(sqlite3.connect(tmp_path / "site.db")) as data:
        assert "made up" not in "".join(data.iterdump())


def test_an_agents_once_key_does_not_keep_a_made_up_name(tmp_path):
    stopped = {"type": "stopped", "id": "web", "generation": 1, "once": "k"}
    with closing(DataFile(tmp_path / "site.db")) as file:
        sent = parsed(stopped, "made up", Principal("x", "agent", node="a"))
        [answer] = map(json.loads, Site(file).step([sent], 0)[0])
        assert (answer["type"], answer["seq"], file.tables("made up")) == ("accepted", 0, {})
