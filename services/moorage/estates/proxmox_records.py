"""What the API of Proxmox VE returns, as far as Moorage reads it.

Perl writes a boolean as 0 or 1 and some numbers as text, so these are converted leniently.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from moorage_schemas.limits import MAX_AMOUNT

Amount = Annotated[float, Meta(ge=0, le=MAX_AMOUNT)]
Name = Annotated[str, Meta(min_length=1)]


class Host(Struct, frozen=True):
    """A node that has been offline for some minutes has no size."""

    node: Name
    status: str = "online"
    hastate: str | None = None
    maxcpu: Amount = 0
    maxmem: Amount = 0
    mem: Amount = 0

    @property
    def closed(self) -> str | None:
        if self.status != "online":
            return "offline" if self.status == "offline" else "not reporting"
        return {"maintenance": "in maintenance", "fence": "being fenced"}.get(self.hastate or "")


class Guest(Struct, frozen=True):
    type: Literal["qemu", "lxc"]
    vmid: int
    node: Name
    status: str = "unknown"
    name: str | int | None = None
    template: bool = False
    pool: str | int | None = None
    tags: str | int = ""
    lock: str | None = None
    hastate: str | None = None
    maxcpu: Amount = 0
    maxmem: Amount = 0
    cpu: Amount | None = None
    """As a share of `maxcpu`."""
    mem: Amount | None = None
    memhost: Amount | None = None
    """From version 9, what a VM takes of its host. `mem` is what the VM says of itself."""

    @property
    def sid(self) -> str:
        """What HA rules call it. Unlike its name, this is unique and never changes."""
        return f"{'vm' if self.type == 'qemu' else 'ct'}:{self.vmid}"

    @property
    def is_running(self) -> bool:
        """`status` is QEMU's own, such as "paused" or "io-error", and all those hold memory."""
        return self.status not in ("stopped", "unknown")

    @property
    def is_managed(self) -> bool:
        return self.hastate not in (None, "ignored")

    @property
    def memory_in_use(self) -> float | None:
        return self.memhost or self.mem


class Store(Struct, frozen=True):
    """A storage, as one node has it."""

    storage: Name
    node: Name
    shared: bool = False
    status: str = "available"
    content: str = "images,rootdir"
    disk: Amount = 0
    maxdisk: Amount = 0


class HaRule(Struct, frozen=True):
    rule: Name
    type: str
    resources: str = ""
    nodes: str = ""
    affinity: str = "positive"
    strict: bool = False
    disable: bool = False
    errors: Any = None


class HaGroup(Struct, frozen=True):
    group: Name
    nodes: str = ""
    restricted: bool = False
    nofailback: bool = False


class HaResource(Struct, frozen=True):
    sid: Name
    state: str = "started"
    group: str | None = None
    failback: bool = True


class ReplicationJob(Struct, frozen=True):
    """Once HA has recovered a guest on the `target`, the `source` has the replica."""

    id: Name
    guest: int
    target: Name
    source: str | None = None
    disable: bool = False
    remove_job: str | None = None


@dataclass(frozen=True, kw_only=True)
class Cluster:
    name: str | None = None
    hosts: Mapping[str, Host]
    guests: Mapping[str, Guest]
    """By `sid`."""
    stores: Sequence[Store] = ()
    ha_rules: Sequence[HaRule] = ()
    ha_groups: Sequence[HaGroup] = ()
    ha_resources: Sequence[HaResource] = ()
    replicas: Mapping[str, Set[str]] = field(default_factory=dict)
    """By `sid`, the nodes that have a copy of a replicated guest's local disks, its own too."""
    configs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Guests' configurations, by `sid`. No export has them."""
    balances: bool = False
    """Whether its own balancer moves the guests that HA manages."""

    def is_visible(self, guest: Guest) -> bool:
        """The figures of a guest on a node that is offline are old, and soon gone."""
        host = self.hosts.get(guest.node)
        return host is not None and host.status == "online" and guest.status != "unknown"


def split(listed: str | int) -> list[str]:
    """Proxmox takes commas, semicolons and spaces between the items of a list."""
    return re.findall(r"[^,;\s\0]+", str(listed))


def properties(text: str) -> dict[str, str]:
    """Of a value such as "ceph:vm-100-disk-0,size=32G". The part with no key has the key ""."""
    parts = (part.partition("=") for part in text.split(","))
    return {key if has_key else "": value if has_key else key for key, has_key, value in parts}
