"""Moves become migrations, and each is settled by where its guest ends up."""

import pytest

from moorage.connector.api import Trouble
from moorage.connector.mover import PATIENCE_SECONDS
from moorage.connector.moves import QUIET_SECONDS
from tests.connector.stand_in import GIB, Answer

MIGRATE = "POST /nodes/{node}/qemu/{vmid}/migrate"
TOGETHER = {"rule": "r", "type": "resource-affinity", "affinity": "positive"}


@pytest.fixture
def guest(lab, pve):
    added = pve.add(100)
    lab.connect(acts=True)
    return added


@pytest.fixture(params=["stays up", "restarts"])
def turn(request, lab):
    """The connector's next turn, or the first of one that has taken the place of a crashed one."""
    return lab.turn if request.param == "stays up" else lambda: lab.connect(acts=True)


def test_a_move_is_followed_to_its_end(lab, pve, guest, turn):
    lab.move(100, "pve2")
    turn()
    lab.turn(3600)
    assert (len(lab.moves()), pve.migrations) == (1, [(100, "pve2")])

    pve.finish()
    turn()
    lab.turn()
    assert (lab.moves(), lab.booked()) == ([], {"vm:100": "pve2"})
    assert (len(lab.events("moved")), len(lab.events("placed"))) == (1, 1)


def test_version_8_moves_a_replicated_guest_and_says_why_a_move_failed(lab, pve):
    pve.version = 8
    pve.replicate(pve.add(100, config={"scsi1": "local-lvm:vm-100-disk-1"}), "pve2")
    lab.connect(acts=True)
    for status in "migration aborted", "OK":
        lab.move(100, "pve2")
        pve.finish(status)
        lab.turn()
    assert ("vmbr1" in lab.failure(), lab.booked()) == (True, {"vm:100": "pve2"})


def test_a_move_that_was_ordered_while_the_connector_was_down_is_made(lab, pve, guest):
    lab.send("move", id="vm:100", to="pve2")
    lab.connect(acts=True)
    assert pve.migrations == [(100, "pve2")]


def test_a_failed_migration_is_reported_with_its_cause_and_not_repeated(lab, pve, guest, turn):
    lab.move(100, "pve2")
    pve.finish("migration aborted")
    turn()
    assert lab.failure().endswith("migration aborted (bridge 'vmbr1' does not exist)")
    assert (len(pve.migrations), lab.booked()) == (1, {"vm:100": "pve1"})


def test_an_earlier_failure_is_not_taken_for_the_next_move_s(lab, pve, guest):
    lab.move(100, "pve2")
    pve.finish("migration aborted")
    lab.turn()
    lab.move(100, "pve3")
    lab.turn()
    assert (len(lab.moves()), len(pve.migrations)) == (1, 2)


def test_a_task_that_fails_after_the_guest_has_arrived_is_a_move(lab, pve, guest, turn):
    lab.move(100, "pve2")
    pve.finish("migration problems", arrives=True)
    turn()
    assert len(lab.events("moved")) == 1


def test_a_guest_that_ha_manages_has_not_moved_when_its_task_ends(lab, pve, guest, turn):
    guest.hastate = "started"
    lab.move(100, "pve2")
    turn()
    pve.ha_takes_its_turn()
    lab.turn(QUIET_SECONDS)
    turn()
    assert (len(lab.moves()), len(pve.migrations)) == (1, 1)

    pve.finish()
    turn()
    assert len(lab.events("moved")) == 1


def test_a_move_that_ha_drops_fails(lab, pve, guest):
    guest.hastate = "started"
    lab.move(100, "pve2")
    lab.turn(10 * QUIET_SECONDS)
    assert "no migration is under way" in lab.failure()


@pytest.mark.parametrize("answer", [Answer(0), Answer(596, "Connection timed out")])
@pytest.mark.parametrize("was_carried_out", [True, False])
def test_a_lost_answer_is_not_a_failure_and_is_not_repeated(
    lab, pve, guest, answer, was_carried_out
):
    pve.faults[MIGRATE] = answer, was_carried_out
    lab.move(100, "pve2")
    pve.faults = {}
    lab.turn()
    assert (len(lab.moves()), len(pve.migrations)) == (1, was_carried_out)

    pve.finish()
    lab.turn(10 * QUIET_SECONDS)
    assert (lab.moves(), lab.booked()) == ([], {"vm:100": guest.node})


def test_a_refusal_fails_the_move(lab, pve, guest):
    pve.privileges.remove("VM.Migrate")
    lab.move(100, "pve2")
    assert "403 Permission check failed" in lab.failure()


def test_a_lost_task_that_leaves_its_lock_keeps_the_move_open(lab, pve, guest, turn):
    lab.move(100, "pve2")
    pve.tasks.clear()
    turn()
    lab.turn(3600)
    assert "qm unlock 100" in lab.events("action_failed")[-1]["detail"]
    assert (len(lab.moves()), len(pve.migrations)) == (1, 1)

    guest.lock = None
    lab.turn()
    assert (len(pve.migrations), lab.moves(), lab.booked()) == (1, [], {"vm:100": "pve1"})


def test_a_move_whose_source_fails_stays_open_until_ha_has_recovered_it(lab, pve, guest, turn):
    lab.move(100, "pve2")
    pve.offline = {"pve1"}
    turn()
    lab.turn(3600)
    assert len(lab.moves()) == 1

    guest.node, guest.lock = "pve3", None
    lab.turn()
    lab.turn()
    assert (lab.failure(), lab.booked()) == ("it has gone to pve3", {"vm:100": "pve3"})


def test_without_quorum_only_a_move_that_has_not_begun_is_given_up(lab, pve, guest):
    pve.add(101)
    lab.turn()
    lab.move(101, "pve2")
    pve.quorate = False
    lab.send("move", id="vm:100", to="pve2")
    for seconds in 0, PATIENCE_SECONDS:
        with pytest.raises(Trouble):
            lab.turn(seconds)
    assert "no quorum" in lab.failure()
    assert [each["id"] for each in lab.moves()] == ["vm:101"]


def test_a_lock_is_waited_out_for_a_while(lab, pve, guest):
    guest.lock = "backup"
    lab.move(100, "pve2")
    lab.turn(PATIENCE_SECONDS)
    assert (lab.failure(), pve.migrations) == ("vm:100 is locked for backup", [])

    lab.move(100, "pve2")
    guest.lock = None
    lab.turn()
    assert pve.migrations == [(100, "pve2")]


NO_CEPH = {"allowed_nodes": [], "not_allowed_nodes": {"pve2": {"unavailable_storages": ["ceph"]}}}


@pytest.mark.parametrize(
    ("of_guest", "of_target", "words"),
    [
        ({"precondition": NO_CEPH}, {}, "does not allow pve2: unavailable storages ceph"),
        ({"precondition": {"local_resources": ["usb0"]}}, {}, "the host's usb0"),
        ({"precondition": {"running": 0}}, {}, "no longer runs"),
        ({"config": {"scsi1": "local-lvm:vm-100-disk-1"}, "hastate": "started"}, {}, "local disk"),
        ({"config": {"virtiofs0": "share"}}, {}, "it uses virtiofs0"),
        ({"hastate": "error"}, {}, "in the state error"),
        ({}, {"hastate": "maintenance"}, "pve2 is in maintenance"),
        ({}, {"mem": 62 * GIB}, "2 GiB of memory free"),
    ],
)
def test_what_has_changed_since_the_plan_stops_a_move(lab, pve, guest, of_guest, of_target, words):
    vars(guest).update(of_guest)
    pve.nodes["pve2"] = of_target
    lab.move(100, "pve2")
    lab.turn(PATIENCE_SECONDS)
    assert (words in lab.failure(), pve.migrations) == (True, []), lab.failure()


def test_no_container_is_restarted_for_the_sake_of_a_vm(lab, pve, guest):
    guest.hastate = pve.add(200, kind="lxc", hastate="started").hastate
    pve.rules = [TOGETHER | {"resources": "ct:200,vm:100"}]
    lab.move(100, "pve2")
    assert "HA would also move ct:200" in lab.failure()
    assert (lab.send("move", id="ct:200", to="pve2").reason, pve.migrations) == ("refused", [])


def test_local_disks_are_copied_only_on_request_and_are_still_lost_with_their_node(lab, pve):
    pve.add(100, config={"scsi1": "local-lvm:vm-100-disk-1"})
    lab.connect(acts=True)
    assert lab.send("move", id="vm:100", to="pve2").reason == "refused"

    lab.connect(acts=True, copies_disks=True)
    assert "starts_only_here" in lab.client.read("request", id="vm:100")["facts"]
    lab.move(100, "pve2")
    assert pve.migrations == [(100, "pve2", "with-local-disks")]


def test_a_connector_that_only_watches_settles_open_moves_and_begins_none(lab, pve, guest):
    pve.add(101)
    lab.turn()
    lab.move(101, "pve2")
    lab.send("move", id="vm:100", to="pve2")

    lab.connect()
    pve.finish()
    lab.turn()
    assert (lab.failure(), len(pve.migrations)) == ("the connector only watches", 1)
    assert (lab.moves(), lab.booked()) == ([], {"vm:100": "pve1", "vm:101": "pve2"})


def drain(lab, node, left=1):
    """Until only so many guests are left. Returns the sentences on why those are stuck."""

    def is_over():
        lab.turn()
        lab.pve.ha_takes_its_turn()
        lab.pve.finish()
        now = lab.client.read("node", id=node)
        return not lab.moves() and now["members"] == left and now["drain"]["blocked"]

    lab.send("drain", node=node)
    lab.until(is_over)
    return lab.client.read("node", id=node)["drain"]["stuck"]


def test_a_drain_moves_vms_with_their_ha_partners_and_names_what_stays(lab, pve, guest):
    for vmid in 101, 102, 103:
        pve.add(vmid, hastate="started")
    pve.add(200, kind="lxc")
    pinned = {"rule": "home", "type": "node-affinity", "nodes": "pve1", "resources": "vm:103"}
    pve.rules = [TOGETHER | {"resources": "vm:101,vm:102"}, pinned]
    lab.turn()

    assert sorted(drain(lab, "pve1", left=2)) == [
        "ct:200 cannot migrate: a container's migration restarts it",
        "vm:103 cannot migrate: the HA rule home would move it back to pve1",
    ]
    assert lab.booked() == {each.sid: each.node for each in pve.guests.values()}
    assert pve.guests[101].node == pve.guests[102].node != "pve1" != guest.node


def test_what_proxmox_balances_is_left_to_it(lab, pve, guest):
    pve.options = {"crs": {"ha": "dynamic", "ha-auto-rebalance": 1}}
    pve.add(101, hastate="started")
    lab.turn()
    assert [each.partition(":")[2] for each in drain(lab, "pve1")] == [
        "101 cannot migrate: Proxmox's own balancer places the guests that HA manages"
    ]


def test_a_person_s_migration_goes_first(lab, pve, guest):
    pve.start_migration(guest, "pve3")
    lab.move(100, "pve2")
    pve.finish()
    lab.turn()
    lab.turn()
    assert (pve.migrations, lab.booked()) == ([], {"vm:100": "pve3"})


def test_a_drain_does_not_undo_a_person_s_move_but_a_later_one_may(lab, pve, guest):
    pve.add(200, kind="lxc")
    lab.turn()
    drain(lab, "pve1")
    guest.node = "pve1"
    lab.turn()
    lab.connect(acts=True)
    assert "during the drain" in " ".join(drain(lab, "pve1", left=2))

    lab.send("uncordon", node="pve1")
    lab.turn()
    drain(lab, "pve1")
    assert (len(pve.migrations), guest.node != "pve1") == (2, True)


def test_automatic_balancing_leaves_a_person_s_move_alone_for_a_day(lab, pve, guest):
    lab.send("configure", auto_balance=True, balance_above=10)
    guest.node = "pve2"
    lab.turn()
    assert lab.send("move", id="vm:100", to="pve1").reason == "refused"
    lab.turn(86_401)
    assert lab.send("move", id="vm:100", to="pve1").type == "move_started"


def test_a_drain_does_not_start_again_a_migration_that_a_person_has_stopped(lab, pve, guest):
    lab.send("drain", node="pve1")
    lab.until(lab.moves)
    lab.turn()
    pve.error = "online migrate failure - interrupted by signal"
    pve.finish("migration problems")
    lab.turn()
    lab.connect(acts=True)
    assert "stopped its migration during the drain" in " ".join(drain(lab, "pve1"))
    assert len(pve.migrations) == 1

    lab.send("uncordon", node="pve1")
    lab.turn()
    assert lab.send("move", id="vm:100", to="pve2").type == "move_started"


@pytest.mark.parametrize("copies_disks", [False, True])
def test_a_replicated_guest_moves_and_restarts_only_where_its_replica_is(lab, pve, copies_disks):
    guest = pve.add(100, hastate="started", config={"scsi1": "local-lvm:vm-100-disk-1"})
    pve.replicate(guest, "pve3")
    lab.connect(acts=True, copies_disks=copies_disks)
    assert not lab.client.read("request", id="vm:100")["facts"]
    assert lab.send("move", id="vm:100", to="pve2").reason == "refused"

    lab.move(100, "pve3")
    pve.ha_takes_its_turn()
    pve.finish()
    lab.turn()
    lab.turn()
    assert pve.migrations == [(100, "pve3", "with-local-disks")]
    assert lab.send("move", id="vm:100", to="pve1").type == "move_started"


def test_a_disk_that_replication_skips_ties_its_guest(lab, pve):
    pve.replicate(pve.add(100, config={"scsi1": "local-lvm:vm-100-disk-1,replicate=0"}), "pve3")
    lab.connect(acts=True)
    assert "tied_by" in lab.client.read("request", id="vm:100")["facts"]


def test_headroom_holds_back_a_move_but_not_what_a_person_starts(lab, pve):
    pve.add(100, memory=50)
    pve.add(101, "pve2", memory=20)
    pve.add(102, "pve2", memory=20)
    lab.connect(acts=True)
    lab.send("configure", headroom={"failures": 1})
    assert "headroom" in lab.send("move", id="vm:101", to="pve3").detail

    pve.add(103, "pve3", memory=60)
    lab.turn()
    assert (lab.booked()["vm:103"], pve.migrations) == ("pve3", [])
