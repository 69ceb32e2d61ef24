"""Exports of a Kubernetes cluster. `benchmarks/kubernetes_export.py` tries a real one."""

import json

import pytest

from moorage.estates.commands import commands, pool_commands, work_command
from moorage.estates.reading import read_estate
from moorage.formats.reading import InputError
from tests.support.harness import Harness
from tests.support.kubernetes import (
    HOSTNAME,
    PREFERRED,
    REQUIRED,
    ZONE,
    apart,
    container,
    expression,
    listing,
    near,
    node,
    on_nodes,
    pod,
    term,
)

GIB = 1 << 30
NODES = [
    node("a", {ZONE: "east", "disk": "ssd", "cores": "8"}),
    node("b", {ZONE: "east", "disk": "hdd", "cores": "16"}),
    node("c", {ZONE: "west"}),
    node("d"),
]
DB = {"app": "db"}


@pytest.fixture
def read(tmp_path):
    def estate(*items, documents=None):
        paths = []
        for number, document in enumerate(documents or [listing(*items)]):
            paths.append(tmp_path / f"{number}.json")
            paths[-1].write_text(json.dumps(document, indent=1))
        return read_estate(paths)

    return estate


@pytest.fixture
def homes(read):
    """The nodes on which the pod `new` could start."""

    def allowed(*items, nodes=NODES):
        (pool,) = read(*nodes, *items).pools
        (new,) = [each for each in pool.work if each.origin.name == "new"]
        harness, found = Harness(), ""
        harness.send({"type": "configure", "make_room": False})
        harness.send(*(each for each in pool_commands(pool) if each["type"] != "place"))
        for each in pool.nodes:
            only = {f"only {each.name}": 1}  # a rule would narrow the domains of a spread
            harness.send({"type": "node", "id": each.name, "capacity": each.capacity | only})
            place = work_command(pool, new) | {"id": f"on {each.name}", "wait": False}
            place["resources"] |= only
            if "placed" in [event["type"] for event in harness.send(place)]:
                found += each.name
                harness.send({"type": "release", "id": place["id"]})
        return found

    return allowed


def sidecar(name, **requests):
    return container(name, **requests) | {"restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"containers": [container(cpu="250m"), container("b", cpu="0.5")]}, {"cpu": 0.75}),
        (
            {
                "containers": [container(cpu="1", memory="2Gi")],
                "initContainers": [container("i", cpu="3", memory="1Gi"), container("j", cpu="2")],
            },
            {"cpu": 3, "memory": 2 * GIB},
        ),
        ({"initContainers": [sidecar("s", cpu="2"), container("i", cpu="3")]}, {"cpu": 5}),
        ({"initContainers": [container("i", cpu="2500m"), sidecar("s", cpu="2")]}, {"cpu": 3}),
        ({"overhead": {"cpu": "250m", "memory": "1Gi"}}, {"cpu": 1.25, "memory": GIB}),
        ({"resources": {"requests": {"cpu": "2"}}, "overhead": {"cpu": "1"}}, {"cpu": 3}),
        ({"resources": {"requests": {"memory": "1e9"}}}, {"cpu": 1, "memory": 10**9}),
        (
            {"containers": [{"name": "c", "resources": {"limits": {"nvidia.com/gpu": "2"}}}]},
            {"nvidia.com/gpu": 2},
        ),
        ({"containers": [container(cpu="1500u"), container("b", cpu="400000n")]}, {"cpu": 0.002}),
        ({"containers": [container(memory="100m")]}, {"memory": 1 << 20}),
        ({"containers": [container(memory="1288490188800m")]}, {"memory": 1288490189}),
        ({"containers": [container(**{"ephemeral-storage": "1Gi"})]}, {"ephemeral-storage": GIB}),
        ({"containers": [{"name": "c"}]}, {}),
    ],
)
def test_requests_are_summed_as_the_scheduler_sums_them(read, spec, expected):
    estate = read(node("a"), pod("p", "a", **spec))
    assert estate.pools[0].work[0].resources == expected | {"pods": 1}
    assert "rejected" not in [each["type"] for each in Harness().send(*commands(estate))]


@pytest.mark.parametrize(
    ("wanted", "conditions", "cpu"),
    [("1", [], 2), ("3", [], 3), ("9", [{"type": "PodResizePending", "reason": "Infeasible"}], 2)],
)
def test_a_pod_that_is_being_resized_holds_the_larger_size(read, wanted, conditions, cpu):
    item = pod("p", "a", cpu=wanted)
    item["status"] |= {"containerStatuses": [container(cpu="2")], "conditions": conditions}
    assert read(node("a"), item).pools[0].work[0].resources["cpu"] == cpu


def test_a_node_offers_what_is_allocatable_and_may_be_closed(read):
    silent = node("c", taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}])
    silent["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    room = {"cpu": "7910m", "hugepages-2Mi": "0", "attachable-volumes-aws-ebs": "25"}
    first = node("a", {"node": "x"})
    first["status"]["allocatable"] = first["status"]["capacity"] | room
    a, b, c = read(first, node("b", unschedulable=True), silent).pools[0].nodes
    assert a.capacity == {"cpu": 7.91, "memory": 16 * GIB, "pods": 110}
    assert a.labels == {HOSTNAME: "a", "kubernetes/node": "x"}
    assert (a.closed, b.closed, c.closed, c.taints) == (None, "cordoned", "not ready", [])


def test_the_count_of_pods_is_a_limit(homes):
    nodes = [node("a", room={"pods": "1"}), node("b", room={"pods": "2"})]
    assert homes(pod("x", "a"), pod("y", "b"), pod("new"), nodes=nodes) == "b"


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"nodeSelector": {ZONE: "east", "disk": "hdd"}}, "b"),
        ({"affinity": on_nodes([expression("disk", "NotIn", "ssd")])}, "bcd"),
        ({"affinity": on_nodes([expression("disk", "Exists")])}, "ab"),
        ({"affinity": on_nodes([expression("gpu", "Exists")])}, ""),
        ({"affinity": on_nodes([expression("disk", "DoesNotExist")])}, "cd"),
        ({"affinity": on_nodes([expression("gpu", "DoesNotExist")])}, "abcd"),
        ({"affinity": on_nodes([expression("cores", "Gt", "9")])}, "b"),
        ({"affinity": on_nodes([expression("cores", "Lt", "9")], [])}, "a"),
        (
            {
                "affinity": on_nodes(
                    [expression(ZONE, "In", "east"), expression("disk", "In", "ssd")],
                    [expression(ZONE, "In", "west")],
                )
            },
            "ac",
        ),
        (
            {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [
                {"matchFields": [expression("metadata.name", "In", "c")]}
            ]}}}},
            "c",
        ),
        (
            {"affinity": {"nodeAffinity": {PREFERRED: [
                {"weight": 1, "preference": {"matchExpressions": [expression("disk", "Exists")]}}
            ]}}},
            "abcd",
        ),
    ],
)  # fmt: skip
def test_selectors_choose_nodes(homes, spec, expected):
    assert homes(pod("new", **spec)) == expected


@pytest.mark.parametrize(
    ("tolerations", "expected"),
    [
        ([], "c"),
        ([{"key": "gpu", "value": "yes"}], "abc"),
        ([{"key": "gpu", "value": "no"}], "c"),
        ([{"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}], "ac"),
        ([{"operator": "Exists"}], "abc"),
    ],
)
def test_taints_bar_those_that_do_not_tolerate_them(homes, tolerations, expected):
    effects = {"a": "NoSchedule", "b": "NoExecute", "c": "PreferNoSchedule"}
    nodes = [
        node(name, taints=[{"key": "gpu", "value": "yes", "effect": effect}])
        for name, effect in effects.items()
    ]
    assert homes(pod("new", tolerations=tolerations), nodes=nodes) == expected


NAMED_BANK = {"matchLabels": {"kubernetes.io/metadata.name": "bank"}}


@pytest.mark.parametrize(
    ("affinity", "expected"),
    [
        (apart(term()), "bcd"),
        (apart(term(namespaces=["bank"])), "abd"),
        (apart(term(namespaceSelector={})), "bd"),
        (apart(term(namespaceSelector=NAMED_BANK)), "abd"),
        (apart(term(namespaceSelector=NAMED_BANK, namespaces=["shop"])), "bd"),
        (apart(term(ZONE)), "cd"),
        (apart(term("no-such-label")), "abcd"),
        (apart({"topologyKey": HOSTNAME}), "abcd"),
        (apart({"topologyKey": HOSTNAME, "labelSelector": {}}), "cd"),
        (apart(term(matchLabelKeys=["release"])), "abcd"),
        (apart(term(mismatchLabelKeys=["release"])), "bcd"),
        (near(term()), "a"),
        (near(term(ZONE)), "ab"),
        (near(term(ZONE, namespaces=["bank"])), "c"),
        (near(term(ZONE), term(ZONE, {"app": "web"})), ""),
        (near(term(ZONE, {"app": "new"})), "abc"),
    ],
)
def test_rules_between_pods_heed_namespaces_and_domains(homes, affinity, expected):
    others = [
        pod("db", "a", DB | {"release": "1"}),
        pod("web", "b", {"app": "web"}),
        pod("db", "c", DB, "bank"),
    ]
    new = pod("new", None, {"app": "new", "release": "2"}, affinity=affinity)
    assert homes(*others, new) == expected


def test_a_running_pod_keeps_others_away(homes):
    assert homes(pod("shy", "a", affinity=apart(term(ZONE))), pod("new", None, DB)) == "cd"


def test_namespaces_are_chosen_by_label_only_if_they_are_exported(homes, read):
    rule = apart(term(namespaceSelector={"matchLabels": {"tier": "gold"}}))
    pods = pod("db", "c", DB, "bank"), pod("new", affinity=rule)
    bank = {"kind": "Namespace", "metadata": {"name": "bank", "labels": {"tier": "gold"}}}
    assert homes(*pods, bank) == "abd"
    assert "Rules of 1 pod (shop/new) that choose namespaces" in read(*NODES, *pods).left_out[0]


@pytest.mark.parametrize(("when", "expected"), [("DoNotSchedule", "c"), ("ScheduleAnyway", "abcd")])
def test_a_spread_counts_its_own_namespace(homes, when, expected):
    spread = [term(ZONE, maxSkew=1, whenUnsatisfiable=when)]
    others = pod("db", "a", DB), pod("db", "c", DB, "bank")
    assert homes(*others, pod("new", None, DB, topologySpreadConstraints=spread)) == expected


@pytest.mark.parametrize(
    ("port", "expected"),
    [({}, "cd"), ({"hostIP": "10.0.0.2"}, "bcd"), ({"protocol": "UDP"}, "abcd")],
)
def test_a_port_of_the_host_is_taken_once(homes, port, expected):
    def listening(name, on, **fields):
        ports = [{"containerPort": 8080, "hostPort": 80} | fields]
        return pod(name, on, containers=[container() | {"ports": ports}])

    others = listening("any", "a"), listening("one", "b", hostIP="10.0.0.1")
    assert homes(*others, listening("new", None, **port)) == expected


def test_a_volume_keeps_its_pod_in_its_zone_if_it_is_exported(homes, read):
    new = pod("new", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    about = {"name": "data", "namespace": "shop"}
    claim = {"kind": "PersistentVolumeClaim", "metadata": about, "spec": {"volumeName": "pv"}}
    west = on_nodes([expression(ZONE, "In", "west")])["nodeAffinity"][REQUIRED]
    spec = {"nodeAffinity": {"required": west}}
    volume = {"kind": "PersistentVolume", "metadata": {"name": "pv"}, "spec": spec}
    assert homes(new, claim, volume) == "c"
    assert "Where the volumes of 1 pod (shop/new)" in read(*NODES, new).left_out[0]


def test_each_kind_of_pod_is_carried_over_or_named(read):
    static, leaving, done = pod("static", "a", owner="Node"), pod("old", "a"), pod("done", "a")
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    done["status"]["phase"] = "Succeeded"
    estate = read(
        node("a", room={"cpu": "8"}),
        pod("web", "a", priority=10),
        pod("web", "a", namespace="bank", owner=None),
        pod("logs", "a", owner="DaemonSet", priority=2_000_001_000),
        static,
        leaving,
        done,
        pod("waits"),
        pod("gated", schedulingGates=[{"name": "g"}]),
        pod("lost", "gone"),
        pod("late", owner="DaemonSet"),
    )
    work = [each for each in commands(estate) if each["type"] in ("adopt", "place")]
    assert [(e["type"], e["id"], e["tenant"], e["movable"], e.get("priority")) for e in work] == [
        ("adopt", "shop/web", "shop", True, 10),
        ("adopt", "bank/web", "bank", True, None),
        ("adopt", "shop/logs", "shop", False, 10**9),
        ("adopt", "shop/static", "shop", False, None),
        ("adopt", "shop/old", "shop", False, None),
        ("place", "shop/waits", "shop", True, None),
    ]
    for name in "done", "gated", "lost", "late":
        assert f"1 pod (shop/{name})" in " ".join(estate.left_out)
    assert "No controller would recreate 1 pod (bank/web)" in " ".join(estate.assumed)


def test_the_lists_of_the_api_itself_are_read_together(read):
    def bare(kind, item):
        return {"kind": f"{kind}List", "items": [{k: v for k, v in item.items() if k != "kind"}]}

    (pool,) = read(documents=[bare("Pod", pod("p", "a")), bare("Node", node("a"))]).pools
    assert [each.node for each in pool.work] == ["a"]


def with_uid(item, uid):
    return item | {"metadata": item["metadata"] | {"uid": uid}}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (listing(pod("p", "a")), "it lists no node"),
        (listing(node("a"), pod("p", "a", cpu="two")), 'pod shop/p: "two" is not a quantity'),
        (listing(node("a"), {"kind": "Pod", "metadata": {"name": "p"}}), "lacks the field 'spec'"),
        (listing(node("a"), pod("p", "a", affinity=[1])), "pod shop/p: a field is not of the type"),
        (listing(node("a"), 7), r"items\[1\]"),
        (listing(with_uid(node("a"), "1"), with_uid(node("a"), "2")), "a is there twice"),
        (listing(node("a")) | {"metadata": {"continue": "x"}}, "only the first page"),
    ],
)
def test_a_fault_is_named_with_its_place(read, document, cause):
    with pytest.raises(InputError, match=rf"0\.json: .*{cause}"):
        read(documents=[document])
