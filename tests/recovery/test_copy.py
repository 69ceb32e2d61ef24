"""An export holds a partition as of one commit, while commits go on."""

import asyncio
from itertools import count, repeat

import pytest

from moorage.messaging.protocol import Halt
from moorage.recovery.live import copy_partition
from tests.faults.servers import State
from tests.live.client import node
from tests.live.test_protocol import Partition, commands


class BusyStore:
    """Before each call, a commit adds a node to each of the next few pools."""

    def __init__(self, pools, changing):
        self._state, self._both, self._changing = State(), Partition(), changing
        self._sent, self.past, self.reads = count(), {}, []
        self._commit(pools)

    def _commit(self, pools):
        both, state = self._both, self._state
        for pool in pools:
            both.receive(commands(node(f"n{(at := next(self._sent))}", pool=pool), first=at))
        proposal = both.propose()
        for pool in both.ledger.missing(pools):
            both.ledger.load(pool, {})
        assert state.commit(both.ledger.judge([(proposal, 0)]))
        self.past[state.head().number] = {
            pool: ({name: rows for name, rows in state.snapshot(pool).tables.items() if rows})
            for pool in state.pools()
        }

    def __getattr__(self, name):
        async def call(*arguments):
            self._commit(next(self._changing))
            if name == "snapshots":
                self.reads.append("".join(*arguments))
            return getattr(self._state, name)(*arguments)

        return call


def copied(store):
    head, pools = asyncio.run(copy_partition(store, 0))
    assert {name: pool.tables for name, pool in pools.items()} == store.past[head.number]
    assert all(len(pool.unpublished) == pool.seq for pool in pools.values())


def test_only_the_pools_that_keep_changing_are_read_together():
    store = BusyStore("abcd", repeat("ab"))
    copied(store)
    assert store.reads == ["a", "b", "c", "d", "ab"]


def test_all_are_read_together_if_others_keep_changing():
    names = "abcdefghijklmnopqrstuvwxyz"
    store = BusyStore(names, (names[max(0, call - 28) % 26] for call in count()))
    copied(store)
    assert store.reads[-1] == names


def test_it_gives_up_if_new_pools_keep_coming():
    with pytest.raises(Halt, match="keeps getting new pools"):
        copied(BusyStore("a", ([f"pool{n}"] for n in count())))
