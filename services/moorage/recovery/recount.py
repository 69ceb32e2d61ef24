"""Holds a pool's stored totals against a recount."""

from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from moorage.model import shares
from moorage.model.rows import load_state
from moorage.recovery.archive import PoolCopy
from moorage.recovery.findings import Finding


def recount(name: str, pool: PoolCopy) -> list[Finding]:
    try:
        faults = [Finding("fault", f"Pool {name!r}: {each}.") for each in _miscounts(name, pool)]
    except Exception as error:
        return [Finding("fault", f"Pool {name!r}: its rows do not load: {error!r}.")]
    return faults or [Finding("ok", f"Pool {name!r} equals its recount, at event {pool.seq}.")]


def _miscounts(name: str, pool: PoolCopy) -> Iterator[str]:
    def rows(table: str) -> Iterator[tuple[str, Any]]:
        return ((k.decode(), orjson.loads(row)) for k, row in pool.tables.get(table, {}).items())

    def some(amounts: Mapping[str, object]) -> object:
        return {resource: amount for resource, amount in amounts.items() if amount}

    state = load_state(name, pool.tables)
    for node_id, row in rows("nodes"):
        stored, counted = some(row["used"]), some(_as_stored(state.nodes[node_id].used()))
        if stored != counted:
            yield f"node {node_id!r} is stored as using {stored}, and its members use {counted}"
    for key, count in rows("tags"):
        tenant, tag, scope, domain = orjson.loads(key)
        tag_count = state.tag_counts.all.get((tag, scope, ((tenant,), False)))
        if tag_count and count != tag_count.at.get(domain, 0):
            yield f"the tag count {key} is stored as {count}, and is {tag_count.at.get(domain, 0)}"
    standings = dict(rows("shares"))
    for tenant in sorted(standings.keys() | state.usage.keys()):
        if standings.get(tenant) != _as_stored(shares.standing(state, tenant) or None):
            yield f"the stored share of tenant {tenant!r} differs from its recount"


def _as_stored(value: object) -> Any:
    return orjson.loads(orjson.dumps(value))
