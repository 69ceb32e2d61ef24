"""Translates claims on devices for the kernels, and their answer into a grant."""

from __future__ import annotations

from moorage.model.entities import Node, Spec
from moorage.model.equipment import SEATS, Option, write_grant
from moorage.search.index.columns import Columns
from moorage.search.kernels import devices
from moorage_schemas.quantities import BYTE_RESOURCES

SPANS = {"one": devices.ONE, "fewest": devices.FEWEST, "most": devices.MOST}
Options = dict[int, tuple[int, Option]]


def unit_of(resource: str) -> int:
    return 1 if resource in BYTE_RESOURCES else 1000


def add_claims(program: list[int], columns: Columns, spec: Spec) -> Options:
    """Those with the least choice go first, and then the largest."""

    def choice(number: int) -> tuple[bool, int, bool, int]:
        options, span = spec.claims[number]
        return span != "one", len(options), not options[0].exclusive, -options[0].amounts[0][1]

    device_table, places = columns.device_table, {}
    packing = columns.state.settings.policy == "pack"
    for number in sorted(range(len(spec.claims)), key=choice):
        options, span = spec.claims[number]
        starts = []
        for rank, option in enumerate(options):
            starts.append(len(program))
            places[len(program)] = number, option
            first = option.amounts[0][0]
            # Shares of a GPU are packed, so that whole ones stay free; disks gain from spreading.
            tight = packing or first == "gpu"
            program += 0, rank, SPANS[span], tight, SEATS if option.exclusive else 1, unit_of(first)
            program += len(option.kinds), len(option.amounts)
            program += (device_table.kinds.get(kind, -1) for kind in option.kinds)
            for name, amount in option.amounts:
                program += device_table.field(name), amount
        for start in starts:
            program[start + devices.NEXT_CLAIM] = len(program)
    return places


def as_grant(
    columns: Columns, node: Node, options: Options, cores: list[int], taken: list[list[int]]
) -> str | None:
    """Put in words the rows that the kernels have listed on the workspace."""
    fields, listed, given = columns.device_table.fields, node.fields.get("devices", ()), []
    for row in taken:
        number, option = options[row[devices.TAKEN_OPTION]]
        resources = {name: row[fields[name]] for name, _ in option.amounts}
        device = listed[row[devices.TAKEN_DEVICE]]["id"]
        entry = {"id": device, "resources": resources, "claim": number}
        given.append(entry | {"exclusive": True} if option.exclusive else entry)
    return write_grant(cores, given)
