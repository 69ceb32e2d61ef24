"""Guests that Moorage did not start, or that its first release did, under real libvirt daemons."""

import json
import uuid
from pathlib import Path

import pytest

from tests.agent.guest_steps import (
    FOREIGN,
    MIB,
    NAMESPACE,
    SMALL,
    define,
    place,
    size,
    start_by_hand,
    stop,
)
from tests.agent.libvirt_site import end, pulse, until

pytestmark = pytest.mark.live


def drift(site):
    return [each for node in site.hosts for each in site.client.read("node", id=node)["drift"]]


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
