"""Picks who must leave so that a node can take a newcomer."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from moorage.model.constraints import Bound
from moorage.model.entities import Member, Node, Spec
from moorage.model.equipment import read_grant
from moorage.model.nodes import NODE
from moorage.model.tag_count import Tally
from moorage.search.sandbox import Sandbox

Weight = Callable[[Member], float]


class Leaver(NamedTuple):
    member: Member
    seat: Node
    scope: str | None
    """It must leave the newcomer's whole domain at this scope."""


def leavers(
    box: Sandbox, spec: Spec, node: Node, weight: Weight, mover: Member | None = None
) -> list[Leaver] | None:
    """Whoever blocks by a rule, then a cheap set that covers the shortfall, if one does."""
    chosen: dict[Member, str | None] = {}
    for tally, blocking, count in _blockers(box, spec, node, mover):
        blocking = sorted(filter(box.movable, blocking), key=lambda m: (m not in chosen, weight(m)))
        if len(blocking) < count:
            return None
        for member in blocking[:count]:
            chosen[member] = chosen.get(member) or (tally.scope if tally.scope != NODE else None)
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
    return [Leaver(member, member.node, scope) for member, scope in chosen.items()]


def cover(short: dict[str, int], members: list[Member], weight: Weight) -> list[Member] | None:
    """Members that between them free what is short, the largest first."""
    short = {name: amount for name, amount in short.items() if amount > 0}
    kinds: dict[object, list[Member]] = {}
    for member in sorted(members, key=lambda member: member.generation):
        kinds.setdefault(member.charge if member.grant else member.request.spec, []).append(member)
    whole, chosen = dict(short), []
    while any(amount > 0 for amount in short.values()):
        best, best_worth = None, (0.0, 0.0)
        for alike in kinds.values():
            if alike:
                covered = size = 0.0
                for name, amount in alike[-1].charge:
                    if name in whole:
                        covered += max(min(amount, short[name]), 0) / whole[name]
                        size += amount / whole[name]
                if covered and (worth := (covered / weight(alike[-1]), -size)) > best_worth:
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
    """Who else must go for the claims to fit: all are lifted, then the dearest are put back."""

    def fits() -> bool:
        box.work += 1
        return bool(read_grant(box.finder.grant(spec, node)).charge)

    books, needed = box.books, []
    for member in leaving + holders:
        books.unseat(member)
    possible = fits()
    for member in reversed(holders):
        books.seat(member)
        if possible and not fits():
            books.unseat(member)
            needed.append(member)
    for member in leaving + needed:
        books.seat(member)
    return needed if possible else None


def in_domain(box: Sandbox, scope: str, domain: str) -> list[Member]:
    nodes = box.finder.nodes_in(scope, domain)
    box.work += len(nodes) // 4
    return [member for node in nodes for member in node.members]


def _credit(short: dict[str, int], member: Member, step: int) -> None:
    for name, amount in member.charge:
        if name in short:
            short[name] -= step * amount


def _blockers(
    box: Sandbox, spec: Spec, node: Node, mover: Member | None
) -> Iterable[tuple[Tally, list[Member], int]]:
    """For each upper bound in the way: its tally, who could leave, and how many must."""

    def entered(tally: Tally) -> str | None:
        domain = node.domains.get(tally.scope)
        return None if mover and mover.node.domains.get(tally.scope) == domain else domain

    for rule in spec.rules:
        if isinstance(rule, Bound) and (domain := entered(rule.tally)) is not None:
            tally = rule.tally
            if (over := tally.at.get(domain, 0) + rule.own - rule.high) > 0:
                near = in_domain(box, tally.scope, domain)
                yield tally, [other for other in near if tally in other.request.spec.feeds], over
    for tally in spec.feeds:
        if (domain := entered(tally)) is None:
            continue
        for (most, _), insisting in tally.ceilings.items():
            if domain in insisting.at and tally.at.get(domain, 0) >= most:
                near = in_domain(box, tally.scope, domain)
                strict = [other for other in near if insisting in other.request.spec.ceilings]
                yield tally, strict, len(strict)
