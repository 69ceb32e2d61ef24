"""A typed client for Moorage, over HTTP or Kafka. docs/client.md shows how to use it."""

from moorage.client.blocking import BlockingClient
from moorage.client.core import DEFAULT_URL, Client
from moorage.client.errors import (
    EventsGone,
    Forbidden,
    MoorageError,
    NotFound,
    NotPlaced,
    StillWaiting,
    Throttled,
    Unreachable,
)

__all__ = [
    "DEFAULT_URL",
    "BlockingClient",
    "Client",
    "EventsGone",
    "Forbidden",
    "MoorageError",
    "NotFound",
    "NotPlaced",
    "StillWaiting",
    "Throttled",
    "Unreachable",
]
