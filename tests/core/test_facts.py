"""Storage, networks and features bind with no rule written, and a volume has one writer."""

import pytest

from moorage.web import views
from tests.support.harness import Harness, adopt, configure, node, release
from tests.support.hosts import NAS, beat, do, guest, host, told
from tests.support.state import StoredHarness


def shared(*commands):
    return StoredHarness(host("a", vms=NAS), *commands, host("b", vms=NAS))


def observed(harness, request_id, **fields):
    generation = harness.state.member(request_id, 0).generation
    return harness.send(do("observed", request_id, generation=generation, **fields))


def stuck(harness):
    (answer,) = harness.send(do("check_failover"))[1:]
    return {each["id"]: each["reason"] for lost in answer["failures"] for each in lost["stuck"]}


def test_a_guest_goes_only_where_its_volume_and_its_network_are():
    harness = Harness(host("a", 64, ["lan"], vms=[]), host("b", 64, vms=["db"]), node("c", cpu=64))
    (pending,) = harness.send(guest("db", "db", networks=["lan"]))
    assert "the network lan, the volume vms/db rules out 3" in pending["detail"]
    assert told(harness.send(host("a", 64, ["lan"], vms=["db"]) | {"keep": True})) == [
        "placed db a"
    ]


@pytest.mark.parametrize("other", [["db"], {"shared": "another:/vms"}, NAS])
def test_a_namesake_on_other_storage_is_never_booted(other):
    own = ["db"] if other is NAS or isinstance(other, list) else NAS
    harness = StoredHarness(host("a", vms=own), guest("db", "db"), host("b", vms=other))
    assert "db" in stuck(harness)
    assert told(harness.send(do("move", "db", to="b"))) == ["rejected db refused"]
    harness = harness.checked_restart()
    assert not [e for e in harness.send(do("node_down", node="a")) if e["type"] == "placed"]
    harness.send(do("update", "db", movable=True), do("stop", "db"), do("start", "db"))
    assert told(harness.send(do("node", "a"), do("uncordon", node="a"))) == ["placed db a"]


def test_a_guest_on_shared_storage_moves_and_restarts_with_its_definition():
    harness = shared(adopt("db", "a", facts={"volumes": [{"pool": "vms", "volume": "db"}]}))
    observed(harness, "db", definition="<domain/>")
    assert not stuck(harness)
    assert told(harness.send(do("move", "db", to="b")))[-1] == "moved db"
    placed = harness.checked_restart().send(do("node_down", node="b"))[-1]
    assert (placed["node"], placed["definition"]) == ("a", "<domain/>")


def test_a_pool_that_turns_out_to_be_shared_unties_its_guests():
    harness = Harness(host("a", vms=["db"]), guest("db", "db"), host("b", vms=NAS))
    harness.send(host("a", vms=NAS))
    assert not stuck(harness)


@pytest.mark.parametrize("ending", ["release", "forget", "stop"])
@pytest.mark.parametrize("proof", [do("stopped", "one"), do("node_down", node="a")])
def test_a_volume_is_held_until_its_writer_has_stopped_or_is_fenced(ending, proof):
    harness = shared(guest("one", "db"))
    (pending,) = harness.send(guest("two", "db", tenant="other", priority=9))
    assert pending["detail"] == "work of another tenant has volume vms/db open on a"
    assert len(told(harness.send(do(ending, "one")))) == 1
    harness = harness.checked_restart()
    assert harness.send(guest("three", "db", read_only=True))[0]["reason"] == "stopping"
    assert told(harness.send(proof))[-1].startswith("placed two")


def test_the_same_id_placed_again_waits_for_its_old_copy():
    harness = shared(guest("db", "db"), release("db"))
    assert told(harness.send(guest("db", "db"))) == ["pending db stopping"]


@pytest.mark.parametrize("storage", [{}, {"vms": {"shared": "10.0.0.5:/vms"}}, {"vms": ["db"]}])
@pytest.mark.parametrize("ending", [[], [release("one")]])
def test_a_volume_stays_held_whatever_its_node_comes_to_report(storage, ending):
    harness = shared(guest("one", "db"))
    harness.send(guest("two", "db"), *ending)
    events = harness.send(host("a", **storage), host("a", networks=["lan"], **storage))
    assert not told(events + harness.checked_restart().send(host("b", vms=NAS)))


def test_a_volume_is_held_by_a_guest_whose_node_has_yet_to_report():
    harness = Harness(node("a", cpu=1), guest("one", "db"), host("b", vms=NAS))
    assert told(harness.send(guest("two", "db"))) == ["pending two rules"]
    assert told(harness.send(host("a", 1, vms=["db"]))) == ["placed two b"]


@pytest.mark.parametrize("confirmed", [[], [do("stopped", "db")]])
def test_a_node_is_not_removed_under_an_unconfirmed_stop_or_a_stopped_guests_volume(confirmed):
    own = ["db"] if confirmed else NAS
    harness = Harness(host("a", vms=own), guest("db", "db"), do("stop", "db"), *confirmed)
    assert told(harness.send(do("remove_node", node="a"))) == ["rejected refused"]


def test_an_update_never_loosens_a_guest_from_its_own_files():
    hosts = [host(name, cpu, vms=["db", "data"]) for name, cpu in (("a", 1), ("b", 9))]
    harness = Harness(hosts[0], guest("db", "db"), hosts[1], do("stop", "db"), do("stopped", "db"))
    harness.send(do("update", "db", meta={}), do("update", "db", meta=guest("", "data")["meta"]))
    assert told(harness.send(do("start", "db"))) == ["placed db a"]
    harness = Harness(
        hosts[0], guest("db"), hosts[1], do("update", "db", meta=guest("", "db")["meta"])
    )
    assert "db" in stuck(harness)


def test_an_update_cannot_take_a_volume_that_is_held():
    harness = shared(guest("reader", "iso", read_only=True), guest("old", "db"), release("old"))
    harness.send(guest("one", "own"), guest("pair", "doc", read_only=True, count=2))
    wanted = ("one", "iso"), ("one", "db"), ("pair", "doc")
    events = harness.send(*(do("update", name, meta=guest("", v)["meta"]) for name, v in wanted))
    assert [event["reason"] for event in events] == ["refused"] * 3


@pytest.mark.parametrize("first", [host("a", vms=["db"]), node("a", cpu=8)])
def test_a_guest_that_is_off_is_not_bound_to_storage_that_turns_up_later(first):
    harness = Harness(first, guest("db", "db"), do("node_down", node="a"))
    assert not told(harness.send(host("b", vms=NAS)))[1:]
    harness.send(host("a", vms=NAS) | {"keep": True})
    assert not harness.state.member("db", 0)


@pytest.mark.parametrize(
    "word", [[do("node_down", node="a")], [beat("a"), do("report", node="a", running=[])]]
)
def test_a_stopped_writer_waits_for_word_of_its_silent_node(word):
    harness = shared(beat("a"), guest("db", "db"), do("stop", "db"), do("stopped", "db"))
    harness.send(do("cordon", node="a"), *(configure(at=at) for at in range(5, 50, 5)))
    assert "a is unreachable" in harness.send(do("start", "db"))[-1]["detail"]
    assert told(harness.checked_restart().send(*word))[-1] == "placed db b"


@pytest.mark.parametrize("order", [1, -1])
def test_adopted_work_that_nobody_has_described_cannot_restart_elsewhere(order):
    harness = Harness(node("a", cpu=1), *[adopt("db", "a"), host("b")][::order])
    assert "no definition on record" in stuck(harness)["db"]
    observed(harness, "db", definition="<domain/>")
    assert not stuck(harness)


def test_nothing_is_evicted_for_its_volume():
    harness = shared(guest("low", "db", evictable=True))
    assert told(harness.send(guest("top", "db", priority=9))) == ["pending top rules"]


def test_readers_share_a_volume_and_writers_each_need_their_own():
    harness = shared()
    assert len(harness.send(guest("readers", "iso", read_only=True, count=3))) == 3
    assert told(harness.send(guest("writer", "iso"))) == ["pending writer rules"]
    assert told(harness.send(guest("pair", "db", count=2))) == ["pending pair rules"]
    harness = Harness(host("a", vms=["db"]), host("b", 1, vms=["db"]))
    assert told(harness.send(guest("pair", "db", count=2))) == ["placed pair a", "placed pair b"]


def test_the_cpu_that_it_booted_on_binds_its_moves_but_not_its_restart():
    harness = Harness(host("new", features=["avx512"], vms=NAS), guest("db", "db"))
    harness.send(host("old", vms=NAS))
    observed(harness, "db", facts={"needs_to_move": ["avx512"]})
    blocked = harness.send(do("drain", node="new"))[-1]
    assert (blocked["type"], "avx512" in blocked["detail"]) == ("drain_blocked", True)
    assert told(harness.send(do("node_down", node="new")))[:2] == ["lost db new", "placed db old"]


def test_what_starts_only_here_moves_live_and_then_starts_only_there():
    harness = shared(guest("db", "db"))
    observed(harness, "db", facts={"starts_only_here": "UEFI variables"})
    assert "UEFI variables" in stuck(harness)["db"]
    assert told(harness.send(do("move", "db", to="b")))[-1] == "moved db"
    events = harness.send(do("stop", "db"), do("stopped", "db"), do("start", "db"))
    assert told(events)[-1] == "placed db b"


def test_requests_from_before_any_facts_are_taken_over():
    harness = StoredHarness(node("a", cpu=1), guest("db", "db"), guest("copy", "db"))
    harness = harness.checked_restart()
    assert not told(harness.send(host("b", vms=[]), host("a", 2, vms=["db"])))
    assert told(harness.send(host("b", vms=["db"]))) == ["placed copy b"]
    assert set(stuck(harness)) == {"db", "copy"}


def test_a_mistyped_volume_is_put_right_by_an_update():
    harness = Harness(host("a", vms=["db"]), guest("db", "bd"))
    assert told(harness.send(do("update", "db", meta=guest("", "db")["meta"]))) == ["placed db a"]


def test_members_that_cannot_all_have_their_volume_can_be_scaled_down():
    harness = shared(guest("db", "db", count=2, min_count=1))
    assert views.why(harness.pool.placer.selector, "db")["remedies"] == ["Scale it down to 1."]


def test_a_refused_resize_is_booked_as_it_is_even_if_the_room_has_gone():
    harness = Harness(host("a", 4, vms=NAS), guest("db", "db", cpu=4))
    assert harness.send(do("resize", "db", resources={"cpu": 2}))[0]["confirms"]
    harness.send(guest("x", "x", cpu=2))
    assert len(observed(harness, "db", resources={"cpu": 4}, booked={"cpu": 3})) == 1
    events = observed(harness, "db", resources={"cpu": 4}, booked={"cpu": 2})
    assert told(events) == ["observed db a", "resized db a", "violation db"]
    assert harness.state.nodes["a"].used() == {"cpu": 6000}


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_an_inventory_and_an_agent_book_one_guest_once(order, stopped):
    facts = {"names": ["db", "1a2b"], "volumes": [{"pool": "vms", "volume": "db"}]}
    both = [
        adopt("db", "a", tags=["prod"], stopped=stopped),
        adopt("db-1a2b", "a", facts=facts, definition="<domain/>", stopped=stopped),
    ]
    harness = shared(*both[::order], *both[::order])
    (request,) = harness.checked_restart().state.requests.values()
    assert (request.id, request.spec.tags) == ("db", ("prod", "volume vms/db"))
    assert dict(harness.state.tables.definitions) == {"db/0": "<domain/>"}
    assert not harness.state.tables.stopping


def test_a_guest_with_all_the_same_names_is_not_booked_again_on_another_node():
    facts = {"names": ["db", "1a2b"]}
    harness = shared(adopt("db", "a"), adopt("db-1a2b", "a", facts=facts))
    assert harness.send(adopt("db-1a2b", "b", facts=facts))[0]["id"] == "db"
    assert [*harness.state.requests] == ["db"]


def test_only_an_adopted_request_is_found_by_a_name_that_anyone_could_place():
    harness = shared(guest("db", "db"), adopt("old", "a"), do("stop", "old"))
    assert harness.send(do("found", "db", node="a", if_adopted=True))[0]["reason"] == "conflict"
    harness.send(do("stopped", "old"))
    assert harness.send(do("start", "old"))[-1]["was_adopted"]


def test_a_placed_guest_is_not_taken_for_a_domain_of_its_name():
    harness = shared(guest("db", "db"), adopt("db-1a2b", "a", facts={"names": ["db"]}))
    assert len(harness.state.requests) == 2


WAITS = {
    "Stop one, and make sure that one has stopped and confirm that.": [guest("one", "db")],
    "Make sure that one has stopped and confirm that.": [guest("one", "db"), release("one")],
    "Give a the volume vms/db, which its agent will then report.": [host("a", vms=[])],
    "Update its meta, so that each pool means what its last node now has.": [
        *(guest("x", "db"), do("stop", "x"), do("stopped", "x")),
        *(host("a", vms={"shared": "renamed"}), do("start", "x")),
    ],
    "Add 1 node like a.": [guest("full", "other", cpu=8)],
    "If no agent will report from b, power that off and say so.": [
        *(node("b", cpu=1), beat("b"), beat("a", rolled_back=True)),
        do("report", node="a", running=[], reconciled=True),
    ],
}


@pytest.mark.parametrize("fix", WAITS)
def test_each_wait_has_a_fix_that_starts_it(fix):
    harness = Harness(configure(make_room=False), host("a", vms=NAS), *WAITS[fix], guest("x", "db"))
    fixes = views.why(harness.pool.placer.selector, "x")["fixes"]
    (commands,) = [each["commands"] for each in fixes if each["detail"] == fix]
    harness.send(*commands)
    assert harness.state.member("x", 0)
