"""Disks, GPUs and cores: what a node has, what a request claims and what adopted work holds."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, Tag, model_validator

from moorage_schemas import limits
from moorage_schemas.fields import (
    ONE,
    ONE_OR_MANY,
    Capacity,
    EntryError,
    PlainName,
    Strict,
    check_distinct,
)
from moorage_schemas.quantities import stored

_Kinds = Annotated[
    list[PlainName], Field(min_length=1, max_length=limits.MAX_CLAIM_KINDS, fail_fast=True)
]
_OneOrMoreKinds = Annotated[
    Annotated[PlainName, Tag(ONE)] | Annotated[_Kinds, Tag("many")], ONE_OR_MANY
]


class Device(Strict):
    """A disk, a GPU or the like on a node."""

    id: PlainName = Field(description="The device's name on its node.")
    kind: PlainName = Field(description='What claims ask for it by, such as "ssd" or "gpu".')
    capacity: Capacity = Field(description="How much it has of each resource.")


class Claim(Strict):
    """Room on one or more devices of a member's node."""

    kind: _OneOrMoreKinds = Field(
        description="A kind of device, or several in order of preference."
    )
    resources: Capacity = Field(
        description="What it needs in all. It is split in whole units of the first resource."
    )
    span: Literal["one", "fewest", "most"] = Field(
        default="one", description="Over how many devices it is split."
    )
    exclusive: bool = Field(default=False, description="Whether it has its devices to itself.")

    @model_validator(mode="after")
    def _check_first_resource(self) -> Self:
        first = next(iter(self.resources.items()), None)
        if first is None or not stored(*first):
            raise EntryError("resources", "must start with a resource that is above zero")
        return self


class Holding(Strict):
    """What adopted work holds on one device."""

    id: PlainName = Field(description="The device.")
    resources: Capacity = Field(description="What it holds there.")
    exclusive: bool = Field(default=False, description="Whether it has the device to itself.")


def _check_ids(devices: list[Device] | list[Holding]) -> list[Device] | list[Holding]:
    check_distinct("id", [device.id for device in devices])
    return devices


def _check_cores(cores: list[int]) -> list[int]:
    check_distinct("core", cores)
    return cores


_FEW = Field(max_length=limits.MAX_DEVICES, fail_fast=True)
Devices = Annotated[list[Device], _FEW, AfterValidator(_check_ids)]
Holdings = Annotated[list[Holding], _FEW, AfterValidator(_check_ids)]
Claims = Annotated[list[Claim], Field(max_length=limits.MAX_CLAIMS, fail_fast=True)]
CoreCount = Annotated[int, Field(ge=0, le=limits.MAX_CORES)]
CoreNumbers = Annotated[
    list[Annotated[int, Field(ge=0, le=limits.MAX_CORE_NUMBER)]],
    Field(max_length=limits.MAX_CORES, fail_fast=True),
    AfterValidator(_check_cores),
]
Sharing = Annotated[dict[PlainName, PlainName], Field(max_length=limits.MAX_DEVICES)]

DEVICE_PARTS: dict[str, tuple[str, type[Strict]]] = {
    "node": ("a device", Device),
    "place": ("a claim", Claim),
    "adopt": ("a held device", Holding),
}
"""What an entry of `devices` is called, and its model, by the command's `type`."""
