"""Translates the rules about tags into rows of the programme."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from moorage.migration.solver.classes import MemberClass, tag_counts_of
from moorage.migration.solver.flows import Flows
from moorage.migration.solver.programme import Sum, total
from moorage.model.constraints import UNBOUNDED, Bound, Group, Rule, Spread
from moorage.model.constraints.group import distance
from moorage.model.entities import Node
from moorage.model.tag_count import TagCount
from moorage.search.sandbox import Sandbox


class _Holder(NamedTuple):
    """Who has a rule in a domain: a class, or with None a member that stays where it is."""

    rule: Rule
    node: Node
    members: MemberClass | None


class Rules:
    """What holds now must hold at the end, and an arrival must meet its rules in full.

    No legal plan breaks these rows, unless they are `strict`. A `spread` binds only at the moment
    of arrival, and soft rules only in sum, so strict rows ask a little more than the checker does.
    """

    def __init__(self, box: Sandbox, flows: Flows, strict: bool, mends: bool = False) -> None:
        """With `mends`, each rule that is broken now gets a flag in `faults`."""
        self._box, self._flows, self._programme = box, flows, flows.programme
        self._strict, self._mends = strict, mends
        self.faults = Sum()
        """About how many members are left with a broken rule."""
        classes = [*flows.classes, *filter(None, [flows.newcomers])]
        self._counted: dict[TagCount, list[MemberClass]] = defaultdict(list)
        for each in classes:
            for tag_count in each.counted_in:
                self._counted[tag_count].append(each)
        self._nodes: dict[tuple[str, str | None], list[Node]] = {}
        self._counts: dict[tuple[TagCount, str, int | None], Sum] = {}
        self._entries: dict[tuple[MemberClass, str, str, int], Sum] = {}
        self._done: set[tuple[object, ...]] = set()
        for holder in self._residents(classes):
            self._keep(holder)
        for each in classes:
            for rule in each.rules:
                if strict or rule in each.spec.rules:
                    for node in self._one_of_each_domain(each, rule):
                        self._keep(_Holder(rule, node, each))

    def _residents(self, classes: list[MemberClass]) -> Iterator[_Holder]:
        """The rules of members that stay put, where the classes could break them."""
        box = self._box
        movers = {m for each in classes for members in each.members.values() for m in members}
        heeded = {t for each in classes for t in each.counted_in}
        scopes = sorted({tag_count.scope for tag_count in heeded})
        near = dict.fromkeys(self._flows.nodes)
        for scope in scopes:
            for domain in dict.fromkeys(node.domains.get(scope) for node in self._flows.nodes):
                near |= dict.fromkeys(box.selector.nodes_in(scope, domain) if domain else ())
        seen = set()
        for node in near if scopes else ():
            box.work += 1 + len(node.members) // 16
            for seat in sorted(node.members, key=attrgetter("generation")):
                spec = seat.request.spec
                if seat in movers or heeded.isdisjoint(spec.reads):
                    continue
                soft = spec.soft_rules if self._strict and box.keeps_soft_rules else ()
                for rule in (*spec.rules, *soft):
                    key = rule, *_domains(rule, node)
                    if key not in seen and not heeded.isdisjoint(tag_counts_of(rule)):
                        seen.add(key)
                        yield _Holder(rule, node, None)

    def _one_of_each_domain(self, each: MemberClass, rule: Rule) -> Iterable[Node]:
        nodes = [*each.nodes, *(node for node, _ in each.members)]
        return {_domains(rule, node): node for node in nodes}.values()

    def _keep(self, holder: _Holder) -> None:
        rule, node, each = holder
        if isinstance(rule, Group):
            self._keep_group(holder)
        elif (domain := node.domains.get(rule.scope)) is None:
            return
        elif isinstance(rule, Bound):
            if rule.high < UNBOUNDED:
                self._keep_maximum(rule, domain, each)
            if rule.low > rule.own:
                self._keep_minimum(rule, domain, each)
        elif isinstance(rule, Spread) and each and (self._strict or self._mends):
            self._keep_spread(rule, domain, each)

    def _keep_maximum(self, rule: Bound, domain: str, each: MemberClass | None) -> None:
        tag_count, programme, flows = rule.tag_count, self._programme, self._flows
        counted, scope = self._counted[tag_count], rule.scope
        now = tag_count.at.get(domain, 0)
        # If all that count have the rule, it needs no flag for the presence of one that has it.
        is_mutual = now <= rule.high and all(_has_maximum(other, rule) for other in counted)
        if is_mutual or each is None:
            if (key := (tag_count, domain, rule.high)) in self._done:
                return
            self._done.add(key)
        holder = None if is_mutual else each
        involved = [*counted, *([each] if each and each not in counted else [])]
        for number in range(len(flows.rounds)) if flows.is_ordered else ():
            if not any(self._entered(other, scope, domain, number).terms for other in involved):
                continue
            count = self._count(tag_count, domain, number) * 1
            count += total(self._entered(other, scope, domain, number) for other in counted)
            when = []
            if holder:
                there = self._present(holder, scope, domain, number)
                when.append(programme.any(there + self._entered(holder, scope, domain, number)))
            if now > rule.high:
                entered = total(self._entered(other, scope, domain, number) for other in involved)
                when.append(programme.any(entered))
            programme.at_most(count, rule.high, when)
        count = self._count(tag_count, domain)
        when = [programme.any(self._present(holder, scope, domain))] if holder else []
        if now > rule.high:
            self._mend(count, rule.high, when, self._holders(each, scope, domain))
            when = [*when, programme.any(total(self._came(c, scope, domain) for c in involved))]
        programme.at_most(count, rule.high, when)

    def _keep_minimum(self, rule: Bound, domain: str, each: MemberClass | None) -> None:
        tag_count, programme, scope = rule.tag_count, self._programme, rule.scope
        if self._is_alone(rule):
            return
        count, now = self._staying(tag_count, domain), tag_count.staying(domain)
        when = [programme.any(self._present(each, scope, domain))] if each else []
        if now < rule.low and (holders := self._holders(each, scope, domain)):
            self._mend(count * -1, -rule.low, when, holders)
            programme.at_least(count, now, when)
            when = [programme.any(self._came(each, scope, domain))] if each else [Sum()]
        programme.at_least(count, rule.low, when)
        if each and each is self._flows.newcomers and rule.is_self_affinity:
            # They join those who carry the tag, or else all start in one domain.
            own = self._present(each, scope, domain)
            others, least = (count - own, 1) if tag_count.total else (own, each.size)
            programme.at_least(others, least, when)

    def _keep_spread(self, rule: Spread, domain: str, each: MemberClass) -> None:
        tag_count, programme = rule.tag_count, self._programme
        came = programme.any(self._came(each, rule.scope, domain))
        there = programme.any(self._present(each, rule.scope, domain)) if self._mends else Sum()
        near = {node.domains.get(rule.scope) for node in self._flows.nodes}
        far = [other for other in rule.domain_set.domains if other not in near]
        lowest = min(far, key=lambda other: tag_count.at.get(other, 0), default=None)
        skewed = Sum()
        if self._mends and rule.own and tag_count.staying(domain) - 1 > rule.allowance():
            skewed = programme.variable()
            self.faults.add(skewed, self._holders(each, rule.scope, domain))
        for other in sorted(rule.domain_set.domains):
            if other != domain and (other in near or other == lowest):
                ahead = self._count(tag_count, domain) - self._count(tag_count, other)
                programme.at_most(ahead, rule.skew, [came])
                if rule.own:
                    programme.at_most(ahead, rule.skew, [there, Sum(1) - skewed])

    def _keep_group(self, holder: _Holder) -> None:
        rule, node, each = holder
        flows, programme = self._flows, self._programme
        nodes = [n for n in flows.nodes if _domains(rule, n) == _domains(rule, node)]
        when = [programme.any(total(flows.present(each, n) for n in nodes))] if each else []
        holders = sum(flows.present(each, n, 0).constant for n in nodes) if each else 1
        if holders and distance(rule, node):
            if not self._mends:
                return
            is_broken = programme.variable()
            self.faults.add(is_broken, holders)
            when.append(Sum(1) - is_broken)
        self._require(rule, node, when)

    def _require(self, rule: Rule, node: Node, when: list[Sum]) -> None:
        """A rule, or a part of one, holds on a node at the end."""
        programme = self._programme
        if isinstance(rule, Group):
            flags = [programme.variable() if rule.any else Sum(1) for _ in rule.parts]
            programme.at_least(total(flags), 1, when)
            for part, flag in zip(rule.parts, flags, strict=True):
                self._require(part, node, [flag] if rule.any else when)
        elif isinstance(rule, Bound) and (domain := node.domains.get(rule.scope)) is not None:
            programme.at_most(self._count(rule.tag_count, domain), rule.high, when)
            if not self._is_alone(rule):
                programme.at_least(self._staying(rule.tag_count, domain), rule.low, when)
        elif rule.overrun(node):
            programme.at_most(Sum(1), 0, when)

    def _mend(self, amount: Sum, limit: int, when: list[Sum], holders: int) -> None:
        if self._mends and holders:
            is_broken = self._programme.variable()
            self.faults.add(is_broken, holders)
            self._programme.at_most(amount, limit, [*when, Sum(1) - is_broken])

    def _is_alone(self, rule: Bound) -> bool:
        newcomers = self._flows.newcomers
        more = newcomers.size if newcomers and rule.tag_count in newcomers.counted_in else 0
        return rule.is_self_affinity and rule.tag_count.total + more == 1

    def _holders(self, each: MemberClass | None, scope: str, domain: str) -> int:
        return self._present(each, scope, domain, 0).constant if each else 1

    def _in(self, scope: str, domain: str) -> list[Node]:
        if (scope, None) not in self._nodes:
            self._nodes[scope, None] = []
            for node in self._flows.nodes:
                self._nodes.setdefault((scope, node.domains.get(scope)), []).append(node)
        return self._nodes.get((scope, domain), [])

    def _present(self, each: MemberClass, scope: str, domain: str, after: int | None = None) -> Sum:
        return total(self._flows.present(each, node, after) for node in self._in(scope, domain))

    def _count(self, tag_count: TagCount, domain: str, after: int | None = None) -> Sum:
        if (count := self._counts.get((tag_count, domain, after))) is None:
            count = total(
                self._present(each, tag_count.scope, domain, after)
                for each in self._counted[tag_count]
            )
            count.constant = tag_count.at.get(domain, 0)
            self._counts[tag_count, domain, after] = count
        return count

    def _staying(self, tag_count: TagCount, domain: str) -> Sum:
        return self._count(tag_count, domain) - Sum(tag_count.leaving.at.get(domain, 0))

    def _came(self, each: MemberClass, scope: str, domain: str) -> Sum:
        """How many enter a domain from outside it, in the whole plan."""
        if each is self._flows.newcomers:
            return self._present(each, scope, domain)
        numbers = range(len(self._flows.rounds))
        return total(self._entered(each, scope, domain, number) for number in numbers)

    def _entered(self, each: MemberClass, scope: str, domain: str, number: int) -> Sum:
        """The same in one round. One that comes and one that leaves may be the same member."""
        if (entered := self._entries.get((each, scope, domain, number))) is None:
            moves, nodes = self._flows.rounds[number], self._in(scope, domain)
            entered = total(moves.came(each, node) for node in nodes)
            left = total(moves.left(each, node) for node in nodes)
            if len(nodes) > 1 and entered.terms and left.terms:
                excess, entered = entered - left, self._programme.variable(each.size)
                self._programme.at_most(excess - entered, 0)
            self._entries[each, scope, domain, number] = entered
        return entered


def _domains(rule: Rule, node: Node) -> tuple[str | None, ...]:
    """Nodes for which these are the same are alike to the rule."""
    return tuple(node.domains.get(leaf.scope) for leaf in rule.leaves())


def _has_maximum(each: MemberClass, rule: Bound) -> bool:
    return any(
        isinstance(own, Bound) and own.tag_count is rule.tag_count and own.high <= rule.high
        for own in each.spec.rules
    )
