"""A decision takes work in proportion to its members, and the caches behind that are exact."""

import cProfile
from collections import Counter
from random import Random

import pytest

from moorage.model import checker, indexes
from moorage.search.selector import NodeSelector
from tests.support.harness import Harness, adopt, configure, node, place, release, rule
from tests.support.seeds import seeds
from tests.support.state import StoredHarness

SSD = {"kind": "label", "key": "ssd", "in": ["yes"]}
NO_SSD = {"kind": "label", "key": "ssd", "not_in": ["yes"]}


def either(*parts):
    return {"kind": "any", "of": list(parts)}


def both(*parts):
    return {"kind": "all", "of": list(parts)}


def own(kind, scope="node", **fields):
    return rule(kind, "g", scope, **fields)


def pool(size, cpu=16):
    labels = [{"zone": f"z{n % 2}", "rack": f"r{n // 4}", "ssd": "yes"} for n in range(size)]
    nodes = [node(f"n{n}", labels[n], cpu=cpu) for n in range(size)]
    return Harness(configure(make_room=False), *nodes)


def calls(harness, command):
    """How many functions a command calls, in placement and validation, and its events by type."""
    with cProfile.Profile() as profile:
        events = harness.send(command)
    return sum(entry.callcount for entry in profile.getstats()), Counter(e["type"] for e in events)


def assert_linear(play):
    play(16)  # loads the kernels
    for small, large in zip(play(64), play(256), strict=True):
        assert large < 5 * small


def gang(count, rules, **fields):
    return place("g", count=count, tags=["g"], rules=rules, **fields)


RULES = {
    "affinity to itself or another": lambda size: either(
        own("affinity", "zone"), rule("affinity", "other", "zone")
    ),
    "apart or on a label": lambda size: either(own("anti_affinity", "zone"), SSD),
    "apart by zone or by node": lambda size: either(
        own("anti_affinity", "zone"), own("cardinality", max=4)
    ),
    "nested bounds": lambda size: either(
        NO_SSD, both(own("affinity", "zone"), own("cardinality", "zone", max=size))
    ),
    "threes on a node": lambda size: own("cardinality", min=3),
    "halves in a zone": lambda size: own("cardinality", "zone", min=size // 2),
    "spread": lambda size: own("spread", "rack"),
    "softly apart": lambda size: own("anti_affinity", "rack", soft=True),
}


@pytest.mark.parametrize("name", RULES)
def test_a_gang_starts_loses_a_node_and_ends_in_linear_work(name):
    def play(size):
        harness = pool(size)
        placing, events = calls(harness, gang(size, [RULES[name](size)]))
        assert events == {"placed": size}
        home = harness.state.requests["g"].members[0].node.id
        losing, _ = calls(harness, {"type": "node_down", "node": home})
        return placing, placing + losing, calls(harness, release("g"))[0]

    assert_linear(play)


@pytest.mark.parametrize("min_count", [None, 1])
def test_a_gang_asks_each_resident_that_refuses_it_once(min_count):
    def play(size):
        harness = pool(size)
        guard = [either(own("anti_affinity"), NO_SSD)]
        harness.send(*(adopt(f"guard{n}", f"n{n}", rules=guard) for n in range(size)))
        harness.send(gang(size, [], min_count=min_count))
        harness.send(node("large", cpu=0), adopt("load", "large", {"cpu": 8 * size}))
        work, events = calls(harness, node("large", cpu=9 * size))
        assert events["placed"] == size
        return [work]

    assert_linear(play)


def test_a_zone_that_residents_close_is_not_tried_node_by_node():
    def play(size):
        harness = pool(size)
        crowded = [either(own("cardinality", "zone", max=size), own("anti_affinity"))]
        harness.send(
            *(adopt(f"r{n}", f"n{n // 2 * 2}", tags=["g"], rules=crowded) for n in range(size))
        )
        harness.send(adopt("load", "n1", {"cpu": 8}), *(cordon(n) for n in range(3, size, 2)))
        work, events = calls(harness, gang(1, []))
        assert events == {"placed": 1} and harness.state.requests["g"].members[0].node.id == "n1"
        return [work]

    def cordon(number):
        return {"type": "cordon", "node": f"n{number}"}

    assert_linear(play)


@pytest.mark.parametrize("seed", seeds(2))
def test_scattered_indexes_behave_as_a_set_and_change_by_short_copies(seed):
    random, runs, plain = Random(seed), (0, 1000), set(range(1000))
    order = [*range(0, 2000, 2), *random.choices(range(2000), k=2000)]
    for step, index in enumerate([*order, *reversed(order)]):
        runs, plain = indexes.toggled(runs, index), plain ^ {index}
        assert (indexes.size(runs), indexes.holds(runs, index)) == (len(plain), index in plain)
        assert not isinstance(runs, tuple) or len(runs) <= indexes.LONGEST_TUPLE + 2
        if step % 100 == 0:
            edges = tuple(n for n in range(2001) if (n in plain) != (n - 1 in plain))
            assert runs == edges and runs[0] == min(plain)
    assert runs == (0, 1000)


def test_scattered_waiting_members_are_stored_whole():
    harness = StoredHarness(configure(policy="spread"), node("a", cpu=200), node("b", cpu=200))
    harness.send(place("g", count=400), {"type": "node_down", "node": "a"})
    lost = {*range(400)} - harness.state.requests["g"].members.keys()
    events = Harness.restarted(harness.save()).send(node("c", cpu=200))
    assert [event["index"] for event in events if event["type"] == "placed"] == sorted(lost)


def random_rule(random, depth=0):
    if depth == 0 or (depth == 1 and random.random() < 0.3):
        parts = [random_rule(random, depth + 1) for _ in range(2)]
        return both(*parts) if depth else either(*parts)
    tag, scope, low = (
        random.choice("gh"),
        random.choice(["node", "rack", "zone"]),
        random.randint(0, 3),
    )
    return random.choice(
        [
            rule("affinity", tag, scope),
            rule("anti_affinity", tag, scope),
            rule("cardinality", tag, scope, min=low, max=low + random.randint(1, 2)),
            random.choice([SSD, NO_SSD]),
        ]
    )


def random_command(random, state, rules):
    name, where = f"r{random.randrange(14)}", f"n{random.randrange(6)}"
    work = {"tags": random.sample("gh", random.randint(0, 2)), "rules": random.choice(rules)}
    labels = {
        key: random.choice(["yes", "no"]) for key in random.sample(["rack", "zone", "ssd"], 2)
    }
    moves = [*map(int, state.tables.moves)] or [1]
    commands = [
        place(name, count=random.randint(1, 4), min_count=1, wait=False, **work),
        adopt(name, where, **work),
        release(name),
        node(where, labels | {"zone": random.choice("yz")}, cpu=8),
        {"type": "move", "id": name, "to": where},
        {"type": random.choice(["move_done", "move_failed"]), "move": random.choice(moves)},
    ]
    return random.choices(commands, [3, 3, 3, 2, 4, 1])[0]


@pytest.mark.parametrize("seed", seeds(3))
def test_only_residents_that_cannot_be_affected_are_passed_over(seed, monkeypatch):
    random, harness = Random(seed), Harness(configure(make_room=False), manual_moves=True)
    rules = [[], *([random_rule(random)] for _ in range(4))]
    resident_broken_by, start, upsets = checker.resident_broken_by, NodeSelector.start, []

    def asking_everyone(spec, target, source=None):
        seats = {
            seat: None for t in spec.counted_in for near in t.watchers.values() for seat in near
        }
        with monkeypatch.context() as patch:
            patch.setattr(checker, "at_nested_bounds", lambda entered: seats)
            patch.setattr(checker, "_in_breach", lambda entered: {})
            return resident_broken_by(spec, target, source)

    def compare(selector, spec):
        for target in selector.state.nodes.values():
            source = random.choice([None, *selector.state.nodes.values()])
            assert resident_broken_by(spec, target, source) is asking_everyone(spec, target, source)
            upsets.append(asking_everyone(spec, target))
            assert upsets[-1] or selector.refusals.not_refused(spec)[target.slot]

    def start_and_compare(selector, request, *where):
        start(selector, request, *where)
        compare(selector, request.spec)

    monkeypatch.setattr(NodeSelector, "start", start_and_compare)
    selector = harness.pool.placer.selector
    for _ in range(200):
        harness.send(random_command(random, harness.state, rules))
        for spec in selector.state.specs.values():
            compare(selector, spec)
    assert any(upsets)
