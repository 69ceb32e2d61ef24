"""Rules as the books hold them: every tag rule is a range for one tally."""

from __future__ import annotations

from dataclasses import dataclass

from moorage.model.requests import Spec
from moorage.model.tallies import Tallies, Tally, Tenants
from moorage.model.wire import Json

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

    @property
    def scopes(self) -> list[str]:
        return [self.tally.scope]


@dataclass(slots=True, eq=False)
class Label:
    source: Json
    key: str
    values: frozenset[str]
    wanted: bool

    @property
    def scopes(self) -> list[str]:
        return [self.key]


Rule = Bound | Label


def bind_rules(spec: Spec, tallies: Tallies) -> None:
    """Give a new spec its rules, and enter them in the indexes."""
    tallies.add_carrier(spec)
    for source in spec.sources:
        rule, soft = _translate(source, spec, tallies), "soft" in source
        (spec.wishes if soft else spec.rules).append(rule)
        if isinstance(rule, Bound):
            tally = rule.tally
            if rule.high < UNBOUNDED:
                tallies.set_ceiling(spec, tally, rule.high, soft)
            if rule.low > rule.own and not soft:
                spec.floors.append(rule)
                tally.highest_floor = max(tally.highest_floor, rule.low)
                if tally not in spec.watchful:
                    spec.watchful.append(tally)


def _translate(source: Json, spec: Spec, tallies: Tallies) -> Rule:
    kind = source["kind"]
    if kind == "label":
        wanted = "in" in source
        return Label(source, source["key"], frozenset(source["in" if wanted else "not_in"]), wanted)
    tally = tallies.watch(spec, source["tag"], source["scope"], _tenants(source, spec.tenant))
    own = int(source["tag"] in spec.tags and tally.covers(spec.tenant))
    if kind == "anti_affinity":
        return Bound(source, tally, own, 0, own)
    if kind == "affinity":
        return Bound(source, tally, own, own + 1, UNBOUNDED, founding=bool(own))
    return Bound(source, tally, own, source.get("min", 0), source.get("max", UNBOUNDED))


def _tenants(source: Json, own: str) -> Tenants:
    match source.get("tenants"):
        case None:
            return (own,), False
        case "all":
            return (), True
        case "others":
            return (own,), True
        case names:
            return tuple(names), False


def describe(rule: Rule) -> str:
    """The rule as a phrase for a person."""
    source = rule.source
    if isinstance(rule, Label):
        values = sorted(rule.values)
        shown = ", ".join(values[:5]) + (", ..." if len(values) > 5 else "")
        return f"label {rule.key} {'in' if rule.wanted else 'not in'} ({shown})"
    bounds = "".join(f", {name} {source[name]}" for name in ("min", "max") if name in source)
    return f"{source['kind']} (tag {source['tag']}, scope {source['scope']}{bounds})"
