"""The search against the checker, and its caches against a search that has none."""

import orjson
import pytest

from moorage.model import checker
from moorage.model.rules import Bound
from moorage.request.canonical import canonical_body
from moorage.search import finder as finder_module
from tests.support.books import StoredHarness
from tests.support.harness import Harness, configure, place
from tests.support.workloads import Workload


def allowed(spec, node):
    """By the checker, which leaves lower bounds until the member is in."""
    if not node.open or checker.lack_of_room(spec.amounts, node) or checker.objection(spec, node):
        return False
    floors = [rule for rule in spec.rules if isinstance(rule, Bound) and not rule.founding]
    return all(r.tally.at.get(node.domains[r.tally.scope], 0) + r.own >= r.low for r in floors)


def probes(workload, count):
    return [canonical_body(place("probe", **workload.work())) for _ in range(count)]


def compare(placer, text):
    spec, finder = placer.books.spec(text), placer.desk.finder
    copies, verdicts, _ = finder.survey(spec)
    founders, good = checker.founders(spec), []
    for node in placer.books.nodes.values():
        joins = all(node.domains.get(scope) == f.node.domains[scope] for f, scope in founders)
        passes = copies[node.slot] > 0 and verdicts[node.slot] >= 0 and joins
        assert passes == allowed(spec, node), (text, node.fields)
        good += [node] * bool(passes)
    assert finder.find(spec) in (good or [None]), orjson.loads(text)


@pytest.mark.parametrize("seed", range(12))
def test_search_and_checker_agree_on_every_node(seed):
    harness, workload = Harness(), Workload(seed, nodes=8)
    placer = harness.pool.placer
    for command in workload.commands(150):
        harness.send(command)
        for text in [*placer.books.specs, *probes(workload, 2)]:
            compare(placer, text)


@pytest.mark.parametrize(("seed", "shapes"), [(0, 4096), (1, 4096), (2, 24), (3, 2)])
def test_cached_choices_equal_fresh_ones_on_a_large_pool(seed, shapes, monkeypatch):
    monkeypatch.setattr(finder_module, "CACHE_SHAPES", shapes)
    harness, workload = StoredHarness(configure(make_room=False)), Workload(seed, 700, 400)
    placer, texts = harness.pool.placer, probes(workload, 10)
    harness.send(*workload.commands(300))
    for _ in range(20):
        # Some gaps fit in the log of changed nodes, and some do not.
        harness.send(*[workload.command() for _ in range(workload.random.choice([1, 5, 90]))])
        fresh = Harness.restarted(harness.save()).pool.placer
        for text in texts:
            found = [p.desk.finder.find(p.books.spec(text)) for p in (placer, fresh)]
            cached, uncached = (node and node.id for node in found)
            assert cached == uncached, text
            compare(placer, text)
