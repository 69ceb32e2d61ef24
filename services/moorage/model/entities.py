"""Nodes, requests, their specs and their running members. These refer to each other."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from enum import IntEnum, auto
from typing import NamedTuple

import orjson

from moorage.model import indexes
from moorage.model.constraints import Rule
from moorage.model.equipment import Amounts, read_grant
from moorage.model.few import Few
from moorage.model.indexes import Indexes
from moorage.model.lifecycle import Phase
from moorage.model.nodes import NODE, Machine, NodeFields, cpu_for
from moorage.model.plain_json import Json
from moorage.model.tag_count import DomainCounts, TagCount
from moorage.model.terms import read_spec, text_of

OTHERS_WORK = "work of another tenant"
HEAVY_IO = "io-heavy"
_KEEP_APART = {
    "kind": "anti_affinity",
    "tag": HEAVY_IO,
    "scope": NODE,
    "tenants": "all",
    "soft": True,
}


class Node(Machine):
    """A machine with the members on it."""

    __slots__ = ("members", "moving")

    def __init__(self, node_id: str, fields: NodeFields) -> None:
        self.members: Few[Member] = ()
        """A start or a stop may replace the collection."""
        self.moving = 0
        """The moves under way to or from it."""
        super().__init__(node_id, fields)


class Spec:
    """What a request asks for, apart from its name. Requests that ask alike share one.

    Whatever can be worked out once for all of them is kept here. A pool may hold hundreds of
    thousands, so what is empty or alike is shared. Every field is in `terms`; the few that each
    decision reads are copied, which saves a step.
    """

    __slots__ = (
        "amounts",
        "claims",
        "cores",
        "count",
        "counted_in",
        "depends_on",
        "equipped",
        "maximums",
        "minimums",
        "reads",
        "requests",
        "rules",
        "soft_rules",
        "sources",
        "tags",
        "tenant",
        "terms",
        "text",
        "usage",
        "wakes_on_arrivals",
    )  # fmt: skip

    def __init__(self, text: str) -> None:
        self.text = text
        terms, self.tags, self.sources = read_spec(text)
        """`sources` are its rules as they were written."""
        self.terms = terms
        if terms.io == "heavy":
            self.tags = tuple(sorted({*self.tags, HEAVY_IO}))
            self.sources = (*self.sources, _KEEP_APART)
        if terms.facts:
            self.tags = tuple(sorted({*self.tags, *terms.facts.tags()}))
            self.sources = (*terms.facts.rules(), *self.sources)
        self.tenant, self.count = terms.tenant, terms.count
        self.cores, self.claims = terms.cores, terms.claims
        self.amounts, self.usage = terms.amounts, terms.usage
        self.equipped = bool(terms.ecu or self.cores or self.claims)
        """What it is charged depends on its node."""
        self.wakes_on_arrivals = False
        """An arrival elsewhere may let it start."""
        self.requests: Few[Request] = ()
        self.rules: tuple[Rule, ...] = ()
        self.soft_rules: tuple[Rule, ...] = ()
        """`rules` has the hard ones."""
        self.minimums: tuple[Rule, ...] = ()
        """The hard rules that other members can break by leaving, such as affinity."""
        self.counted_in: tuple[TagCount[Member], ...] = ()
        """The tag counts that count its members."""
        self.reads: tuple[TagCount[Member], ...] = ()
        """The tag counts that its rules read."""
        self.maximums: tuple[DomainCounts, ...] = ()
        """Where its members record the maximums that they set for later arrivals."""
        self.depends_on: tuple[TagCount[Member], ...] = ()
        """The tag counts on which it has a hard rule that is more than a maximum."""

    @property
    def priority(self) -> int:
        return self.terms.priority

    @property
    def evictable(self) -> bool:
        return self.terms.evictable

    @property
    def movable(self) -> bool:
        return self.terms.is_movable

    @property
    def tolerates(self) -> frozenset[str]:
        return self.terms.tolerates

    @property
    def runs_for(self) -> float | None:
        return self.terms.runs_for

    @property
    def ecu(self) -> int:
        return self.terms.ecu

    @property
    def min_count(self) -> int:
        return self.terms.fewest

    @property
    def size(self) -> str:
        return self.terms.size

    @property
    def published(self) -> dict[str, int | float]:
        return self.terms.published

    @property
    def fields(self) -> Json:
        fields: Json = orjson.loads(self.text)
        return fields

    def is_among(self, residents: DomainCounts | None, tag_count: TagCount) -> bool:
        """Whether its members are among those that set one of a tag count's `maximums`."""
        return residents in self.maximums if residents else tag_count in self.counted_in

    def charge(self, node: Machine, grant: str | None = None) -> Amounts:
        if not self.equipped:
            return self.amounts
        charge = self.amounts
        if self.ecu or self.cores:
            own = dict(charge)
            own["cpu"] = own.get("cpu", 0) + cpu_for(self.ecu, self.cores, node.pace)
            charge = tuple(own.items())
        return charge + read_grant(grant).charge if self.claims else charge

    def resized(self, resources: dict[str, int]) -> str:
        fields = self.fields
        return text_of(fields | {"resources": fields["resources"] | resources})


class Awaiting(IntEnum):
    ROOM = auto()
    """It is not movable, and waits for its node to take it again."""
    STOP = auto()
    """It was told to stop, and its node's agent has yet to confirm the stop."""
    BACK_OFF = auto()
    """It failed to start on the node, or ended there and is to be restarted."""


class Pin(NamedTuple):
    """Why a waiting member is not in the queue, and the node that it last ran on."""

    node: str
    awaiting: Awaiting


NO_PINS: dict[int, Pin] = {}
"""Shared, and so never written to."""


class Request:
    __slots__ = (
        "asked", "id", "meta", "order", "pins", "running", "served", "since", "spec",
        "stopped", "waiting",
    )  # fmt: skip

    def __init__(
        self, request_id: str, spec: Spec, asked: str, meta: str | None, order: int, since: float
    ) -> None:
        self.id = request_id
        self.spec = spec
        self.asked = asked
        """The body of the command that made it, by which a repeat is known."""
        self.meta = meta
        self.order = order
        self.since = since
        """When it last began to wait."""
        self.served = since
        """When it began to wait or last had a member start, whichever is later."""
        self.waiting: Indexes = (0, spec.count)
        """The members that may start anywhere."""
        self.pins = NO_PINS
        """By index, the other waiting members."""
        self.running: Member | dict[int, Member] | None = None
        """Read it as `members`. For one member, a dict would take more than the member does."""
        self.stopped: Indexes = ()
        """The members that neither run nor wait, until they are started."""

    @property
    def members(self) -> Mapping[int, Member]:
        """Those that run, by index. A start or a stop may replace the mapping."""
        running = self.running
        return {running.index: running} if isinstance(running, Member) else running or {}

    def newest_first(self) -> Iterator[Member]:
        running = self.running
        return reversed(running.values() if type(running) is dict else [*self.members.values()])

    def phase(self, index: int) -> Phase:
        if index in self.members:
            return "running"
        if index in self.pins or indexes.holds(self.waiting, index):
            return "waiting"
        return "stopped" if indexes.holds(self.stopped, index) else "gone"

    @property
    def was_adopted(self) -> bool:
        """Only such a request may stand for a workload that its host had before."""
        return '"node"' in self.asked and "node" in orjson.loads(self.asked)

    def unplaced(self) -> int:
        return indexes.size(self.waiting) + len(self.pins)

    def need(self) -> int:
        """The fewest members that could start next. `min_count` binds while none runs.

        Members that have ended are not waited for. Stopped ones are, if they run `together`.
        """
        least = self.spec.terms.fewest
        if least == 1 or self.running:
            return 1
        stopped = indexes.size(self.stopped) if self.spec.terms.together else 0
        return min(least, self.unplaced() + stopped) or 1


class Member:
    """One running copy of a request: an allocation.

    While it moves it has a second seat, its `target`, on the node that it moves to. Both are among
    their nodes' `members`.
    """

    __slots__ = ("charge", "ends", "generation", "grant", "index", "node", "request", "target")

    origin: Member | None = None
    """On a migration target, the member that is on its way there."""

    def __init__(
        self, request: Request, index: int, node: Node, generation: int, grant: str | None
    ) -> None:
        self.request = request
        self.grant = grant
        self.index = index
        self.node = node
        self.generation = generation
        self.charge: Amounts = ()
        self.ends = 0.0
        """When its `runs_for` is over, if it has one."""
        self.target: MigrationTarget | None = None

    @property
    def move(self) -> int:
        """The number of its move, on both seats."""
        return self.target.number if self.target else 0

    @property
    def incoming(self) -> bool:
        return self.origin is not None

    @property
    def allocation(self) -> Member:
        """The member for which this seat stands."""
        return self.origin or self

    @property
    def destination(self) -> Node:
        return self.target.node if self.target else self.node

    def name_for(self, reader: Spec) -> str:
        """As it may be told to the owner of another request."""
        return self.name if self.request.spec.tenant == reader.tenant else OTHERS_WORK

    @property
    def name(self) -> str:
        request = self.request
        return f"{request.id}[{self.index}]" if request.spec.count > 1 else request.id


class MigrationTarget(Member):
    __slots__ = ("number", "origin")

    def __init__(self, member: Member, node: Node, grant: str | None, number: int) -> None:
        super().__init__(member.request, member.index, node, member.generation, grant)
        self.origin, self.number, self.ends = member, number, member.ends

    @property
    def move(self) -> int:
        return self.number
