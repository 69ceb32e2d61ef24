"""Works out a request's facts: from its `meta`, from its agent, and from the node it runs on."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import reduce

import orjson
from msgspec import to_builtins
from msgspec.structs import replace

from moorage.model.entities import Node
from moorage.model.facts import LOCAL, NO_FACTS, Volume, WorkFacts
from moorage.model.plain_json import Json
from moorage.model.terms import text_of

NONE = WorkFacts()


def with_facts(fields: Json, facts: WorkFacts) -> str:
    """The text of a spec with these facts in place of any others."""
    others = {name: value for name, value in fields.items() if name != "facts"}
    return text_of(others if facts == NONE else others | {"facts": to_builtins(facts)})


def in_meta(meta: str | None) -> WorkFacts:
    """The volumes and networks of a guest. Keys of other shapes belong to other readers."""
    fields: Json = orjson.loads(meta or "{}")
    volumes = [
        Volume(disk["pool"], disk["volume"], disk.get("read_only") is True)
        for disk in _entries(fields.get("disks"), "pool", "volume")
    ]
    for name in "volume", "initrd":
        files = _entries([fields.get("kernel")], "pool", name)
        volumes += [Volume(each["pool"], each[name], read_only=True) for each in files]
    networks = {each["network"] for each in _entries(fields.get("networks"), "network")}
    return WorkFacts(_distinct(volumes), tuple(sorted(networks)))


def joined(facts: WorkFacts, more: WorkFacts) -> WorkFacts:
    """With the volumes and networks of both."""
    networks = tuple(sorted({*facts.networks, *more.networks}))
    return replace(facts, volumes=_distinct([*facts.volumes, *more.volumes]), networks=networks)


def without(facts: WorkFacts, less: WorkFacts) -> WorkFacts:
    names = {each.name for each in less.volumes}
    volumes = tuple(each for each in facts.volumes if each.name not in names)
    networks = tuple(each for each in facts.networks if each not in less.networks)
    return replace(facts, volumes=volumes, networks=networks)


def bound_as(facts: WorkFacts, before: WorkFacts) -> WorkFacts:
    """Each pool means the storage that it meant before."""
    storage = {each.pool: each.storage for each in before.volumes}
    volumes = (replace(each, storage=storage.get(each.pool)) for each in facts.volumes)
    return replace(facts, volumes=tuple(volumes))


def bound_to(facts: WorkFacts, node: Node) -> WorkFacts:
    """A member has started here. A pool counts as local unless all its members share it."""
    shared = node.facts.shared if node.facts else {}
    volumes = []
    for each in facts.volumes:
        here = shared.get(each.pool, LOCAL)
        volumes.append(replace(each, storage=here if each.storage in (None, here) else LOCAL))
    return replace(facts, volumes=tuple(volumes))


def rebound(facts: WorkFacts, nodes: Collection[Node]) -> WorkFacts:
    """Each pool means what it now is on the nodes of the members. One that is out stays."""
    hosts = [node.facts or NO_FACTS for node in nodes]
    known, fresh = [], []
    for each in facts.volumes:
        is_out = not hosts or any(each.pool not in h.shared.keys() | h.local.keys() for h in hosts)
        if is_out and each.storage is not None:
            known.append(each)
        else:
            fresh.append(replace(each, storage=None))
    bound = reduce(bound_to, nodes, WorkFacts(tuple(fresh))).volumes
    return replace(facts, volumes=_distinct([*known, *bound]))


def _entries(listed: object, *names: str) -> Iterator[Json]:
    for entry in listed if isinstance(listed, list) else ():
        if isinstance(entry, dict) and all(isinstance(entry.get(name), str) for name in names):
            yield entry


def _distinct(volumes: Iterable[Volume]) -> tuple[Volume, ...]:
    """A volume that is named twice is written if either says so."""
    found: dict[str, Volume] = {}
    for each in volumes:
        first = found.setdefault(each.name, each)
        found[each.name] = replace(first, read_only=first.read_only and each.read_only)
    return tuple(found[name] for name in sorted(found))
