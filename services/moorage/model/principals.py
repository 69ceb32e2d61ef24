"""Who sends a command or reads a pool, and the tokens by which they are known."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from secrets import token_urlsafe

from msgspec import Struct, json

from moorage.model.equipment import SEPARATOR
from moorage_schemas.commands.tokens import ACCESS_POOL, Role

PRINCIPAL_HEADER = "moorage-by"
"""On a record of the requests topic: the principal, as JSON, for whom its writer acts."""


class Principal(Struct, frozen=True, omit_defaults=True, cache_hash=True, gc=False):
    name: str
    role: Role
    tenant: str | None = None
    """Of a member."""
    node: str | None = None
    """Of an agent."""
    pool: str | None = None
    """The only pool that it may use."""

    @property
    def sees_all(self) -> bool:
        """Of the pools that it may read."""
        return self.role in ("admin", "operator", "viewer")

    @property
    def is_lesser_placer(self) -> bool:
        """Whether it may say what work runs, and is no admin."""
        return self.role in ("operator", "member")

    def speaks_for(self, node: str, tenant: str) -> bool:
        """Whether it may report the use of that tenant's member on that node."""
        if self.role == "agent":
            return node == self.node
        return tenant == self.tenant if self.role == "member" else self.role != "viewer"

    def may_use(self, pool: str) -> bool:
        return self.pool in (None, pool) and (pool != ACCESS_POOL or self.role == "admin")


LESSER_PLACERS = "lesser_placers"
"""In the access pool's counters: how many such tokens there have ever been."""
OWNER = Principal("owner", "admin")
"""Whoever has the token that the server was started with."""
NOBODY = Principal("unknown", "viewer", pool="")
"""For a header that cannot be read. No pool has that name."""


class Token(Struct, frozen=True, omit_defaults=True, gc=False):
    principal: Principal
    digest: str
    created: float
    expires: float | None = None
    team: str | None = None
    """The id in the names of its Kafka topics, if it has any."""

    def stands_at(self, now: float) -> bool:
        return self.expires is None or self.expires > now


def new_secret() -> str:
    return f"moorage_{token_urlsafe(32)}"


def digest_of(secret: bytes) -> str:
    """A secret of 256 random bits needs no salt, and no hash that is slow on purpose."""
    return sha256(secret).hexdigest()


def own_key(by: Principal | None, key: str) -> str:
    """A `once` key as it is stored. The owner shares its keys with the requests topic's writers."""
    if by is None or by == OWNER:
        return key
    return SEPARATOR.join(("", by.name, repr(by.tenant), key))  # a name may pass to another tenant


def sender_of(key: str) -> str | None:
    return key.split(SEPARATOR, 2)[1] if key.startswith(SEPARATOR) else None


def header_of(principal: Principal) -> tuple[str, bytes]:
    return PRINCIPAL_HEADER, json.encode(principal)


def principal_in(headers: Iterable[tuple[str, bytes | None]]) -> Principal | None:
    return next((_read(value) for name, value in headers if name == PRINCIPAL_HEADER), None)


@lru_cache(maxsize=1024)
def _read(header: bytes | None) -> Principal:
    try:
        return json.decode(header or b"", type=Principal)
    except ValueError:
        return NOBODY
