"""The types of field that several messages share, each with its checks."""

import re
from collections.abc import Collection, Sequence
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

from moorage_schemas import limits
from moorage_schemas.quantities import BYTE_RESOURCES, stored

DEFAULT_POOL = "default"
NODE_SCOPE = "node"
"""As a scope or a label's key, this stands for the node's id."""

ONE = "[one]"
"""The step that pydantic adds to the path of a fault in a name that could have been a list."""

ONE_OR_MANY = Discriminator(lambda value: "many" if isinstance(value, list) else ONE)

_BUILT_IN_RESOURCES = BYTE_RESOURCES | {"cpu", "ecu"}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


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


def check_distinct(what: str, values: Sequence[str | int]) -> None:
    seen: dict[str | int, int] = {}
    for place, value in enumerate(values):
        if seen.setdefault(value, place) != place:
            written = f'"{value:.60}"' if isinstance(value, str) else value
            raise ValueError(f"has the {what} {written} twice, at [{seen[value]}] and [{place}]")


def _check_plain(name: str) -> str:
    if _CONTROL_CHARACTER.search(name):
        raise ValueError("must not hold a control character, such as a tab or a line break")
    return name


def _check_resource_name(name: str) -> str:
    if name not in _BUILT_IN_RESOURCES and (meant := name.strip().lower()) in _BUILT_IN_RESOURCES:
        raise ValueError(f'would be a resource of its own; did you mean "{meant}"?')
    return name


def _check_no_ecu(by_resource: dict[str, Any]) -> dict[str, Any]:
    if "ecu" in by_resource:
        cause = 'belongs only in the "resources" of a request; a node has "cpu" and "core_speed"'
        raise EntryError("ecu", cause)
    return by_resource


def _check_resource_names(by_resource: dict[str, Any]) -> dict[str, Any]:
    for name in by_resource:
        try:
            _check_resource_name(name)
        except ValueError as error:
            raise EntryError(name, str(error)) from None
    return by_resource


def _check_resources(resources: dict[str, Any]) -> dict[str, Any]:
    for name, quantity in _check_resource_names(resources).items():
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
PlainName = Annotated[Name, AfterValidator(_check_plain)]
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
    ONE_OR_MANY,
]
Tags = Annotated[list[Name], Field(max_length=limits.MAX_TAGS, fail_fast=True)]
Taints = Annotated[list[Name], Field(max_length=limits.MAX_TAINTS, fail_fast=True)]
Priority = Annotated[int, Field(ge=-limits.MAX_PRIORITY, le=limits.MAX_PRIORITY)]
Lifetime = Annotated[float, Field(gt=0, le=limits.MAX_AT_SECONDS, allow_inf_nan=False)]
TenantWeight = Annotated[
    float, Field(ge=limits.MIN_TENANT_WEIGHT, le=limits.MAX_WEIGHT, allow_inf_nan=False)
]
Meta = Annotated[dict[str, Any], AfterValidator(_check_meta)]
Labels = Annotated[
    dict[Name, Text], Field(max_length=limits.MAX_LABELS), AfterValidator(_check_labels)
]

# What a quantity may be depends on its resource, so the object that holds it checks it.
# It stays as it was written; `quantities.stored` gives its amount.
Quantity = SkipValidation[NonNegativeInt | NonNegativeFloat | str]
Resources = Annotated[
    dict[PlainName, Quantity],
    Field(max_length=limits.MAX_RESOURCES),
    AfterValidator(_check_resources),
]
Capacity = Annotated[Resources, AfterValidator(_check_no_ecu)]
ResourceNames = Annotated[
    list[Annotated[PlainName, AfterValidator(_check_resource_name)]],
    Field(max_length=limits.MAX_RESOURCES, fail_fast=True),
]
Ratio = Annotated[float, Field(gt=0, le=limits.MAX_OVERCOMMIT, allow_inf_nan=False)]
Overcommit = Annotated[
    dict[PlainName, Ratio],
    Field(max_length=limits.MAX_RESOURCES),
    AfterValidator(_check_resource_names),
    AfterValidator(_check_no_ecu),
]
CoreSpeed = Annotated[
    float, Field(ge=limits.MIN_CORE_SPEED, le=limits.MAX_CORE_SPEED, allow_inf_nan=False)
]
