"""Sorts members into classes. To the programme, those of one class are interchangeable."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from copy import copy
from dataclasses import dataclass, field

from moorage.model import checker
from moorage.model.constraints import Bound, Rule, Spread
from moorage.model.entities import Member, Node, Spec
from moorage.model.equipment import Amounts
from moorage.model.tag_count import TagCount
from moorage.search.sandbox import Sandbox


@dataclass(eq=False, slots=True)
class MemberClass:
    spec: Spec
    """That of one of them."""
    nodes: list[Node]
    """Those that they may use, whatever else runs there."""
    counted_in: frozenset[TagCount]
    rules: list[Rule]
    """Those about tags that the programme heeds."""
    members: dict[tuple[Node, Amounts], list[Member]] = field(default_factory=dict)
    """By where they are, and what they take there."""
    size: int = 0
    is_singled_out: bool = False
    is_misplaced: bool = False
    """They are all on one node, which a rule of theirs forbids."""


def tag_counts_of(rule: Rule) -> list[TagCount]:
    return [leaf.tag_count for leaf in rule.leaves() if isinstance(leaf, Bound | Spread)]


class Classifier:
    def __init__(self, box: Sandbox) -> None:
        self._box = box
        self._verdicts: dict[object, dict[Node, bool]] = {}

    def classify(self, nodes: list[Node], heeded: Container[TagCount]) -> list[MemberClass]:
        """The movable members of these nodes. Rules on tags that are not heeded are left out."""
        box, classes = self._box, dict[object, MemberClass]()
        targets = [node for node in nodes if box.targets[node.slot]]
        for node in nodes:
            alike: dict[tuple[Spec, bool, tuple[str, ...]], list[Member]] = {}
            for member in box.movable_on(node):
                request, avoided = member.request, tuple(box.avoids(member))
                alike.setdefault((request.spec, request is box.singled_out, avoided), []).append(
                    member
                )
            for (spec, is_singled_out, _), members in alike.items():
                box.work += 1 + len(targets) // 16
                each = self._class_of(spec, self._usable(members[0], targets), heeded)
                each.is_singled_out = is_singled_out
                each.is_misplaced = any(r.overrun(node) for r in without_tag_rules(spec).rules)
                key = (
                    spec.usage, spec.amounts, spec.cores, repr(spec.claims), tuple(each.nodes),
                    each.counted_in, tuple(each.rules), is_singled_out, each.is_misplaced and node,
                )  # fmt: skip
                each = classes.setdefault(key, each)
                each.size += len(members)
                for member in members:
                    each.members.setdefault((node, member.charge), []).append(member)
        _fix_the_hemmed_in(list(classes.values()), targets)
        return list(classes.values())

    def newcomers(
        self, spec: Spec, count: int, nodes: list[Node], heeded: Container[TagCount]
    ) -> MemberClass:
        bare = without_tag_rules(spec)
        usable = [
            node
            for node in nodes
            if node.open and _has_scopes(spec, node) and not checker.objection(bare, node)
        ]
        each = self._class_of(spec, usable, heeded)
        each.size = count
        return each

    def _usable(self, member: Member, targets: list[Node]) -> list[Node]:
        """Its own node is among them, so that it can be of one class with members elsewhere."""
        spec, source, avoided = member.request.spec, member.node, self._box.avoids(member)
        verdicts = self._verdicts.setdefault((spec, source), {source: True})
        if unknown := [node for node in targets if node not in verdicts]:
            bare = without_tag_rules(spec)
            soft = spec.soft_rules if self._box.keeps_soft_rules else ()
            soft = tuple(rule for rule in soft if not tag_counts_of(rule))
            for node in unknown:
                verdicts[node] = not (
                    checker.move_ban(member, node)
                    or checker.objection(bare, node, source)
                    or (spec.reads and not _has_scopes(spec, node))
                    or (soft and sum(r.penalty(node) - r.penalty(source) for r in soft) > 0)
                )
        return [node for node in targets if verdicts[node] and node.id not in avoided]

    def _class_of(self, spec: Spec, nodes: list[Node], heeded: Container[TagCount]) -> MemberClass:
        rules = [
            rule
            for rule in (*spec.rules, *(spec.soft_rules if self._box.keeps_soft_rules else ()))
            if any(each in heeded for each in tag_counts_of(rule))
        ]
        counted_in = frozenset(each for each in spec.counted_in if each in heeded)
        return MemberClass(spec, nodes, counted_in, rules)


def _fix_the_hemmed_in(classes: list[MemberClass], targets: list[Node]) -> None:
    """A class can move only into room that is free, or that others who can move might leave."""
    room, fixed = {node: Counter(node.free) for node in targets}, classes
    while freed := [each for each in fixed if _could_move(each, room)]:
        fixed = [each for each in fixed if each not in freed]
        for each in freed:
            for (node, charge), members in each.members.items():
                if node in room:
                    room[node].update({name: amount * len(members) for name, amount in charge})
    for each in fixed:
        each.nodes = []


def _could_move(each: MemberClass, room: dict[Node, Counter[str]]) -> bool:
    homes = {node for node, _ in each.members}
    return any(
        homes != {node} and all(n <= room[node][name] for name, n in each.spec.charge(node))
        for node in each.nodes
    )


def without_tag_rules(spec: Spec) -> Spec:
    """For asking the checker what it objects to whatever else runs on a node."""
    if not (spec.counted_in or spec.reads):
        return spec
    bare = copy(spec)
    bare.rules = tuple(rule for rule in spec.rules if not tag_counts_of(rule))
    bare.counted_in = ()
    return bare


def _has_scopes(spec: Spec, node: Node) -> bool:
    return all(
        rule.scope in node.domains for rule in spec.rules if isinstance(rule, Bound | Spread)
    )
