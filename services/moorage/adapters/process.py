"""The life of a service's process: wait for the servers, run, watch, and stop on a signal."""

import asyncio
import logging
import signal
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import NamedTuple

from moorage.adapters.health import Pulse
from moorage.adapters.kafka_bus import KafkaBus
from moorage.adapters.kafka_topics import KafkaTopics
from moorage.adapters.lag import watch_lag
from moorage.adapters.layout import check_layout, establish_layout
from moorage.adapters.membership import group_of
from moorage.adapters.monitor import monitoring
from moorage.adapters.ports import Unavailable, persist
from moorage.adapters.redis_server import RedisServer
from moorage.adapters.settings import Settings
from moorage.adapters.watchdog import HALT, UNHEALTHY, Watchdog, halt_now
from moorage.adapters.worker import Worker
from moorage.messaging.protocol import STATE, USAGE

WATCH_SECONDS = 2.0

log = logging.getLogger(__name__)


class Servers(NamedTuple):
    settings: Settings
    bus: KafkaBus
    redis: RedisServer


Service = Callable[[Servers, Worker], Coroutine[None, None, None]]
"""Runs for ever, and tells the worker which partitions the group gives it."""


async def run_services(settings: Settings, services: Mapping[str, Service]) -> None:
    """Run until SIGTERM or SIGINT. Stopping at any instant is safe, so nothing is drained."""
    running = asyncio.create_task(_run(settings, services))
    for stop in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop, running.cancel)
    with suppress(asyncio.CancelledError):
        await running
    log.info("Stopped.")


async def _run(settings: Settings, services: Mapping[str, Service]) -> None:
    async with AsyncExitStack() as opened:
        health = _Health(settings, services, opened.enter_context(Watchdog()))
        opened.callback(health.clear)
        if settings.metrics:
            opened.enter_context(monitoring(*settings.metrics, health.unready, health.faults))
        redis, topics = RedisServer(settings), KafkaTopics(settings)
        opened.push_async_callback(redis.close)
        opened.push_async_callback(topics.close)
        if unsafe := await persist(redis.unsafe_settings):
            log.warning("Redis can lose what was announced. Set: %s.", ", ".join(unsafe))
        await persist(topics.start)
        partitions = await persist(partial(establish_layout, topics, redis))
        of_usage = await persist(partial(topics.create_usage, partitions))
        bus = KafkaBus(settings, partitions, await persist(topics.record_limits), of_usage)
        opened.push_async_callback(bus.close)
        await persist(bus.start)
        for name in services:
            await topics.dismiss_dead(group_of(name))
        async with asyncio.TaskGroup() as tasks:
            for name, service in services.items():
                worker = health.workers[name] = Worker(name, tasks, partial(health.show, name))
                tasks.create_task(service(Servers(settings, bus, redis), worker))
            if settings.metrics:
                tasks.create_task(watch_lag(topics, bus, services))
            while True:
                await asyncio.sleep(WATCH_SECONDS)
                await persist(partial(health.look, topics, redis))


class _Health:
    """What `--check`, /readyz and /healthz say of this process."""

    def __init__(self, settings: Settings, names: Iterable[str], watchdog: Watchdog) -> None:
        self.workers: dict[str, Worker] = {}
        self._pulses = {name: Pulse(name, settings) for name in names}
        self._watchdog = watchdog

    def unready(self) -> list[str]:
        return [name for name, pulse in self._pulses.items() if not pulse.is_beating()]

    def faults(self) -> list[str]:
        """Those that a restart would mend."""
        found = [each.fault(UNHEALTHY) for each in list(self.workers.values())]
        return list(filter(None, [self._watchdog.fault(UNHEALTHY), *found]))

    async def look(self, topics: KafkaTopics, redis: RedisServer) -> None:
        try:
            partitions = await check_layout(topics, redis)
            found = await topics.describe([STATE, USAGE])
            if STATE not in found:  # validation fills it again
                await topics.create_state(partitions)
            if USAGE not in found:
                await topics.create_usage(partitions)
            members = {each: await topics.is_member(each.group) for each in self.workers.values()}
        except Unavailable:
            self.clear()
            raise
        for worker, is_member in members.items():
            worker.note_look(WATCH_SECONDS, is_member)
            if why := worker.fault(HALT):
                self.clear()
                halt_now(why)
            self.show(worker.service)

    def show(self, name: str) -> None:
        pulse = self._pulses[name]
        _signal_health(pulse.beat if self.workers[name].is_ready() else pulse.clear)

    def clear(self) -> None:
        for pulse in self._pulses.values():
            _signal_health(pulse.clear)


def _signal_health(change: Callable[[], None]) -> None:
    try:
        change()
    except OSError as error:
        log.warning("The health check will fail: %s", error)
