"""The life of a service's process: wait for the servers, run, watch, and stop on a signal."""

import asyncio
import logging
import signal
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import NamedTuple

from moorage.adapters.health import Pulse
from moorage.adapters.kafka_bus import KafkaBus
from moorage.adapters.kafka_topics import KafkaTopics
from moorage.adapters.lag import watch_lag
from moorage.adapters.layout import check_layout, establish_layout
from moorage.adapters.monitor import monitoring
from moorage.adapters.ports import Unavailable, persist
from moorage.adapters.redis_server import RedisServer
from moorage.adapters.settings import Settings

WATCH_SECONDS = 2.0

log = logging.getLogger(__name__)


class Servers(NamedTuple):
    settings: Settings
    bus: KafkaBus
    redis: RedisServer


Service = Callable[[Servers, Callable[[], None]], Coroutine[None, None, None]]
"""Runs for ever, and calls its second argument once it has joined its group."""


async def run_services(settings: Settings, services: Mapping[str, Service]) -> None:
    """Run until SIGTERM or SIGINT. Stopping at any instant is safe, so nothing is drained."""
    running = asyncio.create_task(_run(settings, services))
    for stop in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop, running.cancel)
    with suppress(asyncio.CancelledError):
        await running
    log.info("Stopped.")


async def _run(settings: Settings, services: Mapping[str, Service]) -> None:
    pulses: dict[str, Pulse] = {}

    def unready() -> list[str]:
        return [name for name in services if name not in pulses or not pulses[name].is_beating()]

    async with AsyncExitStack() as opened:
        if settings.metrics:
            opened.enter_context(monitoring(*settings.metrics, unready))
        redis, topics = RedisServer(settings), KafkaTopics(settings)
        opened.push_async_callback(redis.close)
        opened.push_async_callback(topics.close)
        if unsafe := await persist(redis.unsafe_settings):
            log.warning("Redis can lose what was announced. Set: %s.", ", ".join(unsafe))
        await persist(topics.start)
        bus = KafkaBus(settings, await persist(partial(establish_layout, topics, redis)))
        opened.push_async_callback(bus.close)
        await persist(bus.start)
        for name in services:
            await topics.dismiss_dead(f"moorage-{name}")

        def joined(name: str) -> None:
            if name not in pulses:
                pulses[name] = pulse = Pulse(name, settings)
                opened.callback(_signal_health, pulse.clear)
                _signal_health(pulse.beat)
                log.info("The %s service is ready.", name)

        async def watch() -> None:
            try:
                await check_layout(topics, redis)
            except Unavailable:
                for pulse in pulses.values():
                    _signal_health(pulse.clear)
                raise
            for pulse in pulses.values():
                _signal_health(pulse.beat)

        async with asyncio.TaskGroup() as tasks:
            for name, service in services.items():
                tasks.create_task(service(Servers(settings, bus, redis), partial(joined, name)))
            if settings.metrics:
                tasks.create_task(watch_lag(topics, bus, services))
            while True:
                await asyncio.sleep(WATCH_SECONDS)
                await persist(watch)


def _signal_health(change: Callable[[], None]) -> None:
    try:
        change()
    except OSError as error:
        log.warning("The health check will fail: %s", error)
