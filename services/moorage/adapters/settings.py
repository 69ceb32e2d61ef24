"""The live services' settings, read from the environment."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

_SERVER = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?")
_LISTENER = re.compile(
    r"(?:((?:[\w-]{1,63}\.)*[\w-]{1,63}|\[[0-9a-fA-F:.]+\])?:)?(\d{1,5})", re.ASCII
)


class BadSetting(Exception):
    """The message never repeats an address, which may hold a password."""


@dataclass(frozen=True)
class Settings:
    kafka: tuple[str, ...]
    redis_url: str = field(repr=False)
    redis_address: str
    """Where Redis is, without the credentials."""
    partitions: int
    metrics: tuple[str, int] | None = None
    """The host and port of /metrics, /healthz and /readyz."""

    @property
    def kafka_address(self) -> str:
        return ",".join(self.kafka)


def read_settings(environ: Mapping[str, str]) -> Settings:
    def setting(name: str, default: str) -> str:
        return environ.get(name, "").strip() or default

    kafka = tuple(setting("MOORAGE_KAFKA", "localhost:9092").replace(",", " ").split())
    if not kafka or not all(map(_SERVER.fullmatch, kafka)):
        raise BadSetting("MOORAGE_KAFKA must list servers as HOST:PORT, separated by commas.")
    partitions = setting("MOORAGE_PARTITIONS", "8")
    if not re.fullmatch(r"[1-9]\d{0,2}", partitions):
        raise BadSetting("MOORAGE_PARTITIONS must be a whole number from 1 to 999.")
    url = setting("MOORAGE_REDIS", "redis://localhost:6379/0")
    metrics = _listening_address(setting("MOORAGE_METRICS", ""))
    return Settings(kafka, url, _redis_address(url), int(partitions), metrics)


def _listening_address(text: str) -> tuple[str, int] | None:
    if not text:
        return None
    found = _LISTENER.fullmatch(text)
    if not found or not 0 < int(found[2]) < 65536:
        raise BadSetting("MOORAGE_METRICS must be a PORT from 1 to 65535, or HOST:PORT.")
    return (found[1] or "127.0.0.1").strip("[]"), int(found[2])


def _redis_address(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme == "unix" and parts.path and "@" not in parts.path:
            return parts.path
        # An @ past the host means that a password was cut short, and would pass for an address.
        whole = re.fullmatch(r"/?\d*", parts.path) and "@" not in parts.query + parts.fragment
        if parts.scheme in ("redis", "rediss") and parts.hostname and whole:
            return f"{parts.hostname}:{parts.port or 6379}"
    except ValueError:
        pass
    raise BadSetting(
        "MOORAGE_REDIS must be a URL such as redis://HOST:6379/0, "
        "with any special character in its password percent-encoded."
    )
