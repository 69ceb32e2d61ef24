"""Work: what was asked for, and where each member of it runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import orjson

from moorage.model import indexes
from moorage.model.indexes import Indexes
from moorage.model.wire import Json
from moorage_schemas.quantities import published

if TYPE_CHECKING:
    from moorage.model.nodes import Node
    from moorage.model.rules import Rule
    from moorage.model.tallies import Counts, Tally

Amounts = tuple[tuple[str, int], ...]


def size_of(fields: Json) -> str:
    """The room that a spec asks for, as the text of a spec that asks for nothing else."""
    return orjson.dumps({"resources": fields["resources"]}).decode()


class Spec:
    """What a request asks for, apart from its name. Requests that ask alike share one.

    Whatever can be worked out once for all of them is kept here.
    """

    __slots__ = (
        "amounts", "ceilings", "count", "feeds", "fields", "floors", "min_count", "movable",
        "published", "queries", "requests", "rules", "size", "tags", "tenant", "text", "wait",
        "watches", "watchful",
    )  # fmt: skip

    def __init__(self, text: str) -> None:
        fields: Json = orjson.loads(text)
        resources: dict[str, int] = fields["resources"]
        self.text = text
        self.fields = fields
        self.tenant: str = fields.get("tenant", "default")
        self.tags: list[str] = fields.get("tags", [])
        self.count: int = fields.get("count", 1)
        self.min_count: int = fields.get("min_count") or self.count
        self.wait: bool = fields.get("wait", True)
        # A disk's data would stay behind.
        self.movable: bool = fields.get("movable", not resources.get("disk"))
        self.amounts: Amounts = tuple([item for item in resources.items() if item[1]])
        self.size = size_of(fields)
        self.published = {name: published(name, amount) for name, amount in resources.items()}
        self.requests: dict[str, Request] = {}
        self.rules: list[Rule] = []
        self.floors: list[Rule] = []
        """Those of its rules that others can break by leaving."""
        self.feeds: list[Tally] = []
        """The tallies that count its members."""
        self.watches: list[Tally] = []
        """The tallies that its rules read."""
        self.ceilings: list[Counts] = []
        """Where its members record the upper bounds that they set for later arrivals."""
        self.watchful: list[Tally] = []
        """The tallies on which it has a hard rule that is more than an upper bound."""
        self.queries: dict[int, Any] = {}
        """The search's translation of it; emptied when other specs' rules change that."""


class Request:
    __slots__ = (
        "asked", "fresh", "id", "members", "meta", "order", "since", "spec", "stranded", "waiting",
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
        self.fresh = True
        """No member has started yet, so `min_count` applies."""
        self.waiting: Indexes = (0, spec.count)
        self.members: dict[int, Member] = {}
        self.stranded: dict[int, str] = {}
        """Members that were lost and cannot move, with the node that each waits for."""

    def need(self) -> int:
        """The fewest members that could start next."""
        least = self.spec.min_count
        return min(least, indexes.size(self.waiting)) if self.fresh and least > 1 else 1


class Member:
    """One running copy of a request: an allocation.

    While it moves, a twin keeps its seat at the destination.
    """

    __slots__ = ("charge", "generation", "incoming", "index", "move", "node", "request", "twin")

    def __init__(self, request: Request, index: int, node: Node, generation: int) -> None:
        self.request = request
        self.index = index
        self.node = node
        self.generation = generation
        self.charge: Amounts = ()
        self.twin: Member | None = None
        self.incoming = False
        """This is the twin."""
        self.move = 0

    @property
    def itself(self) -> Member:
        """The allocation for which this seat stands."""
        return self.twin if self.incoming and self.twin else self

    @property
    def destination(self) -> Node:
        return self.twin.node if self.twin and not self.incoming else self.node

    @property
    def name(self) -> str:
        request = self.request
        return f"{request.id}[{self.index}]" if request.spec.count > 1 else request.id
