"""What producers send: one command a record."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from moorage_schemas import batches
from moorage_schemas.devices import Claims, CoreCount, CoreNumbers, Devices, Holdings, Sharing
from moorage_schemas.fields import (
    DEFAULT_POOL,
    NODE_SCOPE,
    Budget,
    Capacity,
    CoreSpeed,
    Count,
    EntryError,
    Goal,
    Index,
    Labels,
    Lifetime,
    Meta,
    MoveNumber,
    Name,
    OneOrMoreNames,
    Overcommit,
    Priority,
    ResourceNames,
    Resources,
    Seconds,
    Strict,
    Tags,
    Taints,
    TenantWeight,
    Text,
    Weight,
    by_tag,
)
from moorage_schemas.limits import MAX_DETAIL_CHARACTERS, MAX_EXPECTED_SIZES, MAX_SPEC_CHARACTERS
from moorage_schemas.rules import Rules

_TYPE = "The kind of command."

Generation = Annotated[int, Field(ge=0, le=2**53)]
Report = Annotated[str, Field(max_length=MAX_DETAIL_CHARACTERS)]


class BaseCommand(Strict):
    """The fields that every command may have."""

    pool: Name = Field(default=DEFAULT_POOL, description="The pool. Pools share nothing.")
    ref: Text | None = Field(default=None, description="Echoed in the command's first event.")
    once: Name | None = Field(
        default=None, description="An idempotency key: a repeat is accepted and does nothing."
    )
    at: Seconds | None = Field(
        default=None, description="Sets the pool's clock, in seconds. A live stack keeps its own."
    )


class Node(BaseCommand):
    """Add a node, or replace the fields named here and keep the others."""

    type: Literal["node"] = Field(description=_TYPE)
    id: Name = Field(description="The node's name in its pool.")
    capacity: Capacity | None = Field(
        default=None, description="How much it has of each resource. It has none of any other."
    )
    labels: Labels | None = Field(
        default=None, description='Facts for rules to use, such as its zone. "node" is reserved.'
    )
    overcommit: Overcommit | None = Field(
        default=None, description="By resource, how many times its capacity may be handed out."
    )
    core_speed: CoreSpeed | None = Field(default=None, description="ECU per core. At first, 1.")
    devices: Devices | None = Field(default=None, description="Its disks, GPUs and the like.")
    taints: Taints | None = Field(
        default=None, description="Names that a newcomer must all list in `tolerates`."
    )
    keep: bool = Field(
        default=False, description="Only fill in what the node lacks, and leave its state alone."
    )


class Work(BaseCommand):
    """The fields that describe a workload."""

    id: Name = Field(description="The request's name in its pool, free again after its release.")
    resources: Resources | None = Field(
        default=None,
        description="What each member needs of each resource. Required, unless it has `cores`,"
        " `io` or `devices`.",
    )
    tags: Tags = Field(default_factory=list, description="What rules know each member by.")
    rules: Rules = Field(default_factory=list, description="Where each member may run, for life.")
    tenant: Name = Field(default="default", description="Its owner. Tags are counted by tenant.")
    meta: Meta | None = Field(default=None, description="Any small object, echoed in `placed`.")
    movable: bool | None = Field(
        default=None,
        description="Whether it may be moved. Left out, yes, unless it has disk or a device.",
    )
    priority: Priority = Field(default=0, description="The higher starts first, and may evict.")
    evictable: bool = Field(
        default=False, description="Whether it may be stopped for work of higher priority."
    )
    tolerates: Taints = Field(default_factory=list, description="The taints that do not bar it.")

    @model_validator(mode="after")
    def _check_asks_for_something(self) -> Self:
        others = (getattr(self, name, None) for name in ("cores", "io", "devices"))
        if self.resources is None and not any(others):
            raise EntryError("resources", "is required")
        return self


class Place(Work):
    """Find nodes for one or more identical members."""

    type: Literal["place"] = Field(description=_TYPE)
    count: Count = Field(default=1, description="How many members.")
    min_count: Count | None = Field(
        default=None, description="How many must start together. Left out, all of them."
    )
    wait: bool = Field(
        default=True, description="Whether members that cannot start now wait, or are rejected."
    )
    expires_in: Lifetime | None = Field(
        default=None, description="Seconds of waiting after which it is rejected. Left out, never."
    )
    cores: CoreCount = Field(default=0, description="Whole cores that each member has to itself.")
    io: Literal["light", "medium", "heavy"] | None = Field(
        default=None, description="1, 2 or 4 `vdisks`. Heavy work also prefers to stay apart."
    )
    devices: Claims = Field(default_factory=list, description="Each member's claims on devices.")

    @model_validator(mode="after")
    def _check_min_count(self) -> Self:
        if self.min_count is not None and self.min_count > self.count:
            cause = f"is {self.min_count}, which is above the count of {self.count}"
            raise EntryError("min_count", cause)
        return self


class PlaceSpec(BaseCommand):
    """Make a request of each item of a YARN placement spec."""

    type: Literal["place_spec"] = Field(description=_TYPE)
    id: Name = Field(description="The item TAG(N) becomes the request ID.TAG.")
    spec: str = Field(
        max_length=MAX_SPEC_CHARACTERS, description='Such as "zk(3),NOTIN,NODE,zk:web(2)".'
    )
    resources: Resources = Field(description="What each member of each item needs.")
    tenant: Name | None = Field(default=None, description="Their owner. Left out, the `id`.")


class Adopt(Work):
    """Record work that already runs, even if it breaks a rule or overfills its node."""

    type: Literal["adopt"] = Field(description=_TYPE)
    node: Name = Field(description="The node that it runs on.")
    cores: CoreNumbers = Field(default_factory=list, description="The cores that it has to itself.")
    devices: Holdings = Field(default_factory=list, description="What it holds on each device.")


class Update(BaseCommand):
    """Replace the fields of a request that are named here, and keep the others."""

    type: Literal["update"] = Field(description=_TYPE)
    id: Name = Field(description="The request.")
    tags: Tags | None = Field(default=None, description="All its tags from now on.")
    rules: Rules | None = Field(default=None, description="All its rules from now on.")
    movable: bool | None = Field(default=None, description="Whether it may be moved.")
    priority: Priority | None = Field(default=None, description="Its priority.")
    evictable: bool | None = Field(default=None, description="Whether it may be evicted.")
    meta: Meta | None = Field(default=None, description="What later `placed` events echo.")


class Tenant(BaseCommand):
    """Change a tenant's terms that are named here, and keep the others."""

    type: Literal["tenant"] = Field(description=_TYPE)
    id: Name = Field(description="The tenant.")
    weight: TenantWeight | None = Field(
        default=None, description="What its dominant share is divided by. At first, 1."
    )
    quota: Resources | None = Field(
        default=None, description="The most that its running members hold in all. At first, {}."
    )


class Resize(BaseCommand):
    """Change what every member of a request holds, in place or by moves."""

    type: Literal["resize"] = Field(description=_TYPE)
    id: Name = Field(description="The request.")
    resources: Resources = Field(description="New amounts for each member. Those not named stay.")
    wait: bool = Field(default=True, description="Whether it may wait for moves that make room.")


class Release(BaseCommand):
    """End a request, or one member of it, and free its room."""

    type: Literal["release"] = Field(description=_TYPE)
    id: Name = Field(description="The request.")
    index: Index | None = Field(
        default=None, description="One member, from 0. Left out, all of them, waiting ones too."
    )


class Forget(BaseCommand):
    """Take a request off the books without asking anyone to stop it."""

    type: Literal["forget"] = Field(description=_TYPE)
    id: Name = Field(description="The request.")


class Cordon(BaseCommand):
    """Close a node to new work. What runs there stays."""

    type: Literal["cordon"] = Field(description=_TYPE)
    node: Name = Field(description="The node's id.")


class Uncordon(BaseCommand):
    """Open a node to new work again."""

    type: Literal["uncordon"] = Field(description=_TYPE)
    node: Name = Field(description="The node's id.")


class RemoveNode(BaseCommand):
    """Take an empty node out of the pool."""

    type: Literal["remove_node"] = Field(description=_TYPE)
    node: Name = Field(description="The node's id.")


class Drain(BaseCommand):
    """Close a node to new work, and move its work away."""

    type: Literal["drain"] = Field(description=_TYPE)
    node: Name = Field(description="The node's id.")


class NodeDown(BaseCommand):
    """Say that nodes have failed and are fenced. Their work is lost, and waits again."""

    type: Literal["node_down"] = Field(description=_TYPE)
    node: OneOrMoreNames = Field(description="The node's id, or a list of those that fail as one.")


class Move(BaseCommand):
    """Move one member to a node, and nothing else."""

    type: Literal["move"] = Field(description=_TYPE)
    id: Name = Field(description="The request.")
    index: Index = Field(default=0, description="The member, from 0.")
    to: Name = Field(description="The node that it goes to.")


class MoveDone(BaseCommand):
    """Confirm that the member now runs at the move's destination, and only there."""

    type: Literal["move_done"] = Field(description=_TYPE)
    move: MoveNumber = Field(description="The number in `move_started`.")


class MoveFailed(BaseCommand):
    """Say that a move failed, and that no copy runs at its destination."""

    type: Literal["move_failed"] = Field(description=_TYPE)
    move: MoveNumber = Field(description="The number in `move_started`.")
    detail: Report | None = Field(default=None, description="Why. Echoed in `move_aborted`.")


class Rebalance(BaseCommand):
    """Move work to even out load, to empty nodes or to mend broken rules."""

    type: Literal["rebalance"] = Field(description=_TYPE)
    goal: Goal = Field(default="balance", description="What the moves are for.")
    max_moves: Budget | None = Field(default=None, description="The most moves. Left out, any.")
    dry_run: bool = Field(default=False, description="Answer with the plan, and move nothing.")


class CheckFailover(BaseCommand):
    """Ask whether the work of each node or domain could restart elsewhere. Changes nothing."""

    type: Literal["check_failover"] = Field(description=_TYPE)
    scope: Name = Field(default=NODE_SCOPE, description='What fails as one: "node", or a label.')


class ExpectedSize(Strict):
    """A size of request that is known to come."""

    resources: Resources = Field(description="What one member needs.")
    weight: float = Field(default=1, gt=0, le=1e12, description="How often, beside the others.")


ExpectedSizes = Annotated[list[ExpectedSize], Field(max_length=MAX_EXPECTED_SIZES)]


class Configure(BaseCommand):
    """Change the pool's settings that are named here, and keep the others."""

    type: Literal["configure"] = Field(description=_TYPE)
    policy: Name | None = Field(
        default=None,
        description='How a node is chosen: "adaptive" (at first), "spread", "pack" or a plug-in.',
    )
    expected_sizes: ExpectedSizes | None = Field(
        default=None,
        description="Sizes for which `adaptive` keeps room before it has seen them.",
    )
    perfect_fit: bool | None = Field(
        default=None, description="Prefer a node that the request fills exactly. Off at first."
    )
    enforce: Literal["placement", "validator"] | None = Field(
        default=None,
        description='Who first checks the rules of work already there. At first, "placement".',
    )
    make_room: bool | None = Field(
        default=None, description="Move work to let a waiting request start. On at first."
    )
    move_cost: Literal["count", "size"] | None = Field(
        default=None, description='What a plan keeps low: moves, or memory. At first, "count".'
    )
    unevenness_cost: Weight | None = Field(
        default=None,
        description="What one unit of standard deviation of utilisation is worth, in moves, or in"
        ' GiB under "size". At first, 0.',
    )
    max_moving: Annotated[Budget, Field(ge=1)] | None = Field(
        default=None, description="The most moves in or out of one node at once. At first, 2."
    )
    move_timeout: Seconds | None = Field(
        default=None, description="Seconds until a move counts as stalled. At first, 1,800."
    )
    patience: Seconds | None = Field(
        default=None, description="Seconds that a request waits until room is held. At first, 300."
    )
    paused: bool | None = Field(default=None, description="Start no move. Off at first.")
    auto_balance: bool | None = Field(
        default=None, description="Even out load without being asked. Off at first."
    )
    balance_above: Weight | None = Field(
        default=None, description="The unevenness at which `auto_balance` acts. At first, 0.1."
    )
    balance_moves_per_hour: Budget | None = Field(
        default=None, description="The most moves an hour for `auto_balance`. At first, 10."
    )
    default_resources: Resources | None = Field(
        default=None, description="Added to each new request that does not name the resource."
    )
    unscheduled_resources: ResourceNames | None = Field(
        default=None, description="Resources that new requests are not charged for."
    )
    sharing: Sharing | None = Field(
        default=None, description="By kind of device, the plug-in that says what a claim costs."
    )
    agent_timeout: Annotated[Seconds, Field(gt=0)] | None = Field(
        default=None, description="Seconds of silence that make a node unreachable. At first, 30."
    )


class Schedule(BaseCommand):
    """Share independent tasks among the open nodes, one at a time on each. It holds no room."""

    type: Literal["schedule"] = Field(description=_TYPE)
    id: Name = Field(description="The batch's name in its pool.")
    etc: batches.Matrix | None = Field(
        default=None, description="A row for each task: its time on each machine, or null."
    )
    workloads: batches.Workloads | None = Field(
        default=None, description="In place of `etc`: each task's time at a `core_speed` of 1."
    )
    tasks: batches.DistinctNames | None = Field(default=None, description="A name for each row.")
    machines: batches.DistinctNames | None = Field(
        default=None, description="The node of each column. Left out, the open nodes."
    )
    ready: batches.ReadyTimes | None = Field(
        default=None, description="When machines come free: by node, or one for each column."
    )
    seconds: batches.SolveSeconds | None = Field(
        default=None, description="How long to search. With no `steps` either, 1."
    )
    steps: batches.Steps | None = Field(default=None, description="A budget that repeats exactly.")
    seed: batches.Seed | None = Field(default=None, description="For the search. Left out, 0.")
    solver: batches.Solver | None = Field(default=None, description='Left out, "tempering".')
    flowtime_weight: batches.Share | None = Field(
        default=None, description="How much flowtime counts against makespan. Left out, 0."
    )
    now: batches.Time | None = Field(
        default=None, description="Redo this id's last schedule. What began before then stays."
    )
    part: batches.PartNumber = Field(default=1, description="Which record of the batch this is.")
    parts: batches.PartNumber = Field(default=1, description="How many records the batch takes.")

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        if self.etc and self.workloads:
            raise EntryError("workloads", 'cannot go with "etc"; give one of them')
        if not (rows := self.etc or self.workloads):
            raise EntryError("etc", 'is required, or else "workloads"')
        if self.tasks and len(self.tasks) != len(rows):
            raise EntryError("tasks", f"has {len(self.tasks):,} names for {len(rows):,} rows")
        if self.part > self.parts:
            raise EntryError("part", f'is {self.part}, but "parts" is {self.parts}')
        return self


class Heartbeat(BaseCommand):
    """An agent is there. From its first heartbeat, silence closes its node."""

    type: Literal["heartbeat"] = Field(description=_TYPE)
    node: Name = Field(description="The node's id.")
    agent: Name = Field(description="A name that the agent keeps across its restarts.")


class AboutMember(BaseCommand):
    id: Name = Field(description="The request.")
    index: Index = Field(default=0, description="The member, from 0.")


class ReportFailedStart(AboutMember):
    """A placed member could not be started. It is placed again after a back-off."""

    type: Literal["start_failed"] = Field(description=_TYPE)
    generation: Generation = Field(description="From its `placed`.")
    detail: Report = Field(description="Why.")


class ReportExit(AboutMember):
    """A member has ended by itself. Its room is freed."""

    type: Literal["exited"] = Field(description=_TYPE)
    generation: Generation = Field(description="From its `placed`.")
    status: Annotated[int, Field(ge=-(2**32), le=2**32)] | None = Field(
        default=None, description="Its exit status, if that is known."
    )
    detail: Report | None = Field(default=None, description="Anything more that is known.")


class Stopped(AboutMember):
    """An evicted member no longer runs, so it may be placed again."""

    type: Literal["stopped"] = Field(description=_TYPE)


class ReportFailedAction(AboutMember):
    """Something else that an agent tried did not succeed. It is announced, and changes nothing."""

    type: Literal["action_failed"] = Field(description=_TYPE)
    node: Name = Field(description="The node's id.")
    action: Name = Field(description="Such as `stop` or `resize`.")
    detail: Report = Field(description="Why.")


class Sighting(Strict):
    """A member that really runs."""

    id: Name = Field(description="The request.")
    index: Index = Field(default=0, description="The member, from 0.")
    generation: Generation | None = Field(default=None, description="If it is known.")


class ReportRunning(BaseCommand):
    """All that really runs on a node. Differences from the books become `drift` events."""

    type: Literal["report"] = Field(description=_TYPE)
    node: Name = Field(description="The node's id.")
    running: list[Sighting] = Field(description="Every member there.")


AnyCommand = (
    Node
    | Place
    | PlaceSpec
    | Adopt
    | Update
    | Tenant
    | Resize
    | Release
    | Forget
    | Cordon
    | Uncordon
    | RemoveNode
    | Drain
    | NodeDown
    | Move
    | MoveDone
    | MoveFailed
    | Rebalance
    | CheckFailover
    | Configure
    | Schedule
    | Heartbeat
    | ReportFailedStart
    | ReportExit
    | Stopped
    | ReportFailedAction
    | ReportRunning
)
Command = Annotated[AnyCommand, Field(discriminator="type")]

COMMANDS: dict[str, type[BaseCommand]] = by_tag(AnyCommand, "type")
"""Each command's model, by its `type`."""
