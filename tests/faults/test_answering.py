"""The pace at which the migration and batch services follow proposals that ask nothing."""

import asyncio

from moorage.adapters.answering import AnsweringWorker
from moorage.adapters.kafka_connection import RECORDS_A_READ
from moorage.messaging.follower import Follower
from moorage.messaging.protocol import PROPOSALS, Cursor, Link, Proposal, split_proposal
from moorage.model.tables import PLAN_REQUESTS
from tests.faults.worker import Bus, Feed, Store, Worker
from tests.faults.world import World


class BoundedFeed(Feed):
    async def read(self, wait_seconds):
        await self._log.wait(self._position, wait_seconds)
        records = self._log.records[self._position :][: RECORDS_A_READ[PROPOSALS]]
        self._position += len(records)
        return records


def test_a_backlog_of_proposals_is_read_without_pauses():
    world = World(0)
    world.fault_rate = 0
    worker, follower = Worker(world, "migration", 0), Follower(PLAN_REQUESTS, None)
    for number in range(1, 2001):
        proposal = Proposal(Link(0, number), [], [], Cursor(0, 0))
        world.logs[PROPOSALS, 0].append(split_proposal(proposal))
    shell = AnsweringWorker(Bus(worker), Store(worker), BoundedFeed(worker, PROPOSALS), follower)

    async def follow():
        task = asyncio.create_task(shell.run())
        await asyncio.sleep(1)
        task.cancel()

    with asyncio.Runner(loop_factory=lambda: world.loop) as runner:
        runner.run(follow())
    assert follower.link.number == 2000
