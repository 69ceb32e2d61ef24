"""What hosts have and what work needs of them, as agents report it.

Facts bind through the rules that they stand for. Storage, networks and features become one rule
about the node. A volume becomes a tag, which its writer shuns on all nodes that share its storage.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from hashlib import blake2b

import orjson
from msgspec import Struct

from moorage.model.equipment import SEPARATOR
from moorage.model.plain_json import Json

FACTS = f"{SEPARATOR}facts"
"""To the search, all of a node's facts are one more label."""
LOCAL = ""
VOLUME_TAG = "volume "


class Volume(Struct, frozen=True, omit_defaults=True):
    pool: str
    volume: str
    read_only: bool = False
    storage: str | None = None
    """What the pool was where its request last ran: the text that shares it, or `LOCAL`."""

    @property
    def name(self) -> str:
        return f"{VOLUME_TAG}{self.pool}/{self.volume}"

    @property
    def scope(self) -> str:
        return _scope_of(self.pool)

    def clashes_with(self, other: Volume) -> bool:
        """If both are on the same storage."""
        is_same = (self.pool, self.volume) == (other.pool, other.volume)
        return is_same and not (self.read_only and other.read_only)


class WorkFacts(Struct, frozen=True, omit_defaults=True):
    volumes: tuple[Volume, ...] = ()
    networks: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    needs_to_move: tuple[str, ...] = ()
    """Only while it runs."""
    tied_by: str | None = None
    starts_only_here: str | None = None
    names: tuple[str, ...] = ()

    @property
    def needs_anything(self) -> bool:
        return bool(self.volumes or self.networks or self.needs or self.needs_to_move)

    @property
    def tie(self) -> str | None:
        """What keeps it on its node."""
        local = (f"the local {each.name}" for each in self.volumes if each.storage == LOCAL)
        return self.tied_by or next(local, None)

    def tags(self) -> list[str]:
        return [each.name for each in self.volumes]

    def rules(self) -> list[Json]:
        return [
            {"kind": "anti_affinity", "tag": each.name, "scope": each.scope, "tenants": "all"}
            | {"words": f"that it has {each.name} to itself"}
            for each in self.volumes
            if not each.read_only
        ]


class HostFacts:
    __slots__ = ("digest", "features", "local", "networks", "shared")

    def __init__(self, fields: Json) -> None:
        storage: dict[str, Json] = fields["storage"]
        self.shared: dict[str, str] = {n: p["shared"] for n, p in storage.items() if "shared" in p}
        self.local = {n: frozenset(p["volumes"]) for n, p in storage.items() if "volumes" in p}
        self.networks, self.features = frozenset(fields["networks"]), frozenset(fields["features"])
        text = orjson.dumps(fields, option=orjson.OPT_SORT_KEYS)
        self.digest = blake2b(text, digest_size=12).hexdigest()

    def domains(self, node_id: str) -> dict[str, str]:
        """Nodes are in one domain of a pool's scope if they reach the same volumes through it."""
        storage = dict.fromkeys(self.local, local_storage_of(node_id)) | self.shared
        return {FACTS: self.digest} | {_scope_of(pool): text for pool, text in storage.items()}

    def lacks(self, work: WorkFacts) -> Iterator[str]:
        for each in work.volumes:
            shared = self.shared.get(each.pool)
            if each.storage:
                if shared != each.storage:
                    yield f"the storage pool {each.pool} ({each.storage})"
            elif not shared and each.volume not in self.local.get(each.pool, ()):
                yield f"the {each.name}"
        yield from (f"the network {each}" for each in work.networks if each not in self.networks)
        yield from (each for each in work.needs + work.needs_to_move if each not in self.features)


NO_FACTS = HostFacts({"storage": {}, "networks": [], "features": []})


class Hosts(dict[str, HostFacts]):
    """The distinct facts of a pool's nodes, by digest."""

    def __init__(self) -> None:
        self.nodes: Counter[str] = Counter()
        self.version = 0

    def count(self, facts: HostFacts, step: int) -> None:
        self[facts.digest] = facts
        self.version += 1
        self.nodes[facts.digest] += step
        if not self.nodes[facts.digest]:
            del self[facts.digest], self.nodes[facts.digest]


def local_storage_of(node_id: str) -> str:
    return f"{SEPARATOR}local to {node_id}"


def _scope_of(pool: str) -> str:
    return f"{SEPARATOR}storage {pool}"
