"""Guests under two real libvirt daemons, with agents and `moorage serve`."""

import json
import re
import signal
import subprocess
import uuid
from pathlib import Path
from xml.etree.ElementTree import fromstring

import pytest

from moorage.agent.ports import DRIVERS, Setup
from moorage.model.plugins import load_plugin
from tests.agent.libvirt_site import end, libvirt, libvirt_site, pulse, shut_down_from_inside, until

pytestmark = pytest.mark.live
MIB = 1024**2
NAMESPACE = "urn:moorage:guest:1"
SMALL = {"cpu": 1, "memory": "32Mi"}
FIRMWARE = Path("/usr/share/OVMF/OVMF_CODE_4M.fd")
FOREIGN = """<domain type="qemu"><name>{name}</name><memory unit="MiB">64</memory>
<currentMemory unit="MiB">{memory}</currentMemory><os><type>hvm</type>{system}</os>
<features><acpi/></features><devices><disk type="file"><driver type="{layout}"/>
<source file="{disk}"/><target dev="vda" bus="virtio"/></disk>{devices}</devices></domain>"""


@pytest.fixture(scope="module")
def running_site():
    with libvirt_site() as site:
        site.serve()
        site.start_agents()
        yield site


@pytest.fixture
def site(running_site):
    """With `elm` closed, so that work starts on `oak`."""
    site = running_site
    for host in site.hosts.values():
        if not host.daemon:
            host.boot()
        site.send("node", id=host.name)
    site.send("uncordon", node="oak")
    site.send("cordon", node="elm")
    yield site
    print(site.logs())  # shown if the test failed
    for request in list(site.client.items("requests")):
        site.send("release", id=request["id"])
    # The next test may kill an agent or replace its ledger, so none may have anything left to do.
    until("all stops to be confirmed", lambda: not site.client.read("snapshot")["stopping"])
    hosts = [host.virt for host in site.hosts.values() if host.virt]
    until("all guests to be let go", lambda: not any(map(has_guests, hosts)))


def has_guests(virt):
    stamp = f"metadata/{{{NAMESPACE}}}guest"
    return any(
        each.isActive() or fromstring(each.XMLDesc()).find(stamp) is not None
        for each in virt.listAllDomains()
    )


def place(site, id, pool="nas", volume=None, terms=None, **meta):
    if not volume:
        site.volume(volume := id)
    meta["disks"] = [{"pool": pool, "volume": volume}]
    return site.send("place", id=id, resources=SMALL, meta=meta, **terms or {})


def start(site, id, **more):
    """Once the pool has its facts."""
    site.event(place(site, id, **more), "observed", id=id)
    site.send("uncordon", node="elm")
    return site.runs(id, site.oak)


def stop(site, id):
    """Until the agent confirms it. libvirt calls a domain inactive before it has cleaned up."""
    site.send("stop", id=id)
    until("its stop", lambda: not site.client.read("request", id=id)["stopping"])
    assert not site.running(id)


def define(site, name, memory=64, system="", devices="", layout="raw", disk=None):
    fields = {"memory": memory, "system": system, "devices": devices, "layout": layout}
    return site.oak.virt.defineXML(
        FOREIGN.format(name=name, disk=disk or site.volume(name), **fields)
    )


def start_by_hand(site, domain):
    """Returns its id, once it is adopted."""
    before, id = site.now(), f"{domain.name()}-{domain.UUIDString()[:8]}"
    domain.create()
    site.event(before, "observed", id=id)
    site.send("uncordon", node="elm")
    return id


def libvirt_driver(host):
    return load_plugin(DRIVERS, "libvirt")(
        Setup("default", "", host.home, {"uri": host.uri, "type": "qemu"})
    )


def facts_of(driver, name):
    (facts,) = (s.guest.facts for s in driver.list() if name in (s.key.id, *s.guest.names))
    return facts


def bases(driver, name):
    volumes = facts_of(driver, name)["volumes"]
    return [(each["pool"], each["volume"]) for each in volumes if each["read_only"]]


def is_in_step(host, answer):
    """Whether its agent has been heard since then, and has nothing left to reconcile."""
    ledger = json.loads(host.ledger.read_text())
    return ledger["seq"] > answer.seq and not (ledger["doubt"] or ledger["owes_report"])


def size(site, id):
    return site.client.read("request", id=id)["resources"]


def drift(site):
    return [each for node in site.hosts for each in site.client.read("node", id=node)["drift"]]


def test_a_guest_outlives_a_shutdown_a_crash_and_a_save(site):
    domain, before = start(site, "web"), site.now()
    facts = facts_of(libvirt_driver(site.oak), "web")
    assert "the CPU feature sse2" in facts["needs_to_move"]
    shut_down_from_inside(domain)
    assert site.event(before, "exited", id="web").kept
    edited = domain.XMLDesc().replace("<devices>", "<devices><watchdog model='i6300esb'/>")
    site.oak.virt.defineXML(edited)
    site.send("cordon", node="elm")
    site.send("start", id="web")
    assert "i6300esb" in site.runs("web", site.oak).XMLDesc()

    before = site.event(before, "placed", id="web")
    site.event(before, "observed", id="web")
    site.oak.crash_guest(domain.name())
    assert site.event(before, "exited", id="web").restarts
    site.runs("web", site.oak)

    booted, before = until("its boot", lambda: pulse(domain)[1] and pulse(domain)[0]), site.now()
    domain.managedSave()
    assert site.event(before, "exited", id="web").kept
    domain.create()
    assert site.event(before, "placed", id="web").adopted
    assert pulse(site.runs("web", site.oak))[0] == booted

    site.send("uncordon", node="elm")
    site.send("cordon", node="oak")
    site.send("stop", id="web")
    site.send("start", id="web")
    moved = site.runs("web", site.elm)
    assert moved.UUIDString() == domain.UUIDString() and "i6300esb" in moved.XMLDesc()
    until("the old definition to go", lambda: not site.oak.guests("web"))

    before = site.now()
    moved.managedSave()
    site.event(before, "exited", id="web")
    site.send("release", id="web")
    until("its definition to go", lambda: not site.elm.guests("web"))
    assert (site.nas / "web").exists()


def test_a_guest_is_measured_wherever_it_runs_but_not_while_it_is_paused(site):
    site.volume("busy", content=bytes.fromhex("ebfe").ljust(510, b"\0") + bytes.fromhex("55aa"))
    domain, member = start(site, "busy", volume="busy"), ("busy", 0)

    def spins():
        """On a busy host its waiting counts. One report may be of its BIOS, or be read late."""
        use = site.client.read("request", id="busy").get("measured")
        return use and 0.3 < use["cpu"]["used"] < 2 and use

    use = until("it to be measured at about one core", spins)
    assert 0 < use["memory"]["used"] <= 32 * MIB
    on_oak, on_elm = libvirt_driver(site.oak), libvirt_driver(site.elm)
    assert on_oak.read_usage([])[member].waited_seconds > 0
    domain.suspend()
    assert on_oak.read_usage([]) == {}
    site.event(site.send("move", id="busy", to="elm"), "moved")
    site.elm.guests("busy")[0].resume()
    assert (on_oak.read_usage([]), [*on_elm.read_usage([])]) == ({}, [member])


def test_a_host_that_reboots_runs_its_guests_again(site):
    plain = start(site, "plain")
    site.send("cordon", node="elm")
    suspended = start(site, "suspended")
    site.send("cordon", node="elm")
    start(site, "stopped")
    stop(site, "stopped")
    booted = until("its boot", lambda: pulse(suspended)[1] and pulse(suspended)[0])
    unique = plain.UUIDString()
    end(site.oak.agent)
    suspended.managedSave()  # as libvirt-guests may
    site.oak.power_off()
    site.oak.boot()
    assert site.runs("plain", site.oak).UUIDString() == unique
    assert pulse(site.runs("suspended", site.oak))[0] == booted
    assert site.oak.guests("stopped") and not site.running("stopped")


def test_a_guest_that_is_started_by_hand_is_booked_and_drained_with_its_autostart(site):
    domain = define(site, "old")
    domain.setAutostart(1)
    id, before = start_by_hand(site, domain), site.now()
    domain.destroy()
    assert site.event(before, "exited", id=id).kept
    domain.create()
    assert site.event(before, "placed", id=id).adopted
    booted = until("its boot", lambda: pulse(domain)[1] and pulse(domain)[0])
    site.event(site.send("drain", node="oak"), "drained")
    moved = site.runs(id, site.elm)
    assert pulse(moved)[0] == booted and not site.oak.guests(id) and not moved.autostart()

    forgotten = site.send("forget", id=id)
    until("its autostart", moved.autostart)
    assert site.event(forgotten, "drift", id=id).kind == "unbooked"
    site.event(site.send("drain", node="elm"), "drain_blocked")
    moved.destroy()
    site.event(forgotten, "drained", node="elm")
    moved.undefine()


def test_a_guest_that_is_marked_as_running_moorage_boots_with_whichever_host_has_it(site):
    def mark(domain, element):
        metadata, live_and_saved = 2, 3
        domain.setMetadata(metadata, element, "server", "urn:moorage:server:1", live_and_saved)

    def fails_over():
        return site.client.read("request", id=id)["facts"].get("starts_only_here") is None

    id = start_by_hand(site, domain := define(site, "redis"))
    until("its facts", fails_over)
    mark(domain, "<server/>")
    until("its autostart", lambda: domain.autostart() and not fails_over())
    site.event(site.send("move", id=id, to="elm"), "moved")
    until("its autostart there", (moved := site.runs(id, site.elm)).autostart)
    mark(moved, None)
    until("the pool to take it over", lambda: not moved.autostart() and fails_over())


def test_a_guest_that_is_stopped_as_it_moves_ends_up_off_on_one_host(site):
    domain = start(site, "caught")
    domain.migrateSetMaxSpeed(1)
    site.send("move", id="caught", to="elm")
    until("its migration", lambda: site.elm.guests("caught"))
    stop(site, "caught")
    [kept] = site.client.read("request", id="caught")["stopped_members"]
    assert [name for name, host in site.hosts.items() if host.guests("caught")] == [kept["node"]]


def test_a_restore_starts_nothing_twice_and_revives_nothing(site):
    start(site, "moved")
    site.send("cordon", node="elm")
    start(site, "released")
    site.back_up()
    site.event(site.send("move", id="moved", to="elm"), "moved")
    site.send("release", id="released")
    site.send("cordon", node="elm")
    rules = [{"kind": "anti_affinity", "tag": "db", "scope": "node"}]
    terms = {"tenant": "red", "tags": ["db"], "rules": rules, "priority": -3}
    late = start(site, "late", terms=terms)
    until("its definition to go", lambda: not site.oak.guests("released"))
    copies = late.ID(), site.runs("moved", site.elm).ID()
    site.restore()
    assert (site.runs("late", site.oak).ID(), site.runs("moved", site.elm).ID()) == copies
    until("the pool to open", lambda: site.client.read("status")["open_nodes"] == 2)
    assert not site.client.read("request", id="released")["members"]
    adopted = site.client.read("request", id="late")
    assert {name: adopted[name] for name in terms} == terms
    assert not site.oak.guests("released") and not site.elm.guests("released")
    stopped = site.send("stop", id="late")
    site.send("start", id="late")
    host = site.hosts[site.event(stopped, "placed", id="late").node]
    assert "volume='late'" in site.runs("late", host).XMLDesc()

    end(site.elm.agent)
    site.elm.ledger.unlink()
    site.send("release", id="moved")
    before = site.now()
    site.elm.start_agent()
    site.event(before, "contested", node="elm")
    site.send("configure", agent_timeout=0.5)
    site.event(before, "reconciling")
    patient = site.send("configure", agent_timeout=30)
    site.event(before, "reconciled")
    # The pool has not waited for an agent that the short timeout made silent.
    until("both agents", lambda: all(is_in_step(each, patient) for each in site.hosts.values()))
    until("its definition to go", lambda: not site.elm.guests("moved"))
    assert "moved" not in [each["id"] for each in site.client.items("requests")]


def test_after_node_down_only_guests_on_shared_storage_restart_and_the_host_starts_none(site):
    for host in site.hosts.values():
        site.volume("db.qcow2", host)
    disk = {"pool": "vms", "volume": "db.qcow2", "format": "raw"}
    site.event(site.send("place", id="db", resources=SMALL, meta={"disks": [disk]}), "observed")
    domain = define(
        site, "roaming", devices="<graphics type='vnc'><listen type='none'/></graphics>"
    )
    domain.setAutostart(1)
    id, unique = start_by_hand(site, domain), domain.UUIDString()
    tied = define(site, "tied", devices="<serial type='file'><source path='/dev/null'/></serial>")
    tied_id = start_by_hand(site, tied)
    check = site.event(site.send("check_failover"), "failover_checked")
    assert {each.id for failure in check.failures for each in failure.stuck} == {"db", tied_id}

    site.oak.power_off()
    site.send("node_down", node="oak")
    assert site.runs(id, site.elm).UUIDString() == unique
    site.oak.power_on()
    site.oak.connect()
    assert not site.oak.virt.listDomainsID()
    site.oak.start_agent()
    until("the old definition to go", lambda: not site.oak.guests(id))
    assert not site.running("db") and not site.running(tied_id)
    site.send("node", id="oak")
    site.send("uncordon", node="oak")
    site.runs("db", site.oak)
    site.runs(tied_id, site.oak)


def test_a_volume_has_one_writer(site):
    start(site, "first")
    assert place(site, "second", volume="first").type == "pending"
    site.send("release", id="second")
    end(site.oak.agent)
    released = site.send("release", id="first")
    assert place(site, "second", volume="first").type == "pending"
    assert site.running("first")
    site.oak.start_agent()
    node = site.event(released, "placed", id="second").node
    assert not site.running("first")
    site.runs("second", site.hosts[node])
    site.send("scale", id="second", count=2)
    assert site.client.read("request", id="second")["running"] == 1


def test_a_tenant_gets_no_guest_by_its_id_and_no_volume_by_a_header(site):
    domain = define(site, "pay")
    id = f"pay-{domain.UUIDString()[:8]}"
    failed = site.event(site.send("place", id=id, resources=SMALL), "start_failed")
    assert "needs meta" in failed.detail and not domain.isActive()
    site.send("release", id=id)

    site.send("tenant", id="red", storage=["nas/red-*"])
    base = site.volume("base")
    for name, option in ("split", "data_file"), ("overlay", "backing_fmt=raw,backing_file"):
        image = site.nas / f"red-{name}.qcow2"
        create = ["qemu-img", "create", "-qf", "qcow2", "-o", f"{option}={base}", image, "1M"]
        subprocess.run(create, check=True)
        image.chmod(0o666)
        meta = {"disks": [{"pool": "nas", "volume": image.name}]}
        placed = site.send("place", id=name, tenant="red", resources=SMALL, meta=meta)
        assert " file" in site.event(placed, "start_failed", id=name).detail
    disks = [{"volume": "red-overlay.qcow2"}, {"volume": "base", "read_only": True}]
    site.send("update", id="overlay", meta={"disks": [{"pool": "nas"} | each for each in disks]})
    domain = site.runs("overlay", site.oak)
    site.send("release", id="split")
    stop(site, "overlay")
    site.oak.virt.defineXML(
        re.sub(r"(?s)<disk((?!</disk>).)*'base'.*?</disk>", "", domain.XMLDesc())
    )
    assert bases(libvirt_driver(site.oak), "overlay") == [("nas", "base")]


@pytest.fixture
def unwatched(site):
    """`oak`, with its agent paused. Its scans would hide a stale answer, and its downloads make
    libvirt refuse a test's scan."""
    site.oak.agent.send_signal(signal.SIGSTOP)
    yield site.oak
    site.oak.agent.send_signal(signal.SIGCONT)


def overlay(site, name, base, layout, *options):
    command = ["qemu-img", "create", "-qf", "qcow2", "-F", layout, "-b", base, *options]
    subprocess.run([*command, path := site.nas / name], check=True)
    path.chmod(0o666)
    return path


def test_a_stopped_guests_base_is_read_from_its_header_as_that_is_now(site, unwatched):
    for name in "before", "after":
        site.volume(name)
    image, driver = overlay(site, "rebased.qcow2", "before", "raw"), libvirt_driver(unwatched)
    unwatched.virt.storagePoolLookupByName("nas").refresh()
    domain = define(site, "rebased", layout="qcow2", disk=image)
    assert bases(driver, "rebased") == [("nas", "before")]
    subprocess.run(["qemu-img", "rebase", "-uF", "raw", "-b", "after", image], check=True)
    assert bases(driver, "rebased") == [("nas", "after")]
    subprocess.run(["qemu-img", "rebase", "-uF", "raw", "-b", "rbd:image", image], check=True)
    assert "rbd:image" not in [volume for _, volume in bases(driver, "rebased")]
    with image.open("r+b") as header:  # an offset for the base's name that libvirt cannot take
        header.seek(8)
        header.write(b"\xff" * 8)
    assert bases(driver, "rebased") == []
    domain.undefine()


@pytest.mark.parametrize("version", ["0.10", "1.1"])
def test_a_stopped_guests_chain_ends_at_a_raw_base_whatever_that_holds(site, unwatched, version):
    site.volume("bottom")
    overlay(site, "middle", "bottom", "raw")
    for layout in "qcow2", "raw":
        image = overlay(site, f"on-{layout}", "middle", layout, "-o", f"compat={version}")
        unwatched.virt.storagePoolLookupByName("nas").refresh()
        domain = define(site, "top", layout="qcow2", disk=image)
        chain = bases(libvirt_driver(unwatched), "top")
        domain.undefine()
        assert chain == [("nas", "bottom")] * (layout == "qcow2") + [("nas", "middle")]


def test_a_guest_is_booked_at_what_it_holds(site):
    start(site, "small")
    status, said = site.run("resize", "small", "cpu=4")
    assert status and "can grow only to 1 virtual" in said
    assert size(site, "small") == {"cpu": 1, "memory": 32 * MIB}
    site.send("stop", id="small")
    site.send("resize", id="small", resources={"cpu": 2, "memory": "48Mi"})
    started = site.send("start", id="small")
    host = site.hosts[site.event(started, "placed").node]
    assert site.runs("small", host).info()[2:4] == [48 * 1024, 2]

    no_driver = start_by_hand(site, define(site, "no-driver", memory=16))
    none = start_by_hand(site, define(site, "none", 16, devices="<memballoon model='none'/>"))
    assert size(site, no_driver)["memory"] == size(site, none)["memory"] == 64 * MIB


@pytest.mark.parametrize("first", ["agent", "inventory"])
def test_an_inventory_and_the_agent_book_a_guest_once(site, first):
    domain, name = define(site, f"{first}-first"), f"{first}-first"
    if first == "agent":
        start_by_hand(site, domain)
    else:
        end(site.oak.agent)
        domain.create()
    adopted = site.send("adopt", id=name, node="oak", resources={"cpu": 1, "memory": "1Gi"})
    if first == "inventory":
        site.oak.start_agent()
    site.event(adopted, "observed", id=name)
    assert [each["id"] for each in site.client.items("requests")] == [name]
    assert size(site, name)["memory"] == 64 * MIB
    stop(site, name)
    assert not domain.isActive()
    until("no drift", lambda: not drift(site))  # a report may have crossed a command


def test_guests_and_the_ledger_of_the_first_release_are_taken_over(site):
    end(site.oak.agent)
    work = place(site, "released").model_dump(exclude_none=True)
    stamp = f'pool="default" id="released" index="0" generation="{work["generation"]}" adopted="no"'
    unique, disk = uuid.uuid4(), site.nas / "released"
    more = f'<uuid>{unique}</uuid><metadata><m:guest xmlns:m="{NAMESPACE}" {stamp}/></metadata>'
    fields = {"memory": 64, "system": "", "devices": "", "layout": "raw", "disk": disk}
    written = FOREIGN.format(name=f"moorage-{unique}", **fields)
    (domain := site.oak.virt.defineXML(written.replace("</name>", f"</name>{more}"))).create()
    # It also booked a guest twice, if an inventory named that.
    (twice := define(site, "twice")).create()
    ids = "twice", f"twice-{twice.UUIDString()[:8]}"
    adopted = [
        site.send("adopt", id=id, node="oak", resources=SMALL).model_dump(exclude_none=True)
        for id in ids
    ]
    ledger = json.loads(Path(__file__).with_name("ledger_1.json").read_text())
    state = ledger["duties"][0][2] | {"phase": "running", "departure": None}
    duties = [[w["id"], 0, state | {"work": w, "adopted": w["adopted"]}] for w in [work, *adopted]]
    agent = json.loads(site.oak.ledger.read_text())["agent"]
    ledger |= {"pool": "default", "node": "oak", "agent": agent, "seq": adopted[1]["seq"]}
    site.oak.ledger.write_text(json.dumps(ledger | {"duties": duties}))
    before, copy = site.now(), domain.ID()
    site.oak.start_agent()
    site.event(before, "observed", id="released")
    assert site.event(before, "forgotten").id == ids[1]
    site.runs("twice", site.oak)
    assert site.oak.virt.lookupByUUIDString(str(unique)).ID() == copy
    site.send("release", id="released")
    until("its definition to go", lambda: not site.oak.guests(f"moorage-{unique}"))


def test_paused_guests_move_and_uefi_and_snapshots_are_cleaned_up(site):
    loader = f"<loader readonly='yes' type='pflash'>{FIRMWARE}</loader>"
    variables = f"<nvram template='{str(FIRMWARE).replace('CODE', 'VARS')}'/>"
    domain = define(site, "uefi", system=loader + variables)
    id = start_by_hand(site, domain)
    domain.suspend()
    check = site.event(site.send("check_failover"), "failover_checked")
    assert not check.survives
    blocker = site.elm.virt.defineXML(
        "<domain type='qemu'><name>uefi</name><memory>9</memory><os><type>hvm</type></os></domain>"
    )
    site.event(site.send("move", id=id, to="elm"), "move_aborted")
    blocker.undefine()
    site.event(site.send("move", id=id, to="elm"), "moved")
    assert site.elm.guests(id)[0].state()[0] == libvirt.VIR_DOMAIN_PAUSED

    site.send("cordon", node="elm")
    domain = start(site, "snapped")
    stop(site, "snapped")
    site.oak.virt.defineXML(domain.XMLDesc().replace("</os>", f"{loader}{variables}</os>"))
    file = Path(fromstring(domain.XMLDesc()).findtext("os/nvram"))
    file.write_bytes(b"variables")
    record = f"<name>s</name><state>shutoff</state><creationTime>1</creationTime>{domain.XMLDesc()}"
    record = f"<domainsnapshot>{record}</domainsnapshot>"
    domain.snapshotCreateXML(record, libvirt.VIR_DOMAIN_SNAPSHOT_CREATE_REDEFINE)
    site.send("release", id="snapped")
    until("its definition to go", lambda: not site.oak.guests("snapped"))
    assert not file.exists()
