"""Whatever fails under load, nothing is lost and nothing is booked twice.

MOORAGE_TEST_FAULTS=COUNT:SEED chooses the run. The seed fixes the faults, not their timing.
"""

import os
import random
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor

from tests.live.client import Client, kinds, node, place
from tests.live.faults import DOUBLED, FAULTS, Faults
from tests.live.stored_state import assert_nothing_is_held, recount, table
from tests.live.test_moves import executor
from tests.stack import SERVICES, wait_until

COUNT, SEED = map(int, os.environ.get("MOORAGE_TEST_FAULTS", f"{len(FAULTS)}:1").split(":"))
POOLS = ("north", "south", "east", "west")
NODES, CPUS, RESIDENTS = [f"n{i}" for i in range(40)], 16, 180
ROUND_SECONDS = 0.25


def rounds(chance):
    """Arrivals, releases and moves for ever, with one node always draining."""
    living, draining = deque(), NODES[0]
    yield [node(name, CPUS) for name in NODES]
    for turn in range(10**9):
        names = [f"w{turn}-{i}" for i in range(3)]
        living += names
        commands = [place(name, chance.randint(1, 4)) for name in names]
        while len(living) > RESIDENTS:
            commands.append({"type": "release", "id": living.popleft()})
        commands.append({"type": "move", "id": chance.choice(living), "to": chance.choice(NODES)})
        if turn % 20 == 10:
            commands.append({"type": "uncordon", "node": draining})
            draining = chance.choice(NODES)
            commands.append({"type": "drain", "node": draining})
        yield commands


def load_and_check(stack, pool, calm):
    refs = []

    def send(commands):
        new = [str(len(refs) + i) for i in range(len(commands))]
        refs.extend(new)
        client.send([each | {"ref": ref} for each, ref in zip(commands, new, strict=True)])

    def answered():
        return [event["ref"] for event in client.events if "ref" in event]

    with (
        Client(stack, pool) as client,
        executor(stack, client, "--seconds", "1", "--fail-every", "7"),
    ):
        for commands in rounds(random.Random(f"{SEED} {pool}")):
            send(commands)
            end = time.monotonic() + ROUND_SECONDS
            client.wait_for(lambda end=end: time.monotonic() > end)
            if calm.is_set():
                break
        answered_amid_faults = len(answered())
        send([{"type": "uncordon", "node": name} for name in NODES])
        client.wait_for(lambda: refs[-1] in answered())
        assert_nothing_is_held(stack, client)
        client.wait_for(lambda: len(client.events) == table(stack, client, "pool")["seq"])

    assert answered() == refs
    assert not [event for event in client.events if event.get("reason") == "internal"]
    homes, used = recount(client.events, CPUS)
    assert {name: row["node"] for name, row in table(stack, client, "allocations").items()} == homes
    nodes = table(stack, client, "nodes")
    stored = Counter({name: row["used"].get("cpu", 0) for name, row in nodes.items()})
    assert +stored == Counter({name: cpus * 1000 for name, cpus in used.items()})
    tally = Counter(kinds(client.events))
    assert tally["moved"]
    return tally + Counter(commands=len(refs), answered_amid_faults=answered_amid_faults)


def test_faults_under_load_lose_nothing_and_book_nothing_twice(idle_stack):
    def has_every_executor_answered():
        logs = [idle_stack.folder / f"executor-{pool}.log" for pool in POOLS]
        return all(log.exists() and log.stat().st_size for log in logs)

    idle_stack.start([*SERVICES, *DOUBLED])
    workers = list(idle_stack.processes.values())
    faults, calm = Faults(idle_stack, SEED), threading.Event()
    with ThreadPoolExecutor(len(POOLS)) as threads:
        loads = [threads.submit(load_and_check, idle_stack, pool, calm) for pool in POOLS]
        try:
            wait_until(has_every_executor_answered, "the executors")  # they need a broker to start
            faults.run(COUNT)
        finally:
            calm.set()
        print(dict(faults.done))
        print(dict(sum((load.result() for load in loads), Counter())))
    for worker in workers:
        worker.expect_running()
