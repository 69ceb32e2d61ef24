"""Gives a new spec its rules, and enters them in the indexes from which they are answered."""

from __future__ import annotations

from sys import intern

from moorage.model.constraints import UNBOUNDED, Bound, Group, Label, Needs, Rule, Spread
from moorage.model.constraints.group import flattened
from moorage.model.constraints.spread import DomainSets
from moorage.model.entities import Spec
from moorage.model.facts import Hosts
from moorage.model.plain_json import Json
from moorage.model.tag_count import TagCount, Tenants, only
from moorage.model.tag_counts import TagCounts


def bind_rules(spec: Spec, tag_counts: TagCounts, domain_sets: DomainSets, hosts: Hosts) -> None:
    """Give a new spec its rules, and enter them in the indexes."""
    if spec.tags and (model := tag_counts.bound_alike(spec)):
        return _bind_like(spec, model, tag_counts, domain_sets)
    tag_counts.add_carrier(spec)
    facts = spec.terms.facts
    if not (spec.sources or facts):
        return None
    sources = list(flattened(spec.sources))
    reads: list[TagCount] = []
    rules: list[Rule] = [Needs(facts, hosts)] if facts and facts.needs_anything else []
    soft_rules: list[Rule] = []
    labels = [*rules, *filter(None, (_of_labels(each) for each, soft in sources if not soft))]
    for source, soft in sources:
        rule = _translate(source, spec, tag_counts, domain_sets, labels, reads)
        (soft_rules if soft else rules).append(rule)
        if isinstance(rule, Bound):
            if rule.high < UNBOUNDED:
                tag_counts.set_maximum(spec, rule.tag_count, rule.high, soft)
                if soft:
                    rule.domain_set = domain_sets.take(spec, rule.scope, [], spec.tolerates)
            if rule.low > rule.own and soft:
                tag_counts.set_maximum(spec, rule.tag_count, -rule.low, soft)
            elif rule.low > rule.own:
                _watch_minimums(spec, rule)
        elif isinstance(rule, Group) and not soft:
            _watch_minimums(spec, rule)
    spec.rules, spec.soft_rules, spec.reads = tuple(rules), tuple(soft_rules), tuple(reads)
    if spec.reads == spec.counted_in:
        spec.reads = spec.counted_in  # one tuple for both
    return None


def _bind_like(spec: Spec, model: Spec, tag_counts: TagCounts, domain_sets: DomainSets) -> None:
    """The members of a group often differ only in size. Their specs share all of the rules."""
    spec.tags, spec.sources = model.tags, model.sources
    spec.rules, spec.soft_rules, spec.minimums = model.rules, model.soft_rules, model.minimums
    spec.depends_on, spec.wakes_on_arrivals = model.depends_on, model.wakes_on_arrivals
    tag_counts.add_like(spec, model)
    if spec.wakes_on_arrivals or spec.soft_rules:
        domain_sets.take_like(spec, model)


def _translate(
    source: Json, spec: Spec, tag_counts: TagCounts, domain_sets: DomainSets,
    labels: list[Rule], reads: list[TagCount],
) -> Rule:  # fmt: skip
    """Make one rule, and add the tag counts that it reads to `reads`."""
    kind = source["kind"]
    if kind == "label":
        return Label.read(source)
    if "of" in source:
        parts = []
        for part in source["of"]:
            parts.append(_translate(part, spec, tag_counts, domain_sets, labels, reads))
        return Group(source, kind == "any", parts)
    tag_count = tag_counts.watch(source["tag"], source["scope"], _tenants(source, spec.tenant))
    reads.append(tag_count)
    # The rule keeps its source, which need not have copies of these.
    source["kind"], source["tag"], source["scope"] = intern(kind), tag_count.tag, tag_count.scope
    own = int(source["tag"] in spec.tags and tag_count.covers(spec.tenant))
    if kind == "spread":
        spec.wakes_on_arrivals = True
        domain_set = domain_sets.take(spec, source["scope"], labels, spec.tolerates)
        return Spread(source, tag_count, own, source["max_skew"], domain_set)
    return Bound.read(source, tag_count, own)


def _of_labels(source: Json) -> Rule | None:
    """What a rule asks of a node's labels, whatever runs there."""
    if "of" not in source:
        return Label.read(source) if source["kind"] == "label" else None
    parts, is_any = list(filter(None, map(_of_labels, source["of"]))), source["kind"] == "any"
    if not parts or (is_any and len(parts) < len(source["of"])):
        return None
    return Group(source, is_any, parts)


def _watch_minimums(spec: Spec, rule: Rule) -> None:
    bounds = [leaf for leaf in rule.leaves() if isinstance(leaf, Bound)]
    if bounds:
        spec.minimums += (rule,)
        spec.wakes_on_arrivals = True
    for bound in bounds:
        tag_count = bound.tag_count
        tag_count.watchers = tag_count.watchers or {}
        tag_count.highest_minimum = max(tag_count.highest_minimum, bound.low)
        if bound is not rule:
            tag_count.nest(
                bound.low, bound.high if bound.high < UNBOUNDED else None, bound.is_self_affinity
            )
        if tag_count not in spec.depends_on:
            spec.depends_on += (tag_count,)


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
