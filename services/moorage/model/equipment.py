"""Named cores and devices: what a request claims of them, and what it is granted on one node.

A grant is `{"cores": [0, 1], "devices": [{"id", "resources", "claim", "exclusive"}]}`. What each
device has free stands among its node's other resources, under `device_key`.
"""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from moorage.model.wire import Json
from moorage_schemas.quantities import published, readable

if TYPE_CHECKING:
    from moorage.model.nodes import Node

Amounts = tuple[tuple[str, int], ...]

SEPARATOR = "\x1f"
SEAT, SEATS = "", 1 << 30
"""Every device has this many seats. A claim takes one, and an exclusive claim takes them all."""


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


def device_charge(grant: Json) -> Amounts:
    charge: dict[str, int] = {}
    for given in grant.get("devices", ()):
        prefix = given["id"] + SEPARATOR
        for name, amount in given["resources"].items():
            charge[prefix + name] = charge.get(prefix + name, 0) + amount
        charge[prefix] = charge.get(prefix, 0) + (SEATS if given.get("exclusive") else 1)
    return tuple(charge.items())


def publish(grant: Json) -> Json:
    """A grant as events show it."""
    shown: Json = {"cores": grant["cores"]} if "cores" in grant else {}
    merged: dict[str, Json] = {}
    for given in grant.get("devices", ()):
        if same := merged.get(given["id"]):
            given = same | {"resources": Counter(same["resources"]) + Counter(given["resources"])}
        merged[given["id"]] = given
    for given in merged.values():
        resources = {name: published(name, n) for name, n in given["resources"].items()}
        entry = {"id": given["id"], "resources": resources}
        if given.get("exclusive"):
            entry["exclusive"] = True
        shown.setdefault("devices", []).append(entry)
    return shown


def grant_objection(cores: int, claims: list[Claim], node: Node, grant: Json) -> str | None:
    """Why a grant is not what was asked for. Whether the devices have room is judged apart."""
    named = grant.get("cores", ())
    if len(named) != cores or (cores and len(set(named)) != cores):
        return f"it asked for {cores} cores, and would get {len(set(named))}"
    for core in named:
        if core in node.cores or not 0 <= core < node.whole_cores:
            return f"core {core} of {node.id} is not free"
    for number, claim in enumerate(claims):
        given = [each for each in grant.get("devices", ()) if each["claim"] == number]
        if not any(_meets(option, given, node) for option in claim.options) or (
            claim.span == "one" and len(given) > 1
        ):
            return f"its claim {number + 1} would not be met on {node.id}"
    return None


def _meets(option: Option, given: list[Json], node: Node) -> bool:
    for each in given:
        if node.devices.get(each["id"]) not in option.kinds:
            return False
        if each.get("exclusive", False) != option.exclusive:
            return False
    if len(given) == 1:
        return bool(given[0]["resources"] == dict(option.amounts))
    return sum((Counter(each["resources"]) for each in given), Counter()) == dict(option.amounts)
