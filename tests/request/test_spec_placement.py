"""A spec allows the nodes that it would allow in YARN, apart from the documented differences."""

import pytest

from tests.support.harness import Harness, adopt, configure, node

NODES = range(4)


def cluster(running=""):
    """Nodes 0 and 1 share a rack, as do 2 and 3. Work is written NODE:TENANT:TAG+TAG."""
    nodes = [node(f"n{n}", {"rack": f"r{n // 2}", "number": str(n)}, cpu=16) for n in NODES]
    harness = Harness(configure(make_room=False), *nodes)
    for number, work in enumerate(running.split()):
        host, tenant, tags = work.split(":")
        harness.send(adopt(f"old{number}", f"n{host}", tenant=tenant, tags=tags.split("+")))
    return harness


def placed(harness, spec, tenant="x", name="app"):
    command = {"type": "place_spec", "id": name, "spec": spec, "resources": {"cpu": 1}}
    events = harness.send(command | {"tenant": tenant})
    assert {event["type"] for event in events} <= {"placed", "pending"}, events
    return [(event["id"], event["node"]) for event in events if event["type"] == "placed"]


SHARED = "0:x:a 0:y:a 1:z:a 1:z:a 1:z:a 2:x:a 2:x:a"
CROWDING = "AND(NOTIN,NODE,a:CARDINALITY,NODE,b,0,3)"


@pytest.mark.parametrize(
    ("running", "tenant", "expression", "allowed"),
    [
        ("", "x", "IN,NODE,a", ""),
        ("", "x", "IN,RACK,a", ""),
        ("0:x:a", "x", "IN,NODE,a", "0"),
        ("0:x:a", "x", "IN,RACK,a", "01"),
        ("0:x:a", "x", "NOTIN,NODE,a", "123"),
        ("0:x:a", "x", "NOTIN,RACK,a", "23"),
        ("0:x:a 1:x:b", "x", "NOTIN,NODE,a,b", "23"),
        ("0:x:a 1:x:b 2:x:a+b", "x", "IN,NODE,a,b", "2"),
        ("0:x:a 1:x:b 2:x:a 2:x:b", "x", "IN,NODE,a,b", "2"),
        ("0:x:a 0:x:b 1:x:a 1:x:a", "x", "CARDINALITY,NODE,a,b,0,1", "023"),
        ("0:x:a 2:x:b", "x", "OR(IN,NODE,a:IN,NODE,b)", "02"),
        ("0:x:a 2:x:b 3:x:b", "x", "OR(IN,NODE,a:IN,NODE,b)", "023"),
        ("0:x:a 2:x:b+c 3:x:b", "x", "OR(IN,NODE,a:AND(IN,NODE,b:IN,NODE,c))", "02"),
        ("0:x:a 2:x:a", "x", CROWDING, "13"),
        ("0:x:a 2:x:a" + " 1:x:b" * 3, "x", CROWDING, "13"),
        ("0:x:a 2:x:a" + " 1:x:b" * 4, "x", CROWDING, "3"),
        (SHARED, "x", "NOTIN,NODE,all/a", "3"),
        (SHARED, "y", "CARDINALITY,NODE,all/a,0,2", "023"),
        (SHARED, "z", "CARDINALITY,NODE,all/a,3,2147483647", "1"),
        (SHARED, "x", "NOTIN,NODE,not-self/a", "23"),
        (SHARED, "x", "IN,NODE,not-self/a", "01"),
        ("0:x:a 2:x:a", "y", "NOTIN,NODE,app-id/x/a", "13"),
        ("0:x:a 2:x:a 0:z:a", "z", "NOTIN,NODE,self/a", "123"),
        ("0:x:new 1:x:new 1:x:new", "x", "CARDINALITY,NODE,new,1,1", "0"),
        ("", "x", "rack=r1", "23"),
        ("", "x", "number=0,3", "03"),
        ("", "x", "absent=1", ""),
        ("", "x", "absent!=1", "0123"),
    ],
)
def test_the_nodes_that_an_expression_allows(running, tenant, expression, allowed):
    pinned = {n: f"new(1),AND(number={n}:{expression})" for n in NODES}
    assert "".join(str(n) for n in NODES if placed(cluster(running), pinned[n], tenant)) == allowed


@pytest.mark.parametrize(("test", "each"), [("CARDINALITY,NODE,a,0,3", 4), ("NOTIN,NODE,a", 1)])
def test_the_newcomer_is_not_counted(test, each):
    hosts = [host for _, host in placed(cluster(), f"a(20),{test}")]
    assert [hosts.count(f"n{n}") for n in NODES] == [each] * 4


def test_each_item_is_a_request():
    started = placed(cluster(), "a(1):b(2):a(1)")
    assert [name for name, _ in started] == ["app.a", "app.b", "app.b", "app.a.2"]
    assert placed(cluster(), "number!=0,1,2") == [("app", "n3")]


def test_a_rule_binds_those_who_come_later():
    harness = cluster()
    assert placed(harness, "a(1),AND(number=0:NOTIN,NODE,b)")
    assert not placed(harness, "b(1),number=0", name="later")


@pytest.mark.parametrize("spec", ["a(3),IN,NODE,a", "a(1),IN,NODE,b:b(2),IN,NODE,a"])
def test_a_group_may_start_with_affinity_to_itself(spec):
    hosts = [host for _, host in placed(cluster(), spec)]
    assert hosts == hosts[:1] * 3 != []
