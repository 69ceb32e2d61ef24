"""Commands that start, change and end work."""

from typing import Literal, Self

from pydantic import Field, model_validator

from moorage_schemas.commands.base import TYPE, BaseCommand
from moorage_schemas.devices import Claims, CoreCount, CoreNumbers, Holdings
from moorage_schemas.facts import Definition, WorkFacts
from moorage_schemas.fields import (
    Count,
    EntryError,
    Index,
    Lifetime,
    Meta,
    Name,
    Priority,
    Resources,
    Tags,
    Taints,
)
from moorage_schemas.limits import MAX_SPEC_CHARACTERS
from moorage_schemas.rules import Rules

OnExit = Literal["release", "stop", "restart"]


class Work(BaseCommand):
    """The fields that describe a workload."""

    id: Name = Field(description="The request's name in its pool, free again after its release.")
    resources: Resources | None = Field(
        default=None,
        description="What each member needs of each resource. Required, unless it has `cores`,"
        " `io` or `devices`.",
    )
    tags: Tags = Field(default_factory=list, description="What rules know each member by.")
    rules: Rules = Field(default_factory=list, description="Where each member may run, for life.")
    tenant: Name = Field(default="default", description="Its owner. Tags are counted by tenant.")
    meta: Meta | None = Field(default=None, description="Any small object, echoed in `placed`.")
    movable: bool | None = Field(
        default=None,
        description="Whether it may be moved. Left out, yes, unless it has disk or a device.",
    )
    priority: Priority = Field(default=0, description="The higher starts first, and may evict.")
    evictable: bool = Field(
        default=False,
        description="Whether it may be stopped for work of higher priority, or for a guarantee.",
    )
    runs_for: Lifetime | None = Field(
        default=None, description="Seconds after its start at which a member is released."
    )
    tolerates: Taints = Field(default_factory=list, description="The taints that do not bar it.")
    on_exit: OnExit | None = Field(
        default=None,
        description="What follows when a member ends by itself. Left out, its driver's choice.",
    )
    max_moving: Count | None = Field(
        default=None, description="The most of its members that move at once. Left out, any."
    )
    source: Name | None = Field(
        default=None,
        description="The system that it is imported from. It replaces that source's last record.",
    )

    @model_validator(mode="after")
    def _check_asks_for_something(self) -> Self:
        others = "cores", "io", "devices"
        if self.resources is None and not any(getattr(self, name, None) for name in others):
            raise EntryError("resources", "is required")
        return self


class Place(Work):
    """Find nodes for one or more identical members."""

    type: Literal["place"] = Field(description=TYPE)
    count: Count = Field(default=1, description="How many members.")
    min_count: Count | None = Field(
        default=None, description="How many must start together. Left out, all of them."
    )
    together: bool = Field(
        default=False,
        description="Whether the rest are evicted when a loss or an eviction leaves fewer than"
        " `min_count`.",
    )
    wait: bool = Field(
        default=True, description="Whether members that cannot start now wait, or are rejected."
    )
    expires_in: Lifetime | None = Field(
        default=None, description="Seconds of waiting after which it is rejected. Left out, never."
    )
    cores: CoreCount = Field(default=0, description="Whole cores that each member has to itself.")
    io: Literal["light", "medium", "heavy"] | None = Field(
        default=None, description="1, 2 or 4 `vdisks`. Heavy work also prefers to stay apart."
    )
    devices: Claims = Field(default_factory=list, description="Each member's claims on devices.")

    @model_validator(mode="after")
    def _check_min_count(self) -> Self:
        if self.min_count is not None and self.min_count > self.count:
            cause = f"is {self.min_count}, which is above the count of {self.count}"
            raise EntryError("min_count", cause)
        return self


class PlaceSpec(BaseCommand):
    """Make a request of each item of a YARN placement spec."""

    type: Literal["place_spec"] = Field(description=TYPE)
    id: Name = Field(description="The item TAG(N) becomes the request ID.TAG.")
    spec: str = Field(
        max_length=MAX_SPEC_CHARACTERS, description='Such as "zk(3),NOTIN,NODE,zk:web(2)".'
    )
    resources: Resources = Field(description="What each member of each item needs.")
    tenant: Name | None = Field(default=None, description="Their owner. Left out, the `id`.")


class Adopt(Work):
    """Record work that already runs, even if it breaks a rule or overfills its node."""

    type: Literal["adopt"] = Field(description=TYPE)
    node: Name = Field(description="The node that it runs on.")
    cores: CoreNumbers = Field(default_factory=list, description="The cores that it has to itself.")
    devices: Holdings = Field(default_factory=list, description="What it holds on each device.")
    stopped: bool = Field(default=False, description="If true, it is powered off.")
    cannot_migrate: Name | None = Field(
        default=None, description="Why it cannot be moved while it runs. It may restart elsewhere."
    )
    facts: WorkFacts | None = Field(default=None, description="What it needs of a host.")
    definition: Definition | None = Field(
        default=None, description="What its driver needs to start it elsewhere."
    )
    recovered: bool = Field(
        default=False,
        description="Its terms are those that its host has kept. What the sender may not ask for"
        " is left out, and not refused.",
    )

    @model_validator(mode="after")
    def _check_one_origin(self) -> Self:
        of_agents = self.facts and self.facts.model_fields_set - {"tied_by", "starts_only_here"}
        if self.source and (of_agents or self.definition):
            raise EntryError("source", "cannot go with `facts` or `definition`, which agents send")
        return self


class Update(BaseCommand):
    """Replace the fields of a request that are named here, and keep the others."""

    type: Literal["update"] = Field(description=TYPE)
    id: Name = Field(description="The request.")
    tags: Tags | None = Field(default=None, description="All its tags from now on.")
    rules: Rules | None = Field(default=None, description="All its rules from now on.")
    movable: bool | None = Field(default=None, description="Whether it may be moved.")
    priority: Priority | None = Field(default=None, description="Its priority.")
    evictable: bool | None = Field(default=None, description="Whether it may be evicted.")
    min_count: Count | None = Field(default=None, description="How many must start together.")
    together: bool | None = Field(default=None, description="Whether its members stop together.")
    meta: Meta | None = Field(default=None, description="What later `placed` events echo.")
    on_exit: OnExit | None = Field(default=None, description="What follows when a member ends.")
    max_moving: Count | None = Field(default=None, description="The most that move at once.")


class Resize(BaseCommand):
    """Change what every member of a request holds, in place or by moves."""

    type: Literal["resize"] = Field(description=TYPE)
    id: Name = Field(description="The request.")
    resources: Resources = Field(description="New amounts for each member. Those not named stay.")
    wait: bool = Field(default=True, description="Whether it may wait for moves that make room.")


class Release(BaseCommand):
    """End a request, or one member of it, and free its room."""

    type: Literal["release"] = Field(description=TYPE)
    id: Name = Field(description="The request.")
    index: Index | None = Field(
        default=None, description="One member, from 0. Left out, all of them, waiting ones too."
    )


class Stop(BaseCommand):
    """Stop members, and keep the request with its name, its rules and its local storage."""

    type: Literal["stop"] = Field(description=TYPE)
    id: Name = Field(description="The request.")
    index: Index | None = Field(default=None, description="One member, from 0. Left out, all.")


class Start(BaseCommand):
    """Let stopped members start again."""

    type: Literal["start"] = Field(description=TYPE)
    id: Name = Field(description="The request.")
    index: Index | None = Field(default=None, description="One member, from 0. Left out, all.")


class Scale(BaseCommand):
    """Add members, or release those of the highest indexes."""

    type: Literal["scale"] = Field(description=TYPE)
    id: Name = Field(description="The request.")
    count: Count = Field(description="How many members it has from now on.")


class Forget(BaseCommand):
    """Take a request out of the pool without asking anyone to stop it."""

    type: Literal["forget"] = Field(description=TYPE)
    id: Name = Field(description="The request.")
