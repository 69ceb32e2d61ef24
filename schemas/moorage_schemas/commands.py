"""What producers send: one command a record."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from moorage_schemas.fields import (
    DEFAULT_POOL,
    Count,
    EntryError,
    Index,
    Labels,
    Meta,
    Name,
    Resources,
    Seconds,
    Strict,
    Tags,
    Text,
    by_tag,
)
from moorage_schemas.rules import Rules

_TYPE = "The kind of command."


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
    capacity: Resources | None = Field(
        default=None, description="How much it has of each resource. It has none of any other."
    )
    labels: Labels | None = Field(
        default=None, description='Facts for rules to use, such as its zone. "node" is reserved.'
    )


class Work(BaseCommand):
    """The fields that describe a workload."""

    id: Name = Field(description="The request's name in its pool, free again after its release.")
    resources: Resources = Field(description="What each member needs of each resource.")
    tags: Tags = Field(default_factory=list, description="What rules know each member by.")
    rules: Rules = Field(default_factory=list, description="Where each member may run, for life.")
    tenant: Name = Field(default="default", description="Its owner. Tags are counted by tenant.")
    meta: Meta | None = Field(default=None, description="Any small object, echoed in `placed`.")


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

    @model_validator(mode="after")
    def _check_min_count(self) -> Self:
        if self.min_count is not None and self.min_count > self.count:
            cause = f"is {self.min_count}, which is above the count of {self.count}"
            raise EntryError("min_count", cause)
        return self


class Adopt(Work):
    """Record work that already runs, even if it breaks a rule or overfills its node."""

    type: Literal["adopt"] = Field(description=_TYPE)
    node: Name = Field(description="The node that it runs on.")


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


class Configure(BaseCommand):
    """Change the pool's settings that are named here, and keep the others."""

    type: Literal["configure"] = Field(description=_TYPE)
    policy: Literal["adaptive", "spread", "pack"] | None = Field(
        default=None, description='How a node is chosen. A new pool has "adaptive".'
    )
    perfect_fit: bool | None = Field(
        default=None, description="Prefer a node that the request fills exactly. Off at first."
    )
    enforce: Literal["placement", "validator"] | None = Field(
        default=None,
        description='Who first checks the rules of work already there. At first, "placement".',
    )


AnyCommand = Node | Place | Adopt | Release | Forget | Cordon | Uncordon | RemoveNode | Configure
Command = Annotated[AnyCommand, Field(discriminator="type")]

COMMANDS: dict[str, type[BaseCommand]] = by_tag(AnyCommand, "type")
"""Each command's model, by its `type`."""
