"""Follows `fence_requested`, cuts the power, and only then sends `node_down`.

It keeps nothing. An event only wakes it, to ask the pool which requests stand at that moment.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing, suppress

from moorage.client import Client, EventsGone, MoorageError, Unreachable
from moorage.fencing.power import PowerError
from moorage.model.plain_json import Json

RECONNECT_SECONDS = 1.0
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 5.0, 60.0
GATHER_SECONDS = 5.0
"""Nodes that go off within this time are declared together, so that priority holds across them."""

log = logging.getLogger(__name__)


class Fencer:
    def __init__(self, client: Client, power_off: Callable[[str], Awaitable[None]]) -> None:
        """`power_off` returns once a node is seen to be off, or raises PowerError."""
        self._client, self._power_off = client, power_off
        self._wake = asyncio.Event()
        self._busy: set[str] = set()
        self._cutting: set[asyncio.Task[None]] = set()
        self._off: asyncio.Queue[tuple[str, float]] = asyncio.Queue()
        """Each with the pool's time at which its request stood."""
        self._failures: dict[str, tuple[float, float]] = {}
        """By node: the pause after its last failure, and when that ends."""

    async def run(self) -> None:
        """Until cancelled."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._follow())
                tasks.create_task(self._declare_together())
                while True:
                    await self._until_due()
                    nodes, asked_at = await self._take_requests()
                    for name in nodes:
                        task = tasks.create_task(self._cut_power(name, asked_at))
                        self._cutting.add(task)
                        task.add_done_callback(self._cutting.discard)
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    async def _follow(self) -> None:
        while True:
            with suppress(EventsGone):
                seq = (await self._standing())["seq"]
                log.info("Following the pool %r.", self._client.pool)
                self._wake.set()
                with suppress(Unreachable):
                    async with aclosing(self._client.events(seq)) as events:
                        async for event in events:
                            if event.type == "fence_requested":
                                self._wake.set()
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _until_due(self) -> None:
        latest = asyncio.get_running_loop().time() + LONGEST_RETRY_SECONDS
        retries = (due for name, (_, due) in self._failures.items() if name not in self._busy)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(min(retries, default=latest)):
                await self._wake.wait()
        self._wake.clear()

    async def _take_requests(self) -> tuple[list[str], float]:
        """The nodes to fence now, and the pool's time at which their requests stood."""
        busy = set(self._busy)  # one that ends meanwhile may be down by the time the answer comes
        answer, now = await self._standing(), asyncio.get_running_loop().time()
        self._failures = {n: each for n, each in self._failures.items() if n in answer["nodes"]}
        resting = {name for name, (_, due) in self._failures.items() if due > now}
        nodes = [name for name in answer["nodes"] if name not in busy | resting]
        self._busy.update(nodes)
        return nodes, answer["at"]

    async def _standing(self) -> Json:
        has_warned = False
        while True:
            try:
                return await self._send({"type": "check_fences"}, must_be_taken=True)
            except Unreachable as error:
                if not has_warned:
                    log.warning("%s", error)
                has_warned = True
                await asyncio.sleep(RECONNECT_SECONDS)

    async def _cut_power(self, name: str, asked_at: float) -> None:
        log.info("Powering %r off.", name)
        try:
            await self._power_off(name)
        except PowerError as error:
            log.error("Could not fence %r, so its work is not restarted: %s.", name, error)
            self._rest(name)
            with suppress(Unreachable):
                await self._send({"type": "fence_failed", "node": name, "detail": str(error)})
            self._finish([name])
        else:
            self._off.put_nowait((name, asked_at))

    async def _declare_together(self) -> None:
        """Requests come some seconds apart even for nodes that fail at once, as heartbeats do."""
        while True:
            off = dict([await self._off.get()])
            with suppress(TimeoutError):
                async with asyncio.timeout(GATHER_SECONDS):
                    while self._cutting:
                        await asyncio.wait(self._cutting)
            off |= (self._off.get_nowait() for _ in range(self._off.qsize()))
            await self._declare_down(sorted(off), min(off.values()))
            self._finish(off)

    def _finish(self, nodes: Iterable[str]) -> None:
        self._busy.difference_update(nodes)
        self._wake.set()

    async def _declare_down(self, nodes: list[str], asked_at: float) -> None:
        """Never sent again as it is: by then someone may have powered them on."""
        command = {"type": "node_down", "node": nodes, "unheard_since": asked_at}
        try:
            trouble = (await self._send(command)).get("detail")
        except Unreachable as error:
            trouble = str(error)
        for name in nodes:
            if trouble:
                log.warning("%r is off, but was not declared down: %s", name, trouble)
                self._rest(name)
            else:
                log.info("%r is off, and its work restarts elsewhere.", name)

    def _rest(self, name: str) -> None:
        pause = 2 * self._failures[name][0] if name in self._failures else FIRST_RETRY_SECONDS
        pause = min(pause, LONGEST_RETRY_SECONDS)
        self._failures[name] = pause, asyncio.get_running_loop().time() + pause

    async def _send(self, command: Json, must_be_taken: bool = False) -> Json:
        answer: Json = (await self._client.send(command)).model_dump(exclude_none=True)
        if answer["type"] == "rejected" and (must_be_taken or answer["reason"] == "forbidden"):
            raise MoorageError(f"The pool refused {command['type']}: {answer['detail']}")
        return answer
