"""Rules as the books hold them. Most tag rules are a range for one tally."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from moorage.model.labels import Label
from moorage.model.requests import Spec
from moorage.model.skew import Field, Fields
from moorage.model.tallies import Tallies, Tally, Tenants, only
from moorage.model.wire import Json

__all__ = ["UNBOUNDED", "Bound", "Group", "Label", "Rule", "Spread", "bind_rules", "describe"]

UNBOUNDED = 1 << 40


@dataclass(slots=True, eq=False)
class Bound:
    """The tally in the member's domain, itself included if it counts, is from `low` to `high`."""

    source: Json
    tally: Tally
    own: int
    """1 if the member itself is counted."""
    low: int
    high: int
    founding: bool = False
    """The lower bound is waived while the member is the only one anywhere that counts."""
    field: Field | None = None
    """For a soft ceiling: the domains of all the open nodes."""


@dataclass(slots=True, eq=False)
class Spread:
    source: Json
    tally: Tally
    own: int
    skew: int
    field: Field


@dataclass(slots=True, eq=False)
class Group:
    source: Json
    any: bool
    parts: list[Rule]

    def combine(self, distances: list[int]) -> int:
        """How far it is from holding, given how far each part is."""
        return min(distances) if self.any else sum(distances)


Leaf = Bound | Spread | Label
Rule = Leaf | Group


def leaves(rule: Rule) -> Iterator[Leaf]:
    if isinstance(rule, Group):
        for part in rule.parts:
            yield from leaves(part)
    else:
        yield rule


def scopes(rule: Rule) -> list[str]:
    return [leaf.key if isinstance(leaf, Label) else leaf.tally.scope for leaf in leaves(rule)]


def bind_rules(spec: Spec, tallies: Tallies, fields: Fields) -> None:
    """Give a new spec its rules, and enter them in the indexes."""
    tallies.add_carrier(spec)
    if not spec.sources:
        return
    sources = list(_flattened(spec.sources, soft=False))
    watches: list[Tally] = []
    rules: list[Rule] = []
    wishes: list[Rule] = []
    for source, soft in sources:
        rule = _translate(source, spec, tallies, fields, sources, watches)
        (wishes if soft else rules).append(rule)
        if isinstance(rule, Bound):
            if rule.high < UNBOUNDED:
                tallies.set_ceiling(spec, rule.tally, rule.high, soft)
                if soft:
                    rule.field = fields.take(spec, rule.tally.scope, [])
            if rule.low > rule.own and soft:
                tallies.set_ceiling(spec, rule.tally, -rule.low, soft)
            elif rule.low > rule.own:
                _watch_for_life(spec, rule)
        elif isinstance(rule, Group) and not soft:
            _watch_for_life(spec, rule)
    spec.rules, spec.wishes, spec.watches = tuple(rules), tuple(wishes), tuple(watches)


def _translate(
    source: Json, spec: Spec, tallies: Tallies, fields: Fields, beside: list[tuple[Json, bool]],
    watches: list[Tally],
) -> Rule:  # fmt: skip
    """Make one rule, and add the tallies that it reads to `watches`."""
    kind = source["kind"]
    if kind == "label":
        return Label.read(source)
    if "of" in source:
        parts = []
        for part in source["of"]:
            parts.append(_translate(part, spec, tallies, fields, beside, watches))
        return Group(source, kind == "any", parts)
    tally = tallies.watch(source["tag"], source["scope"], _tenants(source, spec.tenant))
    watches.append(tally)
    own = int(source["tag"] in spec.tags and tally.covers(spec.tenant))
    if kind == "anti_affinity":
        return Bound(source, tally, own, 0, own)
    if kind == "affinity":
        return Bound(source, tally, own, own + 1, UNBOUNDED, founding=bool(own))
    if kind == "spread":
        spec.restless = True
        labels = [each for each, soft in beside if each["kind"] == "label" and not soft]
        field = fields.take(spec, source["scope"], labels)
        return Spread(source, tally, own, source["max_skew"], field)
    return Bound(source, tally, own, source.get("min", 0), source.get("max", UNBOUNDED))


def _watch_for_life(spec: Spec, rule: Rule) -> None:
    bounds = [leaf for leaf in leaves(rule) if isinstance(leaf, Bound)]
    if bounds:
        spec.floors += (rule,)
        spec.restless = True
    for bound in bounds:
        tally = bound.tally
        tally.highest_floor = max(tally.highest_floor, bound.low)
        if bound is not rule:
            tally.nest(bound.low, bound.high if bound.high < UNBOUNDED else None, bound.founding)
        if tally not in spec.watchful:
            spec.watchful += (tally,)


def _flattened(sources: Sequence[Json], soft: bool) -> Iterator[tuple[Json, bool]]:
    """Each rule that stands by itself, and whether it is soft."""
    for source in sources:
        if "of" not in source:
            yield source, soft or "soft" in source
        elif source["kind"] == "all" or len(source["of"]) == 1:
            yield from _flattened(source["of"], soft or "soft" in source)
        else:
            hard = None if soft else _hard_part(source)
            if hard:
                yield hard, False
            if hard != source:
                yield source, True


def _hard_part(source: Json) -> Json | None:
    """What is left of a rule if its soft parts are taken to hold; None if it then always does."""
    if "soft" in source or "of" not in source:
        return None if "soft" in source else source
    parts = list(filter(None, map(_hard_part, source["of"])))
    if not parts or (source["kind"] == "any" and len(parts) < len(source["of"])):
        return None
    return source | {"of": parts}


def _tenants(source: Json, own: str) -> Tenants:
    match source.get("tenants"):
        case None:
            return only(own)
        case "all":
            return (), True
        case "others":
            return (own,), True
        case names:
            return tuple(names), False


def describe(rule: Rule) -> str:
    """The rule as a phrase for a person."""
    source = rule.source
    if isinstance(rule, Group):
        return f"{source['kind']} of [{_some([*map(describe, rule.parts[:6])])}]"
    if isinstance(rule, Label):
        return (
            f"label {rule.key} {'in' if rule.wanted else 'not in'} ({_some(sorted(rule.values))})"
        )
    terms = ("min", "max", "max_skew")
    bounds = "".join(f", {name} {source[name]}" for name in terms if name in source)
    return f"{source['kind']} (tag {source['tag']}, scope {source['scope']}{bounds})"


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
