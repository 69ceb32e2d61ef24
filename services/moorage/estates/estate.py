"""What every reader of an export returns.

Amounts are numbers as events carry them: bytes for memory and disk, and cores or counts otherwise.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from moorage.formats.words import counted
from moorage.model.plain_json import Json

System = Literal["vmware", "proxmox", "kubernetes"]
Amounts = Mapping[str, float]
NAMES_SHOWN = 3
COMES_WITH_ITS_NODE = ("daemon", "static", "terminating", "vcls")
"""Kinds of work that nobody would move or restart, so they are no loss when their node goes."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Node:
    name: str
    capacity: Amounts
    """Empty if the export does not say, as of a node that is offline."""
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[str] = ()
    closed: str | None = None
    """Why it takes no new work, such as "in maintenance" or "offline"."""
    storage: Collection[str] = ()
    """The storage that it reaches. A name stands for the same volumes on every node."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Origin:
    """What the other system knows a workload by."""

    kind: str
    """Such as "vm", "qemu", "lxc" or "pod"."""
    name: str
    id: str | None = None
    """Such as Proxmox's "100" or vCenter's "vm-42"."""
    scope: str | None = None
    """Where the name and the id hold: a vCenter or a namespace."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Work:
    id: str
    """Its request's id: unique in its pool, and the same in the next export."""
    origin: Origin
    node: str | None
    """None if it waits for one."""
    resources: Amounts
    running: bool = True
    owner: str | None = None
    tags: Sequence[str] = ()
    rules: Sequence[Json] = ()
    """As in a command. A rule about other owners' work needs `"tenants": "all"`."""
    storage: Collection[str] = ()
    """It runs only on nodes that reach all of these."""
    tied_by: str | None = None
    """What else keeps it on its node, such as "a PCI device"."""
    is_replicated: bool = False
    """Whether other nodes keep copies of its local disks."""
    cannot_migrate: str | None = None
    """Why it cannot move while it runs, though it may restart elsewhere."""
    priority: int = 0
    evictable: bool = False
    tolerates: Sequence[str] = ()
    usage: Amounts = field(default_factory=dict)
    """The `cpu` and `memory` that it really uses, where the export says."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Pool:
    name: str
    system: System
    nodes: Sequence[Node]
    work: Sequence[Work]
    overcommit: Mapping[str, float] = field(default_factory=dict)
    """For all its nodes. `overcommit.in_force` works it out for a hypervisor."""
    unseen: Sequence[str] = ()
    """The ids of work that exists, but that the export does not describe."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Estate:
    pools: Sequence[Pool]
    assumed: Sequence[str] = ()
    """Sentences on what the export does not say, and what was taken instead."""
    left_out: Sequence[str] = ()
    """Sentences on what could not be carried over."""


def some(noun: str, names: Collection[str]) -> str:
    """For those sentences: "5 templates (a, b, c and 2 more)"."""
    shown = sorted(names)[:NAMES_SHOWN]
    more = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
    return f"{counted(len(names), noun)} ({', '.join(shown)}{more})"
