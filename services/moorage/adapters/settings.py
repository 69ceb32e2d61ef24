"""The live services' settings, read from the environment."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import Field, field_validator

from moorage.adapters.environment import BadSetting as BadSetting
from moorage.adapters.environment import Variables
from moorage.adapters.redis_access import RedisAccess, read_redis_access
from moorage.adapters.security import KafkaAccess, read_kafka_access
from moorage.history.catalog import DEFAULT_SIZE_BYTES
from moorage_schemas.quantities import stored

_SERVER = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?")
_LISTENER = re.compile(
    r"(?:((?:[\w-]{1,63}\.)*[\w-]{1,63}|\[[0-9a-fA-F:.]+\])?:)?(\d{1,5})", re.ASCII
)


class _ServiceVariables(Variables):
    kafka: str = "localhost:9092"
    redis: str = Field("redis://localhost:6379/0", repr=False)
    partitions: int = Field(8, ge=1, le=999, description="a whole number from 1 to 999")
    request_partitions: int = Field(1, ge=1, le=999, description="a whole number from 1 to 999")
    metrics: tuple[str, int] | None = Field(
        None, description="a PORT from 1 to 65535, or HOST:PORT"
    )
    history_size: int = Field(
        DEFAULT_SIZE_BYTES, gt=0, description="a size of at least 1Mi, such as 64Mi"
    )

    @field_validator("history_size", mode="before")
    @classmethod
    def _size(cls, text: str) -> int:
        return stored("memory", text)

    @field_validator("metrics", mode="before")
    @classmethod
    def _listening_address(cls, text: str) -> tuple[str, int]:
        found = _LISTENER.fullmatch(text)
        if not found or not 0 < int(found[2]) < 65536:
            raise ValueError
        return (found[1] or "127.0.0.1").strip("[]"), int(found[2])


@dataclass(frozen=True)
class Settings:
    kafka: KafkaAccess
    redis: RedisAccess
    partitions: int
    metrics: tuple[str, int] | None = None
    """The host and port of /metrics, /healthz and /readyz."""
    request_partitions: int = 1
    history_bytes: int = DEFAULT_SIZE_BYTES
    """Of each partition."""

    @property
    def kafka_address(self) -> str:
        return self.kafka.address

    @property
    def redis_address(self) -> str:
        return self.redis.address


def read_settings(environ: Mapping[str, str]) -> Settings:
    given = _ServiceVariables.read(environ)
    kafka = read_kafka_access(split_servers(given.kafka), environ)
    redis = read_redis_access(given.redis, environ)
    return Settings(
        kafka, redis, given.partitions, given.metrics, given.request_partitions, given.history_size
    )


def split_servers(text: str) -> list[str]:
    servers = text.replace(",", " ").split()
    if not servers or not all(map(_SERVER.fullmatch, servers)):
        raise BadSetting("MOORAGE_KAFKA must list servers as HOST:PORT, separated by commas.")
    return servers
