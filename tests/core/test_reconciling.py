"""After a restore or a lost ledger, nothing starts until the agents have said what runs."""

from tests.support.harness import configure, place
from tests.support.hosts import NAS, beat, do, guest, host, told
from tests.support.state import StoredHarness


def pool():
    """`one` runs on a, `two` on b, and `late` waits."""
    harness = StoredHarness(configure(at=10), host("a", 1, vms=NAS), host("b", 1, vms=NAS))
    harness.send(beat("a"), beat("b"), *(guest(name, name) for name in ("one", "two", "late")))
    return harness


def reconciled(node_id, *running):
    return do("report", node=node_id, running=[{"id": each} for each in running], reconciled=True)


def test_an_ordinary_heartbeat_and_its_repeat_ask_for_nothing():
    events = pool().send(beat("a", heard=10, at=15), beat("a", heard=10, at=16))
    assert [(event["type"], "reconcile" in event) for event in events] == [("accepted", False)] * 2


def test_after_a_restore_what_has_moved_is_found_and_what_was_released_stays_off():
    harness = pool()
    answer, news = harness.send(beat("a", heard=500, at=600))
    assert (answer["reconcile"], news["type"], "late" in news["detail"]) == (
        True,
        "reconciling",
        True,
    )
    events = harness.send(
        do("exited", "one", generation=1, cause="missing"),
        reconciled("a"),
        host("c", 1, vms=NAS),
        place("new"),
    )
    assert told(events) == ["exited kept one a", "pending new capacity"]
    assert "what runs on b" in events[-1]["detail"]
    harness = harness.checked_restart()
    assert "reconcile" not in harness.send(beat("a", heard=600))[0]
    assert harness.send(beat("b", heard=500))[0]["reconcile"]
    events = harness.send(
        do("exited", "two", generation=2, cause="missing"),
        do("found", "one", node="b"),
        reconciled("b", "one"),
    )
    assert told(events)[1:] == ["placed adopted one b", "reconciled", "placed new a"]
    phases = {name: request.phase(0) for name, request in harness.state.requests.items()}
    assert phases == {"one": "running", "two": "stopped", "late": "stopped", "new": "running"}


def test_a_backup_that_was_taken_while_agents_reconciled_begins_it_anew():
    harness = pool()
    harness.send(beat("a", heard=500, at=600), reconciled("a", "one"))
    events = harness.send(beat("b", heard=900, at=1000), reconciled("b", "two"))
    assert "reconciled" not in told(events)
    assert told(harness.send(beat("a", heard=900), reconciled("a", "one")))[-1] == "reconciled"


def test_the_work_of_a_node_that_never_reported_is_not_restarted():
    harness = pool()
    harness.send(beat("a", rolled_back=True), host("c", vms=NAS), reconciled("a", "one"))
    assert told(harness.send(do("node_down", node="b"))) == ["lost kept two b", "reconciled"]


def test_work_that_is_seen_elsewhere_is_not_restarted_and_the_failover_check_knows():
    harness = pool()
    harness.send(
        host("c", vms=NAS), do("stop", "late"), do("report", node="c", running=[{"id": "one"}])
    )
    (failure,) = harness.send(do("check_failover"))[-1]["failures"]
    assert failure["stuck"][0]["reason"] == "it may run on another node already"
    assert told(harness.send(do("node_down", node="a"))) == ["lost kept one a"]


def test_one_lost_ledger_waits_for_no_silent_node_and_stops_nothing():
    harness = pool()
    for at in range(15, 100, 5):
        harness.send(beat("a", heard=at - 5, at=at))
    events = harness.send(beat("a", agent="anew", at=200), reconciled("a", "one"))
    assert told(events)[-2:] == ["reconciling a", "reconciled"]
    assert harness.state.requests["late"].waiting


def test_one_lost_ledger_does_not_switch_off_failover():
    harness = pool()
    harness.send(beat("a", agent="anew", at=50))
    assert told(harness.send(do("node_down", node="b")))[0] == "lost two b"


def test_a_node_that_is_removed_and_added_again_is_no_restore():
    harness = pool()
    harness.send(host("c", 0), beat("c"), do("remove_node", node="c"), host("c", 0))
    assert not told(harness.send(beat("c", heard=10, at=20)))


def test_two_lost_ledgers_are_taken_for_a_restore():
    harness = pool()
    harness.send(beat("a", agent="a2", at=200), beat("b", agent="b2"))
    assert harness.state.requests["late"].stopped


def test_an_agent_that_cannot_reconcile_is_not_waited_for():
    harness = pool()
    harness.send(beat("a", rolled_back=True), reconciled("a", "one"))
    assert told(harness.send(beat("b", heard=None))) == ["reconciled"]
