"""How much of the pool each tenant has, and may have."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from math import inf
from typing import NamedTuple

from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Request, Spec
from moorage.model.plain_json import Json
from moorage.model.reservations import ends_by, may_use
from moorage.model.tables import TenantTerms
from moorage.model.tenants import against
from moorage_schemas.quantities import published, readable

NO_LIMIT = 1 << 40
USUAL_TERMS = TenantTerms()


class Overdraft(NamedTuple):
    """One resource of which a tenant would pass its quota."""

    tenant: str
    resource: str
    wanted: int
    used: int
    resizing: int
    """What resizes that wait for their moves hold."""
    quota: int
    reserved: int = 0
    """What is held for overdue requests that stand before it."""

    @property
    def enough(self) -> int:
        """The least quota that would do."""
        return self.used + self.resizing + self.reserved + self.wanted

    def __str__(self) -> str:
        wanted, used, resizing, quota = (readable(self.resource, n) for n in self[2:6])
        held = f", and resizes under way hold {resizing}" if self.resizing else ""
        if self.reserved:
            held += f", and {readable(self.resource, self.reserved)} is held for older requests"
        uses = f"tenant {self.tenant} uses {used} of its quota of {quota}"
        return f"needs {wanted} {self.resource}; {uses}{held}"


def terms_of(state: ClusterState, tenant: str) -> TenantTerms:
    return state.tables.tenants.get(tenant, USUAL_TERMS)


def dominant(state: ClusterState, tenant: str) -> tuple[float, str | None]:
    """The largest share that a tenant, with those under it, has of any resource, and that one."""
    return _dominant(state, state.tenants.usage(tenant))


def _dominant(state: ClusterState, usage: Mapping[str, int]) -> tuple[float, str | None]:
    capacity, most, which = state.capacity, 0.0, None
    for name, used in usage.items():
        if used and (total := capacity.get(name)):
            share = used / total
            if which is None or (share, name) > (most, which):
                most, which = share, name
    return most, which


def weighted_share(state: ClusterState, tenant: str) -> float:
    return _dominant(state, state.tenants.usage(tenant))[0] / terms_of(state, tenant).weight


def weighted_shares(state: ClusterState, tenant: str) -> tuple[float, ...]:
    """From the top of its lineage down to its own work. The tenant with the lowest goes first."""
    if not state.tenants.parents:
        return (weighted_share(state, tenant),)
    above = (weighted_share(state, each) for each in reversed(state.tenants.lineage(tenant)))
    own = _dominant(state, state.usage.get(tenant, {}))[0]
    return tuple(filter(None, (*above, own)))  # so that all who use nothing are level


def quota_room(state: ClusterState, request: Request) -> int:
    """How many more members of a request the quotas of its tenant's lineage allow."""
    most = NO_LIMIT
    for tenant, quota in _quotas(state, request.spec.tenant):
        taken = _committed(state, tenant, quota, request)
        for name, amount in against(state.capacity, quota, _of_a_member(state, request)).items():
            if name in quota:
                left = quota[name] - sum(each.get(name, 0) for each in taken)
                most = min(most, left // amount)
    return max(most, 0)


def is_past_a_quota(state: ClusterState, tenant: str, more: Mapping[str, int]) -> bool:
    """A quick test, which looks only at what members use."""
    for each, quota in _quotas(state, tenant):
        used = state.tenants.usage(each)
        if any(n and used.get(name, 0) + n > quota.get(name, inf) for name, n in more.items()):
            return True
    return False


def overdrafts_to_start(
    state: ClusterState, request: Request, count: int, minds_reserved: bool = True
) -> list[Overdraft]:
    more = {name: amount * count for name, amount in _of_a_member(state, request).items()}
    return _overdrafts(state, request.spec.tenant, more, request if minds_reserved else None)


def overdrafts_to_start_all(state: ClusterState, tenant: str) -> list[Overdraft]:
    """The same for all of a tenant's waiting members."""
    more: Counter[str] = Counter()
    for request in state.pending:
        if request.spec.tenant == tenant:
            each = _of_a_member(state, request)
            more.update({name: amount * request.unplaced() for name, amount in each.items()})
    return _overdrafts(state, tenant, more, None)


def overdrafts_to_start_together(
    state: ClusterState, requests: Iterable[Request]
) -> list[Overdraft]:
    """The same for the fewest members of each of these that could start."""
    more: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for request in requests:
        each = _of_a_member(state, request)
        for tenant in state.tenants.lineage(request.spec.tenant):
            more[tenant].update({name: n * request.need() for name, n in each.items()})
    found = ((tenant, _overdrafts(state, tenant, more[tenant], None)) for tenant in more)
    return [over for tenant, overdrafts in found for over in overdrafts if over.tenant == tenant]


def overdrafts_to_resize(state: ClusterState, request: Request, spec: Spec) -> list[Overdraft]:
    change = Counter(dict(spec.usage))
    change.subtract(dict(request.spec.usage))  # less `cpu` may pay for more `ecu`
    more = {name: amount * len(request.members) for name, amount in change.items()}
    return _overdrafts(state, spec.tenant, more, request, is_resize=True)


def growth(before: Spec, after: Spec) -> dict[str, int]:
    """What more one member would count against a quota."""
    return dict(Counter(dict(after.usage)) - Counter(dict(before.usage)))


def _quotas(state: ClusterState, tenant: str) -> list[tuple[str, Mapping[str, int]]]:
    table = state.tables.tenants
    lineage = state.tenants.lineage(tenant) if tenant in table else ()
    return [(each, table[each].quota) for each in lineage if each in table and table[each].quota]


def _overdrafts(
    state: ClusterState,
    tenant: str,
    more: dict[str, int],
    request: Request | None,
    is_resize: bool = False,
) -> list[Overdraft]:
    found = []
    for each, quota in _quotas(state, tenant):
        taken = _committed(state, each, quota, request, is_resize)
        for name, amount in against(state.capacity, quota, more).items():
            if amount > 0 and name in quota:
                used, resizing, reserved = (amounts.get(name, 0) for amounts in taken)
                found.append(Overdraft(each, name, amount, used, resizing, quota[name], reserved))
    return [each for each in found if each.enough > each.quota]


def _of_a_member(state: ClusterState, request: Request) -> dict[str, int]:
    """One that starts while its request waits to grow will grow too."""
    amounts = dict(request.spec.usage)
    if resize := state.tables.resizes.get(request.id):
        for name, amount in resize.growth.items():
            amounts[name] = amounts.get(name, 0) + amount
    return amounts


def _committed(
    state: ClusterState,
    tenant: str,
    quota: Mapping[str, int],
    asker: Request | None,
    is_resize: bool = False,
) -> list[dict[str, int]]:
    """What a tenant's members use, what its resizes hold, and what is reserved from the asker."""
    lineage, resizing, reserved = state.tenants.lineage, dict[str, int](), dict[str, int]()
    for request_id, resize in state.tables.resizes.items():
        request = state.requests.get(request_id)
        is_own = is_resize and request is asker
        if request and not is_own and tenant in lineage(request.spec.tenant):
            _add(resizing, resize.growth.items(), len(request.members))
    for holder_id, row in state.tables.overdue.items() if asker else ():
        holder = state.requests.get(holder_id) if tenant in lineage(row.tenant) else None
        if asker and holder and not _may_use_quota(state, asker, holder, tenant):
            _add(reserved, holder.spec.usage, holder.need())
    taken = state.tenants.usage(tenant), resizing, reserved
    return [against(state.capacity, quota, each) for each in taken]


def _add(total: dict[str, int], amounts: Iterable[tuple[str, int]], times: int) -> None:
    for name, amount in amounts:
        total[name] = total.get(name, 0) + amount * times


def _may_use_quota(state: ClusterState, request: Request, holder: Request, tenant: str) -> bool:
    """As for room, or if those that will run for as long keep the holder out by themselves."""
    if may_use(state, request, holder):
        return True
    if not request.spec.runs_for:
        return False
    lineage, quota = state.tenants.lineage, terms_of(state, tenant).quota
    needed, lasting = against(state.capacity, quota, dict(holder.spec.usage)), dict[str, int]()
    _add(lasting, holder.spec.usage, holder.need())
    for each in state.tenants.relatives(tenant, state.timed_usage):
        _add(lasting, state.timed_usage[each].items(), tenant in lineage(each))

    def is_kept_out() -> bool:
        total = against(state.capacity, quota, lasting)
        return any(total[name] > quota.get(name, inf) for name in needed)

    if not is_kept_out():
        return False
    for end, request_id, _ in state.deadlines:
        if ends_by(state, request, end):
            return True
        if tenant in lineage((spec := state.requests[request_id].spec).tenant):
            _add(lasting, spec.usage, -1)
            if not is_kept_out():
                break
    return False


def standing(state: ClusterState, tenant: str) -> Json | None:
    """A tenant as people see it, in the units of events; None if there is nothing to say."""
    usage, waiting = state.tenants.usage(tenant), state.waiting.get(tenant, 0)
    if tenant not in state.tables.tenants and not waiting and not any(usage.values()):
        return None
    terms = terms_of(state, tenant)
    share, resource = dominant(state, tenant)
    row: Json = {
        "share": round(share, 6),
        "dominant": resource,
        "weight": terms.weight,
        "quota": {name: published(name, amount) for name, amount in terms.quota.items()},
        "used": {name: float(published(name, n)) for name, n in sorted(usage.items()) if n},
        "waiting": waiting,
    }
    if terms.guarantee:
        row["guarantee"] = {name: published(name, n) for name, n in terms.guarantee.items()}
    return row | {"parent": terms.parent} if terms.parent else row


def standings(state: ClusterState) -> dict[str, Json]:
    """Every tenant of which there is something to say, by name."""
    names = sorted(
        {*state.usage, *state.waiting, *state.tables.tenants, *state.tenants.parents.values()}
    )
    return {name: each for name in names if (each := standing(state, name))}
