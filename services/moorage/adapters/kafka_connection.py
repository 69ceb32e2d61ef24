"""Opening and closing Kafka's clients, and what their errors mean."""

import asyncio
import ssl
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import (
    BrokerNotAvailableError,
    IllegalSaslStateError,
    KafkaConnectionError,
    KafkaError,
    KafkaTimeoutError,
    KafkaUnavailableError,
    OutOfOrderSequenceNumber,
    ProducerClosed,
    ReplicaNotAvailableError,
    SaslAuthenticationFailed,
    StaleLeaderEpochCodeError,
    UnknownProducerId,
    UnsupportedSaslMechanismError,
)

from moorage.adapters.kafka_internals import Consumer
from moorage.adapters.ports import Unavailable
from moorage.adapters.security import KafkaAccess, untrusted
from moorage.adapters.settings import Settings
from moorage.messaging.protocol import COMMANDS, PROPOSALS, STATE, USAGE, Halt

GOODBYE_SECONDS = 3
GREETING_SECONDS = 3
NO_TIMESTAMP = -1
"""For a topic that refuses our clock, which Kafka 4 does from an hour ahead of its own."""
RECORDS_A_READ = {COMMANDS: 64, PROPOSALS: 64, USAGE: 64, STATE: 2000}
"""A fetch is bounded only as compressed, and these records can be a thousandth of their size."""
REQUEST_SECONDS = 12
"""How long a broker that has gone silent holds a client up. Joining a group must take less."""
METADATA_AGE_MS = 3000
"""How soon a client learns of a new partition, or of a broker that is back."""

_PASSING = (
    BrokerNotAvailableError,
    KafkaTimeoutError,
    KafkaUnavailableError,
    OutOfOrderSequenceNumber,
    ProducerClosed,
    ReplicaNotAvailableError,
    StaleLeaderEpochCodeError,  # its code now means a network error
    UnknownProducerId,
)
"""Errors that another try or a new client mends, though aiokafka does not call them retriable."""


@contextmanager
def reaching(settings: Settings) -> Iterator[None]:
    try:
        yield
    except (KafkaError, TimeoutError) as error:
        where = f"Kafka at {settings.kafka_address} (MOORAGE_KAFKA)"
        if _is_outage(error):
            raise Unavailable(f"{where}: {str(error) or 'it did not answer'}") from error
        raise Halt(f"{where} answered {error}") from error


def _is_outage(error: KafkaError | TimeoutError) -> bool:
    # A bare KafkaError is aiokafka's own trouble, and no answer of a broker.
    is_local = isinstance(error, TimeoutError) or type(error) is KafkaError
    return is_local or isinstance(error, _PASSING) or getattr(error, "retriable", False)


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


def client_options(access: KafkaAccess, client_id: str = "moorage") -> dict[str, Any]:
    """The arguments for any of aiokafka's clients."""
    return access.options() | {
        "client_id": client_id,
        "metadata_max_age_ms": METADATA_AGE_MS,
        "request_timeout_ms": REQUEST_SECONDS * 1000,
    }


def new_consumer(settings: Settings, client_id: str = "moorage", **options: object) -> Any:
    return Consumer(
        **client_options(settings.kafka, client_id),
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        **options,
    )
