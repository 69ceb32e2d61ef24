"""The answers that HTTP gives about a pool. Amounts are in the units of events."""

from typing import Annotated, Any, Generic, Literal, NotRequired, TypeVar

from pydantic import Field
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

T = TypeVar("T")
Amounts = dict[str, int | float]
Time = Annotated[float, Field(description="Seconds on the pool's clock: Unix time on a server.")]
Share = Annotated[float, Field(description="A fraction: 1 is the whole.")]
Amount = Annotated[int | float, Field(description="Cores of cpu, or bytes of memory.")]
NodeState = Literal["open", "cordoned", "draining", "down", "unreachable", "reconciling"]


class Stamped(TypedDict):
    seq: Annotated[int, Field(description="The last event that this answer includes.")]


class Page(Stamped, Generic[T]):
    items: list[T]
    next: Annotated[str | None, Field(description="The next page's `after`. Null on the last.")]


class History(Page[dict[str, Any]]):
    whole_after: int
    whole_since: Time | None


class Survival(Stamped):
    scope: str
    failures: int
    survives: bool | None
    at_risk: list[list[str]]
    remedies: list[str]


class Wave(TypedDict):
    nodes: list[str]
    moves: int
    is_sure: bool
    keeps_headroom: bool


class Maintenance(Stamped):
    waves: list[Wave]
    obstacles: dict[str, str]


class NodeUse(TypedDict):
    """The recent mean of one resource, against what there is without overcommit."""

    used: Amount
    physical: Amount
    share: Share
    reporting: int
    silent: Annotated[int, Field(description="Members whose use is unknown, and not in `used`.")]


class MemberUse(TypedDict):
    """`used` is the recent mean. `peak` fades to half in a week."""

    used: Amount
    deviation: Amount
    peak: Amount
    since: Time


class RequestUse(TypedDict):
    """`used` is the mean of the members that report, and `peak` their highest."""

    used: Amount
    peak: Amount
    reporting: int


class PoolMeasured(TypedDict, total=False):
    measured: dict[str, NodeUse]
    hot_nodes: int


class NodeMeasured(TypedDict, total=False):
    measured: dict[str, NodeUse]
    hot: Annotated[bool, Field(description="Whether 90% of its CPU or memory is measured in use.")]


class MemberMeasured(TypedDict, total=False):
    measured: dict[str, MemberUse]


class Status(Stamped, PoolMeasured):
    pool: str
    nodes: int
    open_nodes: int
    running: int
    waiting: int
    stopped: int
    moving: int
    drift: int
    reconciling: list[str]
    failover: NotRequired[Survival]
    fences: NotRequired[dict[str, str | None]]
    connector_heard: NotRequired[Time | None]
    unevenness: float
    capacity: Amounts
    used: Amounts
    settings: dict[str, Any]


class Drift(TypedDict):
    id: str
    index: int
    kind: str


class StoppedMember(TypedDict):
    id: str
    index: int
    node: str | None
    was_adopted: NotRequired[bool]


class UnconfirmedStop(TypedDict):
    id: str
    index: int
    node: str
    generation: int
    forgotten: bool
    released: bool
    tenant: str | None


class Failure(TypedDict):
    at: Time
    detail: str


class NodeSummary(NodeMeasured):
    id: str
    state: NodeState
    labels: dict[str, str]
    taints: list[str]
    capacity: Amounts
    used: Amounts
    members: int
    utilisation: Share
    drift: list[Drift]
    overcommit: NotRequired[dict[str, float]]
    source: NotRequired[str]


class Device(TypedDict):
    id: str
    kind: str
    capacity: Amounts
    used: Amounts
    fullness: Annotated[float, Field(description="Its booked share; 1 if a member has it alone.")]


class Allocation(MemberMeasured):
    id: str
    index: int
    node: str
    tenant: str
    resources: Amounts
    generation: int
    incoming: bool
    moving_to: str | None
    cores: NotRequired[list[int]]
    devices: NotRequired[list[dict[str, Any]]]
    meta: NotRequired[dict[str, Any]]
    names: NotRequired[list[str]]
    was_adopted: NotRequired[bool]


class DrainPlan(TypedDict):
    """As in `planned`."""

    count: int
    seconds: NotRequired[float]
    optimal: NotRequired[bool]
    lower_bound: NotRequired[int | float]
    measure: NotRequired[str]


class DrainProgress(TypedDict):
    planned: bool
    blocked: bool
    stuck: list[str]
    outlook: str | None
    plan: DrainPlan | None


class NodeDetail(NodeSummary, Stamped):
    agent: str | None
    heard: Time | None
    drain: DrainProgress | None
    devices: list[Device]
    facts: dict[str, Any] | None
    work: list[Allocation]
    stopped: list[StoppedMember]
    stopping: list[UnconfirmedStop]


class RequestSummary(TypedDict):
    id: str
    tenant: str
    resources: Amounts
    count: int
    running: int
    waiting: int
    stopped: int
    priority: int
    tags: list[str]
    since: Time
    source: NotRequired[str]
    measured: NotRequired[dict[str, RequestUse]]
    reason: NotRequired[str]
    detail: NotRequired[str]


class RuleStanding(TypedDict):
    rule: str
    soft: bool
    holds: Annotated[bool, Field(description="For every member that runs.")]


class RequestDetail(RequestSummary, Stamped):
    rules: list[dict[str, Any]]
    rules_in_words: list[RuleStanding]
    meta: dict[str, Any] | None
    on_exit: str | None
    evictable: bool
    facts: dict[str, Any] | None
    failure: Failure | None
    members: list[Allocation]
    stopped_members: list[StoppedMember]
    stopping: list[UnconfirmedStop]
    making_room: Literal["searching", "moving"] | None


class Tenant(TypedDict):
    id: str
    share: Share
    dominant: str | None
    weight: float
    quota: Amounts
    used: Amounts
    waiting: int
    guarantee: NotRequired[Amounts]
    parent: NotRequired[str]
    access: dict[str, int | bool | list[str]]


Move = TypedDict(
    "Move",
    {
        "move": int, "id": str, "index": int, "from": str, "to": str,
        "cause": str, "state": str, "since": Time,
    },
)  # fmt: skip


class RuledOut(TypedDict):
    cause: str
    nodes: int


class Miss(TypedDict):
    node: str
    detail: str


class Fix(TypedDict):
    detail: str
    commands: list[dict[str, Any]]


class Why(Stamped):
    id: str
    waiting: int
    running: int
    stopped: int
    failure: Failure | None
    reason: str | None
    detail: str
    expected_start: Time | None
    nodes: int
    ruled_out: list[RuledOut]
    nearest: list[Miss]
    remedies: list[str]
    fixes: list[Fix]
    hints: list[Fix]


class Placement(TypedDict):
    index: int
    node: str


class Eviction(Placement):
    id: str


PlannedMove = TypedDict("PlannedMove", {"id": str, "index": int, "from": str, "to": str})


class Trial(Why):
    exact: bool
    rejected: str | None
    placements: list[Placement]
    moves: list[PlannedMove]
    evictions: list[Eviction]


class MapGroup(TypedDict):
    name: str
    ids: list[str]
    utilisation: list[Share]
    fullness: Annotated[
        list[float | None], Field(description="The booked share of the resource in `fullest`.")
    ]
    fullest: list[str | None]
    states: list[NodeState]
    measured: NotRequired[list[Share | None]]


class NodeMap(Stamped):
    labels: list[str]
    resources: list[str]
    by: str | None
    groups: list[MapGroup]


class HotMember(MemberMeasured):
    id: str
    index: int
    node: str
    tenant: str
    resources: Amounts


class Top(Stamped):
    by: str
    reporting: int
    silent: int
    nodes: list[NodeSummary]
    members: list[HotMember]


class OversizedRequest(TypedDict):
    id: str
    tenant: str
    running: int
    resources: Amounts
    peak: Amounts
    fits: Amounts
    days: float
    command: dict[str, Any]


class Oversized(Stamped):
    days: float
    count: int
    too_new: Annotated[int, Field(description="Those that lack only enough days of reports.")]
    frees: Amounts
    items: list[OversizedRequest]


class Waiter(TypedDict):
    id: str
    count: int


class Snapshot(Stamped):
    pool: str
    nodes: list[NodeSummary]
    allocations: list[Allocation]
    waiting: list[Waiter]
    stopped: list[StoppedMember]
    stopping: list[UnconfirmedStop]
    moves: list[Move]


class Principal(TypedDict):
    id: str
    role: str
    tenant: str | None
    node: str | None
    pool: str | None


class Caller(Principal):
    commands: list[str]


class Token(Principal):
    created: Time
    expires: Time | None
    team: str | None


class Tokens(Page[Token]):
    ended: Annotated[
        int, Field(description="How many operator and member tokens are no longer listed.")
    ]
