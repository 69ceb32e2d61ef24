"""Joins each live service to Kafka and Redis. Each imports only what it runs."""

import asyncio
import logging
import sys
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from moorage.adapters import kafka_group
from moorage.adapters.ports import Bus, Feed, Store, Unavailable
from moorage.adapters.process import Servers, Service, run_services
from moorage.adapters.settings import Settings
from moorage.messaging.protocol import COMMANDS, PROPOSALS, REQUESTS, Halt
from moorage.model.memory import tune_collector
from moorage.observe import set_up_logging

log = logging.getLogger(__name__)


def _request() -> Service:
    from moorage.request.service import GROUP, forward

    async def run(servers: Servers, joined: Callable[[], None]) -> None:
        await kafka_group.serve(
            servers.settings,
            REQUESTS,
            GROUP,
            partial(forward, servers.bus, servers.redis.store),
            joined,
        )

    return run


def _placement() -> Service:
    from moorage.placement.service import GROUP, PlacementWorker
    from moorage.search.warming import warm_up

    warm_up()

    async def run(servers: Servers, joined: Callable[[], None]) -> None:
        async def work(feed: Feed) -> None:
            await PlacementWorker(servers.bus, servers.redis.store(feed.partition), feed).run()

        await kafka_group.serve(servers.settings, COMMANDS, GROUP, work, joined)

    return run


def _validation() -> Service:
    from moorage.validation.agent import run_agent
    from moorage.validation.service import ValidationWorker

    async def run(servers: Servers, joined: Callable[[], None]) -> None:
        def new_worker(partition: int) -> ValidationWorker:
            return ValidationWorker(servers.bus, servers.redis.store(partition), partition)

        await run_agent(servers.settings, new_worker, joined)

    return run


def _answering(group: str, answer: Callable[[Bus, Store, Feed], Awaitable[None]]) -> Service:
    async def run(servers: Servers, joined: Callable[[], None]) -> None:
        async def work(feed: Feed) -> None:
            await answer(servers.bus, servers.redis.store(feed.partition), feed)

        await kafka_group.serve(servers.settings, PROPOSALS, group, work, joined)

    return run


def _migration() -> Service:
    from moorage.migration import service
    from moorage.search.warming import warm_up

    warm_up()
    return _answering(service.GROUP, service.serve)


def _batch() -> Service:
    from moorage.batch import service

    return _answering(service.GROUP, service.serve)


SERVICES = {
    "request": _request,
    "placement": _placement,
    "validation": _validation,
    "migration": _migration,
    "batch": _batch,
}


def serve(settings: Settings, names: Sequence[str]) -> None:
    """Run those services until a signal stops them. Exit with status 1 if they halt."""
    set_up_logging()
    services = {name: SERVICES[name]() for name in names}
    tune_collector()
    try:
        # Not uvloop: it raises on a write to a closed socket, and that ends aiokafka's own tasks.
        asyncio.run(run_services(settings, services))
    except* (Halt, Unavailable) as halts:
        first: BaseException = halts
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
        log.critical("Halted. %s", first)
        sys.exit(1)
