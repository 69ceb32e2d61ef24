"""The body of each kind of command, as placement reads it.

`moorage_schemas.commands` says what users may write and what it means. These are the same fields
once intake has checked them, with quantities as integers. A body that only names fields to
replace stays a mapping, so that a new field needs nothing here.
"""

from collections.abc import Callable
from typing import Any, Literal, get_args

from msgspec import Struct, field
from msgspec.json import Decoder

from moorage.model.facts import WorkFacts
from moorage.model.forecasts import Forecast
from moorage.model.nodes import NODE
from moorage.model.plain_json import Json
from moorage.model.plan_requests import PlanAnswer
from moorage.model.wire import Command
from moorage_schemas.commands.tokens import Role


class _Body(Struct, gc=False):
    pass


class _Patch(_Body):
    fields: Json


class _Text(_Body):
    """Requests that ask alike share one parsed `Spec`, which is found by this text."""

    text: str


class Invalid(_Body, tag="invalid"):
    detail: str


class Place(_Text, tag="place"):
    pass


class PlaceSpec(_Body, tag="place_spec"):
    items: list[tuple[str, str]]
    """For each request, the end of its id and its spec."""


class Adopt(_Patch, tag="adopt"):
    pass


class Update(_Patch, tag="update"):
    pass


class Resize(_Body, tag="resize"):
    resources: dict[str, int]
    wait: bool = True


class Release(_Body, tag="release"):
    index: int | None = None


class Stop(_Body, tag="stop"):
    index: int | None = None


class Start(_Body, tag="start"):
    index: int | None = None


class Scale(_Body, tag="scale"):
    count: int


class Forget(_Body, tag="forget"):
    pass


class Prune(_Body, tag="prune"):
    source: str
    of: Literal["work", "nodes"]
    keep: list[str]
    after: str | None = None
    through: str | None = None


class DescribeNode(_Patch, tag="node"):
    pass


class Cordon(_Body, tag="cordon"):
    node: str
    away_for: float | None = None


class Uncordon(_Body, tag="uncordon"):
    node: str


class RemoveNode(_Body, tag="remove_node"):
    node: str


class GivenMove(Struct, gc=False):
    id: str
    source: str = field(name="from")
    to: str
    index: int = 0


class Drain(_Body, tag="drain"):
    node: str | list[str]
    evict: bool = False
    avoid: list[str] | None = None
    dry_run: bool = False
    moves: list[GivenMove] | None = None


class NodeDown(_Body, tag="node_down"):
    node: str | list[str]
    unheard_since: float | None = None


class CheckFences(_Body, tag="check_fences"):
    pass


class FenceFailed(_Body, tag="fence_failed"):
    node: str
    detail: str


class Move(_Body, tag="move"):
    to: str
    index: int = 0


class MoveDone(_Body, tag="move_done"):
    move: int


class MoveFailed(_Body, tag="move_failed"):
    move: int
    detail: str | None = None


class Rebalance(_Body, tag="rebalance"):
    goal: Literal["balance", "consolidate", "repair"] = "balance"
    max_moves: int | None = None
    dry_run: bool = False
    moves: list[GivenMove] | None = None


class CheckFailover(_Body, tag="check_failover"):
    scope: str = NODE


class Configure(_Patch, tag="configure"):
    pass


class Tenant(_Patch, tag="tenant"):
    pass


class CreateToken(_Body, tag="token"):
    digest: str
    role: Role
    tenant: str | None = None
    node: str | None = None
    for_pool: str | None = None
    expires_in: float | None = None
    topics: bool = False


class RevokeToken(_Body, tag="revoke_token"):
    pass


class RemovePool(_Body, tag="remove_pool"):
    pass


class Heartbeat(_Body, tag="heartbeat"):
    node: str
    agent: str
    heard: float | None = None
    rolled_back: bool = False
    confirms: bool = False


class StartFailed(_Body, tag="start_failed"):
    generation: int
    detail: str
    index: int = 0


class Exited(_Body, tag="exited"):
    generation: int
    index: int = 0
    status: int | None = None
    detail: str | None = None
    cause: Literal["shutdown", "crash", "missing"] | None = None


class Stopped(_Body, tag="stopped"):
    index: int = 0
    node: str | None = None
    generation: int | None = None


class Found(_Body, tag="found"):
    node: str
    index: int = 0
    if_adopted: bool = False


class Observed(_Body, tag="observed"):
    index: int = 0
    generation: int | None = None
    node: str | None = None
    facts: WorkFacts | None = None
    definition: str | None = None
    resources: dict[str, int] | None = None
    booked: dict[str, int] | None = None


class ActionFailed(_Body, tag="action_failed"):
    node: str
    action: str
    detail: str
    index: int = 0


class Sighting(Struct, gc=False):
    id: str
    index: int = 0
    generation: int | None = None


class Report(_Body, tag="report"):
    node: str
    running: list[Sighting]
    reconciled: bool = False


class Sample(Struct, array_like=True, gc=False):
    id: str
    index: int
    cpu: int | None
    memory: int | None


class Usage(_Body, tag="usage"):
    """Its members go to the usage stream. Placement gets it without them, and only to answer."""

    members: list[Sample]


class Forecasts(_Body, tag="forecasts"):
    """From the usage stream."""

    rows: list[tuple[str, int, int, Forecast]]
    """Each member's id and index, its generation, and its forecast."""


class Schedule(_Patch, tag="schedule"):
    pass


class Planned(PlanAnswer, tag="plan"):
    """From the migration service."""


class Solved(_Body, tag="solved"):
    """From the batch service: a schedule, or the reason for none."""

    reason: Literal["invalid", "internal"] | None = None
    detail: str = ""
    makespan: float = 0
    flowtime: float = 0
    lower_bound: float = 0
    tasks: list[tuple[str | int, str, float, float]] = field(default_factory=list)


Body = (
    Place | Release | Invalid | PlaceSpec | Adopt | Update | Resize | Forget
    | Stop | Start | Scale | CreateToken | RevokeToken | Prune
    | DescribeNode | Cordon | Uncordon | RemoveNode | Drain | NodeDown | CheckFences | FenceFailed
    | Move | MoveDone | MoveFailed | Rebalance | CheckFailover | Configure | Tenant | RemovePool
    | Heartbeat | StartFailed | Exited | Stopped | ActionFailed | Report | Found | Observed
    | Schedule | Planned | Solved | Usage | Forecasts
)  # fmt: skip

_read_object = Decoder(Json).decode


def _reader(body: Any) -> Callable[[str], Body]:
    if issubclass(body, _Text):
        return body  # type: ignore[no-any-return]
    if issubclass(body, _Patch):
        return lambda text: body(_read_object(text))
    return Decoder(body).decode


BODIES: dict[str, type[Body]] = {body.__struct_config__.tag: body for body in get_args(Body)}
_READERS = {kind: _reader(body) for kind, body in BODIES.items()}


def read_body(command: Command) -> Body:
    return _READERS[command.kind](command.body)
