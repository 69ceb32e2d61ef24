"""Exports of a Proxmox VE cluster. The rows are made up, in the shapes that its API gives."""

import json

import pytest

from moorage.estates.commands import commands
from moorage.estates.reading import read_estate
from moorage.formats.reading import InputError
from tests.support.harness import Harness

GIB = 1 << 30


def host(name, **fields):
    row = {"type": "node", "id": f"node/{name}", "node": name, "status": "online"}
    return row | {"maxcpu": 16, "maxmem": 64 * GIB, "cpu": 0.1, "mem": 9 * GIB} | fields


def guest(vmid, node="a", kind="qemu", **fields):
    row = {"type": kind, "id": f"{kind}/{vmid}", "vmid": vmid, "node": node, "name": "mail"}
    row |= {"status": "running", "template": 0, "maxcpu": 4, "maxmem": 8 * GIB}
    return row | {"cpu": 0.25, "mem": 3 * GIB} | fields


def store(name, node, shared, **fields):
    row = {"type": "storage", "id": f"storage/{node}/{name}", "storage": name, "node": node}
    return row | {"shared": shared, "status": "available", "content": "images,rootdir"} | fields


def on_nodes(nodes, resources="vm:100", **fields):
    return {"rule": "r", "type": "node-affinity", "nodes": nodes, "resources": resources} | fields


def related(affinity, *vmids, **fields):
    row = {"rule": "r", "type": "resource-affinity", "affinity": affinity}
    return row | {"resources": ",".join(f"vm:{vmid}" for vmid in vmids)} | fields


HOSTS = [host("a"), host("b"), host("c")]


@pytest.fixture
def read(tmp_path):
    def estate(*documents, ending="json"):
        paths = [tmp_path / f"{number}.{ending}" for number in range(len(documents))]
        for path, document in zip(paths, documents, strict=True):
            path.write_text(document if isinstance(document, str) else json.dumps(document))
        return read_estate(paths)

    return estate


def loaded(estate):
    harness = Harness()
    harness.events = harness.send(*commands(estate))
    assert [each for each in harness.events if each["type"] == "rejected"] == []
    return harness


def may_move(estate, id, to):
    return loaded(estate).send({"type": "move", "id": id, "to": to})[0]["type"] == "move_started"


def restarts_on(estate, *down):
    events = loaded(estate).send({"type": "node_down", "node": list(down)})
    return {each["id"]: each["node"] for each in events if each["type"] == "placed"}


def test_guests_keep_their_sizes_states_owners_and_tags(read):
    guests = [
        guest(100, pool="shop/web", tags="prod;web", memhost=5 * GIB),
        guest(101, status="paused"),
        guest(102, status="stopped", cpu=0, mem=0),
        guest(103, status="stopped", template=1, name="base"),
    ]
    others = [{"type": "pool", "id": "/pool/shop", "pool": "shop"}, {"type": "sdn", "node": "a"}]
    estate = read([*HOSTS, *guests, *others])

    work = estate.pools[0].work
    states = [("vm:100", True), ("vm:101", True), ("vm:102", False)]
    assert [(each.id, each.running) for each in work] == states
    assert (work[0].owner, work[0].tags, work[0].origin.name) == (
        "shop/web",
        ["prod", "web"],
        "mail",
    )
    assert work[0].resources == {"cpu": 4, "memory": 8 * GIB}
    assert [each.usage for each in work] == [
        {"cpu": 1, "memory": 5 * GIB},
        {"cpu": 1, "memory": 3 * GIB},
        {},
    ]
    assert estate.left_out == ["1 template (base [103]): a template never runs."]


def test_the_overcommit_in_force_is_no_violation(read):
    estate = read([*HOSTS, *(guest(100 + n, maxcpu=8) for n in range(12))])
    assert estate.pools[0].overcommit == {"cpu": 6, "memory": 1.5}
    assert "violation" not in {each["type"] for each in loaded(estate).events}


def test_a_container_restarts_elsewhere_but_is_never_moved(read):
    estate = read([*HOSTS, guest(100, kind="lxc", maxcpu=16), guest(101, kind="lxc", maxcpu=0.5)])

    assert [each.resources["cpu"] for each in estate.pools[0].work] == [1, 0.5]
    assert not may_move(estate, "ct:100", "b")
    assert restarts_on(estate, "a").keys() == {"ct:100", "ct:101"}


def test_nodes_that_are_offline_or_in_maintenance_take_no_work(read):
    offline = {"type": "node", "id": "node/b", "node": "b", "status": "offline"}
    unknown = {"type": "qemu", "id": "qemu/101", "vmid": 101, "node": "b", "status": "unknown"}
    estate = read([host("a"), offline, host("c", hastate="maintenance"), guest(100), unknown])

    assert [each.closed for each in estate.pools[0].nodes] == [None, "offline", "in maintenance"]
    assert restarts_on(estate, "a") == {}
    assert estate.pools[0].unseen == ["vm:101"]
    assert "1 guest (vm:101)" in " ".join(estate.left_out)


def test_guests_keep_to_the_nodes_that_share_their_storage(read):
    local = [store("local-lvm", name, 0) for name in "abc"]
    backups = [store("pbs", name, 1, content="backup") for name in "abc"]
    shared = [store("ceph", "a", 1), store("ceph", "b", 1)]
    estate = read([*HOSTS, *local, *backups, *shared, guest(100), guest(101, "c")])

    assert [may_move(estate, "vm:100", to) for to in "bc"] == [True, False]
    assert not may_move(estate, "vm:101", "a")
    assert any("no shared storage" in each for each in estate.assumed)


def test_guests_are_kept_apart_whoever_owns_them(read):
    guests = [guest(100, pool="shop"), guest(101, "b", pool="bank")]
    estate = read([*HOSTS, *guests], [related("negative", 100, 101)])
    assert [may_move(estate, "vm:100", to) for to in "bc"] == [False, True]


def test_four_guests_that_keep_together_may_not_part_into_pairs(read):
    guests = [guest(100), guest(101), guest(102, "b"), guest(103, "b")]
    estate = read([*HOSTS, *guests], [related("positive", 100, 101, 102, 103)])
    harness = loaded(estate)

    assert "violation" in {each["type"] for each in harness.events}
    whole = read(
        [*HOSTS, *(each | {"node": "a"} for each in guests)],
        [related("positive", *range(100, 104))],
    )
    restarted = restarts_on(whole, "a")
    assert (len(restarted), len(set(restarted.values()))) == (4, 1)


@pytest.mark.parametrize(
    ("nodes", "strict", "failback", "moves_to", "survives_a_and_b"),
    [
        ("a,b", 1, 1, "b", False),
        ("a,b", 0, 0, "bc", True),
        ("a:2,b:1", 0, 1, "", True),
        ("a:2,b:1", 1, 0, "b", False),
        ("a:2,b:2,c", 1, 1, "b", False),
    ],
)
@pytest.mark.parametrize("version", [8, 9])
def test_node_affinity(read, version, nodes, strict, failback, moves_to, survives_a_and_b):
    resource = {"sid": "vm:100", "type": "vm"}
    group = {"group": "g", "type": "group", "nodes": nodes, "restricted": strict}
    files = {
        8: ([group | {"nofailback": 1 - failback}], [resource | {"group": "g"}]),
        9: ([on_nodes(nodes, strict=strict)], [resource | {"failback": failback}]),
    }
    estate = read([*HOSTS, guest(100, hastate="started")], *files[version])

    assert "".join(to for to in "bc" if may_move(estate, "vm:100", to)) == moves_to
    assert restarts_on(estate, "a") == {"vm:100": "b"}
    assert bool(restarts_on(estate, "a", "b")) == survives_a_and_b


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (on_nodes("a", strict=1, disable=1), "disabled"),
        (on_nodes("a", strict=1, errors={"resources": ["twice"]}), "conflict"),
        (on_nodes("a", strict=1, type="rack-affinity"), "does not know"),
        (on_nodes("a", "vm:999", strict=1), "not in the export"),
        ({"sid": "vm:100", "type": "vm", "group": "g"}, "add /cluster/ha/groups"),
        ({"group": "g", "type": "group", "nodes": "a"}, "add /cluster/ha/resources"),
    ],
)
def test_a_rule_that_is_not_carried_over_is_named(read, rule, words):
    estate = read([*HOSTS, guest(100)], [rule])
    assert may_move(estate, "vm:100", "b")
    assert [words in each for each in estate.left_out] == [True]


def test_missing_ha_files_are_named(read):
    resources = [*HOSTS, guest(100, hastate="started")]
    assert "/cluster/ha/rules" in read(resources).left_out[0]
    assert "/cluster/ha/resources" in read(resources, [on_nodes("a")]).left_out[0]
    assert read(resources, []).left_out == []


def test_the_api_s_wrapper_and_the_files_of_etc_pve_are_read_alike(read):
    resources = [*HOSTS, guest(100), guest(101, "b")]
    rules = [on_nodes("a:2,b", strict=1), related("negative", 100, 101, rule="s")]
    text = (
        "node-affinity: r\n\tresources vm:100\n\tnodes a:2,b\n\tstrict 1\n\n"
        "resource-affinity: s\n\taffinity negative\n\tresources vm:100,vm:101\n"
    )
    as_text = [resources[0] | {"maxcpu": "16"}, *resources[1:]]

    expected = read(resources, rules, [])
    assert read({"data": as_text}, {"data": rules}) == expected
    assert read(resources, text, "", ending="cfg") == expected


def test_the_cluster_s_status_names_the_pool(read):
    status = [{"type": "cluster", "id": "cluster", "name": "lab"}, {"type": "node", "name": "a"}]
    assert [each.name for each in read(HOSTS, status).pools] == ["lab"]


@pytest.mark.parametrize(
    ("documents", "words"),
    [
        ([[guest(100)]], "no Proxmox node is listed"),
        ([[on_nodes("a")]], "no Proxmox node is listed"),
        ([[host("a", maxmem=None)]], "Sys.Audit"),
        ([[host("a"), guest(100, maxmem="8G")]], r"0.json: entry 2 \(qemu/100\).*maxmem"),
        ([[host("a"), guest(100, maxcpu=-1)]], "entry 2.*maxcpu"),
        ([[host("a"), 7]], "entry 2 is not an object"),
        ([[host("a")], [host("b")]], "1.json: entry 1 is of a second cluster"),
        (["│ id       │ type │\n│ node/a   │ node │\n"], "--output-format json"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_place(read, documents, words):
    with pytest.raises(InputError, match=words):
        read(*documents)


def test_a_guest_on_local_storage_may_restart_where_it_is_replicated(read):
    rows = [*HOSTS, *(store("zfs", name, 0) for name in "abc"), *map(guest, (100, 101, 102))]
    job = {"type": "local", "jobnum": 0, "source": "a", "target": "c"}
    jobs = [job | {"id": "100-0", "guest": 100}, job | {"id": "101-0", "guest": 101, "disable": 1}]
    events = loaded(read(rows, jobs)).send({"type": "node_down", "node": "a"})
    assert [(e["id"], e["node"]) for e in events if e["type"] == "placed"] == [("vm:100", "c")]
