"""The fault simulation again, with each takeover using a standby copy wherever one is kept."""

import asyncio
from collections import Counter
from functools import partial

from moorage.adapters import standby
from moorage.adapters.ports import off_loop
from moorage.model.rows import load_state
from moorage.placement import service as placement
from moorage.validation import service as validation
from tests.faults.worker import STOPS, Bus, Store, Worker
from tests.faults.world import World
from tests.support.seeds import seeds
from tests.support.state import picture


class Spare(Worker):
    """Its calls fail and are late, but it never stops."""

    def suffers(self, faults, share=1.0):
        return super().suffers(["delay"] if faults is STOPS else faults, share)


class WorldWithSpares(World):
    def __init__(self, seed, taken):
        super().__init__(seed)
        self._taken = taken

    async def _send_commands(self):
        running = []
        for name, service in ("placement", placement), ("validation", validation):
            spare = Spare(self, name, 0)
            kept = self.standbys[name] = service.new_standby(Bus(spare), partial(Store, spare))
            kept.take = partial(self._take, name, kept.take)
            running.append(asyncio.create_task(kept.run(set)))
        await super()._send_commands()
        for task in running:
            assert not task.done()
            task.cancel()

    async def _take(self, service, take, partition, pool):
        taken = await take(partition, pool)
        state, store = getattr(taken, "state", taken), self.states[partition]
        if state and state.seq == store.mark(pool).seq:
            stored = load_state(pool, store.snapshot(pool).tables)
            if stored.clock == state.clock:  # else an earlier owner has committed meanwhile
                assert picture(state) == picture(stored)
                self._taken[service] += 1
        return taken


def test_a_standby_copy_equals_the_stored_pool_and_nothing_is_lost(monkeypatch):
    monkeypatch.setattr(standby, "aside", off_loop)
    monkeypatch.setattr(standby, "LARGE_ROWS", 1)
    for name in "FOLLOW_SECONDS", "SURVEY_SECONDS", "RELOAD_SECONDS":
        monkeypatch.setattr(standby, name, 0.1)
    taken = Counter()
    for seed in seeds(12):
        WorldWithSpares(seed, taken).run()
    assert taken.keys() == {"placement", "validation"}
