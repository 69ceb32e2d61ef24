"""The tree that tenants make by their `parent`s, and what each branch of it uses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from moorage.model.tables import TenantTerms
from moorage_schemas.limits import MAX_TENANT_LEVELS

_NOTHING: dict[str, int] = {}


class TenantTree:
    def __init__(self, usage: Mapping[str, dict[str, int]]) -> None:
        self._own = usage
        self.parents: dict[str, str] = {}
        self.guarantees: dict[str, dict[str, int]] = {}
        self._children: dict[str, set[str]] = {}
        self._below: dict[str, Counter[str]] = {}
        """What each parent's descendants use."""

    def lineage(self, tenant: str) -> list[str]:
        """The tenant, then its parent, and so on."""
        found = [tenant]
        while parent := self.parents.get(found[-1]):
            found.append(parent)
        return found

    def relatives(self, tenant: str | None, among: Collection[str]) -> list[str]:
        """Those that are in one tree with a tenant. With None, all."""
        if tenant is None:
            return list(among)
        if tenant not in self.parents and tenant not in self._children:
            return [tenant] if tenant in among else []
        root = self.lineage(tenant)[-1]
        return [each for each in among if self.lineage(each)[-1] == root]

    def apart_from(self, tenant: str, other: str) -> list[str]:
        """The part of a tenant's lineage that the other does not share."""
        shared = self.lineage(other)
        return [each for each in self.lineage(tenant) if each not in shared]

    def usage(self, tenant: str) -> dict[str, int]:
        """With that of its descendants."""
        own = self._own.get(tenant, _NOTHING)
        if (below := self._below.get(tenant)) is None:
            return own
        return {name: own.get(name, 0) + below[name] for name in (*own, *below)}

    def objection(self, tenant: str, parent: str) -> str | None:
        """Why a tenant may not have this parent."""
        above = self.lineage(parent)
        if tenant in above:
            cycle = " under ".join([tenant, *above[: above.index(tenant) + 1]])
            return f"the tenants would make a cycle: {cycle}"
        if len(above) + self._height(tenant) > MAX_TENANT_LEVELS:
            return f"tenants nest at most {MAX_TENANT_LEVELS} deep"
        return None

    def charge_ancestors(self, tenant: str, amounts: Iterable[tuple[str, int]], step: int) -> None:
        for ancestor in self.lineage(tenant)[1:]:
            below = self._below[ancestor]
            for name, amount in amounts:
                below[name] += amount * step

    def set_terms(self, tenant: str, terms: TenantTerms | None) -> None:
        """Raises ValueError, and changes nothing, if it may not have its parent."""
        parent = terms.parent if terms else ""
        if parent != self.parents.get(tenant, ""):
            if parent and (objection := self.objection(tenant, parent)):
                raise ValueError(objection)
            self._move(tenant, parent)
        self.guarantees.pop(tenant, None)
        if terms and any(terms.guarantee.values()):
            self.guarantees[tenant] = terms.guarantee

    def _move(self, tenant: str, parent: str) -> None:
        used = self.usage(tenant).items()
        self.charge_ancestors(tenant, used, -1)
        if before := self.parents.pop(tenant, None):
            self._children[before].remove(tenant)
            if not self._children[before]:
                del self._children[before], self._below[before]
        if parent:
            self.parents[tenant] = parent
            self._children.setdefault(parent, set()).add(tenant)
            self._below.setdefault(parent, Counter())
            self.charge_ancestors(tenant, used, 1)

    def _height(self, tenant: str) -> int:
        return 1 + max(map(self._height, self._children.get(tenant, ())), default=0)


def against(
    capacity: Counter[str], limit: Mapping[str, int], amounts: dict[str, int]
) -> dict[str, int]:
    """Asking in `ecu` is no way round a limit of `cpu`: it counts at the pool's mean speed."""
    if not amounts.get("ecu") or "ecu" in limit or not capacity["ecu"]:
        return amounts
    cpu = -(-amounts["ecu"] * capacity["cpu"] // capacity["ecu"])
    return amounts | {"cpu": amounts.get("cpu", 0) + cpu}
