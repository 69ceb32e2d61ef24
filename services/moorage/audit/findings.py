"""What an audit finds, as `--json` prints it. Amounts are bytes, cores or counts."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from moorage.estates.estate import Origin, System
from moorage.model.plain_json import Json

Amounts = dict[str, float]


@dataclass(kw_only=True, slots=True)
class Workload:
    id: str
    index: int
    name: str
    """For people. Where names repeat, it has the id too."""


@dataclass(kw_only=True, slots=True)
class Move(Workload):
    source: str
    to: str
    origin: Origin | None
    is_brought_along: bool = False
    """Proxmox's HA manager makes it with an earlier move, to keep the two guests together."""
    is_replicated: bool = False
    """Proxmox must be told to take its local disks along."""


@dataclass(kw_only=True, slots=True)
class Stuck(Workload):
    reason: str
    movable: bool


@dataclass(kw_only=True, slots=True)
class Host:
    name: str
    closed: str | None
    running: int
    capacity: Amounts
    """What it physically has."""
    limit: Amounts
    """What it may hand out."""
    booked: Amounts
    used: Amounts
    """As measured, where the export says."""


@dataclass(kw_only=True, slots=True)
class Risk:
    domain: str
    stuck: list[Stuck]


@dataclass(kw_only=True, slots=True)
class Remedy:
    add_nodes: int
    like: str
    is_whole: bool
    """If false, some work is stuck that no such node could take."""


@dataclass(kw_only=True, slots=True)
class Failover:
    scope: str
    domains: int
    unlabelled: int
    """Nodes that are in no domain, and whose loss was not tried at this scope."""
    survives: bool
    exact: bool
    """If false, moves that were not found might let more restart."""
    at_risk: list[Risk]
    remedy: Remedy | None = None
    is_only_cpu: bool = False
    """All that is movable would restart, but for the overcommit of CPU that was assumed."""
    loses_quorum: list[str] = field(default_factory=list)
    """The domains without which the cluster restarts nothing, whatever room it has."""


@dataclass(kw_only=True, slots=True)
class Breach:
    node: str
    name: str | None
    """The workload's, or None for a node that is overfilled."""
    detail: str


@dataclass(kw_only=True, slots=True)
class Plan:
    moves: list[Move] = field(default_factory=list)
    before: Json = field(default_factory=dict)
    after: Json = field(default_factory=dict)
    """The figures of the event `planned`."""
    optimal: bool = False
    puts_at_risk: list[str] = field(default_factory=list)
    """The scopes at which a loss would then strand work that it does not strand now."""
    overloads: list[str] = field(default_factory=list)
    """The nodes whose work would then be measured to use more than they have, and is not now."""


@dataclass(kw_only=True, slots=True)
class Rules:
    ruled: int
    """How many running workloads have a rule."""
    broken: list[Breach]
    unmet_preferences: list[Breach]
    repair: Plan


@dataclass(kw_only=True, slots=True)
class Fit:
    resources: Amounts
    node: str
    moves: list[Move]


@dataclass(kw_only=True, slots=True)
class Largest:
    most: str
    """The resource that it has most of. It then has as much of the other as fits."""
    now: Fit | None
    after_moves: Fit | None
    """None unless moves let a larger one in."""
    exact: bool
    """No moves could let a larger one in, since no node is larger."""


@dataclass(kw_only=True, slots=True)
class SwitchOff:
    nodes: list[str] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)
    exact: bool = True
    """If false, more might be spared."""
    stopped: int = 0
    """Workloads that are powered off on those nodes. They are not moved."""
    limited_by: Literal["quorum", "use"] | None = None
    """What keeps nodes on that the bookings could do without."""
    puts_at_risk: list[str] = field(default_factory=list)
    overloads: list[str] = field(default_factory=list)


@dataclass(kw_only=True, slots=True)
class Waiting:
    id: str
    count: int
    reason: str


@dataclass(kw_only=True, slots=True)
class PoolAudit:
    pool: str
    system: System | None
    nodes: int
    running: int
    stopped: int
    survives: bool
    """The loss of any one node."""
    hosts: list[Host]
    failover: list[Failover]
    rules: Rules
    largest: list[Largest]
    switch_off: SwitchOff
    balance: Plan
    waiting: list[Waiting]


@dataclass(kw_only=True, slots=True)
class Audit:
    pools: list[PoolAudit]
    assumed: list[str]
    left_out: list[str]
