"""A machine, and what is left of it."""

from __future__ import annotations

import json
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache
from itertools import filterfalse, islice
from math import ceil
from sys import intern
from typing import Any, NamedTuple, NotRequired, TypedDict, TypeVar

from moorage.model.equipment import SEAT, SEATS, SEPARATOR, device_key
from moorage.model.facts import FACTS, NO_FACTS, HostFacts, storage_domains
from moorage.model.plain_json import Json

NODE = "node"
"""The scope, and the label key, under which each node is a domain of its own."""
TAINTS = f"{SEPARATOR}taints"
"""To the search, a node's whole set of taints is one more label."""
NO_TAINTS: frozenset[str] = frozenset()
PHYSICAL = f"{SEPARATOR}physical"
"""So is what it physically has of the resources that it overcommits."""
CLOSERS = "down", "cordoned", "silent", "unverified", "importing"
"""The fields of a node that each keep new work off it."""


_NOTHING: dict[Any, Any] = {}
"""Shared, and so never written to."""

T = TypeVar("T")


class Physical(NamedTuple):
    core_speed: float
    amounts: tuple[tuple[str, int], ...]


class Device(TypedDict):
    capacity: dict[str, int]
    id: str
    kind: str


class Imported(TypedDict):
    """What a node's source last said, which tells it from what an operator has added."""

    source: str
    labels: NotRequired[list[str]]
    taints: NotRequired[list[str]]
    overcommit: NotRequired[dict[str, float]]
    closed: NotRequired[bool]
    owns_cordon: NotRequired[bool]


class NodeFields(TypedDict):
    """A node as commands have described it, and as it is stored."""

    capacity: NotRequired[dict[str, int]]
    labels: NotRequired[dict[str, str]]
    overcommit: NotRequired[dict[str, float]]
    core_speed: NotRequired[float]
    devices: NotRequired[list[Device]]
    taints: NotRequired[list[str]]
    facts: NotRequired[Json]
    may_share: NotRequired[list[str]]
    """Storage pools that are open here, and that its facts no longer show to be shared or local."""
    imported: NotRequired[Imported]
    cordoned: NotRequired[bool]
    down: NotRequired[bool]
    silent: NotRequired[bool]
    """Its agent is unreachable."""
    unverified: NotRequired[bool]
    """The pool's records have gone back in time, and some agent has yet to put them right."""
    importing: NotRequired[str]
    """The source whose import is under way, and may yet record more work here."""
    slot: int
    """Its position among the pool's nodes, which breaks ties. A removed node's is used again."""


class Machine:
    __slots__ = (
        "cores", "devices", "domains", "down", "facts", "fields", "free", "held", "id", "kept",
        "limits", "open", "pace", "physical", "slot", "taints", "whole_cores",
    )  # fmt: skip

    def __init__(self, node_id: str, fields: NodeFields) -> None:
        self.id = node_id
        self.held: dict[str, int] = _NOTHING
        """Room that is kept for work to come. It is not part of `free`."""
        self.kept: dict[str, int] = _NOTHING
        """The local storage of members that do not run. It is in use, like that of the others."""
        self.cores: dict[int, int] = _NOTHING
        """For each dedicated core, its holders: one, unless an adoption says otherwise."""
        self.describe(fields)

    def describe(self, fields: NodeFields) -> None:
        """Take on a new description. Its members must have left, to be charged afresh."""
        if "capacity" in fields:
            fields["capacity"] = _shared(tuple(fields["capacity"].items()))
        if "labels" in fields:
            fields["labels"] = _shared(tuple(fields["labels"].items()))
        self.fields = fields
        self.slot = fields["slot"]
        self.down = fields.get("down", False)
        self.open = not any(map(fields.get, CLOSERS))
        self.domains: dict[str, str] = {**fields.get("labels", {}), NODE: self.id}
        self.facts = HostFacts(fields["facts"]) if "facts" in fields else None
        if self.facts:
            self.domains[FACTS] = self.facts.digest
        if self.facts or "may_share" in fields:
            may_share = fields.get("may_share", ())
            self.domains |= storage_domains(self.id, self.facts or NO_FACTS, may_share)
        self.taints = NO_TAINTS
        if fields.get("taints"):
            self.taints = frozenset(fields["taints"])
            self.domains[TAINTS] = json.dumps(fields["taints"])
        self.limits: dict[str, int] = fields.get("capacity", _NOTHING)
        self.whole_cores = self.limits.get("cpu", 0) // 1000
        ratios = fields.get("overcommit", {})
        self.physical: Physical | None = None
        if ratios and (
            real := [each for each in self.limits.items() if ratios.get(each[0], 1) > 1]
        ):
            self.physical = Physical(fields.get("core_speed", 1), tuple(sorted(real)))
            self.domains[PHYSICAL] = json.dumps(self.physical)
        for name, ratio in ratios.items():
            if name in self.limits:
                self.limits = self.limits | {name: int(self.limits[name] * _exact(ratio))}
        self.pace = _pace(fields.get("core_speed", 1), ratios.get("cpu", 1))
        """All that decides what `ecu` and `cores` cost here."""
        self.free = dict(self.limits)
        self.devices: dict[str, str] = {} if "devices" in fields else _NOTHING
        """The kind of each."""
        for device in fields.get("devices", ()):
            self.devices[device["id"]] = device["kind"]
            for name, amount in {**device["capacity"], SEAT: SEATS}.items():
                self.free[device_key(device["id"], name)] = amount
        for name, amount in (*self.held.items(), *self.kept.items()):
            self.free[name] = self.free.get(name, 0) - amount

    def offer(self) -> dict[str, int]:
        """All that it adds to the pool, its devices included."""
        offer = dict(self.limits)
        if "cpu" in offer:
            offer["ecu"] = int(offer["cpu"] * self.pace[0])
        for device in self.fields.get("devices", ()):
            for name, amount in device["capacity"].items():
                offer[name] = offer.get(name, 0) + amount
        return offer

    def hold(self, amounts: dict[str, int], step: int) -> None:
        self.held = self.held or {}
        self._set_aside(self.held, amounts, step)

    def keep(self, amounts: dict[str, int], step: int) -> None:
        self.kept = self.kept or {}
        self._set_aside(self.kept, amounts, step)

    def _set_aside(self, total: dict[str, int], amounts: dict[str, int], step: int) -> None:
        for name, amount in amounts.items():
            self.free[name] = self.free.get(name, 0) - step * amount
            total[name] = total.get(name, 0) + step * amount
            if not total[name]:
                del total[name]

    def largest(self, name: str) -> int:
        """The most that one member could have of a resource."""
        return min(self.limits.get(name, 0), self.fields.get("capacity", {}).get(name, 0))

    def unused(self, name: str) -> int:
        """What no member takes, held or not. Below zero, the node is overfilled."""
        return self.free.get(name, 0) + self.held.get(name, 0)

    def utilisation(self, resources: Iterable[str]) -> float | None:
        """The mean share of these resources that members take, or None if it has none of them.

        Members count whether they run here or are moving here. Room that is only held does not.
        """
        total, count = 0.0, 0
        for name in resources:
            if limit := self.limits.get(name):
                total += (limit - self.unused(name)) / limit
                count += 1
        return total / count if count else None

    def share(self, amounts: Iterable[tuple[str, int]]) -> float:
        """The largest part of any one resource that these amounts would take."""
        limits = self.limits
        return max(
            [amount / limits[name] for name, amount in amounts if limits.get(name)], default=0
        )

    def used(self) -> dict[str, int]:
        """Of the node's own resources. What its devices give is listed with each allocation."""
        limits, held, used = self.limits, self.held, {}
        for name, free in self.free.items():
            if SEPARATOR not in name:
                used[name] = limits.get(name, 0) - free - held.get(name, 0)
        return used

    def dedicate(self, cores: list[int], step: int) -> None:
        self.cores = self.cores or {}
        for core in cores:
            self.cores[core] = self.cores.get(core, 0) + step
            if not self.cores[core]:
                del self.cores[core]

    def spare_cores(self, count: int) -> list[int]:
        return list(islice(filterfalse(self.cores.__contains__, range(self.whole_cores)), count))


@lru_cache(maxsize=4096)
def _shared(items: tuple[tuple[str, T], ...]) -> dict[str, T]:
    """One copy for all the nodes that have the same, and so never written to."""
    return {intern(name): value for name, value in items}


@lru_cache(maxsize=4096, typed=True)
def _pace(core_speed: float, cpu_ratio: float) -> tuple[float, float]:
    """One copy for all the nodes that have the same."""
    return core_speed, cpu_ratio


@lru_cache(maxsize=4096)
def cpu_for(ecu: int, cores: int, pace: tuple[float, float]) -> int:
    """What these cost of a node's `cpu`. A dedicated core takes its overcommitment with it."""
    speed, ratio = pace
    return min(ceil(ecu / _exact(speed)) + ceil(1000 * cores * _exact(ratio)), 1 << 61)


def _exact(number: float) -> Fraction:
    """The decimal that was written, not the float nearest to it."""
    return Fraction(str(number))


def is_in_service(node: Machine) -> bool:
    """Whether it is open, or will be when its import ends."""
    return node.open or not any(node.fields.get(name) for name in CLOSERS if name != "importing")
