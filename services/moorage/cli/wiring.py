"""Joins each live service to Kafka and Redis. Each imports only what it runs."""

import asyncio
import logging
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from functools import partial

from moorage.adapters import kafka_group
from moorage.adapters.kafka_internals import never_auto_create_topics
from moorage.adapters.ports import Bus, Feed, Store, Unavailable
from moorage.adapters.process import Servers, Service, run_services
from moorage.adapters.settings import Settings
from moorage.adapters.watchdog import exit_soon
from moorage.adapters.worker import Worker
from moorage.messaging.protocol import Halt
from moorage.model.memory import tune_collector
from moorage.observe import set_up_logging

log = logging.getLogger(__name__)


def _request() -> Service:
    from moorage.adapters.kafka_headers import take_any_header_name
    from moorage.adapters.team_gateway import serving_teams
    from moorage.request.service import forward, forward_team

    take_any_header_name()

    async def run(servers: Servers, worker: Worker) -> None:
        async def work(feed: Feed) -> None:
            teams = serving_teams(servers, partial(forward_team, servers.redis.store))
            async with teams if feed.partition == 0 else nullcontext():
                await forward(servers.bus, servers.redis.store, feed)

        await kafka_group.serve(servers.settings, worker, work)

    return run


def _placement() -> Service:
    from moorage.placement.service import PlacementWorker, new_standby
    from moorage.search.warming import warm_up

    warm_up()

    async def run(servers: Servers, worker: Worker) -> None:
        standby = new_standby(servers.bus, servers.redis.store)

        def serve_partition(bus: Bus, store: Store, feed: Feed) -> Awaitable[None]:
            return PlacementWorker(bus, store, feed, standby=standby).run()

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(standby.run(worker.partitions))
            await _with_store(serve_partition)(servers, worker)

    return run


def _validation() -> Service:
    from moorage.adapters.faust_agent import run_agent
    from moorage.validation.agent import validate
    from moorage.validation.recorder import Recorder
    from moorage.validation.service import ValidationWorker, new_standby

    async def run(servers: Servers, worker: Worker) -> None:
        settings, bus, redis = servers
        standby = new_standby(bus, redis.store)

        def new_validation(partition: int) -> ValidationWorker:
            store, history = redis.store(partition), redis.history(partition)
            recorder = Recorder(bus, store, history, partition, settings.history_bytes)
            trends = redis.trends(partition)
            return ValidationWorker(bus, store, partition, recorder, trends, standby)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(standby.run(worker.partitions))
            await run_agent(
                settings, worker, lambda number, inbox: validate(new_validation(number), inbox)
            )

    return run


def _usage() -> Service:
    from moorage.adapters.faust_agent import run_agent
    from moorage.usage.service import UsageWorker

    async def run(servers: Servers, worker: Worker) -> None:
        settings, bus, redis = servers
        await run_agent(
            settings, worker, lambda _, inbox: UsageWorker(bus, redis.store, inbox).run()
        )

    return run


def _with_store(serve_partition: Callable[[Bus, Store, Feed], Awaitable[None]]) -> Service:
    async def run(servers: Servers, worker: Worker) -> None:
        async def work(feed: Feed) -> None:
            await serve_partition(servers.bus, servers.redis.store(feed.partition), feed)

        await kafka_group.serve(servers.settings, worker, work)

    return run


def _migration() -> Service:
    from moorage.migration import service
    from moorage.prediction.answers import answerer
    from moorage.search.warming import warm_up

    warm_up()
    return _with_store(partial(service.serve, answerer))


def _batch() -> Service:
    from moorage.batch import service

    return _with_store(service.serve)


SERVICES = {
    "request": _request,
    "placement": _placement,
    "validation": _validation,
    "migration": _migration,
    "batch": _batch,
    "usage": _usage,
}


def serve(settings: Settings, names: Sequence[str]) -> None:
    """Run those services until a signal stops them. Exit with status 1 if they halt."""
    set_up_logging()
    never_auto_create_topics()
    services = {name: SERVICES[name]() for name in names}
    tune_collector()
    status = 1
    # Not uvloop: it raises on a write to a closed socket, and that ends aiokafka's own tasks.
    with asyncio.Runner() as runner:
        try:
            runner.run(run_services(settings, services))
            status = 0
        except* (Halt, Unavailable) as halts:
            first: BaseException = halts
            while isinstance(first, BaseExceptionGroup):
                first = first.exceptions[0]
            log.critical("Halted. %s", first)
        except* Exception:
            log.critical("Crashed.", exc_info=True)
        finally:
            # The runner now waits for what is left of Faust, which may complain or never end.
            logging.disable()
            exit_soon(status)
    sys.exit(status)
