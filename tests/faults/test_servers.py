"""The store that the simulation trusts behaves as Redis does."""

import asyncio

import pytest

from moorage.adapters.redis_server import RedisServer
from moorage.adapters.settings import read_settings
from tests.faults.servers import State
from tests.faults.worker import Store
from tests.faults.world import POOLS, World


class Recorder(State):
    def __init__(self):
        super().__init__()
        self.writes = []

    def __getattribute__(self, name):
        found = super().__getattribute__(name)

        def call(*arguments, **options):
            self.writes.append((name, arguments, options))
            return found(*arguments, **options)

        return call if name in Store.WRITES else found


@pytest.mark.parametrize("seed", range(4))
def test_redis_answers_the_writes_of_a_run_alike(redis, seed):
    world, recorder = World(seed), Recorder()
    world.states[0] = recorder
    world.run()

    async def replay():
        server = RedisServer(read_settings({"MOORAGE_REDIS": redis.url}))
        real, state = server.store(0), State()
        try:
            for name, arguments, options in recorder.writes:
                answer = await getattr(real, name)(*arguments, **options)
                assert answer == getattr(state, name)(*arguments, **options)
                assert await real.head() == state.head()
                assert await real.outbox() == state.outbox()
            assert await real.pools() == state.pools() != {}
            for pool, (head, found) in zip(POOLS, await real.snapshots(POOLS), strict=True):
                kept = state.snapshot(pool).tables
                assert head == state.head()
                assert found == {table: kept.get(table, {}) for table in found}
        finally:
            await server.close()

    asyncio.run(replay())
