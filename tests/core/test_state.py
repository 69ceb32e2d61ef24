"""The state: stored and loaded, and changed and changed back."""

from collections import Counter
from random import Random

import orjson
import pytest

from moorage.model import indexes
from moorage.model.rows import load_state
from moorage.request.intake import read_command
from tests.support.harness import Harness, adopt, configure, node, place, rule
from tests.support.seeds import seeds
from tests.support.state import StoredHarness, check_published_counts, picture
from tests.support.workloads import Workload

# A restart tries again to find moves and to hold room, and may then succeed sooner.
STEADY = {"make_room": False, "patience": 10**6}


def with_once_keys(workload, count):
    for number, command in enumerate(workload.commands(count)):
        key = f"k{workload.random.randrange(40)}" if workload.chance(0.2) else None
        yield command | {"once": key, "at": number * 2000}


def outcome(events):
    """A restart tries each waiting request again, which may earn one more `retried`."""
    return [event | {"seq": 0, "ref": None} for event in events if event["type"] != "retried"]


@pytest.mark.parametrize("seed", seeds(5))
def test_stored_rows_give_the_same_state_and_the_same_later_events(seed):
    start = configure(enforce=["placement", "validator"][seed % 2], **STEADY)
    harness, workload, restarted = StoredHarness(start), Workload(seed), Harness(start)
    for command in with_once_keys(workload, 300):
        assert outcome(restarted.send(command)) == outcome(harness.send(command))
        if workload.chance(0.08):
            tables = harness.save()
            check_published_counts(harness.state, tables)
            assert picture(load_state("default", tables)) == picture(harness.state)
            restarted = Harness.restarted(tables)


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("joiner", ["carrier", "setter"])
def test_a_group_s_rule_stays_its_own_when_another_has_only_the_tag_or_the_rule(joiner, soft):
    at_most_one = rule("cardinality", "db", max=1, **({"soft": True} if soft else {}))
    harness = StoredHarness(configure(**STEADY), *(node(name, cpu=8) for name in "abc"))
    both = {"tags": ["db"], "rules": [at_most_one]}
    harness.send(adopt("db1", "a", {"cpu": 1}, **both), adopt("db2", "b", {"cpu": 2}, **both))
    fields = {"tags": ["db"]} if joiner == "carrier" else {"rules": [at_most_one]}
    harness.send(adopt("other", "c", {"cpu": 1}, **fields))
    (tag_count,) = harness.state.tag_counts.all.values()
    (residents,) = (tag_count.soft_bounds if soft else tag_count.maximums).values()
    assert "".join(sorted(tag_count.at)) == ("abc" if joiner == "carrier" else "ab")
    assert "".join(sorted(residents.at)) == ("ab" if joiner == "carrier" else "abc")
    harness.send({"type": "release", "id": "db1"})
    assert "a" not in residents.at
    assert picture(load_state("default", harness.save())) == picture(harness.state)


@pytest.mark.parametrize("seed", seeds(3))
def test_the_residents_that_set_a_maximum_equal_a_recount_as_groups_mix_and_end(seed):
    """The checker skips a maximum with no residents of its own, so every carrier must have it."""
    random, shared = Random(seed), 0
    one, two = (rule("cardinality", "db", max=most) for most in (1, 2))
    kinds = [(["db"], [one]), (["db"], [two]), (["db"], [one, two]), (["db"], []), ([], [one])]
    harness = Harness(configure(**STEADY), *(node(name, cpu=8) for name in "abc"))
    state, (tags, rules) = harness.state, kinds[0]
    for number in range(150):
        if len(state.requests) > random.randrange(4):
            harness.send({"type": "release", "id": random.choice(sorted(state.requests))})
        else:
            tags, rules = random.choice(kinds) if random.random() < 0.3 else (tags, rules)
            size = {"cpu": random.randint(1, 2)}
            harness.send(adopt(f"r{number}", random.choice("abc"), size, tags=tags, rules=rules))
        recount = Counter(
            (each.high, member.node.id)
            for request in state.requests.values()
            for member in request.members.values()
            for each in request.spec.rules
        )
        kept = {}
        for tag_count in state.tag_counts.all.values():
            for (most, _), residents in tag_count.maximums.items():
                kept |= {(most, at): n for at, n in (residents or tag_count).at.items()}
                if residents is None:
                    shared += 1
                    assert all([r.high for r in s.rules] == [most] for s in tag_count.carriers)
        assert kept == recount
    assert shared


@pytest.mark.parametrize("seed", seeds(4))
def test_a_decision_taken_back_leaves_no_trace(seed):
    start = configure(**STEADY)
    harness, undisturbed, workload = Harness(start), Harness(start), Workload(seed)
    placer = harness.pool.placer
    for command in with_once_keys(workload, 200):
        placer.state.settle()
        before = picture(placer.state)
        trial = workload.command() | {"once": f"k{workload.random.randrange(40)}"}
        placer.decide(read_command(orjson.dumps(trial), (1,)), command["at"])
        placer.take_back()
        placer.state.settle()
        assert picture(placer.state) == before
        assert harness.send(command) == undisturbed.send(command)
    assert picture(harness.state) == picture(undisturbed.state)


@pytest.mark.parametrize("seed", seeds(3))
def test_indexes_behave_as_a_set(seed):
    random, runs, plain = Random(seed), (0, 12), set(range(12))
    for _ in range(500):
        index = random.randrange(14)
        runs, plain = indexes.toggled(runs, index), plain ^ {index}
        assert {index for index in range(16) if indexes.holds(runs, index)} == plain
        assert indexes.size(runs) == len(plain)
        assert list(runs) == sorted(set(runs))


def test_a_resize_is_judged_straight_after_a_restart():
    harness = StoredHarness(node("a", cpu=2), node("b", cpu=8), adopt("x", "a", {"cpu": 1}))
    resize = {"type": "resize", "id": "x", "resources": {"cpu": 4, "slots": 1}}
    (event,) = Harness.restarted(harness.save()).send(resize)
    assert event["reason"] == "no_room"


def test_specs_that_differ_only_in_size_share_their_rules_and_outlive_each_other():
    def apart(name, cpu):
        return place(name, {"cpu": cpu}, tags=["db"], rules=[rule("anti_affinity", "db")])

    pool = Harness(node("a", cpu=8), node("b", cpu=8), apart("first", 1), apart("second", 2))
    first, second = (pool.state.requests[name].spec for name in ("first", "second"))
    assert first is not second
    assert first.rules is second.rules
    taken = pool.state.requests["second"].members[0].node.id
    pool.send({"type": "release", "id": "first"})
    pool.send({"type": "cordon", "node": "a" if taken == "b" else "b"})
    (event,) = pool.send(place("tagged", tags=["db"]))
    assert (event["type"], event["reason"]) == ("pending", "rules")
    pool.send({"type": "release", "id": "tagged"})
    pool.send({"type": "release", "id": "second"}, configure())
    assert not pool.state.tag_counts.all
