"""The pool follows the cluster."""

from contextlib import closing

import pytest

from moorage.connector.api import Trouble, Unusable
from tests.connector.stand_in import AUDITOR, GIB, StandIn


def states(lab):
    return [each["state"] for each in lab.client.read("nodes")["items"]]


def test_it_follows_what_happens_to_guests_and_changes_nothing(lab, pve):
    pve.privileges = AUDITOR
    guests = [pve.add(100 + n, extra={"pool": "shop", "tags": "web"}) for n in range(5)]
    pve.add(200, kind="lxc", status="stopped")
    lab.connect()
    assert lab.booked() == {f"vm:{100 + n}": "pve1" for n in range(5)}

    guests[0].node, guests[1].status, guests[2].memory = "pve2", "stopped", 16
    guests[3].extra |= {"name": "renamed", "pool": "bank"}
    pve.guests[200].status = "running"
    del pve.guests[104]
    lab.turn()
    lab.turn()

    assert lab.booked() == {"vm:100": "pve2", "vm:102": "pve1", "vm:103": "pve1", "ct:200": "pve1"}
    stopped, resized, renamed = (lab.client.read("request", id=f"vm:{n}") for n in (101, 102, 103))
    assert (stopped["stopped"], resized["resources"]["memory"]) == (1, 16 * GIB)
    assert (renamed["meta"]["name"], renamed["tenant"], renamed["tags"]) == (
        "renamed",
        "bank",
        ["web"],
    )
    assert {method for method, *_ in pve.exchanges} == {"GET"}


def test_a_quiet_cluster_and_a_restart_change_no_record(lab, pve):
    pve.add(100, config={"scsi1": "local-lvm:vm-100-disk-1"})
    lab.connect()
    lab.send("update", id="vm:100", priority=5)
    seq = lab.client.read("status")["seq"]

    lab.turn()
    assert lab.client.read("status")["seq"] == seq
    lab.connect()
    assert (len(lab.events("placed")), lab.client.read("request", id="vm:100")["priority"]) == (
        1,
        5,
    )


def test_the_pool_hears_only_of_readings_that_succeed(lab, pve):
    def heard():
        return lab.client.read("status")["connector_heard"]

    lab.connect()
    first, pve.quorate = heard(), False
    for _ in range(2):
        with pytest.raises(Trouble):
            lab.turn(100)
    assert heard() == first

    pve.quorate, seq = True, lab.client.read("status")["seq"]
    lab.turn()
    lab.turn()
    assert (heard() >= first, lab.client.read("status")["seq"] > seq) == (True, True)


def test_records_that_an_operator_spoils_are_put_right(lab, pve):
    pve.add(100)
    lab.connect()
    lab.send("forget", id="vm:100")
    lab.send("remove_node", node="pve3")
    assert lab.send("adopt", id="ghost", node="pve1", resources={"cpu": 1}).reason == "refused"

    lab.turn()
    assert (lab.booked(), states(lab)) == ({"vm:100": "pve1"}, ["open"] * 3)


def test_a_node_that_reboots_keeps_its_size_and_guests_and_an_operator_s_cordon(lab, pve):
    pve.add(100)
    pve.add(101, "pve3")
    lab.connect()
    lab.send("cordon", node="pve2")

    pve.offline = {"pve1", "pve2"}
    for _ in range(3):
        lab.turn()
    assert states(lab) == ["cordoned", "cordoned", "open"]
    assert lab.booked() == {"vm:100": "pve1", "vm:101": "pve3"}
    assert lab.client.read("node", id="pve1")["capacity"]["memory"] == 64 * GIB

    pve.offline, pve.nodes["pve3"] = set(), {"hastate": "maintenance"}
    lab.turn()
    assert states(lab) == ["open", "cordoned", "cordoned"]
    assert len(lab.events("placed", id="vm:101")) == 1


def test_the_overcommit_in_force_is_taken_once(lab, pve):
    pve.offline = {"pve3"}
    pve.add(100, memory=48)
    pve.add(101, memory=48)
    lab.connect()
    pve.add(102, memory=48)
    pve.offline = set()
    lab.connect()

    nodes = lab.client.read("nodes")["items"]
    assert [each["capacity"]["memory"] for each in nodes] == [96 * GIB] * 3
    assert lab.events("violation", id="vm:102")


def test_a_view_that_cannot_be_trusted_changes_nothing(lab, pve):
    guest = pve.add(100)
    lab.connect()

    pve.guests = {}
    lab.turn()
    pve.guests, guest.node, pve.quorate = {100: guest}, "pve2", False
    with pytest.raises(Trouble, match="no quorum"):
        lab.turn()
    pve.quorate, pve.privileges = True, AUDITOR - {"VM.Audit"}
    with pytest.raises(Trouble, match=r"lacks VM\.Audit on /"):
        lab.turn()
    assert lab.booked() == {"vm:100": "pve1"}


def test_it_turns_to_a_node_that_has_quorum(lab, pve, certificates):
    pve.add(100, "pve2")
    with closing(StandIn(certificates)) as cut_off:
        cut_off.quorate = False
        lab.connect(cut_off.address, pve.address)
    assert lab.booked() == {"vm:100": "pve2"}


@pytest.mark.parametrize("version", [8, 9])
def test_ha_rules_are_followed_and_an_operator_s_own_stay(lab, pve, version):
    pve.version, own = version, {"kind": "anti_affinity", "tag": "db", "scope": "node"}
    guest = pve.add(100, hastate="started")
    lab.connect()
    lab.send("update", id="vm:100", rules=[own])
    if version == 8:
        guest.ha = {"group": "g"}
        pve.groups = [{"group": "g", "type": "group", "nodes": "pve1,pve2", "restricted": 1}]
    else:
        rule = {"rule": "r", "type": "node-affinity", "nodes": "pve1,pve2", "strict": 1}
        pve.rules = [rule | {"resources": "vm:100"}]

    lab.turn()
    rules = lab.client.read("request", id="vm:100")["rules"]
    assert rules == [{"kind": "label", "key": "node", "in": ["pve1", "pve2"]}, own]


@pytest.mark.parametrize(
    ("config", "tie"),
    [
        ({"scsi1": "local-lvm:vm-100-disk-1,size=8G"}, "the local storage local-lvm"),
        ({"hostpci0": "0000:01:00.0,pcie=1"}, "the host device hostpci0"),
        ({"scsi1": "/dev/disk/by-id/ata-1"}, "the host's /dev/disk/by-id/ata-1 as scsi1"),
        ({"ide2": "none,media=cdrom", "serial0": "socket", "usb0": "host=spice"}, None),
    ],
)
def test_what_ties_a_guest_to_its_node_is_found(lab, pve, config, tie):
    guest = pve.add(100)
    lab.connect()
    guest.config = config
    lab.turn()
    assert (lab.client.read("request", id="vm:100")["facts"] or {}).get("tied_by") == tie


def test_usage_reaches_the_pool(lab, pve):
    pve.add(100, cores=4)
    lab.connect()

    def measured():
        return lab.client.read("request", id="vm:100")["members"][0].get("measured")

    lab.until(measured)
    assert [measured()[name]["used"] for name in ("cpu", "memory")] == [2, 4 * GIB]


def test_a_pool_has_one_connector_and_one_cluster(lab, pve):
    first = lab.connect()
    lab.connect()
    with pytest.raises(Unusable, match="another connector"):
        first.turn(0)

    pve.name = "other"
    for turn in lab.turn, lab.connect:
        with pytest.raises(Unusable, match="mirrors proxmox/lab"):
            turn()
    pve.name = "lab"
    lab.connect()
    lab.send("configure", connector={"cluster": ""})
    with pytest.raises(Unusable, match="disconnected"):
        lab.turn()


def test_a_pool_that_holds_something_else_is_left_alone(lab, pve):
    lab.send("node", id="oak", capacity={"cpu": 4})
    with pytest.raises(Unusable, match=r"1 node \(oak\)"):
        lab.connect()
    assert lab.client.read("status")["settings"]["connector"] is None
