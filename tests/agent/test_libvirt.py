"""The libvirt driver on libvirt's test hypervisor, which cannot migrate: that call is replaced."""

import importlib.util
import os
from types import SimpleNamespace
from xml.etree.ElementTree import fromstring

import pytest

from moorage.agent import offers
from moorage.agent.desired import DesiredState
from moorage.agent.ports import DRIVERS, Failure, Key, Setup, Unsettled
from moorage.model.plugins import load_plugin
from moorage_schemas.facts import NodeFacts
from tests.stack import MissingProgram

pytestmark = pytest.mark.live
URI = "test:///default"
GIB = 1024**3
DISK = {"pool": "default-pool", "volume": "root.qcow2"}
SHARED = {"shared_pools": "default-pool", "migrate_uri": "qemu+unix:///session?socket=/none"}
GRANTED = {"volumes": [DISK | {"read_only": False}]}
MOVE = {"move": 1, "from": "oak", "to": "elm"}


@pytest.fixture
def libvirt():
    if not importlib.util.find_spec("libvirt"):
        raise MissingProgram("libvirt's bindings are missing: uv sync --extra libvirt")
    return importlib.import_module("libvirt")


@pytest.fixture
def host(libvirt):
    """The test hypervisor keeps its state for as long as a connection is open."""
    host = libvirt.open(URI)
    for domain in host.listAllDomains():
        if domain.isActive():
            domain.destroy()
        domain.undefineFlags(libvirt.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE)
    pool = host.storagePoolLookupByName("default-pool")
    if not pool.listVolumes():
        for name in "root.qcow2", "data", "extra":
            pool.createXML(f"<volume><name>{name}</name><capacity>1024</capacity></volume>")
    yield host
    host.close()


@pytest.fixture
def make(host, tmp_path):
    def make(pool="default", servers=None, **options):
        options = {"uri": URI, "type": "test", "stop_seconds": "0", **options}
        return load_plugin(DRIVERS, "libvirt")(
            Setup(pool, "oak", tmp_path, options, servers or {}), tmp_path
        )

    return make


def work(**changes):
    resources = {"cpu": 1.5, "memory": GIB}
    fields = {"id": "web", "index": 0, "generation": 1, "resources": resources}
    return {**fields, "meta": {"disks": [DISK]}, **changes}


def listed(driver):
    return [(*seen.key, seen.running) for seen in driver.list()]


def guest(driver):
    (seen,) = driver.list()
    return seen.guest


def only(host):
    (domain,) = host.listAllDomains()
    return domain


def start_foreign(host, disk="/default-pool/root.qcow2", more=""):
    domain = host.defineXML(
        f"""<domain type="test"><name>old</name><uuid>12345678{"0" * 24}</uuid>
        <memory unit="GiB">2</memory><vcpu current="2">4</vcpu><os><type>hvm</type></os>
        {more}<devices>
        <disk type="file"><driver name="qemu" type="raw"/>
        <source file="{disk}"/><target dev="vda"/></disk></devices></domain>"""
    )
    domain.create()
    return domain


def test_a_guest_starts_once_and_a_new_driver_finds_it(make, host):
    for _ in range(2):
        make().start(work(meta={"disks": [DISK], "networks": [{"network": "default"}]}))
    assert listed(make()) == [("web", 0, 1, True)]
    assert only(host).info()[2:4] == [GIB // 1024, 2]
    assert fromstring(only(host).XMLDesc()).find("*/interface/source").get("network") == "default"
    assert make(pool="other").list() == []


@pytest.mark.parametrize("name", ["../../x", "</name><a b='&", "nul\0 and\nline %41", "é" * 1024])
def test_an_id_is_only_data(make, host, name):
    make().start(work(id=name))
    assert listed(make()) == [(name, 0, 1, True)]
    assert only(host).name() == f"moorage-{only(host).UUIDString()}"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"meta": None}, "needs meta.disks or meta.kernel"),
        ({"meta": {"disks": [{**DISK, "path": "/x"}]}}, "meta.disks.0.path"),
        ({"meta": {"disks": [{**DISK, "volume": "../x"}]}}, 'volume "../x"'),
        ({"meta": {"kernel": {**DISK, "initrd": "/x"}}}, 'volume "/x"'),
        ({"meta": {"disks": [{**DISK, "pool": "none"}]}}, 'storage pool "none"'),
        ({"resources": {"cpu": 1}}, "needs memory"),
        ({"confinement": {"cgroup": "x"}}, "isolation none"),
    ],
)
def test_bad_work_starts_nothing(make, host, changes, message):
    with pytest.raises(Failure, match=message):
        make().start(work(**changes))
    assert host.listAllDomains() == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": URI}, 'no option "url"'),
        ({"type": "kvm"}, 'no guests of type "kvm"'),
        ({"stop_seconds": "soon"}, "whole number"),
        ({"shared_pools": "nas"}, 'no storage pool "nas"'),
        ({"migrate_uri": "qemu+unix:///system?command=x"}, "not a migration URI"),
    ],
)
def test_bad_options_are_named(make, options, message):
    with pytest.raises(Failure, match=message):
        make(**options)


def test_a_guest_that_ignores_shutdown_is_powered_off_and_kept(make, host, libvirt, monkeypatch):
    asked, slept = [], []
    clock = SimpleNamespace(monotonic=lambda: sum(slept), sleep=slept.append)
    monkeypatch.setattr("moorage.agent.virt.power.time", clock)
    monkeypatch.setattr(libvirt.virDomain, "shutdown", lambda domain: asked.append(domain.name()))
    make().start(work())
    make(stop_seconds="1").stop(work())
    assert 1 <= sum(slept) < 2
    assert len(asked) == 1 and listed(make()) == [("web", 0, 1, False)]


def test_a_start_changes_only_what_the_pool_has_changed(make, host):
    driver, network = make(), {"network": "default"}
    driver.start(work(meta={"disks": [DISK], "networks": [network]}))
    driver.stop(work())
    extra = "<disk type='file'><source file='/default-pool/extra'/><target dev='vdb'/></disk>"
    edited = only(host).XMLDesc().replace("<devices>", f"<devices>{extra}")
    before = fromstring(host.defineXML(edited).XMLDesc())
    meta = {"disks": [DISK | {"volume": "data"}], "networks": [network] * 2}
    driver.start(work(generation=2, meta=meta, resources={"cpu": 4, "memory": 2 * GIB}))
    after = fromstring(only(host).XMLDesc())
    assert [each["volume"] for each in guest(driver).facts["volumes"]] == ["data", "extra"]
    assert after.findtext("uuid") == before.findtext("uuid")
    assert after.findall("*/interface/mac")[0].attrib == before.find("*/interface/mac").attrib
    assert only(host).info()[2:4] == [2 * GIB // 1024, 4]


@pytest.mark.parametrize("terms", ['{"priority":3}', '{"priority":"x"}', "[1", "[1]"])
def test_a_guest_is_adopted_anew_with_its_terms_unless_they_are_damaged(make, host, terms):
    from moorage.agent.virt.connection import Domain

    (driver := make()).start(work(terms={"priority": 3}))
    domain, is_sound = Domain(only(host)), terms == '{"priority":3}'
    if not is_sound:
        domain.write_stamp(domain.stamp._replace(terms=terms))
    unknown = offers.Answer("found", {"type": "rejected", "reason": "unknown"}, 0)
    [sent] = offers.offer(DesiredState("default", "oak", "x"), ("web", 0), *driver.list(), unknown)
    assert (sent["type"], sent.get("priority")) == ("adopt", 3 if is_sound else None)


def test_a_clone_is_another_guest(make, host):
    make().start(work())
    domain = only(host)
    renamed = domain.XMLDesc().replace(f"<name>{domain.name()}", "<name>clone")
    host.defineXML(renamed.replace(f"<uuid>{domain.UUIDString()}", f"<uuid>{'1' * 32}"))
    assert sorted(listed(make())) == [("clone-11111111", 0, 1, False), ("web", 0, 1, True)]


def test_a_volume_that_an_unbooked_guest_writes_is_not_opened(make, host):
    start_foreign(host)
    with pytest.raises(Failure, match="qcow2 is in use by the guest old"):
        make().start(work())
    assert only(host).name() == "old"


def test_a_guest_that_has_run_elsewhere_starts_from_the_later_definition(make, host):
    driver = make(**SHARED)
    driver.start(work())
    later = guest(driver).definition.replace('generation="1"', 'generation="2"')
    only(host).managedSave()
    assert guest(driver).facts["starts_only_here"] == "memory saved on its host"
    driver.start(
        work(generation=3, granted=GRANTED, definition=later.replace("web/0", "edited there"))
    )
    assert only(host).state()[1] == 1, "it boots, and does not resume"
    assert "edited there" in only(host).XMLDesc()


def test_a_discarded_definition_is_kept_as_a_file(make, host, tmp_path):
    start_foreign(host).destroy()
    driver, old = make(), work(id="old-12345678", meta=None, was_adopted=True)
    driver.discard(old)
    assert not host.listAllDomains()
    (file,) = tmp_path.glob("definitions/*")
    assert "<name>old</name>" in file.read_text()
    with pytest.raises(Failure, match=file.name):
        driver.start(old)


@pytest.mark.parametrize("volumes", [[], [DISK | {"read_only": True}]])
def test_a_definition_gets_only_the_volumes_that_the_pool_grants(make, host, volumes):
    domain, driver = start_foreign(host), make()
    definition = guest(driver).definition
    domain.destroy()
    domain.undefine()
    with pytest.raises(Failure, match="has not granted"):
        driver.start(work(meta=None, definition=definition, granted={"volumes": volumes}))


def test_saved_memory_does_not_resume_on_other_disks(make, host):
    make().start(work())
    only(host).managedSave()
    with pytest.raises(Failure, match="saved before its meta"):
        make().start(work(generation=2, meta={"disks": [DISK | {"volume": "data"}]}))


def test_an_id_gives_no_right_to_a_guest(make, host):
    (domain := start_foreign(host)).destroy()
    driver = make()
    with pytest.raises(Failure, match="needs meta"):
        driver.start(work(id="old-12345678", meta=None))
    assert not domain.isActive()
    driver.start(work(tenant="red"))
    driver.stop(work())
    with pytest.raises(Failure, match="keeps another guest under that id"):
        driver.start(work(tenant="blue", generation=2))


def test_a_definition_cannot_replace_another_guest(make, host):
    domain, driver = start_foreign(host), make()
    definition = guest(driver).definition
    domain.destroy()
    with pytest.raises(Failure, match="another guest with its name or UUID"):
        driver.start(work(definition=definition, granted=GRANTED))
    assert listed(driver) == [("old-12345678", 0, 1, False)]


@pytest.mark.parametrize(("script", "setting", "starts"), [
    ("start", "#ON_BOOT=ignore", True), ("start", "ON_BOOT=ignore", False),
    ("ignore", "", False), ("ignore", 'ON_BOOT="start"', True),
])  # fmt: skip
def test_a_guest_that_its_host_would_boot_restarts_nowhere_else(
    make, host, tmp_path, script, setting, starts
):
    for name, content in {
        "etc/systemd/system/multi-user.target.wants/libvirt-guests.service": "",
        "usr/libexec/libvirt-guests.sh": f'ON_BOOT="{script}"',
        "etc/sysconfig/libvirt-guests": setting,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    make().start(work())
    assert ("ON_BOOT=ignore" in guest(make()).facts.get("starts_only_here", "")) == starts


def test_guests_that_a_host_stops_as_it_shuts_down_are_not_reported(
    make, host, tmp_path, monkeypatch
):
    (tmp_path / "run/systemd/system").mkdir(parents=True)
    (program := tmp_path / "systemctl").write_text("#!/bin/sh\necho stopping")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    (driver := make()).start(work())
    driver.list()
    only(host).shutdown()
    with pytest.raises(Failure, match="shutting down"):
        driver.list()
    program.write_text("#!/bin/sh\necho running")
    assert guest(driver).cause == "shutdown"


def test_resize_stays_within_the_maxima(make, host):
    make().start(work(meta={"disks": [DISK], "max_vcpus": 4, "max_memory_mib": 2048}))
    make().resize(work(resources={"cpu": 4, "memory": 2 * GIB}))
    with pytest.raises(Failure, match="only to 4 virtual CPUs and 2048 MiB"):
        make().resize(work(resources={"cpu": 1, "memory": 3 * GIB}))
    assert only(host).info()[2:4] == [2 * GIB // 1024, 4]


def test_dedicated_cores_are_pinned(make, host):
    make().start(work(cpus=[2, 10]))
    pins = fromstring(only(host).XMLDesc()).find("cputune")
    assert [pin.get("cpuset") for pin in pins] == ["2", "10", "2,10"]
    assert "cputune" not in guest(make()).definition


@pytest.mark.parametrize(
    ("balloon", "has_huge_pages", "kib"),
    [
        ({"current": 900, "rss": 300}, False, 300),
        ({"current": 900, "rss": 950}, False, 900),
        ({"current": 900, "rss": 300, "available": 880, "usable": 380}, False, 500),
        ({"current": 900, "rss": 30}, True, 900),
        ({"current": 900}, False, None),
    ],
)
def test_what_statistics_mean(libvirt, balloon, has_huge_pages, kib):
    figures = {
        "cpu.time": 3 * 10**9,
        "vcpu.maximum": 4,
        "vcpu.0.delay": 10**9,
        "vcpu.2.delay": 10**9,
    }
    figures |= {f"balloon.{name}": amount for name, amount in balloon.items()}
    reading = importlib.import_module("moorage.agent.virt.statistics").reading
    assert reading(figures, 0, has_huge_pages)[1:4] == (3, 2, kib and kib * 1024)


def test_labels(make):
    assert make().labels() == {"libvirt.cpu": "i686", "libvirt.pool.default-pool": "local"}
    assert make(**SHARED).labels() == {
        "libvirt.cpu": "i686",
        "libvirt.pool.default-pool": "shared at /default-pool",
        "libvirt.uri": SHARED["migrate_uri"],
        "libvirt.receives": "yes",
    }


def test_facts(make, tmp_path):
    (tmp_path / "sys/class/net/br0/bridge").mkdir(parents=True)
    local, shared = (NodeFacts(**make(**options).facts()) for options in ({}, SHARED))
    assert local.storage["default-pool"].volumes == ["data", "extra", "root.qcow2"]
    assert shared.storage["default-pool"].shared == "shared at /default-pool"
    assert local.networks == ["br0", "default"]
    assert set(shared.features) - set(local.features) == {"a migrate_uri"}


def test_a_guest_with_its_hosts_cpu_moves_only_to_the_very_same(make, host):
    start_foreign(host, more="<cpu mode='host-passthrough'/>")
    facts = guest(make()).facts
    (same,) = {*facts["needs_to_move"]} - {*facts["needs"], "a migrate_uri"}
    assert same.startswith("the very same CPU") and same in make().facts()["features"]


@pytest.mark.parametrize(("disk", "shared"), [("/x/y", "default-pool"), ("/default-pool/y", "")])
def test_a_local_disk_ties_a_guest_down(make, host, disk, shared):
    start_foreign(host, disk).setAutostart(1)
    driver = make(**SHARED | {"shared_pools": shared})
    driver.claim(Key("old-12345678", 0, 1), work(id="old-12345678"))
    assert guest(driver).is_tied and only(host).autostart()
    with pytest.raises(Failure, match=f"local disk /?{disk[1:]}"):
        driver.move(work(id="old-12345678"), MOVE, driver.labels())
    for change, has_autostart in (only(host).destroy, False), (only(host).create, True):
        change()
        assert guest(driver).needs_claim
        driver.claim(Key("old-12345678", 0, 1), work(id="old-12345678"))
        assert only(host).autostart() == has_autostart and not guest(driver).needs_claim


def test_the_guest_that_runs_moorage_keeps_its_autostart(make, host, libvirt, monkeypatch):
    def claimed(server):
        driver = make(servers={server: [server]}, **SHARED)
        assert guest(driver).needs_claim
        driver.claim(Key("old-12345678", 0, 1), work(id="old-12345678"))
        assert not guest(driver).needs_claim
        return bool(only(host).autostart()), "starts_only_here" in guest(driver).facts

    cards = {"vnet0": {"addrs": [{"addr": "192.0.2.7"}]}}
    monkeypatch.setattr(libvirt.virDomain, "interfaceAddresses", lambda *_: cards)
    start_foreign(host).setAutostart(1)
    assert claimed("192.0.2.8") == (False, False)
    assert claimed("192.0.2.7") == (True, True)
    with pytest.raises(Failure, match="p2p migration is not supported"):
        (driver := make(**SHARED)).move(work(id="old-12345678"), MOVE, driver.labels())
    assert 'autostart="yes"' in only(host).XMLDesc()  # for its destination
    cards.clear()  # as while it boots
    assert not guest(make(servers={"192.0.2.7": []}, **SHARED)).needs_claim
    assert claimed("192.0.2.8") == (False, False)


def test_a_released_adoption_keeps_its_definition_and_does_not_boot_with_its_host(make, host):
    domain, driver, booked = start_foreign(host), make(**SHARED), work(id="db", generation=7)
    domain.setAutostart(1)
    driver.claim(Key("old-12345678", 0, 1), booked)
    assert listed(driver) == [("db", 0, 7, True)] and not guest(driver).needs_claim
    assert not domain.autostart()
    driver.stop(booked)
    driver.remove(booked)
    assert listed(driver) == [("old-12345678", 0, 1, False)] and not domain.autostart()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"libvirt.uri": "qemu+ext:///system"}, "not a migration URI"),
        ({}, "p2p migration is not supported"),
    ],
)
def test_a_move_fails_if_the_guest_still_runs_here(make, host, labels, message):
    driver = make(**SHARED)
    driver.start(work())
    with pytest.raises(Failure, match=message) as caught:
        driver.move(work(), MOVE, driver.labels() | labels)
    assert caught.type is Failure
    assert only(host).isActive()


def test_a_move_that_breaks_off_is_unsettled(make, libvirt, monkeypatch):
    def migrate(domain, *_):
        domain.destroy()
        raise libvirt.libvirtError("connection lost")

    monkeypatch.setattr(libvirt.virDomain, "migrateToURI3", migrate)
    driver = make(**SHARED)
    driver.start(work())
    with pytest.raises(Unsettled, match="connection lost"):
        driver.move(work(), MOVE, driver.labels())
