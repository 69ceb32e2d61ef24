"""What hosts have and what work needs of them, as agents report it.

Facts bind through the rules that they stand for. Storage, networks and features become one rule
about the node. A volume becomes a tag, which its writer shuns on all nodes that may reach it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import blake2b

import orjson
from msgspec import Struct
from msgspec.structs import replace

from moorage.model.equipment import SEPARATOR
from moorage.model.plain_json import Json

FACTS = f"{SEPARATOR}facts"
"""To the search, all of a node's facts are one more label."""
LOCAL = ""
SHARED = f"{SEPARATOR}shared"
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
    def writes(self) -> bool:
        return not all(each.read_only for each in self.volumes)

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
    return WorkFacts(distinct(volumes), tuple(sorted(networks)))


def distinct(volumes: Iterable[Volume]) -> tuple[Volume, ...]:
    """A volume that is named twice is written if either says so."""
    found: dict[str, Volume] = {}
    for each in volumes:
        first = found.setdefault(each.name, each)
        found[each.name] = replace(first, read_only=first.read_only and each.read_only)
    return tuple(found[name] for name in sorted(found))


def _entries(listed: object, *names: str) -> Iterator[Json]:
    for entry in listed if isinstance(listed, list) else ():
        if isinstance(entry, dict) and all(isinstance(entry.get(name), str) for name in names):
            yield entry


def storage_domains(node_id: str, facts: HostFacts, may_share: Iterable[str]) -> dict[str, str]:
    """By each pool's scope, where a volume of it counts as open.

    All shared pools of one name count as one, since two texts may describe the same storage.
    """
    storage = dict.fromkeys(facts.local, f"{SEPARATOR}local to {node_id}")
    storage |= dict.fromkeys((*facts.shared, *may_share), SHARED)
    return {_scope_of(pool): domain for pool, domain in storage.items()}


def _scope_of(pool: str) -> str:
    return f"{SEPARATOR}storage {pool}"
