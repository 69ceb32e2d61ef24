"""What the commands that make a plan share."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from moorage_schemas.commands.base import BaseCommand
from moorage_schemas.fields import EntryError, Index, Name, Strict


class GivenMove(Strict):
    """One move of a plan, as `planned` lists it."""

    id: Name = Field(description="The request.")
    index: Index = Field(default=0, description="The member, from 0.")
    from_: Name = Field(alias="from", description="The node that it must be on.")
    to: Name = Field(description="The node that it goes to.")


class PlanningCommand(BaseCommand):
    """The fields of a command whose moves can be seen first."""

    dry_run: bool = Field(default=False, description="Answer with the plan, and change nothing.")
    moves: Annotated[list[GivenMove], Field(min_length=1)] | None = Field(
        default=None,
        description="Carry out just these, in order, and make no search. If one cannot be made,"
        " or they do not help, it is rejected as a `conflict`.",
    )

    @model_validator(mode="after")
    def _check_moves(self) -> Self:
        if self.moves and self.dry_run:
            raise EntryError("moves", "cannot be given for a dry run")
        return self
