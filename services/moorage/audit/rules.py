"""Which rules are broken, and which moves would mend them?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from moorage.audit import rebalancing
from moorage.audit.findings import Breach, Failover, Plan, Rules
from moorage.audit.subject import Subject
from moorage.model import audit, checker
from moorage.model.constraints import Bound, Label, Rule, Spread
from moorage.model.constraints.group import distance
from moorage.model.entities import Member
from moorage.model.equipment import SEPARATOR
from moorage.model.nodes import NODE
from moorage.scheduling.obstacles import some_of
from moorage_schemas.quantities import readable


def rules(subject: Subject, failovers: Sequence[Failover]) -> Rules:
    state = subject.state
    broken = [*_overfilled(subject), *_broken(subject)]
    unmet = [
        _breach(subject, member, rule)
        for member in audit.soft_distances(state)
        for rule in member.request.spec.soft_rules
        if distance(rule, member.node) or (isinstance(rule, Spread) and rule.is_skewed(member.node))
    ]
    specs = (member.request.spec for node in state.nodes.values() for member in node.members)
    return Rules(
        ruled=sum(bool(spec.rules or spec.soft_rules) for spec in specs),
        broken=broken,
        unmet_preferences=unmet,
        repair=rebalancing.plan(subject, "repair", None, failovers) if broken or unmet else Plan(),
    )


def _overfilled(subject: Subject) -> Iterator[Breach]:
    for node in audit.overfilled(subject.state):
        amounts = [
            f"{readable(key.rpartition(SEPARATOR)[2], amount)} {key.replace(SEPARATOR, ' ')}"
            for key, amount in audit.overfill(node).items()
        ]
        yield Breach(node=node.id, name=None, detail=f"it is overfilled by {', '.join(amounts)}")


def _broken(subject: Subject) -> Iterator[Breach]:
    state = subject.state
    for members, fault in (
        (audit.rule_breakers(state), checker.unmet),
        (audit.skewed(state), checker.skew),
    ):
        for member in reversed(members):
            if rule := fault(member):
                yield _breach(subject, member, rule)


def _breach(subject: Subject, member: Member, rule: Rule) -> Breach:
    name = subject.named(member.request.id, member.index)["name"]
    return Breach(node=member.node.id, name=name, detail=_in_words(subject, member, rule))


def _in_words(subject: Subject, member: Member, rule: Rule) -> str:
    node = member.node
    if isinstance(rule, Label):
        return f"it is on a host outside its rule: {rule.describe()}"
    if not isinstance(rule, Bound | Spread) or rule.scope not in node.domains:
        return f"its rule does not hold: {rule.describe()}"
    tag, domain = rule.tag_count.tag, node.domains[rule.scope]
    place = "its host" if rule.scope == NODE else f"{rule.scope} {domain}"
    if isinstance(rule, Spread):
        return f'{place} has too many of "{tag}" for an even spread (max_skew {rule.skew})'
    if rule.source["kind"] == "affinity":
        return f'it must run with "{tag}", and {place} has no other'
    if rule.source["kind"] == "cardinality":
        return f"{place} has {rule.tag_count.at.get(domain, 0):,}, against {rule.describe()}"
    others = [
        subject.named(each.request.id, each.index)["name"]
        for near in subject.selector.nodes_in(rule.scope, domain)
        for each in near.members
        if each is not member and rule.tag_count in each.request.spec.counted_in
    ]
    return f'it shares {place} with {some_of(sorted(others))}, against the rule "{tag}"'
