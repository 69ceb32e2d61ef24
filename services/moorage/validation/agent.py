"""The Faust agent that feeds the proposals topic to the validation workers.

Faust's offsets are only a hint. The chain in Redis drops a proposal that comes twice, and one that
Faust skips is proposed again.
"""

import asyncio
import logging
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import faust
import mode
from faust.app.base import BootStrategy

from moorage.adapters.kafka_connection import RECORDS_A_READ, take_leave
from moorage.adapters.kafka_group import HEARTBEAT_SECONDS, SESSION_SECONDS
from moorage.adapters.membership import member_name
from moorage.adapters.security import KafkaAccess
from moorage.adapters.settings import Settings
from moorage.messaging.protocol import PROPOSALS, Halt
from moorage.validation.service import ValidationWorker

GROUP = "moorage-validation"
SWEEP_SECONDS = 1.0


class _ConsumerOnly(BootStrategy):
    enable_kafka_producer = False  # events go out through the bus, in batches


class _App(faust.App):
    BootStrategy = _ConsumerOnly
    logger = logging.getLogger("faust")


async def run_agent(
    settings: Settings,
    new_worker: Callable[[int], ValidationWorker],
    joined: Callable[[], None],
) -> None:
    """Validate the partitions that the group gives this process, until cancelled or halted."""
    workers: dict[int, ValidationWorker] = {}
    failures: list[Exception] = []
    assigned: set[int] | None = None
    wake = asyncio.Event()

    def worker(partition: int) -> ValidationWorker:
        if partition not in workers:
            workers[partition] = new_worker(partition)
        return workers[partition]

    async def validate(stream: Any) -> None:
        try:
            async for event in stream.noack().events():
                await worker(event.message.partition).handle(event.message)
                await stream.ack(event)
        except Exception as error:  # Faust would log it and go on to the next record
            failures.append(error)
            wake.set()

    async def on_assigned(app: object, partitions: set[Any], **_: object) -> None:
        nonlocal assigned
        assigned = {where.partition for where in partitions}
        wake.set()

    with tempfile.TemporaryDirectory(prefix="moorage-faust-") as folder:
        app = _new_app(settings, folder)
        app.agent(app.topic(PROPOSALS), name="validate", concurrency=1)(validate)
        app.on_partitions_assigned.connect(on_assigned)
        try:
            await app.start()
            while not failures:
                if app.crashed:
                    raise Halt(f"Faust stopped: {app.crash_reason!r}")
                wake.clear()
                if assigned is not None:
                    for partition in workers.keys() - assigned:
                        del workers[partition]
                    for partition in sorted(assigned):
                        await worker(partition).sweep()
                    joined()
                with suppress(TimeoutError):
                    async with asyncio.timeout(SWEEP_SECONDS):
                        await wake.wait()
            raise failures[0]
        finally:
            await take_leave(app.stop())


def _credentials(access: KafkaAccess) -> object:
    if not access.mechanism:
        return access.tls
    return faust.SASLCredentials(
        username=access.user,
        password=access.password,
        ssl_context=access.tls,
        mechanism=access.mechanism,
    )


def _new_app(settings: Settings, folder: str) -> Any:
    return _App(
        GROUP,
        broker=[f"kafka://{server}" for server in settings.kafka.servers],
        broker_credentials=_credentials(settings.kafka),
        broker_client_id=member_name(),
        broker_session_timeout=SESSION_SECONDS,
        broker_heartbeat_interval=HEARTBEAT_SECONDS,
        broker_commit_interval=1.0,
        broker_max_poll_records=RECORDS_A_READ[PROPOSALS],
        consumer_auto_offset_reset="earliest",
        key_serializer="raw",
        value_serializer="raw",
        agent_supervisor=mode.CrashingSupervisor,
        stream_buffer_maxsize=256,
        stream_wait_empty=False,
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
        datadir=folder,
        loop=asyncio.get_running_loop(),
    )
