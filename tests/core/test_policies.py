import tomllib
from pathlib import Path
from random import Random

import pytest

from moorage.model.plugins import load_plugin
from moorage.search import policy
from tests.support.harness import Harness, configure, node, place, release, rule
from tests.support.seeds import seeds

EXAMPLE = Path(__file__).parents[2] / "examples/policy_plugin"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    points = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    ((group, named),) = points.items()
    lines = [f"{name} = {target}" for name, target in (named | {"broken": "math:sqrt"}).items()]
    (info := tmp_path / "outside-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: outside\nVersion: 1\n")
    (info / "entry_points.txt").write_text("\n".join([f"[{group}]", *lines]))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLE)
    yield
    load_plugin.cache_clear()


def priced():
    return [node(name, {"price": price}, cpu=8) for name, price in ("a9", "b1", "c5")]


def test_a_plugin_chooses_among_the_nodes_that_the_rules_allow(installed):
    harness = Harness(configure(policy="thrifty"), *priced())
    events = harness.send(place("x", count=3, tags=["x"], rules=[rule("anti_affinity", "x")]))
    assert [event["node"] for event in events] == ["b", "c", "a"]


def test_a_plugin_that_fails_stops_no_work(installed, caplog):
    (event,) = Harness(configure(policy="broken"), *priced()).send(place("x"))
    assert event["type"] == "placed" and "'broken' failed" in caplog.text


def test_an_unknown_policy_is_invalid():
    (event,) = Harness().send(configure(policy="pakc"))
    assert (event["reason"], '"pack"' in event["detail"]) == ("invalid", True)


@pytest.mark.parametrize(
    "warning",
    [
        [configure(expected_sizes=[{"resources": {"cpu": 8}}])],
        [place("seen", {"cpu": 8}), release("seen")],
    ],
)
def test_room_is_kept_for_a_whole_node_that_is_expected_or_has_been_seen(warning):
    harness = Harness(*(node(f"n{n}", cpu=8) for n in range(6)), *warning)
    harness.send(*(place(f"small{n}") for n in range(20)))
    assert harness.send(place("whole", {"cpu": 8}, wait=False))[0]["type"] == "placed"


@pytest.mark.parametrize("seed", seeds(20))
def test_a_small_pool_puts_off_only_lessons_that_would_price_nothing(seed):
    random = Random(seed)
    size = {"cpu": random.choice([32, 64]), "memory": f"{random.choice([64, 256])}Gi"}
    pool = Harness(*(node(f"n{n}", **size) for n in range(random.randint(1, 12))))
    columns = pool.pool.placer.selector.columns
    for n in range(16):
        cpu, gib = (random.choice([1, 2, 4] * 6 + [20]) if n else 1 for _ in "ab")
        pool.send(place(f"w{n}", {"cpu": cpu, "memory": f"{gib}Gi"}))
        assert n or not pool.state.tables.learned
        assert pool.state.tables.learned or not policy.learn(columns)["prices"]
    assert pool.state.tables.learned
