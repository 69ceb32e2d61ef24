"""What consumers receive: one event a record."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from moorage_schemas.fields import by_tag

_TYPE = "The kind of event."

RequestId = Annotated[str, Field(description="The request.")]
Detail = Annotated[str, Field(description="The cause, in words for a person. Do not parse it.")]


class BaseEvent(BaseModel):
    """The fields that every event has. Unknown ones are kept, so that more can be added."""

    model_config = ConfigDict(strict=True, extra="allow", frozen=True, defer_build=True)

    pool: str = Field(description="The pool.")
    seq: int = Field(ge=1, description="1, 2, 3... in each pool. Ignore a number already handled.")
    ref: str | None = Field(default=None, description="The `ref` of the command that it answers.")


class MemberEvent(BaseEvent):
    """An event about one member of a request."""

    id: RequestId
    index: int = Field(ge=0, description="The member, from 0.")


class Accepted(BaseEvent):
    """The answer to a command for which no other event fits."""

    type: Literal["accepted"] = Field(description=_TYPE)


class Placed(MemberEvent):
    """Start this member on this node."""

    type: Literal["placed"] = Field(description=_TYPE)
    node: str = Field(description="Where it is to run.")
    tenant: str = Field(description="Its owner.")
    resources: dict[str, int | float] = Field(
        description="What it holds: bytes of memory and disk, units of all else."
    )
    generation: int = Field(description="Rises each time it is placed. Older copies must stop.")
    meta: dict[str, Any] | None = Field(default=None, description="The request's `meta`.")
    adopted: bool = Field(default=False, description="If true, it already runs: start nothing.")


class Pending(BaseEvent):
    """Some members wait, and start as soon as they can."""

    type: Literal["pending"] = Field(description=_TYPE)
    id: RequestId
    count: int = Field(ge=1, description="How many members still wait.")
    reason: Literal["capacity", "fragmentation", "rules"] = Field(
        description="Too little room in total, room in the wrong places, or a rule forbids it."
    )
    detail: Detail


class Rejected(BaseEvent):
    """A command, or what was left of it, was not carried out."""

    type: Literal["rejected"] = Field(description=_TYPE)
    reason: Literal["invalid", "conflict", "unknown", "no_room", "refused", "internal"] = Field(
        description="The class of cause, for programs."
    )
    detail: Detail
    id: str | None = Field(default=None, description="The command's `id`, if it has one.")
    line: int | None = Field(default=None, description="The command's line in a file, from 1.")
    partition: int | None = Field(default=None, description="The command's Kafka partition.")
    offset: int | None = Field(default=None, description="The command's Kafka offset.")


class Released(MemberEvent):
    """Stop this member. Its room is free."""

    type: Literal["released"] = Field(description=_TYPE)
    node: str = Field(description="Where it ran.")


class Forgotten(MemberEvent):
    """This member is off the books. Do not stop it."""

    type: Literal["forgotten"] = Field(description=_TYPE)
    node: str = Field(description="Where it runs.")


class Retried(BaseEvent):
    """Validation refused a placement, which was never announced and is decided again."""

    type: Literal["retried"] = Field(description=_TYPE)
    id: RequestId
    detail: Detail


class Violation(MemberEvent):
    """A fact from outside broke a rule or overfilled a node. The member keeps running."""

    type: Literal["violation"] = Field(description=_TYPE)
    detail: Detail


AnyEvent = Accepted | Placed | Pending | Rejected | Released | Forgotten | Retried | Violation
Event = Annotated[AnyEvent, Field(discriminator="type")]

EVENTS: dict[str, type[BaseEvent]] = by_tag(AnyEvent, "type")
"""Each event's model, by its `type`."""
