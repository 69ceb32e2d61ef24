"""Works out a request's facts: from what its agent says, and from the node it runs on."""

from __future__ import annotations

from collections.abc import Collection
from functools import reduce

from msgspec import to_builtins
from msgspec.structs import replace

from moorage.model.entities import Node
from moorage.model.facts import LOCAL, NO_FACTS, WorkFacts, distinct
from moorage.model.plain_json import Json
from moorage.model.terms import text_of

NONE = WorkFacts()


def with_facts(fields: Json, facts: WorkFacts) -> str:
    """The text of a spec with these facts in place of any others."""
    others = {name: value for name, value in fields.items() if name != "facts"}
    return text_of(others if facts == NONE else others | {"facts": to_builtins(facts)})


def joined(facts: WorkFacts, more: WorkFacts) -> WorkFacts:
    """With the volumes and networks of both."""
    networks = tuple(sorted({*facts.networks, *more.networks}))
    return replace(facts, volumes=distinct([*facts.volumes, *more.volumes]), networks=networks)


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


def rebound(facts: WorkFacts, nodes: Collection[Node], if_there: bool = False) -> WorkFacts:
    """Each pool means what it now is on the nodes of the members. One that is out stays.

    With `if_there`, so does a volume that those nodes lack, though it is not yet bound.
    """
    hosts = [node.facts or NO_FACTS for node in nodes]
    known, fresh = [], []
    for each in facts.volumes:
        is_out = not hosts or any(each.pool not in h.shared.keys() | h.local.keys() for h in hosts)
        is_lacked = any(any(h.lacks(WorkFacts((replace(each, storage=None),)))) for h in hosts)
        if (is_out and each.storage is not None) or (if_there and is_lacked):
            known.append(each)
        else:
            fresh.append(replace(each, storage=None))
    bound = reduce(bound_to, nodes, WorkFacts(tuple(fresh))).volumes
    return replace(facts, volumes=distinct([*known, *bound]))
