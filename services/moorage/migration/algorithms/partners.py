"""Moves a member together with those who need it near, or whom it needs."""

from __future__ import annotations

import numpy as np

from moorage.migration.algorithms.ejections import in_domain
from moorage.model.entities import Member
from moorage.model.nodes import NODE
from moorage.search.kernels.compiled import Mask
from moorage.search.queries import Waive
from moorage.search.sandbox import Sandbox

LARGEST_GROUP = 256
DOMAINS_TRIED = 6


def move_with_partners(box: Sandbox, member: Member, allowed: Mask, usable: Mask) -> bool:
    """Move it within the domains that bind it, or take the whole group to another."""
    spec, selector = member.request.spec, box.selector
    scopes = {tag_count.scope for tag_count in spec.depends_on} | {
        tag_count.scope
        for tag_count in spec.counted_in
        if member.node.domains.get(tag_count.scope) in tag_count.watchers
    }
    scopes &= member.node.domains.keys()
    near = {scope: selector.beside(member.node, scope) for scope in sorted(scopes)}
    # Leave the narrowest domains first, since those take the fewest partners along.
    for scope in [None, *sorted(near, key=lambda scope: (scope != NODE, near[scope].sum()))]:
        if scope:
            del near[scope]
        within = np.logical_and.reduce([allowed, *near.values()])
        group = _group(box, member, scope) if scope else [member]
        if within.any() and group and _move_group(box, group, scope or NODE, within, usable):
            return True
    return False


def partners_of(box: Sandbox, member: Member) -> list[Member]:
    """The member first, and then those on its node that minimums tie to it there."""
    return _group(box, member, NODE) or [member]


def _group(box: Sandbox, member: Member, scope: str) -> list[Member]:
    """The member, and all in its domain that are tied to it by minimums."""
    near = in_domain(box, scope, member.node.domains[scope])
    near = [
        other for other in near if other.request.spec.depends_on or other.request.spec.counted_in
    ]
    group = {member: None}
    queue = [member]
    while queue and len(group) <= LARGEST_GROUP:
        spec = queue.pop().request.spec
        fed = [tag_count for tag_count in spec.counted_in if tag_count.scope == scope]
        needed = [tag_count for tag_count in spec.depends_on if tag_count.scope == scope]
        for other in near:
            theirs = other.request.spec
            tied = any(tag_count in theirs.depends_on for tag_count in fed) or any(
                tag_count in theirs.counted_in for tag_count in needed
            )
            if tied and other not in group:
                group[other] = None
                queue.append(other)
    return [] if queue else [each for each in group if box.movable(each)]


def _move_group(box: Sandbox, group: list[Member], scope: str, allowed: Mask, usable: Mask) -> bool:
    selector, mark = box.selector, box.mark()
    if len(group) > 1:
        allowed = allowed & ~selector.beside(group[0].node, scope) & _roomy(box, group, scope)
    for _ in range(DOMAINS_TRIED):
        if (anchor := box.best_home(group[0], allowed, Waive.MINIMUMS)) is None:
            return False
        there = selector.beside(anchor, scope)
        box.shift(group[0], anchor)
        for partner in group[1:]:
            if box.sound(mark):
                break
            if home := box.best_home(partner, there & usable, Waive.MINIMUMS):
                box.shift(partner, home)
        if box.sound(mark):
            return True
        box.rewind(mark)
        allowed = allowed & ~there
    return False


def _roomy(box: Sandbox, group: list[Member], scope: str) -> Mask:
    """The slots whose domains have room in total for the whole group, if any have."""
    needs: dict[str, int] = {}
    for member in group:
        for name, amount in member.request.spec.amounts:
            needs[name] = needs.get(name, 0) + amount
    roomy = box.selector.with_room(scope, needs, box.targets)
    return roomy if (roomy & ~box.selector.beside(group[0].node, scope)).any() else box.targets
