"""Waits by the size of a request, and by its tenant."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import floor, log2
from typing import NamedTuple

import numpy as np
import orjson

from moorage.model.plain_json import Json
from moorage.simulation.result import Waits
from moorage_schemas.quantities import readable, stored

MOST_SIZES = 12
"""A workload with more is reported in bands."""
SMALLEST_BAND = 6
"""Up to one part in two to this power of a node."""


class Group(NamedTuple):
    rank: float
    name: str


def by_size(
    arrivals: Counter[str], waits: Mapping[str, list[float]], bodies: Iterable[str],
    nodes: Sequence[Json],
) -> dict[str, Waits]:  # fmt: skip
    """The smallest first. Requests are known by their bodies; `bodies` are all that may come."""
    largest: Counter[str] = Counter()
    for capacity in {tuple(node.get("capacity", {}).items()) for node in nodes}:
        largest |= Counter({name: stored(name, amount) for name, amount in capacity})
    sizes = {_size(largest, orjson.loads(body)) for body in bodies}
    group = _size if len(sizes) <= MOST_SIZES else _band
    return _grouped(arrivals, waits, partial(group, largest))


def by_tenant(arrivals: Counter[str], waits: Mapping[str, list[float]]) -> dict[str, Waits]:
    return _grouped(arrivals, waits, lambda fields: Group(0, fields.get("tenant", "default")))


def summary(arrivals: int, seconds: list[float]) -> Waits:
    """`seconds` are the waits of those that were blocked."""
    waits = np.zeros(max(arrivals, len(seconds), 1))
    waits[: len(seconds)] = seconds
    mean, p95 = float(waits.mean()), float(np.percentile(waits, 95))
    return Waits(arrivals, len(seconds), mean, p95, float(waits.max()))


def _grouped(
    arrivals: Counter[str], waits: Mapping[str, list[float]], group_of: Callable[[Json], Group]
) -> dict[str, Waits]:
    counts, seconds = Counter[Group](), dict[Group, list[float]]()
    for body in dict.fromkeys([*arrivals, *waits]):
        group = group_of(orjson.loads(body))
        counts[group] += arrivals[body]
        seconds.setdefault(group, []).extend(waits.get(body, ()))
    return {group.name: summary(counts[group], seconds[group]) for group in sorted(seconds)}


def _size(largest: Counter[str], fields: Json) -> Group:
    """It ranks by the share of the largest node that all its members take."""
    count, amounts = fields.get("count", 1), Counter[str](fields["resources"])
    cores = fields.get("cores", 0)  # an adoption lists them
    amounts["cpu"] += 1000 * (len(cores) if isinstance(cores, list) else cores)
    devices = fields.get("devices", ())
    for claim in devices:
        amounts.update(claim["resources"])
    share = max((n / largest[name] for name, n in amounts.items() if largest[name]), default=0)
    words = ",".join(f"{name}={readable(name, n)}" for name, n in sorted(amounts.items()) if n)
    return Group(share * count, f"{count}x {words}" if count > 1 else words or "nothing")


def _band(largest: Counter[str], fields: Json) -> Group:
    share = _size(largest, fields).rank
    halvings = min(floor(-log2(share)), SMALLEST_BAND) if share else SMALLEST_BAND
    if halvings > 0:
        return Group(-halvings, f"up to 1/{2**halvings} node")
    return Group(-halvings, f"up to {2**-halvings} node{'s' * (halvings < 0)}")
