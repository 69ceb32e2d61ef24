"""Commands that add, close and remove nodes."""

from typing import Literal, Self

from pydantic import Field, model_validator

from moorage_schemas.commands.base import TYPE, BaseCommand, Report
from moorage_schemas.commands.plans import PlanningCommand
from moorage_schemas.devices import Devices
from moorage_schemas.facts import NodeFacts
from moorage_schemas.fields import (
    Capacity,
    CoreSpeed,
    EntryError,
    Labels,
    Name,
    OneOrMoreNames,
    Overcommit,
    Seconds,
    Taints,
)
from moorage_schemas.limits import MAX_NODES_DOWN


class Node(BaseCommand):
    """Add a node, or replace the fields named here and keep the others."""

    type: Literal["node"] = Field(description=TYPE)
    id: Name = Field(description="The node's name in its pool.")
    capacity: Capacity | None = Field(
        default=None, description="How much it has of each resource. It has none of any other."
    )
    labels: Labels | None = Field(
        default=None, description='Facts for rules to use, such as its zone. "node" is reserved.'
    )
    overcommit: Overcommit | None = Field(
        default=None, description="By resource, how many times its capacity may be handed out."
    )
    core_speed: CoreSpeed | None = Field(default=None, description="ECU per core. At first, 1.")
    devices: Devices | None = Field(default=None, description="Its disks, GPUs and the like.")
    taints: Taints | None = Field(
        default=None, description="Names that a newcomer must all list in `tolerates`."
    )
    facts: NodeFacts | None = Field(
        default=None, description="What its agent has found. They are replaced even with `keep`."
    )
    keep: bool = Field(
        default=False, description="Only fill in what the node lacks, and leave its state alone."
    )
    source: Name | None = Field(
        default=None,
        description="The system that it is imported from. What an operator has added then stays.",
    )
    closed: bool = Field(default=False, description="Whether that system has closed it to work.")
    closed_because: Name | None = Field(
        default=None, description='Why it is `closed`, such as "offline". Only an audit reads it.'
    )

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.closed and not self.source:
            raise EntryError("closed", 'needs a "source"; to close a node yourself, send "cordon"')
        if self.closed_because and not self.closed:
            raise EntryError("closed_because", 'needs "closed": true')
        if self.facts and self.source:
            raise EntryError("source", "cannot go with `facts`, which agents send")
        return self


class Cordon(BaseCommand):
    """Close a node to new work. What runs there stays."""

    type: Literal["cordon"] = Field(description=TYPE)
    node: Name = Field(description="The node's id.")
    away_for: Seconds | None = Field(
        default=None, description="Seconds for which it may be silent and is not fenced."
    )


class Uncordon(BaseCommand):
    """Open a node to new work again."""

    type: Literal["uncordon"] = Field(description=TYPE)
    node: Name = Field(description="The node's id.")


class RemoveNode(BaseCommand):
    """Take an empty node out of the pool."""

    type: Literal["remove_node"] = Field(description=TYPE)
    node: Name = Field(description="The node's id.")


class Drain(PlanningCommand):
    """Close nodes to new work, and move their work away."""

    type: Literal["drain"] = Field(description=TYPE)
    node: OneOrMoreNames = Field(description="The node's id, or a list of those to plan as one.")
    evict: bool = Field(
        default=False, description="Work with nowhere to go may evict, as a `place` would."
    )
    avoid: list[Name] | None = Field(
        default=None,
        max_length=MAX_NODES_DOWN,
        description="Nodes that get its work only if the others have no room.",
    )


class NodeDown(BaseCommand):
    """Say that nodes have failed and are fenced. Their work is lost, and waits again."""

    type: Literal["node_down"] = Field(description=TYPE)
    node: OneOrMoreNames = Field(description="The node's id, or a list of those that fail as one.")
    unheard_since: Seconds | None = Field(
        default=None, description="A pool's time. It is refused if an agent was heard since then."
    )


class CheckFences(BaseCommand):
    """Ask which requests to fence stand now. The answer lists their `nodes`."""

    type: Literal["check_fences"] = Field(description=TYPE)


class ReportFailedFence(BaseCommand):
    """Say that a node could not be powered off. It is announced, and nothing restarts."""

    type: Literal["fence_failed"] = Field(description=TYPE)
    node: Name = Field(description="The node's id.")
    detail: Report = Field(description="Why.")
