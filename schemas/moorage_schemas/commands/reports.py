"""Commands in which an agent says what happened on its node."""

from typing import Annotated, Literal

from pydantic import Field

from moorage_schemas.commands.base import TYPE, BaseCommand, Report
from moorage_schemas.facts import Definition, WorkFacts
from moorage_schemas.fields import (
    Index,
    Name,
    Resources,
    Seconds,
    Strict,
)

Generation = Annotated[int, Field(ge=0, le=2**53)]


class Heartbeat(BaseCommand):
    """An agent is there. From its first heartbeat, silence closes its node."""

    type: Literal["heartbeat"] = Field(description=TYPE)
    node: Name = Field(description="The node's id.")
    agent: Name = Field(description="A name that the agent keeps across its restarts.")
    heard: Seconds | None = Field(
        default=None, description="The `at` of the answer to its last accepted heartbeat."
    )
    rolled_back: bool = Field(
        default=False, description="Whether it has seen events that the pool has since forgotten."
    )
    confirms: bool = Field(
        default=False, description="Whether it answers each `resized` with `observed`."
    )


class AboutMember(BaseCommand):
    id: Name = Field(description="The request.")
    index: Index = Field(default=0, description="The member, from 0.")


class ReportFailedStart(AboutMember):
    """A placed member could not be started. It is placed again after a back-off."""

    type: Literal["start_failed"] = Field(description=TYPE)
    generation: Generation = Field(description="From its `placed`.")
    detail: Report = Field(description="Why.")


class ReportExit(AboutMember):
    """A member has ended by itself. Its room is freed."""

    type: Literal["exited"] = Field(description=TYPE)
    generation: Generation = Field(description="From its `placed`.")
    status: Annotated[int, Field(ge=-(2**32), le=2**32)] | None = Field(
        default=None, description="Its exit status, if that is known."
    )
    detail: Report | None = Field(default=None, description="Anything more that is known.")
    cause: Literal["shutdown", "crash", "missing"] | None = Field(
        default=None,
        description="For work that outlasts its end, such as a VM. Without `on_exit`, a shutdown"
        " keeps it stopped and a crash restarts it. What is missing is always kept stopped.",
    )


class Stopped(AboutMember):
    """A member that was told to stop no longer runs. It may start again, and frees its volumes."""

    type: Literal["stopped"] = Field(description=TYPE)
    node: Name | None = Field(default=None, description="Where. Left out, anywhere.")
    generation: Generation | None = Field(
        default=None, description="This copy and all older ones. Left out, every copy."
    )


class ReportFound(AboutMember):
    """A member that the pool has as stopped or waiting runs on this node."""

    type: Literal["found"] = Field(description=TYPE)
    node: Name = Field(description="The node's id.")
    if_adopted: bool = Field(
        default=False, description="Whether it is known only by a name that anyone could place."
    )


class ReportObservation(AboutMember):
    """What a member needs and really holds, as its host has it."""

    type: Literal["observed"] = Field(description=TYPE)
    generation: Generation | None = Field(default=None, description="If it runs, from `placed`.")
    node: Name | None = Field(default=None, description="If it does not, where it is kept.")
    facts: WorkFacts | None = Field(default=None, description="What it needs of a host.")
    definition: Definition | None = Field(
        default=None, description="What its driver needs to start it elsewhere."
    )
    resources: Resources | None = Field(
        default=None, description="What it really holds. Those not named are as booked."
    )
    booked: Resources | None = Field(
        default=None, description="The size last announced. If it is out of date, so is the other."
    )


class ReportFailedAction(AboutMember):
    """Something else that an agent tried did not succeed. It is announced, and changes nothing."""

    type: Literal["action_failed"] = Field(description=TYPE)
    node: Name = Field(description="The node's id.")
    action: Name = Field(description="Such as `stop` or `resize`.")
    detail: Report = Field(description="Why.")


class Sighting(Strict):
    """A member that really runs."""

    id: Name = Field(description="The request.")
    index: Index = Field(default=0, description="The member, from 0.")
    generation: Generation | None = Field(default=None, description="If it is known.")


class ReportRunning(BaseCommand):
    """All that really runs on a node. Differences from what was placed become `drift` events."""

    type: Literal["report"] = Field(description=TYPE)
    node: Name = Field(description="The node's id.")
    running: list[Sighting] = Field(description="Every member there.")
    reconciled: bool = Field(
        default=False, description="Whether the agent has put the pool's records of its node right."
    )
