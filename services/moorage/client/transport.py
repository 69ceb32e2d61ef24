"""What the client asks of HTTP and of Kafka alike."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from typing import Any, Protocol

Json = dict[str, Any]


class Transport(Protocol):
    may_repeat: bool
    """Whether its retries could deliver a command twice, unless that has a `once` key."""

    def submit_all(self, batches: Iterable[Sequence[bytes]]) -> AsyncGenerator[list[Json]]:
        """Send commands in order, and yield for each batch the first event of each."""

    async def post(self, pool: str, record: bytes) -> None:
        """Send a command that gets no event. Raise if it is known to be rejected."""

    def events(self, pool: str, after: int | None) -> AsyncGenerator[list[Json]]:
        """Yield, in order and once each, the events after that `seq`, or from now on."""

    async def recall(self, pool: str, request: str, seq: int) -> tuple[int, list[Json]]:
        """Return a `seq`, that one or later, and events that add up to the request at that time."""

    async def close(self) -> None: ...
