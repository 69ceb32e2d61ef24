"""The rules that a request may set on where it runs."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Discriminator, Field, Tag, model_validator

from moorage_schemas import limits
from moorage_schemas.fields import NODE_SCOPE, Name, Strict, Text, by_tag

Bound = Annotated[int, Field(ge=0, le=limits.MAX_RULE_BOUND)]
Values = Annotated[list[Text], Field(max_length=limits.MAX_RULE_VALUES, fail_fast=True)]
TenantNames = Annotated[
    list[Name], Field(min_length=1, max_length=limits.MAX_RULE_VALUES, fail_fast=True)
]


def _form_of_tenants(tenants: object) -> str:
    return "word" if isinstance(tenants, str) else "names"


Tenants = Annotated[
    Annotated[Literal["all", "others"], Tag("word")] | Annotated[TenantNames, Tag("names")],
    Discriminator(_form_of_tenants),
]


def _given(field: str, json_type: str) -> dict[str, Any]:
    """JSON Schema for a field that is there and is not null."""
    return {"required": [field], "properties": {field: {"type": json_type}}}


class BaseRule(Strict):
    """The fields that every rule may have."""

    soft: bool = Field(default=False, description="If true, a preference that forbids nothing.")


class TagRule(BaseRule):
    """A rule about the allocations that carry a tag in a domain."""

    tag: Name = Field(description="The tag whose carriers are counted.")
    scope: Name = Field(
        default=NODE_SCOPE,
        description='What makes a domain: "node", or a label whose value the nodes share.',
    )
    tenants: Tenants | None = Field(
        default=None,
        description='Whose tags count: "all", "others" or a list. Left out, the same tenant\'s.',
    )


class AntiAffinity(TagRule):
    """No other allocation in the domain carries the tag."""

    kind: Literal["anti_affinity"] = Field(description="The kind of rule.")


class Affinity(TagRule):
    """Another allocation in the domain carries the tag, or this is its only carrier anywhere."""

    kind: Literal["affinity"] = Field(description="The kind of rule.")


class Cardinality(TagRule):
    """The carriers of the tag in the domain, this one included, number within the bounds."""

    model_config = ConfigDict(
        json_schema_extra={"anyOf": [_given("min", "integer"), _given("max", "integer")]}
    )

    kind: Literal["cardinality"] = Field(description="The kind of rule.")
    min: Bound | None = Field(default=None, description="The fewest. Give this, `max` or both.")
    max: Bound | None = Field(default=None, description="The most. Left out, there is no limit.")

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError('needs "min", "max" or both')
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"has a min of {self.min}, which is above its max of {self.max}")
        return self


class Spread(TagRule):
    """On arrival, the domain's carriers of the tag outnumber the lowest count by little."""

    kind: Literal["spread"] = Field(description="The kind of rule.")
    max_skew: Annotated[int, Field(ge=1, le=limits.MAX_RULE_BOUND)] = Field(
        default=1, description="The most by which its domain, itself included, tops the lowest."
    )


class Label(BaseRule):
    """The node's label is among some values, or is not. Give one of `in` and `not_in`."""

    model_config = ConfigDict(
        json_schema_extra={"oneOf": [_given("in", "array"), _given("not_in", "array")]}
    )

    kind: Literal["label"] = Field(description="The kind of rule.")
    key: Name = Field(description='The label to look at; "node" is the node\'s id.')
    in_: Annotated[Values, Field(min_length=1)] | None = Field(
        default=None, alias="in", description="Allowed values. A node without the label fails."
    )
    not_in: Values | None = Field(
        default=None, description="Forbidden values. A node without the label passes."
    )

    @model_validator(mode="after")
    def _check_one_list(self) -> Self:
        if (self.in_ is None) == (self.not_in is None):
            raise ValueError('needs exactly one of "in" and "not_in"')
        return self


class Group(BaseRule):
    """A rule made of other rules."""

    of: list["Rule"] = Field(min_length=1, fail_fast=True, description="The rules, of any kind.")


class AnyOf(Group):
    """At least one of the rules holds."""

    kind: Literal["any"] = Field(description="The kind of rule.")


class AllOf(Group):
    """Every one of the rules holds."""

    kind: Literal["all"] = Field(description="The kind of rule.")


def _check_extent(rules: object) -> object:
    """Refuse too many rules, or too deep, before any of them is looked into."""
    level, leaves = rules if isinstance(rules, list) else [], 0
    for _ in range(limits.MAX_RULE_NESTING + 1):
        groups = [
            rule["of"]
            for rule in level
            if isinstance(rule, dict) and isinstance(rule.get("of"), list)
        ]
        leaves += len(level) - len(groups)
        level = [rule for group in groups for rule in group]
        if leaves + len(level) > limits.MAX_RULES:
            raise ValueError(f"has more entries than the limit of {limits.MAX_RULES:,}")
        if not groups:
            return rules
    raise ValueError(f"is nested deeper than the limit of {limits.MAX_RULE_NESTING} levels")


AnyRule = AntiAffinity | Affinity | Cardinality | Spread | Label | AnyOf | AllOf
Rule = Annotated[AnyRule, Field(discriminator="kind")]
Rules = Annotated[
    list[Rule], Field(max_length=limits.MAX_RULES, fail_fast=True), BeforeValidator(_check_extent)
]

RULES: dict[str, type[Strict]] = by_tag(AnyRule, "kind")
"""Each rule's model, by its `kind`."""
