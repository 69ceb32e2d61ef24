"""What agents find out about hosts and their work, and the scheduler obeys with no rule written."""

from typing import Annotated

from pydantic import Field

from moorage_schemas import limits
from moorage_schemas.fields import Name, Strict

_Names = Annotated[list[Name], Field(max_length=limits.MAX_FACTS, fail_fast=True)]
Definition = Annotated[str, Field(min_length=1, max_length=limits.MAX_DEFINITION_CHARACTERS)]


class StoragePool(Strict):
    """A store of volumes, as one node has it."""

    shared: Name | None = Field(
        default=None,
        description="Text that is equal on the nodes that reach the same volumes. Left out, the"
        " pool is local.",
    )
    volumes: list[Name] = Field(
        default_factory=list,
        max_length=limits.MAX_LOCAL_VOLUMES,
        fail_fast=True,
        description="The volumes of a local pool.",
    )


class NodeFacts(Strict):
    """What a host has."""

    storage: dict[Name, StoragePool] = Field(
        default_factory=dict, max_length=limits.MAX_FACTS, description="Its storage pools, by name."
    )
    networks: _Names = Field(default_factory=list, description="The networks that work can join.")
    features: _Names = Field(
        default_factory=list, description="Anything else that work may need, such as a CPU flag."
    )


class Volume(Strict):
    """A volume that a member opens."""

    pool: Name = Field(description="The storage pool.")
    volume: Name = Field(description="Its name there.")
    read_only: bool = Field(default=False, description="Whether other readers may have it too.")


class WorkFacts(Strict):
    """What a member needs of its host."""

    volumes: list[Volume] = Field(
        default_factory=list, max_length=limits.MAX_VOLUMES, description="What it opens."
    )
    networks: _Names = Field(default_factory=list, description="The networks that it joins.")
    needs: _Names = Field(default_factory=list, description="The features that it needs to start.")
    needs_to_move: _Names = Field(
        default_factory=list, description="The features that a node needs to take it in live."
    )
    tied_by: Name | None = Field(
        default=None, description="What keeps it on its node, such as a host device."
    )
    starts_only_here: Name | None = Field(
        default=None,
        description="What a live move takes along but a restart elsewhere would lack, such as its"
        " UEFI variables.",
    )
    names: _Names = Field(default_factory=list, description="What its host knows it by.")
