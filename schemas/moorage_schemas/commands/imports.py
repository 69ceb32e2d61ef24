"""The command that ends an import from another system."""

from typing import Literal

from pydantic import Field

from moorage_schemas.commands.base import TYPE, BaseCommand
from moorage_schemas.fields import Name


class Prune(BaseCommand):
    """Forget what a source no longer has. The last one of nodes also reports what is broken."""

    type: Literal["prune"] = Field(description=TYPE)
    source: Name = Field(description="Only what came with this `source` is touched.")
    of: Literal["work", "nodes"] = Field(description="What `keep` lists.")
    keep: list[Name] = Field(fail_fast=True, description="The ids that the source still has.")
    after: Name | None = Field(
        default=None, description="For a list in parts: this one is about the ids that sort later."
    )
    through: Name | None = Field(
        default=None, description="And only up to this id. The last part leaves it out."
    )
