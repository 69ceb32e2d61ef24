"""A guest's life under real libvirt daemons: its stops, its size, its use and its moves."""

from pathlib import Path
from xml.etree.ElementTree import fromstring

import pytest

from tests.agent.guest_steps import (
    MIB,
    define,
    facts_of,
    libvirt_driver,
    size,
    start,
    start_by_hand,
    stop,
)
from tests.agent.libvirt_site import libvirt, pulse, shut_down_from_inside, until

pytestmark = pytest.mark.live
FIRMWARE = Path("/usr/share/OVMF/OVMF_CODE_4M.fd")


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
    with site.oak.agent_paused():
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


def test_a_guest_that_is_stopped_as_it_moves_ends_up_off_on_one_host(site):
    domain = start(site, "caught")
    domain.migrateSetMaxSpeed(1)
    site.send("move", id="caught", to="elm")
    until("its migration", lambda: site.elm.guests("caught"))
    stop(site, "caught")
    [kept] = site.client.read("request", id="caught")["stopped_members"]
    assert [name for name, host in site.hosts.items() if host.guests("caught")] == [kept["node"]]


def test_a_guest_is_booked_at_what_it_holds(site):
    start(site, "small")
    status, said = site.run("resize", "small", "cpu=4")
    assert status and "can grow only to 1 virtual" in said
    assert size(site, "small") == {"cpu": 1, "memory": 32 * MIB}
    with site.oak.agent_paused():
        site.send("stop", id="small")
        site.send("resize", id="small", resources={"cpu": 2, "memory": "48Mi"})
        started = site.send("start", id="small")
    host = site.hosts[site.event(started, "placed").node]
    assert site.runs("small", host).info()[2:4] == [48 * 1024, 2]

    no_driver = start_by_hand(site, define(site, "no-driver", memory=16))
    none = start_by_hand(site, define(site, "none", 16, devices="<memballoon model='none'/>"))
    assert size(site, no_driver)["memory"] == size(site, none)["memory"] == 64 * MIB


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
