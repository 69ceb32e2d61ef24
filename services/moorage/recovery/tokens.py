"""The tokens in a backup, which cannot know which of them have been revoked since."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from moorage.messaging.protocol import Halt
from moorage.recovery.archive import PoolCopy
from moorage_schemas.commands.tokens import ACCESS_POOL


def token_names(pools: Mapping[str, PoolCopy]) -> list[str]:
    rows = pools.get(ACCESS_POOL, PoolCopy()).tables.get("tokens", {})
    return sorted(key.decode() for key in rows)


def without_tokens(pools: Mapping[str, PoolCopy], names: Collection[str]) -> dict[str, PoolCopy]:
    """Their pool stays, with its seq and its history."""
    if not names:
        return dict(pools)
    if unknown := sorted({*names} - {*token_names(pools)}):
        raise Halt(f"There is no token {unknown[0]!r} to leave out. Nothing was restored.")
    access = pools[ACCESS_POOL]
    kept = {key: row for key, row in access.tables["tokens"].items() if key.decode() not in names}
    return {**pools, ACCESS_POOL: replace(access, tables=access.tables | {"tokens": kept})}
