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
        "amounts", "ceilings", "count", "feeds", "fields", "min_count", "published", "queries",
        "requests", "rules", "size", "tags", "tenant", "text", "wait", "watches", "watchful",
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
        self.amounts: Amounts = tuple([item for item in resources.items() if item[1]])
        self.size = size_of(fields)
        self.published = {name: published(name, amount) for name, amount in resources.items()}
        self.requests: dict[str, Request] = {}
        self.rules: list[Rule] = []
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
    __slots__ = ("asked", "fresh", "id", "members", "meta", "order", "since", "spec", "waiting")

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

    def need(self) -> int:
        """The fewest members that could start next."""
        least = self.spec.min_count
        return min(least, indexes.size(self.waiting)) if self.fresh and least > 1 else 1


class Member:
    """One running copy of a request: an allocation."""

    __slots__ = ("charge", "generation", "index", "node", "request")

    def __init__(self, request: Request, index: int, node: Node, generation: int) -> None:
        self.request = request
        self.index = index
        self.node = node
        self.generation = generation
        self.charge: Amounts = ()

    @property
    def name(self) -> str:
        request = self.request
        return f"{request.id}[{self.index}]" if request.spec.count > 1 else request.id
