"""What validation does with a backlog of proposals when their commit does not simply go through."""

import asyncio

import orjson
import pytest

from moorage.messaging.protocol import EVENTS, PROPOSALS, Damaged, Head, split_proposal
from moorage.validation.service import ValidationWorker
from tests.faults.worker import Bus, Store, Worker
from tests.faults.world import World
from tests.live.client import node
from tests.live.test_protocol import Partition, commands

NAMES = [*"abcde"]


class Backlog:
    def __init__(self):
        self.world = World(0)
        self.world.fault_rate = 0
        self.state, self.log = self.world.states[0], self.world.logs[PROPOSALS, 0]
        self.propose()

    def propose(self):
        """Each node in a proposal of its own and of several parts, in a new epoch."""
        both = Partition()
        both.proposer.rewind(Head(self.state.raise_epoch().epoch), {})
        for first, name in enumerate(NAMES):
            both.receive(commands(node(name, ref=name), first=first))
            self.log.append(split_proposal(both.propose(), 100))

    def worker(self):
        worker = Worker(self.world, "validation", 0)
        return ValidationWorker(Bus(worker), Store(worker), 0)

    def answers(self, *handling):
        async def together():
            async with asyncio.timeout(60):
                await asyncio.gather(*handling)

        with asyncio.Runner(loop_factory=lambda: self.world.loop) as runner:
            runner.run(together())
        return [orjson.loads(each.value)["ref"] for each in self.world.logs[EVENTS, 0].records]


def test_void_proposals_are_dropped_without_a_look_at_the_store_for_each():
    def looks(void_epochs):
        backlog, heads = Backlog(), []
        for _ in range(void_epochs):
            backlog.propose()
        head = backlog.state.head
        backlog.state.head = lambda: heads.append(head()) or heads[-1]
        assert backlog.answers(backlog.worker().handle(backlog.log.records)) == NAMES
        return len(heads)

    assert looks(void_epochs=3) == looks(void_epochs=0)


def test_a_damaged_key_voids_every_proposal_of_the_commit():
    def refuse(commit):
        raise Damaged("default", "nodes", "It is not a hash.")

    backlog = Backlog()
    backlog.state.commit = refuse
    assert backlog.answers(backlog.worker().handle(backlog.log.records)) == []
    assert backlog.state.head().link == (2, 0)


@pytest.mark.parametrize("count", [1, 3])
def test_the_rest_is_committed_when_another_worker_has_committed_the_first(count):
    backlog = Backlog()
    records, commit, overtaken = backlog.log.records, backlog.state.commit, asyncio.Event()
    first = [each for each in records if orjson.loads(each.key)[2] <= count]

    async def zombie():
        await backlog.worker().handle(first)
        overtaken.set()

    class SlowStore(Store):
        async def commit(self, shared):
            await overtaken.wait()
            return commit(shared)

    slow = Worker(backlog.world, "validation", 0)
    owner = ValidationWorker(Bus(slow), SlowStore(slow), 0)

    async def in_turn():
        handling = asyncio.create_task(owner.handle(records))
        await asyncio.sleep(5)
        await asyncio.gather(zombie(), handling)

    assert [*dict.fromkeys(backlog.answers(in_turn()))] == NAMES
    assert backlog.state.head().link == (1, len(NAMES))
    assert backlog.state.commits["shared, too late"] == 1
