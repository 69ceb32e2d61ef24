"""Seeded faults for a live stack. They overlap, but never two on one process."""

import random
import signal
import time
from collections import Counter

from tests.stack import SERVICES, Process

DOUBLED = ("request", "placement", "validation")
FAULTS = [
    *((kind, name) for kind in ("kill", "freeze") for name in SERVICES),
    *((kind, name) for kind in ("leave", "freeze") for name in DOUBLED),
    ("kill", "kafka"),
    ("kill", "redis"),
    ("refuse_writes", "redis"),
]
SECONDS_APART = 1.7
# Some outlast a worker's session, so that it comes back after its successor took over.
SECONDS_LONG = (0.5, 2, 4, 8)


class Faults:
    def __init__(self, stack, seed):
        self.done = Counter()
        self._stack, self._random = stack, random.Random(seed)
        self._cures = {}

    def run(self, count):
        """Deal whole shuffled decks, so that a short run has every kind. Leave all mended."""
        deck = []
        try:
            for _ in range(count):
                deck = deck or self._random.sample(FAULTS, len(FAULTS))
                self._strike(*deck.pop())
                self._pass(SECONDS_APART)
        finally:
            for victim in list(self._cures):
                self._mend(victim)

    def _strike(self, kind, name):
        stack = self._stack
        servers = {"kafka": stack.kafka, "redis": stack.redis}
        if name in servers:
            victim, seconds = servers[name], 1
        else:
            workers = [each for key, each in stack.processes.items() if key.startswith(name)]
            victim, seconds = self._random.choice(workers), self._random.choice(SECONDS_LONG)
        if victim in self._cures:
            self._mend(victim)
        victim.expect_running()
        self._cures[victim] = time.monotonic() + seconds, getattr(self, f"_{kind}")(victim)
        self.done[kind, name] += 1

    def _pass(self, seconds):
        end = time.monotonic() + seconds
        while (now := time.monotonic()) < end:
            for victim in [victim for victim, (due, _) in self._cures.items() if due <= now]:
                self._mend(victim)
            time.sleep(0.05)

    def _mend(self, victim):
        self._cures.pop(victim)[1]()

    def _kill(self, victim):
        victim.kill()
        if victim is self._stack.kafka:
            return lambda: Process.start(victim)  # the faults go on while it recovers
        return victim.start

    def _freeze(self, victim):
        victim.send_signal(signal.SIGSTOP)
        return lambda: victim.send_signal(signal.SIGCONT)

    def _leave(self, victim):
        def join():
            victim.wait_or_kill()
            victim.start()

        victim.terminate()
        return join

    def _refuse_writes(self, redis):
        def limit(size):
            with redis.client() as client:
                client.config_set("maxmemory", size)

        limit(1)
        return lambda: limit(0)
