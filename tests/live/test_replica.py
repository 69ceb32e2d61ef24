"""How a service follows the chain of proposals, with no servers."""

import pytest

from moorage.messaging import protocol
from moorage.messaging.follower import IDLE_SECONDS, Follower
from moorage.messaging.protocol import Cursor, Head, Link, Proposal, Snapshot
from moorage.model.changes import Emit, Put, Stop
from moorage.model.plan_requests import ForFailover
from moorage.model.wire import Decision
from tests.live.test_protocol import parts_of


def ask(number=1, since=0.0):
    return Put("asks", str(number), ForFailover(number=number, since=since, scope="node"))


def parts(number, *changes, epoch=1, pool="p"):
    decisions = [Decision(pool, None, float(number), list(changes))]
    return parts_of(Proposal(Link(epoch, number), decisions, [pool], Cursor(0, 0)))


def follow(follower, *arguments, **where):
    for part in parts(*arguments, **where):
        follower.follow(part)


@pytest.fixture
def follower():
    """At proposal 5, with a replica of the pool "p"."""
    follower = Follower("asks", lambda state: None)
    follower.restart(Link(1, 5), ["p"])
    follower.load("p", Snapshot(Head(1, 5), {}), 0.0)
    return follower


def test_only_a_proposal_that_asks_is_parsed():
    follower = Follower("asks", lambda state: None)
    follower.restart(Link(1, 0), [])
    (quiet,) = parts(1, Emit({"detail": '["put","asks",'}))
    follower.follow(quiet._replace(data=b"not JSON"))
    assert (follower.link, follower.wanted) == ((1, 1), set())
    follow(follower, 2, ask())
    assert follower.wanted == {"p"}
    assert not follower.can_load_at(Link(1, 1)) and follower.can_load_at(Link(1, 2))


def test_what_a_snapshot_holds_is_not_applied_again(follower, monkeypatch):
    monkeypatch.setattr(protocol, "PART_BYTES", 20)
    follower.load("p", Snapshot(Head(1, 6), {}), 0.0)
    follow(follower, 6, ask(1))
    follow(follower, 7, ask(2))
    state = follower.replicas["p"].state
    assert (list(state.tables.plan_requests), state.clock, state.changes) == (["2"], 7, [])


def test_repeats_and_other_epochs_are_ignored_and_a_gap_loses_the_chain(follower):
    follow(follower, 5, ask())
    follow(follower, 6, ask(), epoch=0)
    assert not follower.is_lost
    follow(follower, 7, ask())
    assert follower.is_lost and follower.next_job() is None
    follower.restart(Link(2, 5), [])
    assert not follower.is_lost and not follower.replicas


def test_asks_are_answered_oldest_first_and_again_only_if_repeated_later(follower):
    follow(follower, 6, ask(2, since=1.0), ask(1, since=0.0))
    for key in "12":
        due = follower.next_job()
        assert due.key == key
        follower.note_answered(due, 1000.0, 1070.0)  # a search of 70 seconds, by any clock
    follow(follower, 7, ask(1, since=60.0))
    assert follower.next_job() is None
    follow(follower, 8, ask(1, since=120.0))
    assert follower.next_job().key == "1"


def test_a_replica_is_dropped_when_idle_but_not_with_an_open_ask(follower):
    follow(follower, 6, ask())
    follower.drop_idle(IDLE_SECONDS + 1)
    follow(follower, 7, Put("asks", "1", None))
    follower.drop_idle(IDLE_SECONDS - 1)
    assert follower.replicas
    follower.drop_idle(IDLE_SECONDS + 1)
    assert not follower.replicas


def test_a_replica_that_a_proposal_does_not_fit_is_loaded_again(follower):
    follow(follower, 6, Stop("nobody", 0, "released"))
    assert (follower.replicas, follower.wanted) == ({}, {"p"})
