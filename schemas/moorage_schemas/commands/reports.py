"""Commands in which an agent says what happened on its node."""

from typing import Annotated, Literal

from pydantic import Field

from moorage_schemas.commands.base import TYPE, BaseCommand, Report
from moorage_schemas.fields import (
    Index,
    Name,
    Strict,
)

Generation = Annotated[int, Field(ge=0, le=2**53)]


class Heartbeat(BaseCommand):
    """An agent is there. From its first heartbeat, silence closes its node."""

    type: Literal["heartbeat"] = Field(description=TYPE)
    node: Name = Field(description="The node's id.")
    agent: Name = Field(description="A name that the agent keeps across its restarts.")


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


class Stopped(AboutMember):
    """An evicted member no longer runs, so it may be placed again."""

    type: Literal["stopped"] = Field(description=TYPE)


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
