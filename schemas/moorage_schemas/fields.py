"""The types of field that several messages share, each with its checks."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    SkipValidation,
    Tag,
)
from pydantic_core import to_json

from moorage_schemas import limits, unsupported
from moorage_schemas.quantities import BYTE_RESOURCES, stored

DEFAULT_POOL = "default"
NODE_SCOPE = "node"
"""As a scope or a label's key, this stands for the node's id."""

ONE = "[one]"
"""The step that pydantic adds to the path of a fault in a name that could have been a list."""

_BUILT_IN_RESOURCES = BYTE_RESOURCES | {"cpu"}


class Strict(BaseModel):
    """A part of a command: no unknown field, and no value converted from another type."""

    model_config = ConfigDict(
        strict=True,
        extra="forbid",
        frozen=True,
        defer_build=True,
        serialize_by_alias=True,
    )


def by_tag(union: object, field: str) -> dict[str, Any]:
    """The models of a union, by the one value that each allows in a field."""
    return {get_args(model.model_fields[field].annotation)[0]: model for model in get_args(union)}


class EntryError(ValueError):
    """A fault in one entry of an object, which the path to the fault should name."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(f"{key} {cause}")
        self.key = key
        self.cause = cause


def _check_resources(resources: dict[str, Any]) -> dict[str, Any]:
    for name, quantity in resources.items():
        if name not in _BUILT_IN_RESOURCES:
            if (meant := name.strip().lower()) in _BUILT_IN_RESOURCES:
                raise EntryError(name, f'would be a resource of its own; did you mean "{meant}"?')
            if name in unsupported.RESOURCES:
                raise EntryError(name, "is not supported yet")
        try:
            stored(name, quantity)
        except ValueError as error:
            raise EntryError(name, str(error)) from None
    return resources


def _check_labels(labels: dict[str, str]) -> dict[str, str]:
    if NODE_SCOPE in labels:
        raise EntryError(NODE_SCOPE, "is reserved: in a rule it stands for the node's id")
    return labels


def _check_meta(meta: dict[str, Any]) -> dict[str, Any]:
    level: list[Collection[Any]] = [meta]
    for _ in range(limits.MAX_NESTING):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, dict | list)
        ]
        if not level:
            break
    else:
        raise ValueError(f"is nested deeper than the limit of {limits.MAX_NESTING} levels")
    if (size := len(to_json(meta))) > limits.MAX_META_BYTES:
        raise ValueError(f"takes {size:,} bytes; the limit is {limits.MAX_META_BYTES:,}")
    return meta


Text = Annotated[str, Field(max_length=limits.MAX_NAME_CHARACTERS)]
Name = Annotated[str, Field(min_length=1, max_length=limits.MAX_NAME_CHARACTERS)]
Seconds = Annotated[float, Field(ge=0, le=limits.MAX_AT_SECONDS, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1, le=limits.MAX_COUNT)]
Index = Annotated[int, Field(ge=0, le=limits.MAX_COUNT - 1)]
Budget = Annotated[int, Field(ge=0, le=limits.MAX_MOVES)]
Weight = Annotated[float, Field(ge=0, le=limits.MAX_WEIGHT, allow_inf_nan=False)]
MoveNumber = Annotated[int, Field(ge=1, le=limits.MAX_MOVE_NUMBER)]
Goal = Literal["balance", "consolidate", "repair"]
_Names = Annotated[
    list[Name], Field(min_length=1, max_length=limits.MAX_NODES_DOWN, fail_fast=True)
]
OneOrMoreNames = Annotated[
    Annotated[Name, Tag(ONE)] | Annotated[_Names, Tag("many")],
    Discriminator(lambda value: "many" if isinstance(value, list) else ONE),
]
Tags = Annotated[list[Name], Field(max_length=limits.MAX_TAGS, fail_fast=True)]
Meta = Annotated[dict[str, Any], AfterValidator(_check_meta)]
Labels = Annotated[
    dict[Name, Text], Field(max_length=limits.MAX_LABELS), AfterValidator(_check_labels)
]

# What a quantity may be depends on its resource, so the object that holds it checks it.
# It stays as it was written; `quantities.stored` gives its amount.
Quantity = SkipValidation[NonNegativeInt | NonNegativeFloat | str]
Resources = Annotated[
    dict[Name, Quantity], Field(max_length=limits.MAX_RESOURCES), AfterValidator(_check_resources)
]
