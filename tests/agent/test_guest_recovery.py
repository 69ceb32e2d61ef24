"""Guests under real libvirt daemons after a reboot, a restore, a lost ledger or a host's death."""

import json

import pytest

from tests.agent.guest_steps import (
    SMALL,
    define,
    start,
    start_by_hand,
    stop,
)
from tests.agent.libvirt_site import end, pulse, until

pytestmark = pytest.mark.live


def is_in_step(host, answer):
    """Whether its agent has been heard since then, and has nothing left to reconcile."""
    ledger = json.loads(host.ledger.read_text())
    return ledger["seq"] > answer.seq and not (ledger["doubt"] or ledger["owes_report"])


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
    with site.oak.agent_paused():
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
