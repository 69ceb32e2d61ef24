"""What a replay is run on: nodes, settings and failures. All is checked before a replay starts."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import orjson

from moorage.embedded.engine import Pool
from moorage.formats.reading import InputError, checked_command
from moorage.formats.sheets import TIME_UNITS, split_unit
from moorage.model.plain_json import Json
from moorage.model.wire import Command
from moorage.search.choosers import BUILT_IN

MOST_VARIANTS = 100


class Failure(NamedTuple):
    nodes: list[str]
    at: float
    """Never earlier than the workload's first command."""
    labels: Sequence[tuple[str, str]] = ()
    """Every node that then has one of these fails too."""

    def takes(self, node: str, labels: Mapping[str, str]) -> bool:
        return node in self.nodes or any(labels.get(key) == value for key, value in self.labels)

    def named(self) -> list[str]:
        return [*self.nodes, *map("=".join, self.labels)]


class Limits(NamedTuple):
    """A replay gives up as soon as it passes one."""

    blocked_share: float | None = None
    """With None, a request may wait for moves, but not for capacity."""
    moves: int | None = None
    unserved_share: float | None = None


class Scenario(NamedTuple):
    nodes: Sequence[Json]
    settings: Json
    move_rate: float | None = None
    """Bytes a second for each move; with None, moves take no time."""
    failures: Sequence[Failure] = ()
    limits: Limits | None = None
    needed_nodes: frozenset[str] = frozenset()
    """Those that sizing may not take away."""


def command(kind: str, fields: Json) -> Command:
    return checked_command(fields | {"type": kind})


def read_variants(
    policies: Sequence[str], settings: Sequence[str], by_use: bool = False
) -> dict[str, Json]:
    """Each policy with each combination of the values given as NAME=VALUE, by a name to show.

    Where use is measured, balancing is on unless it is set, and doing without is compared too.
    """
    names = [name.strip() for text in policies for name in text.split(",")]
    choices: dict[str, list[str]] = {"policy": names}
    for text in settings:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals or name in ("type", "pool", "ref", "once", "at"):
            raise InputError(
                f"--set takes a setting and its value, as in patience=60, not {text!r}"
            )
        choices.setdefault(name, []).append(value)
    choices["policy"] = names or (["adaptive"] if by_use else list(BUILT_IN))
    if by_use and "auto_balance" not in choices:
        fixed = [each for each in settings if len(choices[each.partition("=")[0].strip()]) == 1]
        on = read_variants(choices["policy"], ["auto_balance=true", *settings])
        return on | read_variants(choices["policy"], ["auto_balance=false", *fixed])
    if math.prod(map(len, choices.values())) > MOST_VARIANTS:
        raise InputError(f"--policy and --set make more than {MOST_VARIANTS} variants")
    variants = {}
    for policy, *values in product(*choices.values()):
        chosen = dict(zip(list(choices)[1:], values, strict=True))
        title = " ".join([policy, *(f"{name}={value}" for name, value in chosen.items())])
        variants[title] = {"policy": policy} | {name: _value(v) for name, v in chosen.items()}
        for event in map(
            orjson.loads, Pool("default").handle(command("configure", variants[title]))
        ):
            if event["type"] == "rejected":
                raise InputError(event["detail"])
    return variants


def _value(text: str) -> object:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text.lower() if text.isalpha() else text)
    return text


def read_move_rate(text: str) -> float | None:
    if text.lower() == "instant":
        return None
    with suppress(InputError):
        node = command("node", {"id": "-", "capacity": {"memory": text.removesuffix("/s")}})
        if rate := orjson.loads(node.body)["capacity"].get("memory"):
            return float(rate)
    raise InputError(f"--move-rate takes memory a second, as in 500Mi, or instant, not {text!r}")


def read_amounts(flag: str, field: str, text: str) -> Json:
    """From NAME=VALUE,... They are checked as that field of a node."""
    pairs = [part.partition("=") for part in text.split(",")]
    amounts = {name.strip(): _value(value.strip()) for name, _, value in pairs}
    try:
        command("node", {"id": "-", field: amounts})
    except InputError as error:
        raise InputError(f"{flag} takes a list such as cpu=4, not {text!r}: {error}") from None
    return amounts


def read_step(text: str) -> float:
    number, unit = split_unit(text)
    with suppress(ValueError, KeyError):
        if 0 < (seconds := float(number) * TIME_UNITS[unit.lower() or "s"]) <= 86400:
            return seconds
    raise InputError(f"--usage-step takes a time of up to a day, as in 30s or 5min, not {text!r}")


def read_failure(text: str, nodes: Sequence[Json]) -> Failure:
    """From NODES[@TIME], where NODES lists ids and LABEL=VALUE."""
    ids = {node["id"] for node in nodes}
    names, time = text.rsplit("@", 1) if "@" in text and text not in ids else (text, "0")
    try:
        at = float(time)
    except ValueError:
        at = math.nan
    if not 0 <= at < math.inf:
        raise InputError(f"--fail takes a time in seconds after the @, not {time!r}")
    failed, labels = [], []
    for name in [names] if names in ids else map(str.strip, names.split(",")):
        key, _, value = name.partition("=")
        if name in ids:
            failed.append(name)
        elif any((node.get("labels") or {}).get(key) == value for node in nodes):
            labels.append((key, value))
        else:
            hint = f"; the first is {nodes[0]['id']!r}" if nodes else ""
            raise InputError(f"--fail names {name!r}, which is no node's id or label{hint}")
    return Failure(failed, at, labels)
