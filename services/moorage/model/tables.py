"""The tables that hold all of a pool's state but its nodes and requests.

A table is declared here and nowhere else: the stores and the `Put` change find it by its name.
Names, keys and rows are part of the stored format, so a new field needs a default.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Generic, TypeVar

from msgspec import Meta, Struct, convert, field

from moorage.model.facts import Volume
from moorage.model.forecasts import Forecast, Pressure
from moorage.model.moves import Move
from moorage.model.plan_requests import PlanRequest
from moorage.model.principals import Token

Row = TypeVar("Row")
Room = dict[str, Annotated[int, Meta(ge=0)]]
"""An amount of each of some resources."""
IMPORTING_UNTIL = "importing_until"
"""A key that `counters` has while an import is under way."""


class Table(dict[str, Row], Generic[Row]):
    """Rows by key. Change them only with `put` on the state."""

    __slots__ = ("name", "row_type")

    def __init__(self, name: str, row_type: object) -> None:
        self.name, self.row_type = name, row_type

    def typed(self, row: object) -> Row:
        """The row, or its JSON form, as this table's type. Raises ValueError if it is neither."""
        typed: Row = convert(row, self.row_type)
        return typed


class _Row(Struct, frozen=True, omit_defaults=True, gc=False):
    pass


class OnceKey(_Row, frozen=True, array_like=True):
    number: int
    since: float
    digest: str


class TenantTerms(_Row, frozen=True):
    weight: Annotated[int, Meta(gt=0)] | Annotated[float, Meta(gt=0)] = 1
    quota: Room = field(default_factory=dict)
    guarantee: Room = field(default_factory=dict)
    parent: str = ""
    # The rest bind only the tokens of its members.
    max_priority: int = 0
    max_members: int = 100_000
    storage: list[str] = field(default_factory=list)
    networks: list[str] = field(default_factory=list)
    tolerates: list[str] = field(default_factory=list)
    rules_about_others: bool = False


class Overdue(_Row, frozen=True):
    """A request past the pool's patience, for which its tenant's quota is held."""

    tenant: str
    since: float
    """When its room was last chosen."""
    generation: int
    """That of the last member to have started by then."""


class Plan(_Row, frozen=True):
    cause: str
    subject: str
    claims: dict[str, Room]
    """By node, the room that is the point of the plan."""
    bound: list[str] = field(default_factory=list)
    """The keys of the steps that must follow, to meet minimum counts that others left unmet."""
    owed: list[tuple[str, int]] = field(default_factory=list)
    """The members whose minimum counts those are."""


class PlanStep(_Row, frozen=True, array_like=True):
    id: str
    index: int
    source: str
    to: str
    frees: Room
    takes: Room
    reasons: dict[str, Any] | None = None
    """More fields for its `move_started`."""


class FailedMoves(_Row, frozen=True):
    count: int
    """How many of a member's moves have failed in a row."""
    avoids: dict[str, float]
    """By destination, the time until which no plan sends it there."""


class Drain(_Row, frozen=True):
    stuck: list[int | str] | None
    """As last announced: how many members could not leave, then the first of their names."""
    unbooked: list[str] = field(default_factory=list)
    """As last announced: what may run there apart from members."""
    outlook: str | None = None
    """In words, what would unblock it."""
    evict: bool = False
    avoid: list[str] = field(default_factory=list)
    group: str | None = None
    """The first of the nodes with which it is drained as one, if that is another."""
    plan: dict[str, Any] | None = None
    """How long and how good its latest plan is, until it is next found to be blocked."""


class PendingResize(_Row, frozen=True):
    """A resize that waits for moves."""

    resources: Room
    tries: int = 0
    growth: Room = field(default_factory=dict)
    """What each running member holds of its tenant's quota meanwhile, beyond what it uses."""
    lacks_headroom: bool = False
    """It waits for that instead."""
    awaits_import: bool = False
    """Or for the end of an import, which has closed a node on which it would grow."""


class Agent(_Row, frozen=True):
    agent: str
    heard: float
    rival: str | None = None
    """Another that claims the node, and has been announced."""
    has_reconciled: bool = False
    """It has put the records of its node right, and the node waits only for the others."""
    confirms: bool = False
    """It answers each `resized`."""


class Fence(_Row, frozen=True):
    """A request to power a node off."""

    since: float
    failure: str | None = None
    """Why the last try failed."""


class Home(_Row, frozen=True):
    """Where a member last ran, from its stop or exit until it runs again or is released."""

    node: str
    tenant: str
    room: Room = field(default_factory=dict)
    """The local storage that it keeps there, on the node and on devices."""
    grant: str | None = None
    """The claims that hold that storage, which it must be given again."""


class UnconfirmedStop(_Row, frozen=True):
    """A copy that may still run, since its node's agent has not said otherwise."""

    node: str
    generation: int
    volumes: tuple[Volume, ...] = ()
    forgotten: bool = False
    """Nobody has asked it to stop."""
    tenant: str | None = None
    released: bool = False
    """Its definition may go too."""


class BackOff(_Row, frozen=True):
    at: float
    """When a start last failed."""
    seconds: float = field(name="rest")
    until: float | None
    """None once it is over."""
    detail: str | None = None
    """What the driver said."""
    has_exited: bool = False
    """It did start, and ended later."""


class Batch(_Row, frozen=True):
    id: str
    parts: int
    got: int
    """How many of its parts have come."""
    since: float
    rows: int
    size: int
    width: int | None
    """The columns of its `etc`, if it has one."""
    named: bool
    terms: dict[str, Any]
    """The solver's arguments."""


class WholeBatch(Batch, frozen=True):
    """A batch to be solved, with its machines as they were when its last part came."""

    number: int
    machines: list[str]
    open: list[bool]
    speeds: list[float]
    ready: list[float]
    alive: list[str]


class KeptSchedule(_Row, frozen=True):
    number: int
    tasks: str
    """JSON, which is far smaller than parsed numbers."""


class Tables:
    def __init__(self) -> None:
        self.by_name: dict[str, Table[Any]] = {}
        table = self._declare

        self.settings: Table[Any] = table("settings", Any)
        """Those that have been set. Read them from `settings` on the state."""
        self.counters: Table[int | float | bool] = table("notes", int | float | bool)
        self.once: Table[OnceKey] = table("once", OnceKey)
        self.arrivals: Table[int] = table("arrivals", int)
        """By size, the members admitted since the policy last learned."""
        self.learned: Table[Any] = table("learned", Any)
        self.tenants: Table[TenantTerms] = table("tenants", TenantTerms)
        self.tokens: Table[Token] = table("tokens", Token)
        """By name, in the access pool alone."""

        self.overdue: Table[Overdue] = table("overdue", Overdue)
        self.reservations: Table[dict[str, Room]] = table("reserved", dict[str, Room])
        """By request and node."""
        self.holds: Table[Room] = table("holds", Room)
        """Room that a reservation or a plan keeps from other work: see `holds.py`."""

        self.plan_requests: Table[PlanRequest] = table("asks", PlanRequest)
        self.plans: Table[Plan] = table("plans", Plan)
        self.steps: Table[PlanStep] = table("steps", PlanStep)
        """By `PLAN/POSITION`."""
        self.moves: Table[Move] = table("moves", Move)
        self.drains: Table[Drain] = table("drains", Drain)
        self.resizes: Table[PendingResize] = table("resizes", PendingResize)
        self.avoided: Table[float] = table("avoided", float)
        """By node, the time until which no plan sends work there."""
        self.failed_moves: Table[FailedMoves] = table("failed_moves", FailedMoves)
        """By `ID/INDEX`."""
        self.balanced: Table[float] = table("balanced", float)
        """By `ID/INDEX`, when automatic balancing moved that member."""
        self.forecasts: Table[Forecast] = table("forecasts", Forecast)
        """By `ID/INDEX`, for running members. Read them with `usage.py`."""
        self.pressure: Table[Pressure] = table("pressure", Pressure)
        """By node, for those that may run short."""
        self.left: Table[dict[str, float]] = table("left", dict[str, float])
        """By `ID/INDEX`, the nodes that moves by use have taken that member from, and when."""

        self.agents: Table[Agent] = table("agents", Agent)
        self.fences: Table[Fence] = table("fences", Fence)
        self.absences: Table[float] = table("absences", float)
        """By node, the time until which its silence is planned."""
        self.restarts: Table[int] = table("restarts", int)
        """By request, how many of its waiting members ran before, and so may use the headroom."""
        self.held_up: Table[bool] = table("held_up", bool)
        """The requests that have begun to wait during the import that is under way."""
        self.back_offs: Table[BackOff] = table("failures", BackOff)
        self.homes: Table[Home] = table("homes", Home)
        """By `member_key`, as are the next two."""
        self.stopping: Table[list[UnconfirmedStop]] = table("stopping", list[UnconfirmedStop])
        self.definitions: Table[str] = table("definitions", str)
        self.drift: Table[list[tuple[str, int, str]]] = table("drift", list[tuple[str, int, str]])
        """By node, the id, index and kind of each difference that has been announced."""

        self.uploads: Table[Batch] = table("uploads", Batch)
        self.batches: Table[WholeBatch] = table("batches", WholeBatch)
        self.batch_parts: Table[str] = table("batch_parts", str)
        self.schedules: Table[KeptSchedule] = table("schedules", KeptSchedule)

    @property
    def is_half_imported(self) -> bool:
        return IMPORTING_UNTIL in self.counters

    def jobs(self, name: str) -> Mapping[str, Any]:
        """What an asking table wants answered now. Half an import is no state to search."""
        return {} if name == PLAN_REQUESTS and self.is_half_imported else self.by_name[name]

    def _declare(self, name: str, row_type: object) -> Table[Any]:
        table = self.by_name[name] = Table[Any](name, row_type)
        return table


def member_key(request_id: str, index: int) -> str:
    return f"{request_id}/{index}"


def member_of(key: str) -> tuple[str, int]:
    request_id, _, index = key.rpartition("/")
    return request_id, int(index)


TABLE_NAMES = tuple(Tables().by_name)
PLAN_REQUESTS, BATCHES = ASKING_TABLES = "asks", "batches"
"""The tables whose rows another service answers."""
