"""Turns series into the entries of a `usage` report, by their labels. No I/O happens here."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import ValidationError

from moorage.model.plain_json import Json
from moorage.prometheus.queries import Series
from moorage_schemas.commands.usage import MemberUsage

Member = tuple[str, int]
_LABEL = re.compile(r"\{([^{}]+)\}")


@dataclass(frozen=True)
class Naming:
    id: str
    """A label, or text with labels in braces."""
    index: str | None = None

    def labels(self) -> list[str]:
        return [*(_LABEL.findall(self.id) or [self.id]), *([self.index] if self.index else [])]

    def name_in(self, labels: Mapping[str, str]) -> str:
        name, filled = _LABEL.subn(lambda found: labels[found[1]], self.id)
        return name if filled else labels[self.id]


class Directory:
    """The members that run, by their ids and by the names that their hosts have for them."""

    def __init__(self, allocations: Iterable[Json]) -> None:
        self.members: set[Member] = set()
        self._named: dict[str, set[Member]] = {}
        for each in allocations:
            self.members.add(member := (each["id"], each["index"]))
            for name in each.get("names", ()):
                self._named.setdefault(name, set()).add(member)

    def find(self, member: Member) -> Member:
        """A name that two guests share stands for neither."""
        named = self._named.get(member[0], ())
        return next(iter(named)) if len(named) == 1 and member not in self.members else member


class Matched(NamedTuple):
    amounts: dict[Member, float | int]
    skipped: dict[str, str]
    """A sentence for each kind of fault that made it leave series out."""


def match(
    resource: str, found: Sequence[Series], naming: Naming, directory: Directory | None
) -> Matched:
    """With no directory, the pool itself skips those that it does not know."""
    amounts: dict[Member, float | int] = {}
    faults: dict[str, list[str]] = {}
    times_named: Counter[Member] = Counter()
    wanted = naming.labels()
    for series in found:
        if lacking := [label for label in wanted if label not in series.metric]:
            has = ", ".join(sorted(series.metric.keys() - {"__name__"})) or "no labels"
            faults.setdefault(f"with no label {lacking[0]}", []).append(f"one with {has}")
            continue
        name = naming.name_in(series.metric)
        index = series.metric[naming.index] if naming.index else "0"
        if (entry := _entry(resource, name, index, series.value[1])) is None:
            example = f"{name}[{index}] = {series.value[1]}"
            faults.setdefault("with an id, index or value out of range", []).append(example)
            continue
        member = directory.find(entry[0]) if directory else entry[0]
        times_named[member] += 1
        amounts[member] = entry[1]
    for member, times in times_named.items():
        if times > 1:  # they may be parts of it or copies, so neither a sum nor one is right
            del amounts[member]
            fault = "that share a member (join them with `sum by` or `max by`)"
            faults.setdefault(fault, []).extend([member[0]] * times)
        elif directory and member not in directory.members:
            del amounts[member]
            faults.setdefault("of no running member", []).append(member[0])
    skipped = {
        fault: f"Skipped {len(examples):,} series {fault}, such as {min(examples)[:200]}."
        for fault, examples in faults.items()
    }
    return Matched(amounts, skipped if found else {"empty": "It found no series."})


def _entry(resource: str, name: str, index: str, value: str) -> tuple[Member, float | int] | None:
    """Checked here, since one bad entry would have the whole report refused."""
    with suppress(ValueError, OverflowError, ValidationError):
        amount = round(float(value), 3) if resource == "cpu" else round(float(value))
        MemberUsage.model_validate({"id": name, "index": int(index), resource: amount})
        return (name, int(index)), amount
    return None


def entries(by_resource: Mapping[str, Mapping[Member, float | int]]) -> list[Json]:
    merged: dict[Member, Json] = {}
    for resource, amounts in by_resource.items():
        for member, amount in amounts.items():
            merged.setdefault(member, {"id": member[0], "index": member[1]})[resource] = amount
    return [merged[member] for member in sorted(merged)]
