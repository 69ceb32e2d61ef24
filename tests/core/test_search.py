"""The search against the checker, and its caches against a search that has none."""

from random import Random

import orjson
import pytest

from moorage.model import checker
from moorage.model.constraints import Bound
from moorage.model.room import lack_of_room
from moorage.request.canonical import canonical_body
from moorage.search import policy
from moorage.search import shapes as shapes_module
from moorage.search.kernels.layout import PENALTY
from tests.support.harness import Harness, configure, place, rule
from tests.support.harness import node as new_node
from tests.support.seeds import seeds
from tests.support.state import StoredHarness
from tests.support.workloads import SharingWorkload, Workload


def allowed(spec, node):
    """By the checker, which leaves minimums until the member is in."""
    if not node.open or lack_of_room(spec.amounts, node) or checker.objection(spec, node):
        return False
    minimums = [
        rule for rule in spec.rules if isinstance(rule, Bound) and not rule.is_self_affinity
    ]
    return all(
        r.tag_count.at.get(node.domains[r.tag_count.scope], 0) + r.own >= r.low for r in minimums
    )


def probes(workload, count):
    return [canonical_body(place("probe", **workload.work())) for _ in range(count)]


def compare(placer, text):
    spec, selector = placer.state.spec(text), placer.selector
    copies, verdicts, _ = selector.survey(spec)
    lone_carriers, good = checker.lone_carriers(spec), []
    for node in placer.state.nodes.values():
        joins = all(node.domains.get(scope) == f.node.domains[scope] for f, scope in lone_carriers)
        passes = copies[node.slot] > 0 and verdicts[node.slot] >= 0 and joins
        assert passes == allowed(spec, node), (text, node.fields)
        good += [node] * bool(passes)
    assert selector.find(spec) in (good or [None]), orjson.loads(text)


@pytest.mark.parametrize("seed", seeds(4))
def test_search_and_checker_agree_on_every_node(seed):
    harness, workload = Harness(), Workload(seed, nodes=8)
    placer = harness.pool.placer
    for command in workload.commands(150):
        harness.send(command)
        for text in [*placer.state.specs, *probes(workload, 2)]:
            compare(placer, text)


@pytest.mark.parametrize(("seed", "shapes"), [(0, 4096), (1, 4096), (2, 24), (3, 2)])
def test_cached_choices_equal_fresh_ones_on_a_large_pool(seed, shapes, monkeypatch):
    monkeypatch.setattr(shapes_module, "CACHE_SHAPES", shapes)
    monkeypatch.setattr(shapes_module, "FEW_SHAPES", 1 + seed)
    harness, workload = StoredHarness(configure(make_room=False)), Workload(seed, 700, 400)
    placer, texts = harness.pool.placer, probes(workload, 10)
    harness.send(*workload.commands(300))
    for _ in seeds(12):
        # Some gaps fit in the log of changed nodes, and some do not.
        harness.send(*[workload.command() for _ in range(workload.random.choice([1, 5, 90]))])
        fresh = Harness.restarted(harness.save()).pool.placer
        for text in texts:
            found = [p.selector.find(p.state.spec(text)) for p in (placer, fresh)]
            cached, uncached = (node and node.id for node in found)
            assert cached == uncached, text
            compare(placer, text)


class RackedWorkload(SharingWorkload):
    """Many small racks, which label rules may name, and more soft rules."""

    def __init__(self, seed):
        Workload.__init__(self, seed, 300, 200)

    command = Workload.command

    def node(self, node_id):
        made = super().node(node_id)
        if "rack" in made["labels"]:
            made["labels"]["rack"] = f"r{self.random.randrange(90)}"
        return made

    def rule(self):
        return super().rule() | ({"soft": True} if self.chance(0.3) else {})


@pytest.mark.parametrize("seed", seeds(2))
def test_no_short_cut_misses_the_best_node(seed):
    harness, workload = Harness(configure(make_room=False)), RackedWorkload(seed)
    state, selector = harness.pool.placer.state, harness.pool.placer.selector
    harness.send(*workload.commands(0))
    for _ in range(15):
        harness.send(*[workload.command() for _ in range(16)])
        for spec in map(state.spec, probes(workload, 20)):
            found = selector.find(spec)
            copies, verdicts, query = selector.survey(spec)
            ranks = {
                node: (verdicts[node.slot], query.shape.keys[node.slot] % PENALTY)
                for node in state.nodes.values()
                if copies[node.slot]
                and verdicts[node.slot] >= 0
                and not checker.objection(spec, node)
            }
            assert found is min(ranks, key=ranks.get, default=None), spec.text


def test_a_sample_widens_until_it_has_the_only_nodes_that_are_wished_for(monkeypatch):
    monkeypatch.setattr(policy, "SAMPLED_ABOVE", 0)
    random, last = Random(1), {"kind": "label", "key": "end", "in": ["yes"], "soft": True}
    harness = StoredHarness(*(new_node(f"n{n}", cpu=8) for n in range(9000)))
    harness.send(new_node("last", {"end": "yes"}, cpu=8, gpu=1))
    harness.send(*(place(f"w{n}", {"cpu": f"{random.randint(1, 999)}m"}) for n in range(600)))
    assert harness.state.tables.learned["sampling"]
    restarted = Harness.restarted(harness.save())
    asked = [place("gpu", {"gpu": 1}), place("wish", rules=[last]), place("a"), place("b")]
    events = harness.send(*asked)
    assert [event["node"] for event in events[:2]] == ["last", "last"]
    assert events == restarted.send(*asked)
    assert min(node.free["cpu"] for node in harness.state.nodes.values()) >= 4000


def test_a_gang_under_any_of_a_floor_passes_over_nodes_without_the_label():
    either = [rule("cardinality", "x", "zone", min=2), rule("anti_affinity", "x")]
    harness = Harness(new_node("bare", cpu=8), new_node("zoned", {"zone": "a"}, cpu=4))
    events = harness.send(place("x", count=3, tags=["x"], rules=[{"kind": "any", "of": either}]))
    assert [event["type"] for event in events] == ["placed"] * 3
