"""Commands that set a pool's settings and its tenants' terms."""

from typing import Annotated, Literal

from pydantic import Field

from moorage_schemas.commands.base import TYPE, BaseCommand
from moorage_schemas.devices import Sharing
from moorage_schemas.fields import (
    NODE_SCOPE,
    Budget,
    Name,
    Priority,
    ResourceNames,
    Resources,
    Seconds,
    Strict,
    Tags,
    Taints,
    TenantWeight,
    Text,
    Weight,
)
from moorage_schemas.limits import MAX_EXPECTED_SIZES, MAX_FAILURES, MAX_MEMBERS_OF_A_TENANT


class Tenant(BaseCommand):
    """Change a tenant's terms that are named here, and keep the others."""

    type: Literal["tenant"] = Field(description=TYPE)
    id: Name = Field(description="The tenant.")
    weight: TenantWeight | None = Field(
        default=None, description="What its dominant share is divided by. At first, 1."
    )
    quota: Resources | None = Field(
        default=None, description="The most that its running members hold in all. At first, {}."
    )
    guarantee: Resources | None = Field(
        default=None, description="What it lends while idle, and wins back. At first, {}."
    )
    parent: Name | Literal[""] | None = Field(
        default=None, description='The tenant that it is part of. At first "", which is none.'
    )
    max_priority: Priority | None = Field(
        default=None, description="The highest priority that its members' tokens give. At first, 0."
    )
    max_members: Annotated[int, Field(ge=0, le=MAX_MEMBERS_OF_A_TENANT)] | None = Field(
        default=None,
        description="The most members that they may ask for, running or not. At first, 100,000.",
    )
    storage: Tags | None = Field(
        default=None,
        description="The storage pools that they may use, or POOL/VOLUME patterns. At first, [].",
    )
    networks: Tags | None = Field(
        default=None, description="The networks that they may join. At first, []."
    )
    tolerates: Taints | None = Field(
        default=None, description="The taints that they may tolerate. At first, []."
    )
    rules_about_others: bool | None = Field(
        default=None, description="Whether their rules may count other tenants' work. At first, no."
    )


class RemovePool(BaseCommand):
    """Forget the settings, tenants and keys of a pool that has no node and no request."""

    type: Literal["remove_pool"] = Field(description=TYPE)


class ExpectedSize(Strict):
    """A size of request that is known to come."""

    resources: Resources = Field(description="What one member needs.")
    weight: float = Field(default=1, gt=0, le=1e12, description="How often, beside the others.")


ExpectedSizes = Annotated[list[ExpectedSize], Field(max_length=MAX_EXPECTED_SIZES)]


class Headroom(Strict):
    """What the pool must be able to lose, and still restart its work."""

    scope: Name = Field(default=NODE_SCOPE, description='What fails as one: "node", or a label.')
    failures: int = Field(
        default=1, ge=0, le=MAX_FAILURES, description="How many fail at once. 0 keeps no headroom."
    )


class Connector(Strict):
    """The program that keeps a pool in step with a cluster of another system."""

    cluster: Text = Field(description='What the pool mirrors. "" disconnects it.')
    acts: bool = Field(default=False, description="Whether it carries out moves.")
    since: Seconds = Field(default=0, description="When it started. A later one takes over.")


class Configure(BaseCommand):
    """Change the pool's settings that are named here, and keep the others."""

    type: Literal["configure"] = Field(description=TYPE)
    policy: Name | None = Field(
        default=None,
        description='How a node is chosen: "adaptive" (at first), "spread", "pack" or a plug-in.',
    )
    expected_sizes: ExpectedSizes | None = Field(
        default=None,
        description="Sizes for which `adaptive` keeps room before it has seen them.",
    )
    perfect_fit: bool | None = Field(
        default=None, description="Prefer a node that the request fills exactly. Off at first."
    )
    enforce: Literal["placement", "validator"] | None = Field(
        default=None,
        description='Who first checks the rules of work already there. At first, "placement".',
    )
    make_room: bool | None = Field(
        default=None, description="Move work to let a waiting request start. On at first."
    )
    move_cost: Literal["count", "size"] | None = Field(
        default=None, description='What a plan keeps low: moves, or memory. At first, "count".'
    )
    unevenness_cost: Weight | None = Field(
        default=None,
        description="What one unit of standard deviation of utilisation is worth, in moves, or in"
        ' GiB under "size". At first, 0.',
    )
    max_moving: Annotated[Budget, Field(ge=1)] | None = Field(
        default=None, description="The most moves in or out of one node at once. At first, 2."
    )
    move_timeout: Seconds | None = Field(
        default=None, description="Seconds until a move counts as stalled. At first, 1,800."
    )
    patience: Seconds | None = Field(
        default=None, description="Seconds that a request waits until room is held. At first, 300."
    )
    paused: bool | None = Field(default=None, description="Start no move. Off at first.")
    auto_balance: bool | None = Field(
        default=None, description="Even out load without being asked. Off at first."
    )
    balance_above: Weight | None = Field(
        default=None, description="The unevenness at which `auto_balance` acts. At first, 0.1."
    )
    balance_moves_per_hour: Budget | None = Field(
        default=None, description="The most moves an hour for `auto_balance`. At first, 10."
    )
    balance_by: Literal["use", "bookings"] | None = Field(
        default=None, description='Whether `usage` reports steer work. At first "use": they do.'
    )
    move_price: Annotated[Weight, Field(ge=0.001)] | None = Field(
        default=None,
        description="The cores of unserved demand that a move by use must save. At first, 0.06.",
    )
    default_resources: Resources | None = Field(
        default=None, description="Added to each new request that does not name the resource."
    )
    unscheduled_resources: ResourceNames | None = Field(
        default=None, description="Resources that new requests are not charged for."
    )
    sharing: Sharing | None = Field(
        default=None, description="By kind of device, the plug-in that says what a claim costs."
    )
    agent_timeout: Annotated[Seconds, Field(gt=0)] | None = Field(
        default=None, description="Seconds of silence that make a node unreachable. At first, 30."
    )
    headroom: Headroom | None = Field(
        default=None, description="Room to keep for the work of failed nodes. At first, none."
    )
    fence_after: Seconds | None = Field(
        default=None, description="Seconds more until it is to be powered off. At first, 30."
    )
    connector: Connector | None = Field(
        default=None, description="Set by `moorage connect`. Only it starts and ends work then."
    )
