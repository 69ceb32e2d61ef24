"""The files that cgroup isolation writes, under a temporary root."""

import re
import shutil
from pathlib import Path

import pytest

from moorage.agent.cgroups import Cgroups, _require_way_in
from moorage.agent.ports import ISOLATIONS, Failure, Setup
from moorage.model.plugins import load_plugin


class Host:
    """Four CPUs, and the disks sda (with a partition) and sdb."""

    def __init__(self, folder):
        self.folder, self.root = folder, folder / "cgroup/moorage"
        self.put("cgroup/moorage/cgroup.controllers", "cpuset cpu io memory pids\n")
        self.put("cgroup/moorage/cpuset.cpus.effective", "0-2,3\n")
        self.put("cgroup/io.cost.qos", "8:0 enable=1 ctrl=auto\n8:16 enable=1 ctrl=auto\n")
        self.put("block/sda/dev", "8:0\n")
        self.put("block/sda/device", "")
        self.put("block/sda/sda1/dev", "8:1\n")
        self.put("block/sda/sda1/partition", "1\n")
        (folder / "block/sda1").symlink_to("sda/sda1")
        self.put("block/sdb/dev", "8:16\n")

    def put(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def cgroups(self, **options):
        options = {"cgroup_root": str(self.root)} | options
        return Cgroups(Setup("pool", "oak", self.folder / "state", options), self.folder / "block")


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def work(id="web", cpus=(), devices=(), generation=1, **resources):
    key = {"id": id, "index": 0, "generation": generation}
    return key | {"resources": resources, "cpus": list(cpus), "devices": list(devices)}


def files(confinement):
    return {file.name: file.read_text().strip() for file in Path(confinement["cgroup"]).iterdir()}


def test_none_confines_nothing(tmp_path):
    isolation = load_plugin(ISOLATIONS, "none")(Setup("pool", "oak", tmp_path, {}))
    assert isolation.confine(work(cpu=1)) == {}
    assert load_plugin(ISOLATIONS, "cgroups") is Cgroups


def test_every_dimension_has_its_file(host):
    group = host.cgroups().confine(work(cpu=1.5, memory=2**30, vdisks=4, iops=200, bandwidth=5e6))
    assert (host.root / "cgroup.subtree_control").read_text() == "+cpu +cpuset +io +memory\n"
    assert files(group) == {
        "cpu.weight": "150",
        "cpu.max": "150000 100000",
        "cpuset.cpus": "0,1,2,3",
        "memory.max": "1073741824",
        "io.weight": "default 400\n8:0 400",
        "io.max": "8:0 riops=200 wiops=200 rbps=5000000 wbps=5000000",
    }


def test_a_resize_lifts_limits_and_leaves_an_equal_share_of_disk(host):
    cgroups = host.cgroups()
    group = cgroups.confine(work(cpu=1, memory=2**30, vdisks=4, iops=200))
    assert cgroups.confine(work()) == group
    assert files(group) == {
        "cpu.weight": "1",
        "cpu.max": "max 100000",
        "cpuset.cpus": "0,1,2,3",
        "memory.max": "max",
        "io.weight": "default 100\n8:0 100",
        "io.max": "8:0 riops=max wiops=max rbps=max wbps=max",
    }


@pytest.mark.parametrize(
    ("asked", "weight", "limit"),
    [
        ({"cpu": 0.001}, "1", "1000 1000000"),
        ({"cpu": 128}, "10000", "12800000 100000"),
        ({"ecu": 6}, "200", "200000 100000"),
        ({"cpus": [1, 3]}, "1", "max 100000"),
        ({"cpus": [1, 3], "cpu": 0.5}, "50", "250000 100000"),
    ],
)
def test_cpu_stays_within_what_the_kernel_takes(host, asked, weight, limit):
    written = files(host.cgroups(core_speed="3").confine(work(**asked)))
    assert (written["cpu.weight"], written["cpu.max"]) == (weight, limit)


def test_only_the_chosen_dimensions_are_enforced(host):
    host.put("cgroup/moorage/cgroup.controllers", "cpu memory")
    group = host.cgroups(enforce="CPU, memory").confine(work(cpu=2, memory=2**30, iops=9))
    assert files(group) == {"cpu.weight": "200", "memory.max": "1073741824"}


def test_dedicated_cores_are_kept_from_others_across_a_restart(host):
    cgroups = host.cgroups()
    early = cgroups.confine(work("early", cpu=1))
    holder = cgroups.confine(work("db", cpus=[1, 3]))
    restarted = host.cgroups()
    late = restarted.confine(work("late", cpu=1))
    assert [files(group)["cpuset.cpus"] for group in (early, holder, late)] == ["0,2", "1,3", "0,2"]
    for _ in range(2):
        restarted.free({"id": "db", "index": 0, "generation": 1})
    assert not Path(holder["cgroup"]).exists()
    assert files(early)["cpuset.cpus"] == files(late)["cpuset.cpus"] == "0,1,2,3"


def test_a_reboot_frees_dedicated_cores(host):
    shutil.rmtree(host.cgroups().confine(work("db", cpus=[1]))["cgroup"])
    assert files(host.cgroups().confine(work(cpu=1)))["cpuset.cpus"] == "0,1,2,3"


@pytest.mark.parametrize(("cpus", "cause"), [([0, 1, 2, 3], "leave no CPU"), ([7], "not among")])
def test_cores_that_cannot_be_given_change_nothing(host, cpus, cause):
    cgroups = host.cgroups()
    shared = cgroups.confine(work(cpu=1))
    with pytest.raises(Failure, match=cause):
        cgroups.confine(work("db", cpus=cpus))
    assert list(host.root.glob("work-*")) == [Path(shared["cgroup"])]
    assert files(shared)["cpuset.cpus"] == "0,1,2,3"


def test_claims_are_limited_on_their_own_disks(host):
    claims = [
        {"id": "d1", "resources": {"iops": 50, "vdisks": 2}},
        {"id": "sdb", "resources": {"iops": 0.5, "vdisks": 3}},
        {"id": "g0", "resources": {"gpu": 1}},
    ]
    cgroups = host.cgroups(disks="d1=/dev/sda1", enforce="vdisks,iops")
    assert files(cgroups.confine(work(devices=claims, iops=10))) == {
        "io.weight": "default 100\n8:0 200\n8:16 300",
        "io.max": "8:0 riops=60 wiops=60\n8:16 riops=2 wiops=2",
    }
    with pytest.raises(Failure, match='no block device is known for "d9"'):
        cgroups.confine(work(devices=[{"id": "d9", "resources": {"iops": 5}}]))


def test_bfq_has_its_own_weights(host):
    host.put("cgroup/io.cost.qos", "")
    host.put("block/sda/queue/scheduler", "none mq-deadline [bfq]\n")
    group = host.cgroups(enforce="vdisks").confine(work(vdisks=2))
    assert files(group) == {"io.bfq.weight": "default 20\n8:0 20"}


def test_an_id_never_becomes_a_path(host):
    cgroups = host.cgroups()
    works = [work("../../web"), work("a/b\n"), work("é" * 300), work(), work(generation=2)]
    groups = {Path(cgroups.confine(each)["cgroup"]) for each in works}
    assert len(groups) == len(works)
    assert all(g.parent == host.root and re.fullmatch("work-[0-9a-f]+", g.name) for g in groups)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cgroup_root": ""}, "needs the option cgroup_root"),
        ({"enforce": "cpu,ram"}, "choose from cpu, cpu_limit"),
        ({"core_speed": "0"}, "a number above 0"),
        ({"disks": "/dev/sdz"}, "not a block device"),
    ],
)
def test_a_bad_option_says_why(host, options, cause):
    with pytest.raises(Failure, match=cause):
        host.cgroups(**options)


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("moorage/cgroup.controllers", "cpu cpuset io", "lacks the controllers memory"),
        ("moorage/cgroup.procs", "41\n", "has processes of its own"),
        ("moorage/cgroup.subtree_control/blocked", "", "cannot write .*subtree_control"),
        ("io.cost.qos", "8:0 enable=0", "cannot be shared by weight"),
    ],
)
def test_a_host_that_cannot_isolate_says_why(host, file, text, cause):
    host.put(f"cgroup/{file}", text)
    with pytest.raises(Failure, match=cause):
        host.cgroups()


def test_a_root_outside_cgroup_v2_is_refused_and_not_made(host):
    with pytest.raises(Failure, match="not a cgroup v2 directory"):
        host.cgroups(cgroup_root=str(host.folder / "plain"))
    assert not (host.folder / "plain").exists()


def test_an_agent_outside_the_delegated_group_is_refused(host, monkeypatch):
    top = host.root.parent
    for group in "", "delegated":
        host.put(f"cgroup/{group}/cgroup.procs", "")
    monkeypatch.setattr("os.access", lambda path, _: path.is_relative_to(top / "delegated"))
    _require_way_in(top / "delegated/work", "0::/delegated/agent\n")
    with pytest.raises(Failure, match="may not move work"):
        _require_way_in(top / "delegated/work", "0::/system.slice/agent.service\n")
