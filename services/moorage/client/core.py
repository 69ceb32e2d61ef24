"""The async client. The blocking one runs it."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, Self, cast

from moorage.client.errors import MoorageError, NotPlaced, StillWaiting
from moorage.client.http import HttpTransport
from moorage.client.progress import Progress
from moorage.client.records import batches, dump
from moorage.client.transport import Json, Transport
from moorage.client.usage import usage_records

if TYPE_CHECKING:
    from moorage_schemas.commands import BaseCommand
    from moorage_schemas.events import AnyEvent, Pending, Placed, Rejected

    Command = Mapping[str, Any] | BaseCommand

DEFAULT_URL = "http://127.0.0.1:7420"
TIMEOUT_SECONDS = 10.0
PAGE = 1000


class Client:
    """Talks to one pool, at an http(s) URL or at `kafka://SERVERS[/TEAM]`, from its first use."""

    def __init__(
        self,
        address: str | None = None,
        *,
        pool: str = "default",
        token: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
        ca: str | os.PathLike[str] | None = None,
    ) -> None:
        self.pool, self.timeout = pool, timeout
        address = (address or os.environ.get("MOORAGE_URL", "")).strip() or DEFAULT_URL
        scheme, found, rest = address.partition("://")
        self._transport: Transport
        self.team: str | None = None
        """The id in its address, if it uses a team's topics."""
        if found and scheme.lower() == "kafka":
            from moorage.client.kafka import KafkaTransport, read_address

            access, team = read_address(rest)
            self._transport = KafkaTransport(access, timeout, team)
            self.team = team.id if team else None
        else:
            token = (token or os.environ.get("MOORAGE_TOKEN", "")).strip()
            url = address if found else f"http://{address}"
            trusted = os.fspath(ca or os.environ.get("MOORAGE_CA", "").strip()) or None
            self._transport = HttpTransport(url, token, timeout, trusted)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def reads_state(self) -> bool:
        """Kafka carries only commands and events."""
        return isinstance(self._transport, HttpTransport)

    async def close(self) -> None:
        await self._transport.close()

    async def send(self, command: Command) -> AnyEvent:
        """Return the command's first event, a `rejected` one too."""
        return (await self.send_many([command]))[0]

    async def send_many(self, commands: Iterable[Command]) -> list[AnyEvent]:
        """Send them in order, and return the first event of each."""
        records = self._records(commands)
        async with aclosing(self._transport.submit_all(batches(records))) as answered:
            return [_typed(answer) async for answers in answered for answer in answers]

    async def report_usage(self, members: Iterable[Mapping[str, Any]]) -> None:
        """Send the entries of `usage`, however many. No event is made, or waited for."""
        for record in usage_records(self.pool, members):
            await self._transport.post(self.pool, record)

    async def place(
        self,
        id: str,
        resources: Mapping[str, object] | None,
        *,
        timeout: float | None = None,  # noqa: ASYNC109 (its error says what was placed so far)
        **fields: Any,
    ) -> list[Placed]:
        """Return every member's placement, by index. Raise `NotPlaced` or `StillWaiting`."""
        command = {"type": "place", "id": id, **fields}
        if resources is not None:
            command["resources"] = dict(resources)
        [[answer]] = [each async for each in self._transport.submit_all([self._records([command])])]
        if answer["type"] == "rejected":
            raise _not_placed(id, answer, [])
        progress = Progress(id, fields.get("count", 1), fields.get("wait", True))
        progress.follow(answer)
        after = answer["seq"]
        if answer["type"] == "accepted":  # a repeat
            after, past = await self._transport.recall(answer["pool"], id, after)
            for event in past:
                progress.follow(event)
        seconds = self.timeout if timeout is None else timeout
        if not progress.is_settled:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._settle(progress, answer["pool"], after), seconds)
        placed = cast("list[Placed]", [*map(_typed, progress.placed)])
        if progress.ending:
            raise _not_placed(id, progress.ending, placed)
        if not progress.is_settled:
            pending = cast("Pending", _typed(progress.pending)) if progress.pending else None
            cause = f" {pending.detail}" if pending else ""
            message = f"{id!r} still waits after {seconds:g} s; add room or release it.{cause}"
            if answer["type"] == "accepted" and not (pending or self.reads_state):
                message = (
                    f"{id!r} was placed before, and may be running: this topic does not have "
                    "its events. Ask for it at the http:// address."
                )
            raise StillWaiting(message, pending, placed)
        return placed

    async def events(
        self, after: int | None = None, seconds: float | None = None
    ) -> AsyncGenerator[AnyEvent]:
        """Yield, in order and once each, the events after that `seq`, or from the first step on.

        With `seconds`, it ends that long after the first step.
        """
        deadline = None if seconds is None else asyncio.get_running_loop().time() + seconds
        async with aclosing(self._transport.events(self.pool, after)) as stream:
            while True:
                try:
                    async with asyncio.timeout_at(deadline):
                        events = await anext(stream)
                except (TimeoutError, StopAsyncIteration):
                    return
                for event in events:
                    yield _typed(event)

    async def read(self, name: str, **query: object) -> Json:
        """GET /v1/NAME, such as `read("why", id="web")`."""
        return cast(Json, await self._http().call(name, {"pool": self.pool} | query))

    async def items(self, name: str, **query: object) -> AsyncGenerator[Json]:
        """Yield every item of a list, page after page."""
        query.setdefault("limit", PAGE)
        while True:
            page = await self.read(name, **query)
            for item in page["items"]:
                yield item
            if page["next"] is None:
                return
            query["after"] = page["next"]

    async def try_place(self, command: Command) -> Json:
        """Say where a `place` command would go, or why it would wait. Nothing changes."""
        fields = {"type": "place", "pool": self.pool, **_fields(command)}
        return cast(Json, await self._http().call("try", {"pool": fields["pool"]}, dump(fields)))

    async def plan_maintenance(
        self, nodes: Iterable[str], at_once: int | None = None, waves: int = 1
    ) -> Json:
        """Say in which waves these nodes could be drained. Nothing changes."""
        asked = dump({"nodes": list(nodes), "at_once": at_once, "waves": waves})
        return cast(Json, await self._http().call("maintenance", {"pool": self.pool}, asked))

    async def _settle(self, progress: Progress, pool: str, after: int) -> None:
        async with aclosing(self._transport.events(pool, after)) as stream:
            async for events in stream:
                for event in events:
                    progress.follow(event)
                    if progress.is_settled:
                        return

    def _records(self, commands: Iterable[Command]) -> list[bytes]:
        keys = ("ref", "once") if self._transport.may_repeat else ("ref",)
        records, call = [], os.urandom(12).hex()
        for number, command in enumerate(commands):
            fields = {"pool": self.pool, **_fields(command)}
            for name in keys:
                if fields.get(name) is None:
                    fields[name] = f"{call}{number}"
            records.append(dump(fields))
        return records

    def _http(self) -> HttpTransport:
        if not isinstance(self._transport, HttpTransport):
            raise MoorageError(
                "Kafka carries only commands and events; to read state, "
                "use the http:// address of `moorage service web`."
            )
        return self._transport


def _fields(command: Command) -> Mapping[str, Any]:
    if isinstance(command, (dict, Mapping)):
        return command
    return command.model_dump(mode="json", by_alias=True, exclude_unset=True)


@cache
def _reader(kind: str) -> Callable[[Json], AnyEvent]:
    from moorage_schemas.events import EVENTS  # pydantic is slow to load, and reads need none

    return cast("Callable[[Json], AnyEvent]", EVENTS[kind].model_validate)


def _typed(event: Json) -> AnyEvent:
    try:
        return _reader(event["type"])(event)
    except (KeyError, ValueError) as error:
        raise MoorageError(
            "An event came that this client cannot read; install the server's version of Moorage."
        ) from error


def _not_placed(request: str, ending: Json, placed: list[Placed]) -> NotPlaced:
    if ending.get("kept"):
        return NotPlaced(
            f"{request!r} is stopped, in whole or in part; send `start`.", None, placed
        )
    if ending["type"] != "rejected":
        message = (
            f"{request!r} was {ending['type']}, in whole or in part; release it and place it anew."
        )
        return NotPlaced(message, None, placed)
    event = cast("Rejected", _typed(ending))
    return NotPlaced(f"{request!r} was rejected ({event.reason}): {event.detail}", event, placed)
