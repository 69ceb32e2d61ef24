"""Carries actions out through the plug-ins."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple, TypeVar

from moorage.agent.host import Offer
from moorage.agent.ports import Driver, Failure, GuestDriver, Isolation, Json, key_of
from moorage.agent.reconciler import Action

T = TypeVar("T")


class Executor(NamedTuple):
    driver: Driver
    isolation: Isolation
    offer: Offer

    def perform(self, action: Action, labels: Mapping[str, str]) -> None:
        work, move = action.work, action.move or {}
        match action.kind:
            case "start":
                self._start(self._confined(work))
            case "stop":
                for copy in action.copies:
                    self.driver.stop(copy)
                self.isolation.free(work)
            case "resize":
                self.driver.resize(self._confined(work))
            case "move":
                self.driver.move(work, move, labels)
            case "receive":
                self.driver.receive(self._confined(work), move)
            case _:
                assert isinstance(self.driver, GuestDriver)
                _tend(self.driver, action, labels)

    def _start(self, work: Json) -> None:
        if isinstance(self.driver, GuestDriver):
            return self.driver.start(work)
        try:
            self.driver.start(work)
        except Exception:
            # It may have got half way, and will now be placed elsewhere.
            with suppress(Exception):
                self.driver.stop(work)
                self.isolation.free(work)
            raise

    def _confined(self, work: Json) -> Json:
        work = work | {"cpus": self.offer.cpus(work.get("cores", ()))}
        return work | {"confinement": self.isolation.confine(work)}


def _tend(driver: GuestDriver, action: Action, labels: Mapping[str, str]) -> None:
    match action.kind:
        case "claim":
            driver.claim(key_of(action.copies[0]), action.work)
        case "recall":
            driver.recall(action.work, labels)
        case "disown":
            driver.disown(action.copies[0])
        case "remove":
            driver.remove(action.copies[0])
        case "discard":
            driver.discard(action.copies[0])


async def on_thread(call: Callable[[], T]) -> T:
    """Raises only `Failure`. Unlike a pool's thread, one that hangs does not hold up the exit."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(call())
        except Failure as failure:
            result.set_exception(failure)
        except BaseException as error:
            result.set_exception(Failure(f"the plug-in crashed: {error!r}"))

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)
