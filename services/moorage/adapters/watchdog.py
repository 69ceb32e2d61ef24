"""Ending a process that cannot end by itself. Stopping at any instant is safe."""

import asyncio
import logging
import os
import threading
from contextlib import suppress
from typing import NamedTuple, NoReturn, Self


class Patience(NamedTuple):
    still_seconds: float
    """With no progress."""
    outside_seconds: float
    """Out of the consumer group, or in a rebalance that does not end."""


UNREADY = Patience(60, 2)
UNHEALTHY = Patience(300, 90)
HALT = Patience(600, 120)

TICK_SECONDS = 1.0
EXIT_SECONDS = 3.0

log = logging.getLogger(__name__)


def halt_now(why: str) -> NoReturn:
    """An orderly exit would wait for the very task or thread that is stuck."""
    log.critical("Halted. %s", why)
    os._exit(1)


def exit_soon(status: int) -> None:
    """Python waits for threads as it exits, such as Faust's when the broker is gone."""
    timer = threading.Timer(EXIT_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()


class Watchdog:
    """Halts if the event loop stands still, as Faust's thread would go on with its heartbeats.

    It counts its own ticks, so a process that was frozen as a whole goes on when it thaws.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._still_seconds = 0.0
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def fault(self, patience: Patience) -> str | None:
        if self._still_seconds > patience.still_seconds:
            return f"The process stood still for {patience.still_seconds:g} seconds."
        return None

    def _watch(self) -> None:
        while not self._ended.wait(TICK_SECONDS):
            if why := self.fault(HALT):
                halt_now(why)
            self._still_seconds += TICK_SECONDS
            with suppress(RuntimeError):  # the loop has just closed
                self._loop.call_soon_threadsafe(self._reset)

    def _reset(self) -> None:
        self._still_seconds = 0.0
