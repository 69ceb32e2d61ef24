"""Opening and closing Kafka's clients, and what their errors mean."""

import asyncio
import ssl
from collections.abc import (
    Awaitable,
    Iterator,
)
from contextlib import contextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import (
    IllegalSaslStateError,
    KafkaConnectionError,
    KafkaError,
    KafkaTimeoutError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)

from moorage.adapters.ports import Unavailable
from moorage.adapters.security import KafkaAccess, untrusted
from moorage.adapters.settings import Settings
from moorage.messaging.protocol import COMMANDS, PROPOSALS, Halt

GOODBYE_SECONDS = 3
GREETING_SECONDS = 3
RECORDS_A_READ = {COMMANDS: 64, PROPOSALS: 64}
"""A fetch is bounded only as compressed, and these records can be a thousandth of their size."""


@contextmanager
def reaching(settings: Settings) -> Iterator[None]:
    try:
        yield
    except KafkaError as error:
        where = f"Kafka at {settings.kafka_address} (MOORAGE_KAFKA)"
        if error.retriable or isinstance(error, KafkaTimeoutError):
            raise Unavailable(f"{where}: {error}") from error
        raise Halt(f"{where} answered {error}") from error


async def connect(access: KafkaAccess, starting: Awaitable[object]) -> None:
    """Start a client, and halt if it is the certificate or the login that stands in the way."""
    try:
        await starting
    except KafkaConnectionError:
        # aiokafka reports each of those as a broker that is down, so greet the brokers again.
        refusals = await asyncio.gather(
            *(_refusal(access, host, port) for host, port, _ in collect_hosts(access.address))
        )
        if refusal := next(filter(None, refusals), None):
            raise Halt(refusal) from None
        raise


async def _refusal(access: KafkaAccess, host: str, port: int) -> str | None:
    where = f"Kafka at {host}:{port}"
    try:
        async with asyncio.timeout(GREETING_SECONDS):
            (await create_conn(host, port, **access.security_options())).close()
    except ssl.SSLCertVerificationError as error:
        return untrusted(where, "MOORAGE_KAFKA", error)
    except SaslAuthenticationFailed:
        return f"{where} refused MOORAGE_KAFKA_USER or MOORAGE_KAFKA_PASSWORD."
    except (UnsupportedSaslMechanismError, IllegalSaslStateError):
        return f"{where} does not offer {access.mechanism}; check MOORAGE_KAFKA_SASL."
    except (OSError, KafkaError):
        pass
    return None


async def take_leave(closing: Awaitable[object]) -> None:
    """Wait for a client to close, but not for a broker that is gone."""
    with suppress(TimeoutError, KafkaError):
        await asyncio.wait_for(closing, GOODBYE_SECONDS)


def new_consumer(settings: Settings, client_id: str = "moorage", **options: object) -> Any:
    return AIOKafkaConsumer(
        **settings.kafka.options(),
        client_id=client_id,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        **options,
    )
