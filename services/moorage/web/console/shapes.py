"""The answers of the console's routes."""

from typing import Annotated, Any, Generic, Literal, NotRequired, TypeVar

from pydantic import Field
from typing_extensions import TypedDict

from moorage.web.shapes import (
    Amounts,
    NodeState,
    NodeSummary,
    RequestSummary,
    Share,
    Stamped,
    Time,
)

T = TypeVar("T")
Seconds = Annotated[float, Field(description="In seconds.")]


class Pulse(Stamped):
    now: Annotated[float, Field(description="The server's Unix time.")]


class Table(Stamped, Generic[T]):
    """Some rows, in the order that was asked for."""

    total: Annotated[int, Field(description="How many rows pass the filters.")]
    items: list[T]


class NodeRow(NodeSummary):
    fullness: Annotated[
        dict[str, float], Field(description="The booked share of each resource and kind of device.")
    ]


class NodeTable(Table[NodeRow]):
    resources: Annotated[list[str], Field(description="All that `fullness` names in this pool.")]


class Whereabouts(TypedDict):
    nodes: Annotated[list[str], Field(description="The first few that its members are on.")]
    node_count: int
    names: Annotated[list[str], Field(description="What its hypervisor calls it, if not its id.")]


class RequestRow(RequestSummary, Whereabouts):
    pass


class Destination(TypedDict):
    id: str
    fullness: Share


class Hit(TypedDict):
    id: Annotated[str, Field(description="The request, node, tag, tenant or KEY=VALUE label.")]
    count: Annotated[int, Field(description="Its members, its requests or its nodes.")]
    state: NotRequired[NodeState | Literal["running", "waiting", "stopped"]]
    tenant: NotRequired[str]
    nodes: NotRequired[list[str]]
    node_count: NotRequired[int]
    names: NotRequired[list[str]]


class Hits(TypedDict):
    kind: Literal["request", "node", "tag", "tenant", "label"]
    total: int
    items: list[Hit]


class Found(Stamped):
    groups: Annotated[list[Hits], Field(description="That with the best match comes first.")]


class Concern(TypedDict):
    detail: str
    node: NotRequired[str]
    id: NotRequired[Annotated[str, Field(description="The request.")]]
    index: NotRequired[int]
    move: NotRequired[int]
    to: NotRequired[str]
    since: NotRequired[Time]


ConcernKind = Literal[
    "unheard", "failover", "fenced", "unreachable", "down", "reconciling", "stalled", "violation",
    "overfilled", "hot", "blocked", "drift", "failing", "waiting", "paused",
]  # fmt: skip


class Concerns(TypedDict):
    kind: ConcernKind
    is_urgent: bool
    total: int
    items: list[Concern]


class Attention(Stamped):
    groups: Annotated[list[Concerns], Field(description="The most pressing first. None is empty.")]
    is_complete: Annotated[
        bool, Field(description="False while a large pool's failover is still being worked out.")
    ]


class Point(TypedDict):
    at: Time
    booked: Amounts
    used: Annotated[Amounts, Field(description="By the members that report their use.")]
    capacity: Amounts
    waiting: Annotated[int, Field(description="The most members that waited at once.")]
    longest_wait: Seconds
    moving: Annotated[int, Field(description="The most moves under way at once.")]
    moves: Annotated[int | None, Field(description="How many started. Null for a tenant.")]


class Trends(Stamped):
    step: Seconds
    since: Time
    points: Annotated[list[Point], Field(description="Oldest first. A step may be missing.")]


class Refusal(TypedDict):
    reason: str
    detail: str


class Seat(TypedDict):
    id: str
    index: int
    node: str


class Ending(Seat):
    how: Literal["stopped", "released", "evicted", "lost", "forgotten"]


Relocation = TypedDict(
    "Relocation", {"id": str, "index": int, "from": str, "to": str, "why": NotRequired[str]}
)


class Result(TypedDict):
    """A request as it would then stand. One that would be gone has no members."""

    id: str
    running: int
    waiting: int
    stopped: int
    resources: Amounts
    detail: str | None


class Preview(Stamped):
    plan: Annotated[str, Field(description="Give it to `/v1/apply`, with `commands`.")]
    commands: Annotated[
        list[dict[str, Any]], Field(description="A `rebalance` or a `drain` gains its `moves`.")
    ]
    rejected: Refusal | None
    exact: Annotated[bool, Field(description="If false, the searches were cut short.")]
    paused: bool
    results: list[Result]
    starts: list[Seat]
    stops: list[Ending]
    moves: list[Relocation]
    counts: Annotated[dict[str, int], Field(description="Of the lists, which may be cut short.")]
    blocked: list[Concern]
    violations: Annotated[list[Concern], Field(description="Those that would remain.")]
    before: Annotated[dict[str, Any] | None, Field(description="As in `planned`.")]
    after: dict[str, Any] | None
