"""Which proposals a recovery takes for committed."""

import asyncio
from copy import deepcopy
from dataclasses import replace

import pytest

from moorage.messaging.protocol import EVENTS, PROPOSALS, Cursor, Halt, Head
from moorage.model.principals import Principal
from moorage.recovery.archive import PoolCopy
from moorage.recovery.history import note
from moorage.recovery.replay import rebuild
from tests.recovery.topics import Services
from tests.support.harness import node, place


@pytest.fixture
def site():
    services = Services()
    services.first = services.placement(2)
    services.commit(services.propose(services.first, node("a", cpu=8)))
    return services


def recovered(site):
    rebuilt = asyncio.run(rebuild(site.topics, 0, Head(), {}))
    assert rebuilt.pools["default"].tables == site.tables
    assert rebuilt.head.cursor == site.ledger.head.cursor
    return rebuilt


def test_a_later_epoch_voids_what_was_in_flight_and_what_a_frozen_worker_sends(site):
    site.propose(site.first, place("void"))
    site.commit(site.propose(site.placement(3), place("kept")))
    site.propose(site.first, place("late"))
    recovered(site)


def test_a_refusal_ends_its_epoch(site):
    site.commit(site.propose(site.first, place("refused"), spoil=True))
    site.propose(site.first, place("void"))
    assert recovered(site).head.refused


def test_answers_about_a_made_up_pool_bring_no_pool_back(site):
    for name in "xy":
        stray = place(name) | {"pool": "made up"}
        site.commit(site.propose(site.first, stray, by=Principal("red", "member", "red")))
    assert recovered(site).pools.keys() == {"default"}


def test_events_that_were_not_published_are_kept_for_the_outbox(site):
    events = site.commit(site.propose(site.first, place("x")), publish=False)
    assert recovered(site).pools["default"].unpublished == events


@pytest.mark.parametrize("epoch", [1, 2, 3])
def test_proposals_from_a_rolled_back_redis_are_left_out_for_good(site, epoch):
    head, tables = site.ledger.head, deepcopy(site.tables)
    site.commit(site.propose(site.first, place("real")))
    stray = site.placement(epoch, head, tables)
    site.propose(stray, place("stray"))
    site.propose(stray, place("stray too"))
    site.topics.records[PROPOSALS].append(note(4, recovered(site).void_from))
    site.commit(site.propose(site.placement(5), place("after")))
    recovered(site)


def test_an_event_that_no_proposal_explains_halts(site):
    site.topics.records[EVENTS].append((b"default", b'{"pool":"default","seq":2}'))
    with pytest.raises(Halt, match="event 2 of pool 'default' was published"):
        recovered(site)


@pytest.mark.parametrize("later", [0, 1, 4])
def test_proposals_at_offsets_that_kafka_gave_out_again_are_replayed(site, later):
    for name in "ab":
        site.commit(site.propose(site.first, place(name)))
    head = replace(site.ledger.head, events_offset=len(site.topics.records[EVENTS]))
    pools = {"default": PoolCopy(deepcopy(site.tables))}
    del site.topics.records[PROPOSALS][1:]
    placement = site.placement(3, replace(head, cursor=Cursor(0, 0)))
    for number in range(later):
        site.commit(site.propose(placement, place(f"later{number}")))
    assert asyncio.run(rebuild(site.topics, 0, head, pools)).pools["default"].tables == site.tables


def test_deleted_proposals_call_for_an_export(site):
    site.topics.deleted = 1
    with pytest.raises(Halt, match="deleted offsets 0 to 0"):
        recovered(site)
