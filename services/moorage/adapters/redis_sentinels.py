"""Following the primary that Redis Sentinel names, and how many replicas could take its place."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from redis import exceptions
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from moorage.adapters.ports import Unavailable
from moorage.adapters.redis_access import Address, RedisAccess
from moorage.adapters.redis_errors import explain
from moorage.messaging.protocol import Halt

ASK_SECONDS = 1.0
ANSWER_SECONDS = 2.0

log = logging.getLogger(__name__)


class View(NamedTuple):
    """What a sentinel knows of the service."""

    epoch: int
    """Each failover raises it."""
    primary: Address
    is_up: bool
    replicas: int
    """Those that are up and in sync."""


def agree(known: View | None, views: Sequence[View], sentinels: int) -> View:
    """Combine the answers of some of the sentinels with what was known before."""
    newest = max(views, key=lambda view: view.epoch)
    has_quorum = 2 * len(views) > sentinels
    if known and known.epoch > newest.epoch and not has_quorum:
        return known
    alike = [view for view in views if view.primary == newest.primary]
    replicas = max(view.replicas for view in alike)
    # A primary that is cut off with a few sentinels must not go on without its replicas.
    is_confirmed = 2 * sum(view.is_up for view in alike) > sentinels
    if known and known.primary == newest.primary and not is_confirmed:
        replicas = max(replicas, known.replicas)
    return newest._replace(replicas=replicas)


class Sentinels:
    """Asks them all each second. The library's own client believes the first that answers."""

    def __init__(self, access: RedisAccess) -> None:
        self._service = access.service
        options: dict[str, Any] = {**access.sentinel_login, **(access.tls or {})}
        self._clients: dict[Address, Any] = {
            address: Redis(
                **address._asdict(),
                ssl=access.tls is not None,
                protocol=2,
                retry=Retry(NoBackoff(), 0),
                socket_connect_timeout=ANSWER_SECONDS,
                socket_timeout=ANSWER_SECONDS,
                **options,
            )
            for address in access.servers
        }
        self._view: View | None = None
        self._trouble: Halt | Unavailable = Unavailable()
        self._has_asked = asyncio.Event()
        self._following: asyncio.Task[None] | None = None
        self._calls: set[asyncio.Timeout] = set()

    async def view(self) -> View:
        """The last that they said. It stands while none of them answers."""
        self._following = self._following or asyncio.create_task(self._follow())
        await self._has_asked.wait()
        if self._view is None:
            raise type(self._trouble)(str(self._trouble))
        return self._view

    @asynccontextmanager
    async def until_failover(self) -> AsyncIterator[None]:
        """End a call when its primary is replaced, since a host that is gone closes no socket."""
        try:
            async with asyncio.timeout(None) as call:
                self._calls.add(call)
                try:
                    yield
                finally:
                    self._calls.discard(call)
        except TimeoutError:
            raise exceptions.ConnectionError("the sentinels have named another primary") from None

    async def close(self) -> None:
        if following := self._following:
            self._following = None
            following.cancel()
            await asyncio.wait([following])
        for client in self._clients.values():
            with suppress(exceptions.RedisError):
                await client.aclose()

    async def _follow(self) -> None:
        while self._following:
            answers = await asyncio.gather(*map(self._ask, self._clients))
            if views := [each for each in answers if isinstance(each, View)]:
                self._adopt(agree(self._view, views, len(answers)))
            else:
                troubles = [each for each in answers if not isinstance(each, View)]
                self._trouble = max(troubles, key=lambda each: isinstance(each, Halt))
                if all(isinstance(each, Halt) for each in troubles):
                    self._view = None  # or the next failover would go unnoticed
            self._has_asked.set()
            await asyncio.sleep(ASK_SECONDS)

    def _adopt(self, view: View) -> None:
        if self._view and self._view.primary != view.primary:
            log.warning("The sentinels have made %s the primary of Redis.", view.primary)
            while self._calls:
                self._calls.pop().reschedule(0)
        self._view = view

    async def _ask(self, sentinel: Address) -> View | Halt | Unavailable:
        asking = self._clients[sentinel].pipeline(transaction=False)
        # During a failover, only the second of these has the new address.
        for question in ("MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS"):
            asking.execute_command("SENTINEL", question, self._service)
        try:
            about, (host, port), replicas = await asking.execute()
        except (exceptions.RedisError, OSError) as error:
            login = "MOORAGE_REDIS_SENTINEL_USER and _PASSWORD"
            return explain(f"The sentinel at {sentinel}", error, login)
        primary, about = Address(host.decode(), int(port)), _fields(about)
        in_sync = sum(
            _is_up(each)
            and each.get("master-link-status") == "ok"
            and (each["ip"], int(each["port"])) != primary
            for each in map(_fields, replicas)
        )
        return View(int(about["config-epoch"]), primary, _is_up(about), in_sync)


def _fields(flat: Sequence[bytes]) -> dict[str, str]:
    return {name.decode(): text.decode() for name, text in zip(flat[::2], flat[1::2], strict=True)}


def _is_up(fields: dict[str, str]) -> bool:
    return "s_down" not in fields["flags"].split(",")
