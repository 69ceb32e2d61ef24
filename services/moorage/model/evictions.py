"""Who may evict whom: by priority, or to win back a guarantee.

Work that starts within a guarantee cannot be evicted by another tenant, and work that was evicted
from above one has no claim on it. So no eviction is ever answered by another.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Sequence

from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Member, Request, Spec
from moorage.model.tenants import against


def guarantors(state: ClusterState, spec: Spec, count: int) -> list[str]:
    """Those of its tenant's lineage within whose guarantee so many more members would be."""
    tree, found = state.tenants, []
    for tenant in tree.lineage(spec.tenant) if tree.guarantees else ():
        if guarantee := tree.guarantees.get(tenant):
            used = against(state.capacity, guarantee, tree.usage(tenant))
            each = against(state.capacity, guarantee, dict(spec.usage))
            named = [name for name in guarantee if each.get(name)]
            if named and all(used.get(n, 0) + each[n] * count <= guarantee[n] for n in named):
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


def outranks(state: ClusterState, spec: Spec, count: int, other: Spec) -> bool:
    """Whether so many members may evict those of the other, if its guarantees allow."""
    if not other.evictable or other.priority < spec.priority:
        return other.evictable
    if not (owed := guarantors(state, spec, count)):
        return False
    return any(each in owed for each in state.tenants.apart_from(spec.tenant, other.tenant))


def may_evict(state: ClusterState, request: Request, other: Spec) -> bool:
    """Whether it may evict one member of another spec."""
    spec = request.spec
    if not outranks(state, spec, request.need(), other):
        return False
    return not state.tenants.guarantees or not wronged(state, spec, [other])


def may_evict_any(state: ClusterState, request: Request) -> bool:
    return any(each.requests and may_evict(state, request, each) for each in state.evictable)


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


def justifies(state: ClusterState, spec: Spec, count: int, gone: Sequence[Spec]) -> bool:
    """Whether the start of so many members is cause for these evictions, which have been made."""
    is_above_all = all(outranks(state, spec, count, each) for each in set(gone))
    return is_above_all and not wronged(state, spec, gone, are_gone=True)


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
