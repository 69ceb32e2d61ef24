"""A spare worker takes over, and one pool's trouble stays its own."""

import signal
import time
from contextlib import ExitStack
from itertools import count

from aiokafka.partitioner import murmur2

from tests.live.client import Client, kinds, node, place, wait_forwarded
from tests.live.faults import DOUBLED
from tests.live.test_moves import expect, seen

PARTITIONS = 8


def pool_on(partition, stem):
    names = (f"{stem}-{number}" for number in count())
    return next(name for name in names if murmur2(name.encode()) % PARTITIONS == partition)


def test_a_busy_pool_does_not_starve_the_others(shared_stack):
    gangs = [place(f"gang{i}", count=10_000) for i in range(4)]
    flood = [place(f"w{i}") for i in range(20_000)]
    with (
        Client(shared_stack, pool_on(0, "busy")) as busy,
        Client(shared_stack, pool_on(0, "near")) as near,
        Client(shared_stack, pool_on(1, "far")) as far,
    ):
        busy.ask([node(f"n{i}", 200) for i in range(300)])
        near.ask([node("a")])
        far.ask([node("a")])
        # The whole backlog is there first, however fast the machine is.
        shared_stack["placement"].send_signal(signal.SIGSTOP)
        busy.send([*gangs, *flood])
        far.send([place("from-afar")])
        near.send([place("x")])
        wait_forwarded(shared_stack, b"from-afar")
        shared_stack["placement"].send_signal(signal.SIGCONT)
        thawed = time.monotonic()
        expect(far, "placed")
        print(f"another partition: answered after {time.monotonic() - thawed:.1f} s")
        expect(near, "placed")
        print(f"the same partition: answered after {time.monotonic() - thawed:.1f} s")
        assert kinds(busy.ask([])).count("placed") == 60_000
    assert far.announced_at[-1] < busy.announced_at[60_000]


def test_a_damaged_pool_is_rejected_and_stops_no_other(shared_stack):
    def restart(*names):
        for name in names:
            shared_stack[name].stop()
        for name in names:
            shared_stack[name].start()

    with (
        Client(shared_stack, pool_on(2, "damaged")) as damaged,
        Client(shared_stack, pool_on(2, "beside")) as near,
        shared_stack.redis.client() as redis,
    ):
        shared_stack["migration"].stop()
        damaged.ask([node("a"), place("x", 3), {"type": "check_failover"}])
        key = f"moorage:v1:{{2}}:table:allocations:{damaged.pool}"
        row = redis.hget(key, "x/0")
        redis.hset(key, "x/0", row[:-1])
        restart("placement", "validation", "migration")

        (answer,) = damaged.ask([place("y", 3)])
        assert (answer["type"], answer["reason"], answer["id"]) == ("rejected", "internal", "y")
        near.send([node("a"), place("x"), {"type": "check_failover"}])
        near.wait_for(lambda: {"placed", "failover_checked"} <= set(kinds(near.events)))

        redis.hset(key, "x/0", row)
        restart("placement")
        damaged.send([place("y", 3, wait=False), place("z")])
        assert expect(damaged, "placed", id="z")["generation"] == 2
        assert seen(damaged, "rejected", id="y", reason="no_room")


def test_a_spare_takes_over_from_a_dead_worker(shared_stack):
    """Prints each wait. Every partition is asked, since the dead worker had only some."""
    spares = {name: shared_stack.spawn(name) for name in DOUBLED}
    for spare in spares.values():
        spare.wait_for(lambda spare=spare: "service is ready" in spare.output())
    with ExitStack() as opened:
        clients = [
            opened.enter_context(Client(shared_stack, pool_on(partition, "spared")))
            for partition in range(PARTITIONS)
        ]
        for client in clients:
            client.ask([node("a"), place("first")])
        for name in DOUBLED:
            shared_stack[name].kill()
            died = time.monotonic()
            for client in clients:
                assert kinds(client.ask([place(name)])) == ["placed"]
            print(f"{name}: answers resumed after {time.monotonic() - died:.1f} s")
