"""A real Kafka broker, a real Redis and Moorage's services, as processes on loopback.

`scripts/with-stack` and the live tests both start them from here.
"""

from tests.stack.kafka import Kafka
from tests.stack.process import MissingProgram, Process, StackError, require, wait_until
from tests.stack.redis import Redis
from tests.stack.services import EVERY_SERVICE, SERVICES, Stack

__all__ = [
    "EVERY_SERVICE",
    "SERVICES",
    "Kafka",
    "MissingProgram",
    "Process",
    "Redis",
    "Stack",
    "StackError",
    "require",
    "wait_until",
]
