"""The live services' settings, read from the environment."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qs, urlsplit

from moorage.adapters.security import BadSetting as BadSetting
from moorage.adapters.security import (
    KafkaAccess,
    TlsFiles,
    read_kafka_access,
    read_tls_files,
    tls_context,
)

_SERVER = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?")
_CLUSTER = re.compile(r"^(rediss?)\+cluster:", re.IGNORECASE)
_LISTENER = re.compile(
    r"(?:((?:[\w-]{1,63}\.)*[\w-]{1,63}|\[[0-9a-fA-F:.]+\])?:)?(\d{1,5})", re.ASCII
)


@dataclass(frozen=True)
class Settings:
    kafka: KafkaAccess
    redis_url: str = field(repr=False)
    redis_address: str
    """Where Redis is, without the credentials."""
    partitions: int
    metrics: tuple[str, int] | None = None
    """The host and port of /metrics, /healthz and /readyz."""
    redis_tls: TlsFiles = field(default_factory=TlsFiles)
    redis_is_cluster: bool = False

    @property
    def kafka_address(self) -> str:
        return self.kafka.address


def read_settings(environ: Mapping[str, str]) -> Settings:
    def setting(name: str, default: str) -> str:
        return environ.get(name, "").strip() or default

    kafka = read_kafka_access(split_servers(setting("MOORAGE_KAFKA", "localhost:9092")), environ)
    partitions = setting("MOORAGE_PARTITIONS", "8")
    if not re.fullmatch(r"[1-9]\d{0,2}", partitions):
        raise BadSetting("MOORAGE_PARTITIONS must be a whole number from 1 to 999.")
    url, is_cluster = _CLUSTER.subn(r"\1:", setting("MOORAGE_REDIS", "redis://localhost:6379/0"))
    address = _redis_address(url)
    if is_cluster and (urlsplit(url).path.strip("/0") or "db" in parse_qs(urlsplit(url).query)):
        raise BadSetting("MOORAGE_REDIS names a cluster, which has only database 0.")
    metrics = _listening_address(setting("MOORAGE_METRICS", ""))
    tls = _redis_tls(url, environ)
    return Settings(kafka, url, address, int(partitions), metrics, tls, bool(is_cluster))


def split_servers(text: str) -> list[str]:
    servers = text.replace(",", " ").split()
    if not servers or not all(map(_SERVER.fullmatch, servers)):
        raise BadSetting("MOORAGE_KAFKA must list servers as HOST:PORT, separated by commas.")
    return servers


def _redis_tls(url: str, environ: Mapping[str, str]) -> TlsFiles:
    parts, files = urlsplit(url), read_tls_files("MOORAGE_REDIS", environ)
    if any(option.startswith("ssl") for option in parse_qs(parts.query)):
        raise BadSetting("MOORAGE_REDIS takes no ssl options; set MOORAGE_REDIS_CA, _CERT, _KEY.")
    if any(files):
        if parts.scheme != "rediss":
            raise BadSetting("With a CA or a certificate, MOORAGE_REDIS must start with rediss.")
        tls_context("MOORAGE_REDIS", files)  # to refuse a bad file now
    return files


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
