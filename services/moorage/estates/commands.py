"""Says an estate as the commands that bring its pools into step with it."""

from collections.abc import Iterator

from moorage.estates.estate import Estate, Node, Pool, Work
from moorage.model.plain_json import Json


def commands(estate: Estate) -> Iterator[Json]:
    for pool in estate.pools:
        yield from pool_commands(pool)


def pool_commands(pool: Pool) -> Iterator[Json]:
    for node in pool.nodes:
        yield node_command(pool, node)
        if node.closed:
            yield {"type": "cordon", "pool": pool.name, "node": node.name}
    # What waits comes last, so that it is not given the room of what runs.
    for work in sorted(pool.work, key=lambda work: work.node is None):
        yield work_command(pool, work)


def node_command(pool: Pool, node: Node) -> Json:
    return {
        "type": "node",
        "pool": pool.name,
        "id": node.name,
        "capacity": dict(node.capacity),
        "overcommit": dict(pool.overcommit),
        "labels": dict(node.labels),
        "taints": list(node.taints),
    } | ({} if node.capacity else {"keep": True})


def work_command(pool: Pool, work: Work) -> Json:
    rules, is_tied = list(work.rules), bool(work.tied_by)
    if (hosts := hosts_with_storage(pool, work)) is not None:
        if hosts == [work.node]:
            is_tied = True
        else:
            rules.append({"kind": "label", "key": "node", "in": hosts})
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
    return {
        "type": "adopt" if work.node else "place",
        "pool": pool.name,
        "id": work.id,
        "resources": dict(work.resources),
        **{name: value for name, value in details.items() if value},
        "movable": not is_tied,
    }


def hosts_with_storage(pool: Pool, work: Work) -> list[str] | None:
    """The nodes that reach all its storage, as its own does. None if every node does."""
    if not work.storage:
        return None

    hosts = [
        n.name
        for n in pool.nodes
        if n.name == work.node or all(each in n.storage for each in work.storage)
    ]
    return sorted(hosts) if 0 < len(hosts) < len(pool.nodes) else None
