"""Picks who must leave so that a node can take a newcomer."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from moorage.model.constraints import Bound
from moorage.model.entities import Member, Node, Spec
from moorage.model.equipment import read_grant
from moorage.model.nodes import NODE
from moorage.model.tag_count import TagCount
from moorage.search.sandbox import Sandbox

Weight = Callable[[Member], float]


class Ejection(NamedTuple):
    member: Member
    seat: Node
    scope: str | None
    """It must leave the newcomer's whole domain at this scope."""


def ejections(
    box: Sandbox, spec: Spec, node: Node, weight: Weight, mover: Member | None = None
) -> list[Ejection] | None:
    """The members whose rules block the newcomer, then a cheap set that frees enough room."""
    chosen: dict[Member, str | None] = {}
    for tag_count, blocking, count in _blockers(box, spec, node, mover):
        blocking = sorted(filter(box.movable, blocking), key=lambda m: (m not in chosen, weight(m)))
        if len(blocking) < count:
            return None
        for member in blocking[:count]:
            chosen[member] = chosen.get(member) or (
                tag_count.scope if tag_count.scope != NODE else None
            )
    short = {name: amount - node.free.get(name, 0) for name, amount in spec.charge(node)}
    for member in chosen:
        if member.node is node:
            _credit(short, member, 1)
    others = [member for member in node.members if box.movable(member) and member not in chosen]
    if (covering := cover(short, others, weight)) is None:
        return None
    chosen |= dict.fromkeys(covering)
    if spec.claims:
        holders = sorted((m for m in others if m.grant and m not in chosen), key=weight)
        if (more := _free_devices(box, spec, node, list(chosen), holders)) is None:
            return None
        chosen |= dict.fromkeys(more)
    return [Ejection(member, member.node, scope) for member, scope in chosen.items()]


def cover(short: dict[str, int], members: list[Member], weight: Weight) -> list[Member] | None:
    """Members that between them free what is short, the largest first."""
    short = {name: amount for name, amount in short.items() if amount > 0}
    kinds: dict[object, list[Member]] = {}
    for member in sorted(members, key=lambda member: member.generation):
        kinds.setdefault((member.request.spec, member.grant), []).append(member)
    whole, chosen = dict(short), []
    if not whole:
        return []
    offers = []
    for alike in kinds.values():
        if frees := [(name, n, whole[name]) for name, n in alike[-1].charge if name in whole]:
            size = sum([amount / needed for _, amount, needed in frees])
            offers.append((alike, frees, weight(alike[-1]), -size))
    while max(short.values()) > 0:
        best, best_worth = None, (0.0, 0.0)
        for alike, frees, cost, smallness in offers:
            covered = 0.0
            for name, amount, needed in frees:
                if (left := short[name]) > 0:
                    covered += (amount if amount < left else left) / needed
            if covered and alike and (worth := (covered / cost, smallness)) > best_worth:
                best, best_worth = alike, worth
        if best is None:
            return None
        chosen.append(best.pop())
        _credit(short, chosen[-1], 1)
    for member in sorted(chosen[:-1], key=weight, reverse=True):
        _credit(short, member, -1)
        if any(amount > 0 for amount in short.values()):
            _credit(short, member, 1)
        else:
            chosen.remove(member)
    return chosen


def _free_devices(
    box: Sandbox, spec: Spec, node: Node, leaving: list[Member], holders: list[Member]
) -> list[Member] | None:
    """Who else must go for the claims to fit. Takes all off, then puts the costliest back."""

    def fits() -> bool:
        box.work += 1
        return bool(read_grant(box.selector.grant(spec, node)).charge)

    state, needed = box.state, []
    for member in leaving + holders:
        state.unseat(member)
    possible = fits()
    for member in reversed(holders):
        state.seat(member)
        if possible and not fits():
            state.unseat(member)
            needed.append(member)
    for member in leaving + needed:
        state.seat(member)
    return needed if possible else None


def in_domain(box: Sandbox, scope: str, domain: str) -> list[Member]:
    nodes = box.selector.nodes_in(scope, domain)
    box.work += len(nodes) // 4
    return [member for node in nodes for member in node.members]


def _credit(short: dict[str, int], member: Member, step: int) -> None:
    for name, amount in member.charge:
        if name in short:
            short[name] -= step * amount


def _blockers(
    box: Sandbox, spec: Spec, node: Node, mover: Member | None
) -> Iterable[tuple[TagCount, list[Member], int]]:
    """For each maximum in the way: its tag count, who could leave, and how many must."""

    def entered(tag_count: TagCount) -> str | None:
        domain = node.domains.get(tag_count.scope)
        return None if mover and mover.node.domains.get(tag_count.scope) == domain else domain

    for rule in spec.rules:
        if isinstance(rule, Bound) and (domain := entered(rule.tag_count)) is not None:
            tag_count = rule.tag_count
            if (over := tag_count.at.get(domain, 0) + rule.own - rule.high) > 0:
                near = in_domain(box, tag_count.scope, domain)
                yield (
                    tag_count,
                    [other for other in near if tag_count in other.request.spec.counted_in],
                    over,
                )
    for tag_count in spec.counted_in:
        if (domain := entered(tag_count)) is None:
            continue
        for (most, _), residents in tag_count.maximums.items():
            if domain in (residents or tag_count).at and tag_count.at.get(domain, 0) >= most:
                near = in_domain(box, tag_count.scope, domain)
                strict = [each for each in near if each.request.spec.is_among(residents, tag_count)]
                yield tag_count, strict, len(strict)
