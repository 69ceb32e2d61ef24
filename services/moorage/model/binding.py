"""Gives a new spec its rules, and enters them in the indexes from which they are answered."""

from __future__ import annotations

from moorage.model.constraints import UNBOUNDED, Bound, Group, Label, Rule, Spread
from moorage.model.constraints.group import flattened
from moorage.model.constraints.spread import Fields
from moorage.model.entities import Spec
from moorage.model.tag_count import Tally, Tenants, only
from moorage.model.tag_counts import Tallies
from moorage.model.wire import Json


def bind_rules(spec: Spec, tallies: Tallies, fields: Fields) -> None:
    """Give a new spec its rules, and enter them in the indexes."""
    tallies.add_carrier(spec)
    if not spec.sources:
        return
    sources = list(flattened(spec.sources))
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
    if kind == "spread":
        spec.restless = True
        labels = [each for each, soft in beside if each["kind"] == "label" and not soft]
        field = fields.take(spec, source["scope"], labels)
        return Spread(source, tally, own, source["max_skew"], field)
    return Bound.read(source, tally, own)


def _watch_for_life(spec: Spec, rule: Rule) -> None:
    bounds = [leaf for leaf in rule.leaves() if isinstance(leaf, Bound)]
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
