"""One service in this process: a task for each of its partitions, and whether they get on."""

import asyncio
import logging
import math
import time
import types
from collections.abc import Callable, Coroutine, Generator, Mapping
from typing import Any

from moorage.adapters.membership import TOPIC_OF, group_of
from moorage.adapters.ports import Unavailable, on_trouble
from moorage.adapters.watchdog import UNREADY, Patience
from moorage_schemas.limits import MAX_SOLVE_SECONDS

TROUBLE_SECONDS = 3.0
"""Longer than any pause between the tries of `persist`."""
CANCEL_SECONDS = 5.0
SEARCH_SECONDS = {"migration": 2.0 * MAX_SOLVE_SECONDS, "batch": 2.0 * MAX_SOLVE_SECONDS}
"""How long a task may wait for one search before that counts as standing still."""

log = logging.getLogger(__name__)

Job = Callable[[], Coroutine[Any, Any, None]]


class Worker:
    """Time is counted only while both servers answer, so no outage makes a worker stuck."""

    def __init__(self, service: str, tasks: asyncio.TaskGroup, joined: Callable[[], None]) -> None:
        self.service, self.group, self.topic = service, group_of(service), TOPIC_OF[service]
        self._tasks, self._joined = tasks, joined
        self._running: dict[asyncio.Task[None], _Progress] = {}
        self._is_assigned = self._was_assigned = False
        self._outside_seconds = 0.0

    def assign(self, jobs: Mapping[int, Job]) -> None:
        """Start each partition's job. A spare has none. An error in one stops the process."""
        progress = {partition: _Progress(partition) for partition in jobs}
        self._running = {
            self._tasks.create_task(progress[partition].run(job)): progress[partition]
            for partition, job in jobs.items()
        }
        self._is_assigned, self._outside_seconds = True, 0.0
        if not self._was_assigned:
            self._was_assigned = True
            self._joined()
            log.info("The %s service is ready.", self.service)

    def partitions(self) -> set[int] | None:
        """None during a rebalance."""
        return {each.partition for each in self._running.values()} if self._is_assigned else None

    async def revoke(self) -> None:
        self._is_assigned = False
        while left := [task for task in self._running if not task.done()]:
            for task in left:
                task.cancel()
            await asyncio.wait(left, timeout=CANCEL_SECONDS)  # a library may swallow a cancellation
        self._running = {}

    def note_look(self, seconds: float, is_member: bool) -> None:
        """That much time has passed, and the broker does or does not count us in the group."""
        is_inside = is_member and self._is_assigned
        self._outside_seconds = 0.0 if is_inside else self._outside_seconds + seconds
        for progress in self._running.values():
            progress.still_seconds += seconds

    def is_ready(self) -> bool:
        """Whether it is in its group, and every partition gets on."""
        lately = time.monotonic() - TROUBLE_SECONDS
        is_troubled = any(each.troubled_at > lately for each in self._running.values())
        return self._was_assigned and not is_troubled and not self.fault(UNREADY)

    def fault(self, patience: Patience) -> str | None:
        """Say what has not got on for that long, though nothing was in its way."""
        who = f"{self.service} service"
        if self._outside_seconds > patience.outside_seconds:
            return f"The {who} has been out of its group for {patience.outside_seconds:g} seconds."
        limit = patience.still_seconds + SEARCH_SECONDS.get(self.service, 0)
        for each in self._running.values():
            if each.still_seconds > limit:
                return f"Partition {each.partition} of the {who} stood still for {limit:g} seconds."
        return None


class _Progress:
    """A job wakes at least each second to read, to look at Redis, or to try a server again."""

    def __init__(self, partition: int) -> None:
        self.partition = partition
        self.still_seconds = 0.0
        self.troubled_at = -math.inf

    async def run(self, job: Job) -> None:
        on_trouble.set(self._note_trouble)
        try:
            await self._noting_wakes(job())
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            # A task group would let it end unnoticed.
            raise RuntimeError(f"A library cancelled partition {self.partition}.") from error

    def _note_trouble(self, _: Unavailable) -> None:
        self.still_seconds, self.troubled_at = 0.0, time.monotonic()

    @types.coroutine
    def _noting_wakes(self, job: Coroutine[Any, Any, None]) -> Generator[Any, None, None]:
        """Do as `await job` does, and note each time that it goes on."""
        error: BaseException | None = None
        while True:
            self.still_seconds = 0.0
            try:
                awaited = job.throw(error) if error else job.send(None)
            except StopIteration:
                return
            try:
                error = None
                yield awaited
            except BaseException as thrown:
                error = thrown
