"""How much of the pool each tenant has, and may have."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Request, Spec
from moorage.model.plain_json import Json
from moorage.model.tables import TenantTerms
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

    @property
    def enough(self) -> int:
        """The least quota that would do."""
        return self.used + self.resizing + self.wanted

    def __str__(self) -> str:
        wanted, used, resizing, quota = (readable(self.resource, n) for n in self[2:])
        held = f", and resizes under way hold {resizing}" if self.resizing else ""
        uses = f"tenant {self.tenant} uses {used} of its quota of {quota}"
        return f"needs {wanted} {self.resource}; {uses}{held}"


def terms_of(state: ClusterState, tenant: str) -> TenantTerms:
    return state.tables.tenants.get(tenant, USUAL_TERMS)


def dominant(state: ClusterState, tenant: str) -> tuple[float, str | None]:
    """The largest share that a tenant has of any one resource, and that resource."""
    capacity, usage = state.capacity, state.usage.get(tenant) or dict[str, int]()
    shares = [
        (used / capacity[name], name) for name, used in usage.items() if used and capacity.get(name)
    ]
    return max(shares) if shares else (0.0, None)


def weighted_share(state: ClusterState, tenant: str) -> float:
    """The tenant with the lowest goes first."""
    return dominant(state, tenant)[0] / terms_of(state, tenant).weight


def quota_room(state: ClusterState, request: Request) -> int:
    """How many more members of a request its tenant's quota allows."""
    tenant = request.spec.tenant
    if not (quota := terms_of(state, tenant).quota):
        return NO_LIMIT
    used, resizing = _committed(state, tenant, quota, None)
    rooms = [
        (quota[name] - used.get(name, 0) - resizing.get(name, 0)) // amount
        for name, amount in _against(state, quota, _of_a_member(state, request)).items()
        if name in quota
    ]
    return max(min(rooms, default=NO_LIMIT), 0)


def overdrafts_to_start(state: ClusterState, request: Request, count: int) -> list[Overdraft]:
    more = {name: amount * count for name, amount in _of_a_member(state, request).items()}
    return _overdrafts(state, request.spec.tenant, more, None)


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
        more[request.spec.tenant].update({name: n * request.need() for name, n in each.items()})
    return [over for tenant in more for over in _overdrafts(state, tenant, more[tenant], None)]


def overdrafts_to_resize(state: ClusterState, request: Request, spec: Spec) -> list[Overdraft]:
    change = Counter(dict(spec.usage))
    change.subtract(dict(request.spec.usage))  # less `cpu` may pay for more `ecu`
    more = {name: amount * len(request.members) for name, amount in change.items()}
    return _overdrafts(state, spec.tenant, more, request)


def growth(before: Spec, after: Spec) -> dict[str, int]:
    """What more one member would count against a quota."""
    return dict(Counter(dict(after.usage)) - Counter(dict(before.usage)))


def _overdrafts(
    state: ClusterState, tenant: str, more: dict[str, int], resized: Request | None
) -> list[Overdraft]:
    if not (quota := terms_of(state, tenant).quota):
        return []
    used, resizing = _committed(state, tenant, quota, resized)
    found = (
        Overdraft(tenant, name, amount, used.get(name, 0), resizing.get(name, 0), quota[name])
        for name, amount in _against(state, quota, more).items()
        if amount > 0 and name in quota
    )
    return [each for each in found if each.enough > each.quota]


def _of_a_member(state: ClusterState, request: Request) -> dict[str, int]:
    """One that starts while its request waits to grow will grow too."""
    amounts = dict(request.spec.usage)
    if resize := state.tables.resizes.get(request.id):
        for name, amount in resize.growth.items():
            amounts[name] = amounts.get(name, 0) + amount
    return amounts


def _committed(
    state: ClusterState, tenant: str, quota: Mapping[str, int], but_for: Request | None
) -> tuple[Mapping[str, int], Mapping[str, int]]:
    """What a tenant's members use, and what its waiting resizes hold."""
    resizing: dict[str, int] = {}
    for request_id, resize in state.tables.resizes.items():
        request = state.requests.get(request_id)
        if request and request is not but_for and request.spec.tenant == tenant:
            for name, amount in resize.growth.items():
                resizing[name] = resizing.get(name, 0) + amount * len(request.members)
    return _against(state, quota, state.usage.get(tenant) or {}), _against(state, quota, resizing)


def _against(
    state: ClusterState, quota: Mapping[str, int], amounts: dict[str, int]
) -> dict[str, int]:
    """Asking in `ecu` is no way round a quota of `cpu`: it counts at the pool's mean speed."""
    if not amounts.get("ecu") or "ecu" in quota or not state.capacity["ecu"]:
        return amounts
    cpu = -(-amounts["ecu"] * state.capacity["cpu"] // state.capacity["ecu"])
    return amounts | {"cpu": amounts.get("cpu", 0) + cpu}


def standing(state: ClusterState, tenant: str) -> Json | None:
    """A tenant as people see it, in the units of events; None if there is nothing to say."""
    usage, waiting = state.usage.get(tenant), state.waiting.get(tenant, 0)
    if tenant not in state.tables.tenants and not waiting and not (usage and any(usage.values())):
        return None
    terms = terms_of(state, tenant)
    share, resource = dominant(state, tenant)
    return {
        "share": round(share, 6),
        "dominant": resource,
        "weight": terms.weight,
        "quota": {name: published(name, amount) for name, amount in terms.quota.items()},
        "used": {name: float(published(name, n)) for name, n in sorted((usage or {}).items()) if n},
        "waiting": waiting,
    }


def standings(state: ClusterState) -> dict[str, Json]:
    """Every tenant of which there is something to say, by name."""
    names = sorted({*state.usage, *state.waiting, *state.tables.tenants})
    return {name: each for name in names if (each := standing(state, name))}
