"""Kubernetes' quantities, and a pod's requests as its scheduler sums them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache
from math import ceil

from moorage.model.plain_json import Json
from moorage_schemas.limits import MAX_AMOUNT, MAX_QUANTITY_CHARACTERS, MIN_BYTES
from moorage_schemas.quantities import BYTE_RESOURCES, published

Sum = Counter[str]
"""In billionths, which is as fine as a quantity gets."""
_QUANTITY = re.compile(
    r"\+?(\d+\.?\d*|\.\d+)(?:[eE]([+-]?\d\d?)|([numkMGTPE]|[KMGTPE]i))?", re.ASCII
)
_BILLION = 10**9
_UNITS = {
    unit: Fraction(1000) ** power for power, unit in enumerate([*"num", "", *"kMGTPE"], -3)
} | {f"{prefix}i": Fraction(1024**power) for power, prefix in enumerate("KMGTPE", 1)}


def allocatable(node: Json) -> dict[str, float]:
    status = node.get("status") or {}
    room = _parsed(status.get("allocatable") or status.get("capacity"))
    # The limits on attached volumes are no resource that a pod asks for.
    return _amounts({k: n for k, n in room.items() if not k.startswith("attachable-volumes-")})


def requests(pod: Json) -> dict[str, float]:
    spec, status = pod["spec"], pod.get("status") or {}
    statuses = {
        each["name"]: each
        for key in ("containerStatuses", "initContainerStatuses")
        for each in status.get(key) or ()
    }
    is_infeasible = status.get("resize") == "Infeasible" or any(
        (each.get("type"), each.get("reason")) == ("PodResizePending", "Infeasible")
        for each in status.get("conditions") or ()
    )

    def wanted(container: Json) -> Json | None:
        return None if is_infeasible else _requests_in(container)

    def allocated(container: Json) -> Json | None:
        return statuses.get(container.get("name"), {}).get("allocatedResources") or wanted(
            container
        )

    def enacted(container: Json) -> Json | None:
        return _requests_in(statuses.get(container.get("name"), {})) or allocated(container)

    # While a resize in place is under way, it holds the larger of its sizes.
    total = _of_containers(spec, wanted)
    if statuses:
        total |= _of_containers(spec, allocated) | _of_containers(spec, enacted)
    for name, amount in _parsed((spec.get("resources") or {}).get("requests")).items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            total[name] = amount
    return _amounts(total + _parsed(spec.get("overhead")))


def _requests_in(holder: Json) -> Json:
    """The API server fills in a missing request from the limit."""
    resources = holder.get("resources") or {}
    return {**(resources.get("limits") or {}), **(resources.get("requests") or {})}


def _of_containers(spec: Json, size_of: Callable[[Json], Json | None]) -> Sum:
    """An init container runs alone, but for the sidecars that have started before it."""
    sidecars, peak = Sum(), Sum()
    for container in spec.get("initContainers") or ():
        size = _parsed(size_of(container))
        peak |= sidecars + size
        if container.get("restartPolicy") == "Always":
            sidecars += size
    for container in spec.get("containers") or ():
        sidecars.update(_parsed(size_of(container)))
    return sidecars | peak


def _parsed(quantities: Json | None) -> Sum:
    return Sum({name: _billionths(str(text)) for name, text in (quantities or {}).items()})


@lru_cache(maxsize=4096)
def _billionths(text: str) -> int:
    if len(text) > MAX_QUANTITY_CHARACTERS or not (match := _QUANTITY.fullmatch(text)):
        raise ValueError(f'"{text:.70}" is not a quantity')
    number, power, unit = match.groups("")
    return ceil(Fraction(number) * Fraction(10) ** int(power or 0) * _UNITS[unit] * _BILLION)


def _amounts(total: Mapping[str, int]) -> dict[str, float]:
    """Rounded up as the scheduler does: CPU to a thousandth, and all else to a whole."""
    found: dict[str, float] = {}
    for name, billionths in total.items():
        whole = -(-billionths // _BILLION)
        stored = -(-billionths // 10**6) if name == "cpu" else whole * 1000
        if name in BYTE_RESOURCES:
            stored = whole and max(whole, MIN_BYTES)
        if stored:
            found[name] = published(name, min(stored, MAX_AMOUNT))
    return found
