"""Where Redis is and how to log in, from MOORAGE_REDIS and the variables beside it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from moorage.adapters.environment import BadSetting
from moorage.adapters.security import TlsVariables

Topology = Literal["single", "cluster", "sentinel"]

_TOPOLOGIES: dict[str, Topology] = {"": "single", "cluster": "cluster", "sentinel": "sentinel"}
_PLAIN_FORM = "redis://HOST:6379/0"
_SENTINEL_FORM = "redis+sentinel://HOST:26379,HOST:26379/SERVICE"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class _RedisVariables(TlsVariables):
    prefix = "MOORAGE_REDIS"

    sentinel_user: str | None = None
    sentinel_password: str | None = Field(None, repr=False)


class _Options(BaseModel):
    """What may follow the ? of the URL. All but `replicas` are the client library's own."""

    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)

    replicas: int | None = Field(None, ge=0)
    max_connections: int = Field(16, ge=1)
    socket_timeout: float = Field(60, gt=0)
    socket_connect_timeout: float = Field(5, gt=0)
    socket_keepalive: bool | None = None
    health_check_interval: int | None = Field(None, ge=0)
    protocol: int | None = Field(None, ge=2, le=3)
    client_name: str | None = Field(None, pattern="^[!-~]+$")
    db: int = Field(0, ge=0)
    username: str | None = None
    password: str | None = None


@dataclass(frozen=True)
class RedisAccess:
    """Everything that a connection to Redis needs."""

    topology: Topology
    servers: tuple[Address, ...]
    """The server, a node of the cluster, or the sentinels. Empty with a Unix socket."""
    socket_path: str | None
    service: str
    """The name under which the sentinels know the primary."""
    replicas: int | None
    """How many must have a write before it counts. None for those that are in sync."""
    options: Mapping[str, Any] = field(repr=False)
    """The client's arguments for the login, the database and the limits."""
    tls: Mapping[str, str | None] | None
    sentinel_login: Mapping[str, str | None] = field(repr=False)

    @property
    def address(self) -> str:
        """Where it is, without the credentials."""
        servers = self.socket_path or ",".join(map(str, self.servers))
        return f"{servers}/{self.service}" if self.service else servers


def read_redis_access(url: str, environ: Mapping[str, str]) -> RedisAccess:
    given = _RedisVariables.read(environ)
    try:
        parts = urlsplit(url)
        scheme, _, kind = parts.scheme.partition("+")
        topology = _TOPOLOGIES[kind]
        servers, socket_path, service, database = _locate(parts, scheme, topology)
    except (KeyError, ValueError):
        form = _SENTINEL_FORM if "sentinel" in url.partition(":")[0].lower() else _PLAIN_FORM
        raise BadSetting(
            f"MOORAGE_REDIS must be a URL such as {form}, "
            "with any special character in its password percent-encoded."
        ) from None
    options = _options(parts, database)
    replicas = options.pop("replicas", None)
    if topology == "cluster" and options.pop("db"):
        raise BadSetting("MOORAGE_REDIS names a cluster, which has only database 0.")
    if topology == "cluster" and replicas:
        raise BadSetting("MOORAGE_REDIS names a cluster, where commits cannot wait for replicas.")
    login = _sentinel_login(given, topology)
    tls = _tls(given, scheme)
    return RedisAccess(topology, servers, socket_path, service, replicas, options, tls, login)


def _locate(
    parts: SplitResult, scheme: str, topology: Topology
) -> tuple[tuple[Address, ...], str | None, str, str]:
    """The servers, the Unix socket, the sentinels' service and the database."""
    if parts.scheme == "unix" and parts.path and "@" not in parts.path:
        return (), unquote(parts.path), "", ""
    # An @ past the host means that a password was cut short, and would pass for an address.
    if scheme not in ("redis", "rediss") or "@" in parts.path + parts.query + parts.fragment:
        raise ValueError
    hosts = parts.netloc.rpartition("@")[2].split(",")
    if topology == "sentinel":
        if path := re.fullmatch(r"/([^/]+)/?((?<=/)\d+)?", parts.path):
            sentinels = tuple(dict.fromkeys(_address(host, 26379) for host in hosts))
            return sentinels, None, unquote(path[1]), path[2] or ""
    elif len(hosts) == 1 and (path := re.fullmatch(r"/?(\d*)", parts.path)):
        return (_address(hosts[0], 6379),), None, "", path[1]
    raise ValueError


def _address(text: str, usual_port: int) -> Address:
    parts = urlsplit(f"//{text.strip()}")
    if not parts.hostname:
        raise ValueError
    host = unquote(parts.hostname)
    host.encode("idna")  # or the resolver would refuse it at each connection
    return Address(host, parts.port or usual_port)


def _options(parts: SplitResult, database: str) -> dict[str, Any]:
    query = dict(parse_qsl(parts.query))
    if any(name.startswith("ssl") for name in query):
        raise BadSetting("MOORAGE_REDIS takes no ssl options; set MOORAGE_REDIS_CA, _CERT, _KEY.")
    login = {"username": parts.username, "password": parts.password}
    query |= {name: unquote(text) for name, text in login.items() if text}
    try:
        return _Options.model_validate({"db": database or 0, **query}).model_dump(exclude_none=True)
    except ValidationError as error:
        name = next(iter(error.errors()[0]["loc"]), None)
    if name in _Options.model_fields:
        raise BadSetting(f"MOORAGE_REDIS has a bad value for its option {name}.")
    raise BadSetting(f"MOORAGE_REDIS takes only the options {', '.join(_Options.model_fields)}.")


def _tls(given: _RedisVariables, scheme: str) -> dict[str, str | None] | None:
    if given.has_files:
        if scheme != "rediss":
            raise BadSetting("With a CA or a certificate, MOORAGE_REDIS must start with rediss.")
        given.tls_context()  # to refuse a bad file now
    files = {"ssl_ca_certs": given.ca, "ssl_certfile": given.cert, "ssl_keyfile": given.key}
    return files if scheme == "rediss" else None


def _sentinel_login(given: _RedisVariables, topology: Topology) -> dict[str, str | None]:
    if given.sentinel_user and not given.sentinel_password:
        raise BadSetting("MOORAGE_REDIS_SENTINEL_USER needs MOORAGE_REDIS_SENTINEL_PASSWORD.")
    if given.sentinel_password and topology != "sentinel":
        raise BadSetting(
            "With MOORAGE_REDIS_SENTINEL_PASSWORD, MOORAGE_REDIS must start with "
            "redis+sentinel:// or rediss+sentinel://."
        )
    return {"username": given.sentinel_user, "password": given.sentinel_password}
