"""Says an estate as the commands that bring its pools into step with it."""

from collections.abc import Collection, Iterable, Iterator
from typing import TypeVar

import orjson

from moorage.estates.estate import Estate, Node, Pool, Work
from moorage.model.plain_json import Json
from moorage_schemas.limits import MAX_RECORD_BYTES

T = TypeVar("T")
Reach = dict[frozenset[str], list[str]]
"""By a set of storage, the nodes that reach all of it, as far as that has been worked out."""


def commands(estate: Estate) -> Iterator[Json]:
    for pool in estate.pools:
        yield from pool_commands(pool)


def pool_commands(pool: Pool) -> Iterator[Json]:
    reach: Reach = {}
    yield from (node_command(pool, node) for node in pool.nodes)
    yield from (work_command(pool, work, reach) for work in pool.work if work.node)
    yield from prune_commands(pool)
    # What waits comes last, so that it is not given the room of what runs.
    yield from (work_command(pool, work, reach) for work in pool.work if not work.node)
    yield from usage_commands(pool)


def node_command(pool: Pool, node: Node) -> Json:
    flags = {"closed": bool(node.closed), "closed_because": node.closed, "keep": not node.capacity}
    return {
        "type": "node",
        "pool": pool.name,
        "id": node.name,
        "capacity": dict(node.capacity),
        "overcommit": dict(pool.overcommit),
        "labels": dict(node.labels),
        "taints": list(node.taints),
        **{name: value for name, value in flags.items() if value},
        "source": pool.system,
    }


def work_command(pool: Pool, work: Work, reach: Reach | None = None) -> Json:
    rules, is_tied = list(work.rules), bool(work.tied_by)
    if (hosts := hosts_with_storage(pool, work, reach)) is not None:
        if hosts == [work.node]:
            is_tied = True
        elif 2 * len(hosts) <= len(pool.nodes):
            rules.append({"kind": "label", "key": "node", "in": hosts})
        else:
            others = sorted({node.name for node in pool.nodes}.difference(hosts))
            rules.append({"kind": "label", "key": "node", "not_in": others})
    details = {
        "node": work.node,
        "stopped": bool(work.node) and not work.running,
        "tenant": work.owner,
        "tags": list(work.tags),
        "rules": rules,
        "cannot_migrate": work.node and work.cannot_migrate,
        "priority": work.priority,
        "evictable": work.evictable,
        "tolerates": list(work.tolerates),
    }
    origin = work.origin
    known_as = {"kind": origin.kind, "name": origin.name, "id": origin.id, "scope": origin.scope}
    meta = {**known_as, "tied_by": work.tied_by, "replicated": work.is_replicated}
    return {
        "type": "adopt" if work.node else "place",
        "pool": pool.name,
        "id": work.id,
        "resources": dict(work.resources),
        **{name: value for name, value in details.items() if value},
        "movable": not is_tied,
        "meta": {name: value for name, value in meta.items() if value},
        "source": pool.system,
    }


def prune_commands(pool: Pool) -> Iterator[Json]:
    """They forget what is no longer listed, and then report each violation that stands."""
    yield from _prunes(pool, "work", {*(work.id for work in pool.work), *pool.unseen})
    yield from _prunes(pool, "nodes", {node.name for node in pool.nodes})


def usage_commands(pool: Pool) -> Iterator[Json]:
    members = ({"id": w.id, **w.usage} for w in pool.work if w.usage and w.running and w.node)
    for part in _in_parts(members):
        if part:
            yield {"type": "usage", "pool": pool.name, "members": part}


def hosts_with_storage(pool: Pool, work: Work, reach: Reach | None = None) -> list[str] | None:
    """The nodes that reach all its storage, as its own does. None if every node does."""
    if not work.storage:
        return None
    needed, reach = frozenset(work.storage), {} if reach is None else reach
    if needed not in reach:
        reach[needed] = sorted(n.name for n in pool.nodes if needed.issubset(n.storage))
    hosts = reach[needed]
    if work.node and len(hosts) < len(pool.nodes) and work.node not in hosts:
        hosts = sorted([*hosts, work.node])
    return hosts if 0 < len(hosts) < len(pool.nodes) else None


def _prunes(pool: Pool, kind: str, ids: Collection[str]) -> Iterator[Json]:
    parts = list(_in_parts(sorted(ids)))
    for n, part in enumerate(parts):
        command = {"type": "prune", "pool": pool.name, "source": pool.system, "of": kind}
        after = {"after": parts[n - 1][-1]} if n else {}
        through = {"through": part[-1]} if part is not parts[-1] else {}
        yield command | after | through | {"keep": part}


def _in_parts(items: Iterable[T]) -> Iterator[list[T]]:
    """At least one, and each small enough for a record."""
    part: list[T] = []
    size = 0
    for item in items:
        if size > MAX_RECORD_BYTES // 2:
            yield part
            part, size = [], 0
        part.append(item)
        size += len(orjson.dumps(item)) + 1
    yield part
