"""Faust, set up as a consumer alone and kept from the environment.

What Moorage needs beyond its public API is here. pyproject.toml bounds its version.
"""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from moorage.adapters.kafka_connection import (
    METADATA_AGE_MS,
    RECORDS_A_READ,
    REQUEST_SECONDS,
    take_leave,
)
from moorage.adapters.kafka_group import HEARTBEAT_SECONDS, POLL_SECONDS, SESSION_SECONDS
from moorage.adapters.kafka_internals import check_consumer, stop_consumer
from moorage.adapters.membership import member_name
from moorage.adapters.security import KafkaAccess
from moorage.adapters.worker import Worker

PREFIXES = ("FAUST_", "F_")
VARIABLES = ("DEVLOG", "DJANGO_SETTINGS_MODULE", "NO_CYTHON", "TYPEXPR_DEBUG")
"""What Faust and mode read as they are imported and as an app is made, apart from its settings."""


@contextmanager
def _hiding_variables() -> Iterator[None]:
    names = [name for name in os.environ if name.startswith(PREFIXES) or name in VARIABLES]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)


with _hiding_variables():
    import faust
    import faust.transport.drivers.aiokafka
    import mode
    from faust.app.base import BootStrategy


class _ConsumerOnly(BootStrategy):
    enable_kafka_producer = False  # events go out through the bus, in batches


class _App(faust.App):
    BootStrategy = _ConsumerOnly
    logger = logging.getLogger("faust")
    rebalanced: Callable[[], None]

    def on_rebalance_end(self) -> None:
        super().on_rebalance_end()
        self.rebalanced()


def new_app(
    access: KafkaAccess, worker: Worker, folder: str, rebalanced: Callable[[], None]
) -> Any:
    """`rebalanced` is called whenever Faust is ready to deliver an assignment's records."""
    with _hiding_variables():
        app = _App(
            worker.group,
            env={},  # or BROKER_URL and eighty others would override these
            broker=[f"kafka://{server}" for server in access.servers],
            broker_credentials=_credentials(access),
            broker_client_id=member_name(),
            broker_session_timeout=SESSION_SECONDS,
            broker_rebalance_timeout=SESSION_SECONDS,
            broker_request_timeout=REQUEST_SECONDS,
            broker_heartbeat_interval=HEARTBEAT_SECONDS,
            broker_max_poll_interval=POLL_SECONDS,
            broker_max_poll_records=RECORDS_A_READ[worker.topic],
            consumer_auto_offset_reset="earliest",
            consumer_metadata_max_age_ms=METADATA_AGE_MS,
            key_serializer="raw",
            value_serializer="raw",
            agent_supervisor=mode.CrashingSupervisor,
            stream_buffer_maxsize=256,
            stream_processing_timeout=POLL_SECONDS,
            stream_wait_empty=False,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
            datadir=folder,
            loop=asyncio.get_running_loop(),
        )
    app.rebalanced = rebalanced
    return app


async def start(app: Any) -> None:
    """Return once it has joined its group, which is never if `check` has something to raise."""
    thread = app.consumer._thread
    create_consumer = thread._create_consumer

    async def skip() -> None: ...

    def create_stoppable(**options: object) -> Any:
        consumer = create_consumer(**options)
        consumer.stop = partial(stop_consumer, consumer)
        return consumer

    # aiokafka finds the group's offsets by itself. Faust would crash if their broker were away.
    app.consumer.perform_seek = skip
    # This only logs slow partitions, and crashes on one whose position is being looked up.
    app.consumer.verify_all_partitions_active = skip
    thread._create_consumer = create_stoppable
    await app.start()


async def stop(app: Any) -> None:
    """Faust's own stop can hang and ignore a cancellation. Its consumer leaves all the same."""
    stopping = asyncio.create_task(app.stop())
    await take_leave(asyncio.shield(stopping))
    if not stopping.done():
        app._crash(TimeoutError("it did not stop"))


async def commit(app: Any, offsets: Mapping[Any, int]) -> None:
    """Faust's own commits stop for good after a seek, and crash the app when one fails."""
    by_partition = {TopicPartition(*where): offset for where, offset in offsets.items()}
    with suppress(KafkaError):
        await _with_consumer(app, lambda consumer: consumer.commit(by_partition))


async def check(app: Any) -> None:
    """Raise what Faust's consumer has met, which Faust never asks it."""
    await _with_consumer(app, check_consumer)


async def _with_consumer(app: Any, use: Callable[[Any], Awaitable[None]]) -> None:
    """In its thread, which answers nothing before it has started, or once the app has crashed."""
    thread = app.consumer._thread
    if thread._method_queue is not None and not app.crashed:
        await app.wait(thread.call_thread(use, thread._consumer))


def _credentials(access: KafkaAccess) -> object:
    if not access.mechanism:
        return access.tls
    return faust.SASLCredentials(
        username=access.user,
        password=access.password,
        ssl_context=access.tls,
        mechanism=access.mechanism,
    )
