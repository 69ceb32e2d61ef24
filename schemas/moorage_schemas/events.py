"""What consumers receive: one event a record."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from moorage_schemas.fields import Goal, by_tag

_TYPE = "The kind of event."
_DETAIL = "The cause, in words for a person. Do not parse it."

RequestId = Annotated[str, Field(description="The request.")]
Detail = Annotated[str, Field(description=_DETAIL)]
Index = Annotated[int, Field(ge=0, description="The member, from 0.")]
Source = Annotated[str, Field(alias="from", description="The node that it moves from.")]
Target = Annotated[str, Field(description="The node that it moves to.")]
Kept = Annotated[bool, Field(description="If true, it is stopped, and `start` runs it again.")]
Answered = Annotated[str | None, Field(description="The `type` of the command that it answers.")]
Part = Annotated[int, Field(ge=1, description="Which event of the answer this is, from 1.")]
Parts = Annotated[int, Field(ge=1, description="How many events the answer takes.")]


class Open(BaseModel):
    """A part of an event. Unknown fields are kept, so that more can be added."""

    model_config = ConfigDict(
        strict=True, extra="allow", frozen=True, defer_build=True, serialize_by_alias=True
    )


class HeldDevice(Open):
    """What a member holds on one device."""

    id: str = Field(description="The device's name on its node.")
    resources: dict[str, int | float] = Field(description="What it holds there.")
    exclusive: bool = Field(default=False, description="Whether it has the device to itself.")


class BaseEvent(Open):
    """The fields that every event has."""

    pool: str = Field(description="The pool.")
    seq: int = Field(
        ge=0,
        description="1, 2, 3... in each pool. Ignore a number already handled. An answer to a token"
        " other than an admin's has 0 if the pool has had no event.",
    )
    ref: str | None = Field(default=None, description="The `ref` of the command that it answers.")
    at: float | None = Field(
        default=None,
        description="The pool's clock, in seconds: Unix time on a server. Only events that were"
        " stored with no time lack it.",
    )
    by: str | None = Field(default=None, description="Who sent the command, if that is known.")
    by_tenant: str | None = Field(default=None, description="The sender's tenant, if it has one.")
    tenant: str | None = Field(default=None, description="The owner of the request it is about.")


class MemberEvent(BaseEvent):
    """An event about one member of a request."""

    id: RequestId
    index: Index


class Accepted(BaseEvent):
    """The answer to a command for which no other event fits."""

    type: Literal["accepted"] = Field(description=_TYPE)
    command: Answered = None
    team: str | None = Field(default=None, description="For a token with topics, the id in them.")


class Placed(MemberEvent):
    """Start this member on this node."""

    type: Literal["placed"] = Field(description=_TYPE)
    node: str = Field(description="Where it is to run.")
    tenant: str = Field(description="Its owner.")
    resources: dict[str, int | float] = Field(
        description="What it holds: bytes of memory and disk, units of all else."
    )
    generation: int = Field(description="Rises each time it is placed. Older copies must stop.")
    meta: dict[str, Any] | None = Field(default=None, description="The request's `meta`.")
    adopted: bool = Field(default=False, description="If true, it already runs: start nothing.")
    cores: list[int] | None = Field(default=None, description="The cores that it has to itself.")
    devices: list[HeldDevice] | None = Field(default=None, description="The devices that it uses.")
    was_adopted: bool = Field(
        default=False, description="On a node with facts: whether its request began as an `adopt`."
    )
    confined: bool = Field(
        default=False,
        description="On a node with facts: whether terms limit its tenant's volumes.",
    )
    terms: dict[str, Any] | None = Field(
        default=None,
        description="On a node with facts: the fields with which to `adopt` it after a restore.",
    )
    was_on: str | None = Field(default=None, description="Another node that may still define it.")
    definition: str | None = Field(default=None, description="As its driver last reported it.")
    granted: dict[str, Any] | None = Field(
        default=None, description="With `definition`: the `volumes` and `networks` that it may use."
    )


class Resized(MemberEvent):
    """Give this member its new size."""

    type: Literal["resized"] = Field(description=_TYPE)
    node: str = Field(description="Where it runs.")
    resources: dict[str, int | float] = Field(description="What it now holds, as in `placed`.")
    held_by: int | None = Field(default=None, description="The member that was found to hold this.")
    confirms: bool = Field(default=False, description="If true, its agent will send `observed`.")


class Pending(BaseEvent):
    """Some members wait, and start as soon as they can."""

    type: Literal["pending"] = Field(description=_TYPE)
    id: RequestId
    count: int = Field(ge=1, description="How many members still wait.")
    reason: Literal[
        "capacity",
        "fragmentation",
        "rules",
        "quota",
        "reserved",
        "stopping",
        "back_off",
        "headroom",
    ] = Field(
        description="Too little room, room in the wrong places, a rule, a quota, or held room."
    )
    detail: Detail
    more_nodes: int | None = Field(default=None, description="How many more nodes would do.")
    like: str | None = Field(default=None, description="A node of the shape that those need.")


class Rejected(BaseEvent):
    """A command, or what was left of it, was not carried out."""

    type: Literal["rejected"] = Field(description=_TYPE)
    reason: Literal[
        "invalid", "conflict", "unknown", "no_room", "refused", "forbidden", "expired", "internal"
    ] = Field(description="The class of cause, for programs.")
    detail: Detail
    id: str | None = Field(default=None, description="The command's `id`, if it has one.")
    command: Answered = None
    count: int | None = Field(default=None, description="If `expired`, how many members waited.")
    line: int | None = Field(default=None, description="The command's line in a file, from 1.")
    partition: int | None = Field(
        default=None, description="The command's Kafka partition, or -1 for a team's topic."
    )
    offset: int | None = Field(default=None, description="The command's Kafka offset.")


class Released(MemberEvent):
    """Stop this member. Its room is free."""

    type: Literal["released"] = Field(description=_TYPE)
    node: str = Field(description="Where it ran.")
    to: str | None = Field(default=None, description="Where it was moving. Stop it there too.")
    kept: Kept = False


class Removed(MemberEvent):
    """This member did not run, and is now gone. What its node keeps of it may go."""

    type: Literal["removed"] = Field(description=_TYPE)
    node: str = Field(description="Where it last ran.")


class Forgotten(MemberEvent):
    """This member is no longer in the pool. Do not stop it."""

    type: Literal["forgotten"] = Field(description=_TYPE)
    node: str = Field(description="Where it runs.")
    to: str | None = Field(default=None, description="Where it was moving, if it was.")


class Retried(BaseEvent):
    """Validation refused a placement, which was never announced and is decided again."""

    type: Literal["retried"] = Field(description=_TYPE)
    id: RequestId
    detail: Detail


class Violation(MemberEvent):
    """A fact from outside broke a rule or overfilled a node. The member keeps running."""

    type: Literal["violation"] = Field(description=_TYPE)
    detail: Detail


class Lost(MemberEvent):
    """This member's node is down. It waits to be placed again."""

    type: Literal["lost"] = Field(description=_TYPE)
    node: str = Field(description="Where it ran.")
    kept: Kept = False


class Evicted(MemberEvent):
    """Stop this member: work of higher priority takes its room. It waits to be placed again."""

    type: Literal["evicted"] = Field(description=_TYPE)
    node: str = Field(description="Where it ran.")


class MoveEvent(MemberEvent):
    """An event in the life of a move."""

    move: int = Field(ge=1, description="1, 2, 3... in each pool.")
    from_: Source
    to: Target


class MoveUse(Open):
    """The forecasts behind a move by measured use, in cores or bytes."""

    resource: Literal["cpu", "memory"] = Field(description="The one for which it moves.")
    member: int | float = Field(description="What the member uses.")
    from_used: int | float = Field(description="What all on its node use.")
    from_deviation: int | float = Field(description="How far that strays.")
    from_capacity: int | float = Field(description="What that node physically has.")
    to_used: int | float = Field(description="What all on the destination use.")
    to_capacity: int | float = Field(description="What that physically has.")
    gain: int | float = Field(description="How much less demand is expected to go unserved.")
    price: int | float = Field(description="What the move had to gain.")


class MoveStarted(MoveEvent):
    """Move this member, then send `move_done` or `move_failed`. It holds room on both nodes."""

    type: Literal["move_started"] = Field(description=_TYPE)
    cause: Literal["make_room", "drain", "move", "resize"] | Goal = Field(
        description="What it is for."
    )
    resources: dict[str, int | float] = Field(description="What it holds, as in `placed`.")
    cores: list[int] | None = Field(default=None, description="Its cores on the new node.")
    devices: list[HeldDevice] | None = Field(default=None, description="Its devices there.")
    tenant: str = Field(description="Its owner.")
    generation: int = Field(description="As in its `placed`. A move does not change it.")
    meta: dict[str, Any] | None = Field(default=None, description="The request's `meta`.")
    why: str | None = Field(default=None, description="For a move by use: `use` in a sentence.")
    use: MoveUse | None = Field(default=None, description="For a move by use: its figures.")


class Moved(MoveEvent):
    """The move is done, and the room at its source is free."""

    type: Literal["moved"] = Field(description=_TYPE)


class MoveAborted(MoveEvent):
    """The move is over without success, and the room at its destination is free."""

    type: Literal["move_aborted"] = Field(description=_TYPE)
    detail: str | None = Field(default=None, description=_DETAIL)


class MoveStalled(MoveEvent):
    """Nobody knows where this member runs. Settle it with `move_done` or `move_failed`."""

    type: Literal["move_stalled"] = Field(description=_TYPE)
    detail: str | None = Field(default=None, description=_DETAIL)


class Drained(BaseEvent):
    """This node is closed and empty."""

    type: Literal["drained"] = Field(description=_TYPE)
    node: str = Field(description="The node's id.")


class DrainBlocked(BaseEvent):
    """Some work cannot leave this node now. The drain goes on when it can."""

    type: Literal["drain_blocked"] = Field(description=_TYPE)
    node: str = Field(description="The node's id.")
    detail: Detail


class PlannedMove(Open):
    """One move of a plan."""

    id: RequestId
    index: Index
    from_: Source
    to: Target


class Figures(Open):
    """How a pool stands."""

    unevenness: float = Field(description="How unevenly the nodes' resources are used.")
    nodes_in_use: int = Field(description="How many nodes have work.")
    violations: int = Field(description="How many violations there are.")
    soft_violations: int = Field(default=0, description="How far soft rules are from holding.")
    keeps_headroom: bool | None = Field(default=None, description="Left out if none is set.")
    unserved: dict[str, int | float] | None = Field(
        default=None, description="When balancing by use: the demand expected to go unserved."
    )


class Victim(Open):
    """A member that would be evicted."""

    id: RequestId
    index: Index


class BlockedNode(Open):
    """A node that would not be emptied."""

    node: str = Field(description="The node's id.")
    detail: Detail


class Planned(BaseEvent):
    """The plan for a `rebalance`, or a `drain`'s dry run. A long one takes several events."""

    type: Literal["planned"] = Field(description=_TYPE)
    goal: Literal[Goal, "drain"] = Field(description="What the moves are for.")
    for_: str | None = Field(default=None, alias="for", description="The command's `ref`.")
    dry_run: bool = Field(description="If true, nothing will move.")
    moves: list[PlannedMove] = Field(description="This part's moves, in order.")
    count: int = Field(ge=0, description="How many moves there are in all parts.")
    cost: dict[str, int | float] = Field(
        description="`moves`, and the amount moved of each resource."
    )
    optimal: bool = Field(default=False, description="If true, no plan is better.")
    lower_bound: int | float | None = Field(
        default=None, description="No plan that does as much has less of `measure` in its `cost`."
    )
    measure: str | None = Field(default=None, description="`moves`, or a resource.")
    fewest_nodes: int | None = Field(
        default=None, description="For `consolidate`: no plan leaves fewer nodes in use."
    )
    seconds: int | float | None = Field(default=None, description="About how long the moves take.")
    evictions: list[Victim] = Field(default=[], description="For a drain: who would be evicted.")
    blocked: list[BlockedNode] = Field(default=[], description="For a drain: what would be stuck.")
    before: Figures = Field(description="The pool without the plan.")
    after: Figures = Field(description="The pool once the plan has ended.")
    part: Part
    parts: Parts


class Stuck(Open):
    """A member that could not restart."""

    id: RequestId
    index: Index
    reason: str = Field(description="Why not.")


class Failure(Open):
    """A domain whose work could not all restart elsewhere."""

    domain: str = Field(description="The node's id, or the label's value.")
    count: int = Field(ge=1, description="How many members could not restart.")
    stuck: list[Stuck] = Field(description="Those members.")


class FailoverChecked(BaseEvent):
    """The answer to `check_failover`. A long one takes several events."""

    type: Literal["failover_checked"] = Field(description=_TYPE)
    scope: str = Field(description="What was taken to fail as one.")
    survives: bool = Field(description="Whether all work could restart, whichever domain failed.")
    domains: int = Field(ge=0, description="How many domains were checked.")
    exact: bool = Field(
        default=True,
        description="If false, time ran out: moves or evictions might restart some listed members.",
    )
    failures: list[Failure] = Field(description="This part's domains that would lose work.")
    part: Part
    parts: Parts


class ScheduledTask(Open):
    """Where and when one task of a batch runs."""

    task: str | int = Field(description="Its name or, if it has none, its row from 0.")
    node: str = Field(description="The node's id.")
    start: float = Field(description="When it starts.")
    end: float = Field(description="When it ends.")


class Scheduled(BaseEvent):
    """The answer to `schedule`. A long one takes several events."""

    type: Literal["scheduled"] = Field(description=_TYPE)
    id: str = Field(description="The batch.")
    makespan: float = Field(description="The latest end.")
    flowtime: float = Field(description="The sum of the ends.")
    lower_bound: float = Field(description="No schedule has a shorter makespan.")
    assignment: list[int | None] = Field(
        description="For this part's tasks, the column from 0. Null if the node is not one now."
    )
    tasks: list[ScheduledTask] = Field(description="This part's tasks, in the order of the rows.")
    part: Part
    parts: Parts


class NodeEvent(BaseEvent):
    node: str = Field(description="The node's id.")


class Unreachable(NodeEvent):
    """The node's agent has fallen silent. It takes no new work; its work stays placed."""

    type: Literal["unreachable"] = Field(description=_TYPE)


class Reachable(NodeEvent):
    """The node's agent is heard again."""

    type: Literal["reachable"] = Field(description=_TYPE)


class FenceRequested(NodeEvent):
    """The node should be powered off. Ask with `check_fences` whether that still stands."""

    type: Literal["fence_requested"] = Field(description=_TYPE)


class FenceFailed(NodeEvent):
    """The node could not be powered off, so its work has not been restarted."""

    type: Literal["fence_failed"] = Field(description=_TYPE)
    detail: Detail


class Contested(NodeEvent):
    """A second agent claims the node, and has been refused."""

    type: Literal["contested"] = Field(description=_TYPE)
    agent: str = Field(description="The agent that has the node.")
    rival: str = Field(description="The other.")


class StartFailed(MemberEvent, NodeEvent):
    """This member could not be started. It is placed again after a back-off."""

    type: Literal["start_failed"] = Field(description=_TYPE)
    generation: int = Field(description="The one that failed.")
    detail: Detail


class Exited(MemberEvent, NodeEvent):
    """This member has ended by itself. Its room is free."""

    type: Literal["exited"] = Field(description=_TYPE)
    generation: int = Field(description="The one that ended.")
    status: int | None = Field(default=None, description="Its exit status, if that is known.")
    detail: str | None = Field(default=None, description="Anything more that is known.")
    kept: Kept = False
    restarts: bool = Field(default=False, description="If true, it is placed after a back-off.")


class Observed(MemberEvent, NodeEvent):
    """The pool has taken in what the member's agent found."""

    type: Literal["observed"] = Field(description=_TYPE)
    resources: dict[str, int | float] = Field(description="What is now booked, as in `placed`.")
    outdated: bool = Field(default=False, description="If true, it had yet to act on a `resized`.")


class Reconciling(NodeEvent):
    """This node's agent knows more than the pool. No node with an agent takes work meanwhile."""

    type: Literal["reconciling"] = Field(description=_TYPE)
    detail: Detail


class Reconciled(BaseEvent):
    """Every agent has put the pool's records right, and its node takes work again."""

    type: Literal["reconciled"] = Field(description=_TYPE)


class ActionFailed(MemberEvent, NodeEvent):
    """An agent could not stop, resize or receive this member."""

    type: Literal["action_failed"] = Field(description=_TYPE)
    action: str = Field(description="What it tried.")
    detail: Detail


class Drift(MemberEvent, NodeEvent):
    """What runs on a node differs from what was placed. Nothing is stopped for it."""

    type: Literal["drift"] = Field(description=_TYPE)
    kind: Literal["missing", "unbooked", "elsewhere", "stale"] = Field(description="How.")
    detail: Detail


AnyEvent = (
    Accepted
    | Placed
    | Resized
    | Pending
    | Rejected
    | Released
    | Removed
    | Forgotten
    | Retried
    | Violation
    | Lost
    | Evicted
    | MoveStarted
    | Moved
    | MoveAborted
    | MoveStalled
    | Drained
    | DrainBlocked
    | Planned
    | FailoverChecked
    | Scheduled
    | Unreachable
    | Reachable
    | FenceRequested
    | FenceFailed
    | Contested
    | StartFailed
    | Exited
    | Observed
    | Reconciling
    | Reconciled
    | ActionFailed
    | Drift
)
Event = Annotated[AnyEvent, Field(discriminator="type")]

EVENTS: dict[str, type[BaseEvent]] = by_tag(AnyEvent, "type")
"""Each event's model, by its `type`."""
