"""Moves a member together with those who need it near, or whom it needs."""

from __future__ import annotations

import numpy as np

from moorage.migration.algorithms.ejections import in_domain
from moorage.model.entities import Member
from moorage.model.nodes import NODE
from moorage.search.kernels.compiled import Mask
from moorage.search.queries import Waive
from moorage.search.sandbox import Sandbox

LARGEST_PARTY = 256
DOMAINS_TRIED = 6


def move_with_partners(box: Sandbox, member: Member, allowed: Mask, usable: Mask) -> bool:
    """Move it within the domains that bind it, or take the whole party to another."""
    spec, finder = member.request.spec, box.finder
    scopes = {tally.scope for tally in spec.watchful} | {
        tally.scope
        for tally in spec.feeds
        if member.node.domains.get(tally.scope) in tally.watchers
    }
    scopes &= member.node.domains.keys()
    near = {scope: finder.beside(member.node, scope) for scope in sorted(scopes)}
    # Leave the narrowest domains first, since those take the fewest partners along.
    for scope in [None, *sorted(near, key=lambda scope: (scope != NODE, near[scope].sum()))]:
        if scope:
            del near[scope]
        within = np.logical_and.reduce([allowed, *near.values()])
        party = _party(box, member, scope) if scope else [member]
        if within.any() and party and _move_party(box, party, scope or NODE, within, usable):
            return True
    return False


def _party(box: Sandbox, member: Member, scope: str) -> list[Member]:
    """The member, and all in its domain that are tied to it by lower bounds."""
    near = in_domain(box, scope, member.node.domains[scope])
    near = [other for other in near if other.request.spec.watchful or other.request.spec.feeds]
    party = {member: None}
    queue = [member]
    while queue and len(party) <= LARGEST_PARTY:
        spec = queue.pop().request.spec
        fed = [tally for tally in spec.feeds if tally.scope == scope]
        needed = [tally for tally in spec.watchful if tally.scope == scope]
        for other in near:
            theirs = other.request.spec
            tied = any(tally in theirs.watchful for tally in fed) or any(
                tally in theirs.feeds for tally in needed
            )
            if tied and other not in party:
                party[other] = None
                queue.append(other)
    return [] if queue else [each for each in party if box.movable(each)]


def _move_party(box: Sandbox, party: list[Member], scope: str, allowed: Mask, usable: Mask) -> bool:
    finder, mark = box.finder, box.mark()
    if len(party) > 1:
        allowed = allowed & ~finder.beside(party[0].node, scope) & _roomy(box, party, scope)
    for _ in range(DOMAINS_TRIED):
        if (anchor := box.best_home(party[0], allowed, Waive.FLOORS)) is None:
            return False
        there = finder.beside(anchor, scope)
        box.shift(party[0], anchor)
        for partner in party[1:]:
            if box.sound(mark):
                break
            if home := box.best_home(partner, there & usable, Waive.FLOORS):
                box.shift(partner, home)
        if box.sound(mark):
            return True
        box.rewind(mark)
        allowed = allowed & ~there
    return False


def _roomy(box: Sandbox, party: list[Member], scope: str) -> Mask:
    """The slots whose domains have room in total for the whole party, if any have."""
    needs: dict[str, int] = {}
    for member in party:
        for name, amount in member.request.spec.amounts:
            needs[name] = needs.get(name, 0) + amount
    roomy = box.finder.with_room(scope, needs, box.targets)
    return roomy if (roomy & ~box.finder.beside(party[0].node, scope)).any() else box.targets
