"""Who may evict whom: by priority, or to win back a guarantee.

Work that starts within a guarantee cannot be evicted by another tenant, and work that was evicted
from above one has no claim on it. So no eviction is ever answered by another.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Member, Request, Spec
from moorage.model.equipment import STORAGE, storage_in
from moorage.model.homes import home_of
from moorage.model.tenants import against


class Claim(NamedTuple):
    """Members of a spec that are to start, or one that must move."""

    spec: Spec
    starting: int
    """None of them, for one that moves: its tenant uses no more for that."""
    credit: Mapping[str, int] = {}
    """What their tenant uses now and would not then, such as the storage that they keep."""


def claim_of(state: ClusterState, request: Request) -> Claim:
    """That of the fewest of its members that could start next."""
    need, pins = request.need(), request.pins if state.tables.homes else ()
    homes = (home_of(state, request, index) for index in sorted(pins)[:need])
    return Claim(request.spec, need, {STORAGE: sum(storage_in(h.room) for h in homes if h)})


def guarantors(state: ClusterState, claim: Claim) -> list[str]:
    """Those of its tenant's lineage within whose guarantee it would be."""
    tree, found = state.tenants, []
    for tenant in tree.lineage(claim.spec.tenant) if tree.guarantees else ():
        if guarantee := tree.guarantees.get(tenant):
            used = against(state.capacity, guarantee, tree.usage(tenant))
            each = against(state.capacity, guarantee, dict(claim.spec.usage))
            credit = against(state.capacity, guarantee, dict(claim.credit))
            left = {n: guarantee[n] - used.get(n, 0) + credit.get(n, 0) for n in guarantee}
            named = [name for name in guarantee if each.get(name)]
            if named and all(each[name] * claim.starting <= left[name] for name in named):
                found.append(tenant)
    return found


def has_guarantee_left(state: ClusterState, tenant: str) -> bool:
    """Whether any request of a tenant could be within a guarantee."""
    tree = state.tenants
    return any(
        tree.usage(each).get(name, 0) < amount
        for each in tree.lineage(tenant)
        for name, amount in tree.guarantees.get(each, {}).items()
    )


def outranks(state: ClusterState, claim: Claim, other: Spec) -> bool:
    """Whether it may evict members of the other, if the other's guarantees allow."""
    if not other.evictable or other.priority < claim.spec.priority:
        return other.evictable
    if not (owed := guarantors(state, claim)):
        return False
    return any(each in owed for each in state.tenants.apart_from(claim.spec.tenant, other.tenant))


def evictable_for(state: ClusterState, request: Request) -> Iterator[Spec]:
    """The specs of which it may evict at least one member."""
    claim, is_guarded = claim_of(state, request), bool(state.tenants.guarantees)
    if is_guarded:  # it may first evict its own tenant's lower work, to come within a guarantee
        credit, spec = Counter(claim.credit), request.spec
        for own in state.evictable:
            if own.tenant == spec.tenant and own.priority < spec.priority:
                running = sum(len(each.members) for each in own.requests)
                credit.update({name: amount * running for name, amount in own.usage})
        claim = claim._replace(credit=credit)
    for other in state.evictable:
        if other.requests and outranks(state, claim, other):
            yield from () if is_guarded and wronged(state, claim.spec, [other]) else (other,)


def wronged(
    state: ClusterState,
    evictor: Spec,
    victims: Sequence[Spec],
    are_gone: bool = False,
    scarce: Container[str] = (),
) -> str | None:
    """A tenant that the eviction of one member of each spec takes below its guarantee.

    It must keep all that it is guaranteed of some resource that each victim uses, and of each
    one that is `scarce`.
    """
    tree, losses = state.tenants, dict[str, Counter[Spec]]()
    for spec, count in Counter(victims).items() if tree.guarantees else ():
        for tenant in tree.apart_from(spec.tenant, evictor.tenant):
            if tenant in tree.guarantees:
                losses.setdefault(tenant, Counter())[spec] = count
    for tenant, counts in losses.items():
        guarantee, left = tree.guarantees[tenant], Counter(tree.usage(tenant))
        for spec, count in () if are_gone else counts.items():
            left.subtract({name: amount * count for name, amount in spec.usage})
        kept = against(state.capacity, guarantee, left)
        for spec in counts:
            each = against(state.capacity, guarantee, dict(spec.usage))
            named = [name for name in guarantee if guarantee[name] and each.get(name)]
            short = [name for name in named if kept.get(name, 0) < guarantee[name]]
            if short and (short == named or any(name in scarce for name in short)):
                return tenant
    return None


def justifies(state: ClusterState, claim: Claim, gone: Sequence[Spec]) -> bool:
    """Whether a claim is cause for these evictions, which have been made."""
    is_above_all = all(outranks(state, claim, each) for each in set(gone))
    return is_above_all and not wronged(state, claim.spec, gone, are_gone=True)


def taken_along(leaving: Iterable[Member]) -> list[Member]:
    """The other members of each request that runs `together`, if too few of them would be left."""
    gone: dict[Request, set[int]] = {}
    for member in leaving:
        if member.request.spec.terms.together:
            gone.setdefault(member.request, set()).add(member.index)
    return [
        request.members[index]
        for request, indexes in gone.items()
        if len(rest := request.members.keys() - indexes) < request.spec.min_count
        for index in sorted(rest)
    ]
