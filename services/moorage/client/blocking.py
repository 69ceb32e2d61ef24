"""The blocking client: the async one, on a thread of its own."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Coroutine, Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

from moorage.client.core import TIMEOUT_SECONDS, Client
from moorage.client.errors import MoorageError
from moorage.client.transport import Json

if TYPE_CHECKING:
    from moorage.client.core import Command
    from moorage_schemas.events import AnyEvent, Placed

T = TypeVar("T")


class BlockingClient:
    """`Client` without `await`. Threads may share one."""

    def __init__(
        self,
        address: str | None = None,
        *,
        pool: str = "default",
        token: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
        ca: str | os.PathLike[str] | None = None,
    ) -> None:
        self.pool = pool
        self._client = Client(address, pool=pool, token=token, timeout=timeout, ca=ca)
        self.reads_state = self._client.reads_state
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="moorage-client", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def send(self, command: Command) -> AnyEvent:
        return self._wait(self._client.send(command))

    def send_many(self, commands: Iterable[Command]) -> list[AnyEvent]:
        return self._wait(self._client.send_many(list(commands)))

    def report_usage(self, members: Iterable[Mapping[str, Any]]) -> None:
        return self._wait(self._client.report_usage(list(members)))

    def place(
        self,
        id: str,
        resources: Mapping[str, object] | None,
        *,
        timeout: float | None = None,
        **fields: Any,
    ) -> list[Placed]:
        return self._wait(self._client.place(id, resources, timeout=timeout, **fields))

    def events(self, after: int | None = None, seconds: float | None = None) -> Generator[AnyEvent]:
        return self._each(self._client.events(after, seconds))

    def read(self, name: str, **query: object) -> Json:
        return self._wait(self._client.read(name, **query))

    def items(self, name: str, **query: object) -> Generator[Json]:
        return self._each(self._client.items(name, **query))

    def try_place(self, command: Command) -> Json:
        return self._wait(self._client.try_place(command))

    def plan_maintenance(
        self, nodes: Iterable[str], at_once: int | None = None, waves: int = 1
    ) -> Json:
        return self._wait(self._client.plan_maintenance(list(nodes), at_once, waves))

    def _serve(self) -> None:
        # On its way out, a runner cancels the calls and closes the generators that are left.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())
            runner.run(self._client.close())

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        if self._closing.is_set():
            call.close()
            raise MoorageError("This client is closed; make a new one.")
        future = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def _each(self, stream: AsyncGenerator[T]) -> Generator[T]:
        # If this is dropped half way, the loop closes the stream.
        async def step() -> T | None:
            return await anext(stream, None)

        while (item := self._wait(step())) is not None:
            yield item
