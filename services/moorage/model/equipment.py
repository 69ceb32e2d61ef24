"""Named cores and devices: what a request claims of them, and what it is granted on one node.

A grant is the JSON text of `{"cores": [0, 1], "devices": [{"id", "resources", "claim",
"exclusive"}]}`. Few distinct ones occur, so what follows from each is cached by its text. What a
device has free stands among its node's other resources, under `device_key`.
"""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import orjson

from moorage.model.plain_json import Json
from moorage_schemas.quantities import published, readable

Amounts = tuple[tuple[str, int], ...]

SEPARATOR = "\x1f"
SEAT, SEATS = "", 1 << 30
"""Every device has this many seats. A claim takes one, and an exclusive claim takes them all."""
STORAGE = "disk"
"""The resource that a member keeps while it is stopped, on its node or on a device."""


class Option(NamedTuple):
    """One way to meet a claim."""

    kinds: tuple[str, ...]
    amounts: Amounts
    """The first is the one in whose units the claim is split."""
    exclusive: bool


class Claim(NamedTuple):
    options: list[Option]
    """The most preferred first."""
    span: str


def device_key(device: str, resource: str) -> str:
    return f"{device}{SEPARATOR}{resource}"


def resource_of(key: str) -> str:
    return key.rpartition(SEPARATOR)[2]


def storage_in(room: dict[str, int]) -> int:
    return sum(amount for key, amount in room.items() if resource_of(key) == STORAGE)


def amount_in_words(key: str, amount: int) -> str:
    device, separator, resource = key.rpartition(SEPARATOR)
    if separator and resource == SEAT:
        return f"the sole use of {device}" if amount > SEATS // 2 else f"a share of {device}"
    return f"{readable(resource, amount)} {resource}" + (f" on {device}" if separator else "")


def read_claim(source: Json) -> Claim:
    def option(kinds: list[str], terms: Json) -> Option:
        resources, first = terms["resources"], terms["first"]
        others = [(name, n) for name, n in resources.items() if n and name != first]
        amounts = ((first, resources[first]), *others)
        return Option(tuple(kinds), amounts, terms.get("exclusive", False))

    shared, span = source.get("shared", {}), source.get("span", "one")
    options = [option([kind], shared.get(kind, source)) for kind in source["kind"]]
    if span != "one" and len(options) > 1 and not shared:
        options.append(option(source["kind"], source))  # as a last resort, across kinds
    return Claim(options, span)


class Granted(NamedTuple):
    cores: list[int]
    by_claim: dict[int, list[Json]]
    charge: Amounts
    """On the devices."""
    shown: Json
    """As events give it."""


def write_grant(cores: list[int], devices: list[Json]) -> str | None:
    return orjson.dumps({"cores": cores, "devices": devices}).decode() if cores or devices else None


@lru_cache(maxsize=8192)
def read_grant(grant: str | None) -> Granted:
    fields = orjson.loads(grant) if grant else {"cores": [], "devices": []}
    charge: Counter[str] = Counter()
    by_claim: dict[int, list[Json]] = {}
    shown: dict[str, Json] = {}
    for given in fields["devices"]:
        device, exclusive = given["id"], given.get("exclusive", False)
        by_claim.setdefault(given["claim"], []).append(given)
        charge[device_key(device, SEAT)] += SEATS if exclusive else 1
        entry = shown.setdefault(device, {"id": device, "resources": {}})
        for name, amount in given["resources"].items():
            charge[device_key(device, name)] += amount
            entry["resources"][name] = published(name, charge[device_key(device, name)])
        if exclusive:
            entry["exclusive"] = True
    both = {"cores": fields["cores"], "devices": list(shown.values())}
    present = {name: listed for name, listed in both.items() if listed}
    return Granted(fields["cores"], by_claim, tuple(charge.items()), present)
