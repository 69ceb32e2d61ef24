"""One spare beside one owner, a step at a time."""

import asyncio
import copy
import gc
from functools import partial

import orjson
import pytest

from moorage.adapters import ports, standby
from moorage.messaging.envelopes import Envelope
from moorage.messaging.protocol import PROPOSALS, split_proposal
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Spec
from moorage.model.memory import collector_paused
from moorage.model.rows import take_changed_rows
from moorage.placement import service as placement
from moorage.placement.partition import Proposer
from moorage.request.intake import read_command
from moorage.validation import service as validation
from moorage.validation.partition import Ledger
from tests.faults.loop import VirtualLoop
from tests.faults.servers import Log, State
from tests.faults.worker import Bus, Store
from tests.recovery.topics import sent_and_read
from tests.support.harness import node, place, release, rule

POOL = "followed"


class Site:
    """Servers that never fail, and the owners of their one partition."""

    partition, partitions, partition_of = 0, 1, None

    def __init__(self):
        self.log, self.states = Log(), [State()]
        self.world, self.logs = self, {(PROPOSALS, 0): self.log}
        self.served = set()
        self.take_over()
        self.send(node("a", cpu=8), node("b", cpu=8))

    async def call(self, effect, **_):
        return effect()

    call_kafka = call

    def take_over(self):
        [store] = self.states
        head = store.raise_epoch()
        self._proposer, self._ledger = Proposer(), Ledger(head)
        self._proposer.rewind(head, {})
        self._proposer.load(POOL, head.link, store.snapshot(POOL).tables)
        self._ledger.load(POOL, store.snapshot(POOL).tables)

    def send(self, *commands):
        [store] = self.states
        read = [read_command(orjson.dumps(each | {"pool": POOL}), ()) for each in commands]
        self._proposer.receive(store.head().cursor.offset, Envelope(read))
        proposal = sent_and_read(self._proposer.propose(1.0))
        end = self.log.append(split_proposal(proposal))
        assert store.commit(self._ledger.judge([(proposal, end - 1)]))

    async def spare(self, service):
        spare = service.new_standby(Bus(self), partial(Store, self))
        self._task = asyncio.create_task(spare.run(lambda: set(self.served)))
        await asyncio.sleep(10)
        return spare


@pytest.fixture
def run(monkeypatch):
    async def at_once(work):
        return work()

    monkeypatch.setattr(standby, "aside", at_once)
    monkeypatch.setattr(ports, "off_loop", at_once)
    monkeypatch.setattr(standby, "LARGE_ROWS", 1)
    with collector_paused(), asyncio.Runner(loop_factory=VirtualLoop) as runner:
        yield runner.run


def alive(kind, is_ours):
    return sum(type(each) is kind and is_ours(each) for each in gc.get_objects())


def test_a_copy_is_brought_up_to_date_when_it_is_taken(run):
    site = Site()
    spare = run(site.spare(validation))
    site.send(place("late"))
    assert "late" in run(spare.take(0, POOL)).requests


def test_a_takeover_does_not_wait_for_proposals_that_kafka_has_lost(run):
    site = Site()
    spare = run(site.spare(placement))
    site.send(place("late"))
    site.log.lead_anew(len(site.log.records) - 1)
    assert run(spare.take(0, POOL)) is None


@pytest.mark.parametrize("pause", [0, 2])
def test_a_copy_of_commits_that_redis_has_lost_is_not_used(run, pause):
    site = Site()
    spare, earlier = run(site.spare(validation)), copy.deepcopy(site.states[0])
    site.send(place("lost"))
    run(asyncio.sleep(2))
    vars(site.states[0]).update(vars(earlier))
    run(asyncio.sleep(pause))
    site.take_over()
    site.send(place("kept"))
    assert run(spare.take(0, POOL)) is None


@pytest.mark.parametrize("service", [placement, validation])
def test_a_copy_keeps_nothing_of_work_that_has_ended(run, service):
    site = Site()
    spare = run(site.spare(service))
    for number in range(20):
        site.send(place("job", tags=[f"ended-{number}"]))
        site.send(release("job"))
    site.take_over()
    run(asyncio.sleep(2))
    gc.collect()
    assert not alive(Spec, lambda spec: "ended-" in spec.text)
    assert run(spare.take(0, POOL))


def test_a_takeover_deletes_the_stored_counts_that_no_rule_reads_any_more(run):
    site = Site()
    site.send(node("a", {"rack": "1"}, cpu=1), node("b", {"rack": "2"}, cpu=1))
    site.send(place("ruled", rules=[rule("anti_affinity", "db", "rack")]), place("x", tags=["db"]))
    site.send(release("ruled"))
    spare = run(site.spare(validation))
    site.send(place("y", tags=["db"]))
    by_rack = {key.decode() for key in site.states[0].table(POOL, "tags") if b"rack" in key}
    assert len(by_rack) == 2
    assert take_changed_rows(run(spare.take(0, POOL)))["tags"] == dict.fromkeys(by_rack)


def copies():
    return alive(ClusterState, lambda state: state.pool == POOL)


@pytest.mark.parametrize("is_loading_another", [False, True])
def test_a_copy_that_is_given_up_is_freed(run, is_loading_another):
    site = Site()
    site.send(place("job"))
    gc.collect()
    before, other = copies(), copy.deepcopy(site.states[0])
    site.states, site.partitions = [*site.states, other], 2
    spare = run(site.spare(placement))
    assert copies() == before + 1
    site.served.add(1)
    run(spare.take(1, POOL) if is_loading_another else asyncio.sleep(10))
    assert copies() == before
