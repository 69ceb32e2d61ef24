"""The command that reports what members really use."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from moorage_schemas.commands.base import TYPE, BaseCommand
from moorage_schemas.fields import Index, Name, Quantity, Strict
from moorage_schemas.quantities import measured


def _check(resource: str) -> AfterValidator:
    def check(quantity: object) -> object:
        if quantity is not None:
            measured(resource, quantity)
        return quantity

    return AfterValidator(check)


class MemberUsage(Strict):
    """What one member uses."""

    id: Name = Field(description="The request.")
    index: Index = Field(default=0, description="The member, from 0.")
    cpu: Annotated[Quantity | None, _check("cpu")] = Field(
        default=None, description="Cores, on average since the last report."
    )
    memory: Annotated[Quantity | None, _check("memory")] = Field(
        default=None, description="What it holds of its host's memory."
    )


class Usage(BaseCommand):
    """What members really use, as measured at `at`. It gets an event only if it has a `ref`."""

    type: Literal["usage"] = Field(description=TYPE)
    members: list[MemberUsage] = Field(
        fail_fast=True, description="Any number. Those that do not run are skipped."
    )
