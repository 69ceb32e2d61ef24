"""What `apply` looks at in a pool before it sends a table or an export, and after."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing

from moorage.cli.remote import Remote, plain
from moorage.client import BlockingClient
from moorage.estates.estate import Pool, some
from moorage.estates.sources import Sourced, Sources
from moorage.model.plain_json import Json
from moorage_schemas.quantities import readable, stored

FEW_GONE = 10
EVENT_SECONDS = 30


def harms(client: BlockingClient, sources: Sources) -> Iterator[str]:
    """What a slip in the files would do, and the files may not mean."""
    for pool in sources.estate.pools:
        yield from _losses(client, pool)
    if rows := [e for e in sources.others if e.form == "csv" and e.command["type"] == "node"]:
        live = {node["id"]: node for node in client.items("nodes")}
        rows = [row for row in rows if row.command["id"] in live]
        arriving = _arriving(client, sources) if rows else {}
        for row in rows:
            node = live[row.command["id"]]
            taken = _stored(node["used"]) + arriving.get(node["id"], Counter())
            yield from _overfills(row, node, taken)


def _arriving(client: BlockingClient, sources: Sources) -> dict[str, Counter[str]]:
    """By node, what the running work in the tables takes that the pool does not have yet."""
    work = [e.command for e in sources.others if e.form == "csv" and e.command["type"] == "adopt"]
    known = {item["id"] for item in client.items("requests")} if work else ()
    taken: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for each in work:
        if each["id"] not in known and not each.get("stopped"):
            taken[each["node"]] += _stored(each["resources"])
    return taken


def _stored(amounts: Json) -> Counter[str]:
    return Counter({name: stored(name, amount) for name, amount in amounts.items()})


def _overfills(row: Sourced, node: Json, taken: Counter[str]) -> Iterator[str]:
    for name, used in taken.items():
        size = stored(name, row.command["capacity"].get(name, 0))
        limit = size * node.get("overcommit", {}).get(name, 1)
        if round(limit) < min(used, stored(name, node["capacity"].get(name, 0))):
            left = f"{readable(name, size)} {name}" if size else f"no {name}"
            share = f", {used / limit:.0%} full" if size else ""
            yield (
                f"{row.place} would leave {node['id']} with {left}{share}: "
                f"its work takes {readable(name, used)}."
            )


def _losses(client: BlockingClient, pool: Pool) -> Iterator[str]:
    """An export of another cluster of the same name, or of only a part of this one."""

    def imported(view: str) -> defaultdict[str | None, set[str]]:
        by_source: defaultdict[str | None, set[str]] = defaultdict(set)
        for item in client.items(view, pool=pool.name):
            by_source[item.get("source")].add(item["id"])
        return by_source

    known = imported("nodes")
    if not (nodes := known.get(pool.system)):
        if others := sorted(filter(None, known)):
            yield (
                f"The pool {pool.name} holds a cluster from {others[0]}, and the export would add "
                f"one from {pool.system} to it. Give that a --pool of its own."
            )
        return
    if nodes.isdisjoint(node.name for node in pool.nodes):
        yield (
            f"The export has none of the {some('node', nodes)} of the pool {pool.name}, and "
            "would remove them. If it is of another cluster, give that a --pool of its own."
        )
        return
    work = imported("requests")[pool.system]
    gone = work.difference((each.id for each in pool.work), pool.unseen)
    if len(gone) >= FEW_GONE and 2 * len(gone) > len(work):
        yield (
            f"The export lacks {some('workload', gone)} of the {len(work):,} in the pool "
            f"{pool.name}, which would be forgotten."
        )


def violations(remote: Remote, sent: Sequence[tuple[Sourced, Json]]) -> list[Json]:
    """They follow the answers, so only the pools' events have them."""
    first: dict[str, int] = {}
    for each, answer in sent:
        if each.form == "csv" or each.command["type"] == "prune":
            first.setdefault(answer["pool"], answer["seq"])
    found: list[Json] = []
    for pool, seq in first.items():
        if (last := remote.client.read("status", pool=pool)["seq"]) > seq:
            with remote.connect(pool) as own, closing(own.events(seq, EVENT_SECONDS)) as events:
                for event in events:
                    if event.type == "violation":
                        found.append(plain(event))
                    if event.seq >= last:
                        break
    return found
