"""Which way a `usage` command goes. Its members never enter the commit path."""

from msgspec.structs import replace

from moorage.model.plain_json import encoded
from moorage.model.wire import Command
from moorage_schemas.commands.tokens import ACCESS_POOL

REPORTERS = ("admin", "operator", "agent", "member")
"""The roles that may send one. `Principal.speaks_for` says of which members."""


def is_heard(report: Command) -> bool:
    """Whether the usage stream takes it."""
    by = report.by
    return report.pool != ACCESS_POOL and (
        not by or (by.role in REPORTERS and by.may_use(report.pool))
    )


def receipt(report: Command) -> Command | None:
    """What placement gets of it, if it has a `ref` to answer or must be refused."""
    if report.ref is None and is_heard(report):
        return None
    return replace(report, body='{"members":[]}')


def acknowledgement(pool: str, seq: int, now: float) -> bytes:
    """For a sender that waits, where there is no receipt. No event, it repeats a `seq`."""
    return encoded({"type": "accepted", "command": "usage", "pool": pool, "seq": seq, "at": now})
