"""What HTTP asks of whatever runs the services: one process, or Kafka and Redis."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from moorage.history.search import Query
    from moorage.history.trends import SpanName
    from moorage.model.principals import Principal, Token
    from moorage.model.rows import StoredRows
from moorage.search.selector import NodeSelector

T = TypeVar("T")


class Down(Exception):
    """The services cannot be reached. The message is one sentence for a person."""


class Gone(Exception):
    """Events that far back are no longer kept. Start again from a snapshot."""


class Backend(Protocol):
    async def submit(self, records: Sequence[bytes], by: Principal) -> list[bytes]:
        """Send commands in order, and return the first event of each once it is durable."""

    async def tokens(self) -> Mapping[str, Token]:
        """By digest, as of every command that has been answered, here or by another worker."""

    async def pools(self) -> list[str]: ...

    async def rows(self, pool: str) -> StoredRows:
        """The same state as `view` reads, as stored: for a copy of one's own."""

    async def view(self, pool: str, read: Callable[[NodeSelector], T]) -> T:
        """Run `read` on a committed state that includes all that `submit` has answered.

        Nothing else touches it meanwhile, and `read` leaves it as it was. An unknown pool
        has an empty state.
        """

    def events(self, pool: str, after: int | None) -> AsyncGenerator[list[bytes]]:
        """Yield, in order and once each, the events after that `seq`, or from now on."""

    async def history(self, pool: str, query: Query) -> bytes:
        """A page as JSON. Its `seq` says if history is behind what `submit` has answered."""

    async def trends(self, pool: str, span: SpanName) -> list[bytes]:
        """The stored steps, in any order."""

    async def seq(self, pool: str) -> int:
        """That of its last event. It costs next to nothing."""

    async def ready(self) -> bool: ...
