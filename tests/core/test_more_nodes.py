import pytest

from moorage.model import indexes
from moorage.model.changes import SetNode
from moorage.scheduling.more_nodes import more_nodes
from tests.support.harness import Harness, adopt, configure, node, place, release, rule
from tests.support.seeds import seeds
from tests.support.state import picture
from tests.support.workloads import Workload


def advice(*commands):
    placer = Harness(configure(make_room=False), *commands).pool.placer
    request = placer.state.requests["x"]
    return more_nodes(placer.selector, request, request.need())


def full(name, cpu, **labels):
    return node(name, labels, cpu=cpu), adopt(f"on-{name}", name, {"cpu": cpu})


def apart(scope):
    return {"tags": ["x"], "rules": [rule("anti_affinity", "x", scope)]}


def test_it_names_the_smallest_shape_that_would_do():
    pool = *full("small", 2), *full("large", 64), *full("medium", 8)
    assert advice(*pool, place("x", {"cpu": 8})) == (1, "medium")


def test_no_number_of_small_nodes_helps():
    assert advice(node("a", cpu=4), place("x", {"cpu": 4.001})) is None
    assert advice(node("a", memory=2**40), place("x", {"memory": 2**40 + 1})) is None
    assert advice(node("a", cpu=4), place("x", {"gpu": 1})) is None
    assert advice(place("x")) is None


def test_a_gang_counts_on_the_room_that_is_left():
    pool = node("small", cpu=4), *full("large", 8)
    assert advice(*pool, place("x", {"cpu": 2}, count=10)) == (2, "large")
    assert advice(*pool, place("x", {"cpu": 2}, count=100_000)) == (25_000, "large")


def test_members_that_keep_apart_need_a_node_each():
    pool = node("a", cpu=8), node("b", cpu=8)
    assert advice(*pool, place("x", count=5000, **apart("node"))) == (4998, "a")


def test_more_nodes_in_the_same_zones_do_not_add_a_zone():
    pool = node("a", {"zone": "east"}, cpu=8), *full("b", 8, zone="west")
    assert advice(*pool, place("x", count=2, **apart("zone"))) == (1, "b")
    assert advice(*pool, place("x", count=3, **apart("zone"))) is None


def test_a_copy_has_the_labels_of_its_model_but_not_its_name():
    pool = *full("a", 2, disk="hdd"), *full("b", 8, disk="ssd")
    on_ssd, on_a = (
        {"kind": "label", "key": k, "in": [v]} for k, v in [("disk", "ssd"), ("node", "a")]
    )
    assert advice(*pool, place("x", rules=[on_ssd])) == (1, "b")
    assert advice(*pool, place("x", rules=[on_a])) is None


def test_a_group_that_keeps_together_is_sent_to_the_rack_with_most_room():
    racks = [command for n in range(20) for command in full(f"n{n}", 4, rack=f"r{n}")]
    together = place("x", count=7, tags=["x"], rules=[rule("affinity", "x", "rack")])
    assert advice(*racks, release("on-n13"), together) == (1, "n13")


def starts_with(commands, request, model, count):
    """Whether it starts in the real pool, once that many copies of a node are all there."""
    harness = Harness(*commands)
    state, selector = harness.pool.placer.state, harness.pool.placer.selector
    for number in range(count):
        fields = model.fields | {"slot": state.spare_slot(), "cordoned": False}
        state.apply(SetNode(f"copy{number}", fields))
    selector.columns.sync()
    request = state.requests[request.id]
    return (
        harness.pool.placer.manager.scheduler.try_start(request, indexes.size(request.waiting)) > 0
    )


@pytest.mark.parametrize("seed", seeds(15))
def test_the_advice_is_true_and_no_fewer_nodes_would_do(seed):
    commands = [configure(make_room=False), *Workload(seed, nodes=4).commands(25)]
    placer = Harness(*commands).pool.placer
    state = placer.state
    before = picture(state)
    for request in [request for request in state.requests.values() if request.waiting]:
        advised = more_nodes(placer.selector, request, request.need())
        assert picture(state) == before
        if advised:
            assert starts_with(commands, request, state.nodes[advised[1]], advised[0])
        if too_few := advised[0] - 1 if advised else request.need():
            for model in state.nodes.values():
                assert not starts_with(commands, request, model, too_few)
