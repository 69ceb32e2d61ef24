"""What placement asks the migration service to search for, and the answer."""

from typing import Any

from msgspec import Struct, field

from moorage.model.changes import Destination


class _Request(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="cause"):
    number: int = 0
    since: float = 0
    """When it was last asked."""
    subject: str = ""
    """The request or node that it is for."""

    @property
    def cause(self) -> str:
        return str(self.__struct_config__.tag)


class ForRoom(_Request, frozen=True, kw_only=True, tag="make_room"):
    """Moves, or else evictions, that let a waiting request start."""

    moves: bool = True
    """If false, only evictions could help."""
    brief: bool = False
    """Many searches have failed of late, so this one gets less time."""
    quick: bool = False
    """The solver has had its share of time, so chains must do."""
    any_will_do: bool = False
    """The solver may look for a plan, but not for a shorter one."""


class ForDrain(_Request, frozen=True, kw_only=True, tag="drain"):
    nodes: list[str] = field(default_factory=list)
    """Those that are drained as one. If there are none, the subject is the one node."""
    evict: bool = False
    avoid: list[str] = field(default_factory=list)
    brief: bool = False
    quick: bool = False


class ForDrainPreview(_Request, frozen=True, kw_only=True, tag="drain_preview"):
    nodes: list[str]
    evict: bool = False
    avoid: list[str] = field(default_factory=list)
    ref: str | None = None


class ForResize(_Request, frozen=True, kw_only=True, tag="resize"):
    resources: dict[str, int]


class _ForRebalance(_Request, frozen=True, kw_only=True):
    max_moves: int | None = None
    dry_run: bool = False
    automatic: bool = False
    until: float = 0
    """An unevenness that is low enough."""
    tries: int = 1
    ref: str | None = None


class ForBalance(_ForRebalance, frozen=True, tag="balance"):
    pass


class ForConsolidation(_ForRebalance, frozen=True, tag="consolidate"):
    pass


class ForRepair(_ForRebalance, frozen=True, tag="repair"):
    pass


class ForFailover(_Request, frozen=True, kw_only=True, tag="failover"):
    scope: str


ForRebalance = ForBalance | ForConsolidation | ForRepair
ForMoves = ForRoom | ForDrain | ForResize | ForRebalance
PlanRequest = ForMoves | ForFailover | ForDrainPreview


class StuckMember(Struct):
    id: str
    index: int
    reason: str


class FailedDomain(Struct):
    domain: str
    members: int = field(name="count")
    stuck: list[StuckMember]


class Quality(Struct, omit_defaults=True):
    bulk: float
    """How long it takes, before the pool's pace: see `moves.py`."""
    optimal: bool = False
    lower_bound: tuple[str, int] | None = None
    """`moves` or a resource, and how much of it any plan that does as much must move."""
    fewest_nodes: int | None = None


class Blockage(Struct):
    """Why a drain has no plan."""

    is_certain: bool
    """There is none, and not only none that was found."""
    left: list[tuple[str, int]] = field(default_factory=list)
    """Members without which there would be one."""
    is_fewest: bool = True
    in_the_way: list[tuple[str, int]] = field(default_factory=list)
    """Members on other nodes that have been given up on, and that a plan would move."""


class PlanAnswer(Struct, omit_defaults=True):
    """The body of the internal command `plan`, whose id is the request's key."""

    number: int
    error: str | None = None
    """The search crashed."""
    work: int = 0
    solver_work: int = 0
    """The part of `work` that has an allowance of its own."""
    steps: list[Destination] = field(default_factory=list)
    victims: list[tuple[str, int, int]] = field(default_factory=list)
    """Each one's id, index and generation."""
    quality: Quality | None = None
    blockage: Blockage | None = None
    report: dict[str, Any] = field(default_factory=dict)
    """For the dry run of a drain, the fields of `planned`."""
    domains: int = 0
    failures: list[FailedDomain] = field(default_factory=list)
    exact: bool = True
    """If false, a failover check ran out of time to search for moves and evictions."""
    then: list[tuple[ForDrain, "PlanAnswer"]] = field(default_factory=list)
    """Further drains that were waiting and were simple to plan, each with its own answer."""
