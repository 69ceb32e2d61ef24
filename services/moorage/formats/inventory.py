"""Commands from a CSV file of nodes and running work, or a flag such as `50x cpu=96,memory=1Ti`."""

import logging
import os
import re
from collections.abc import Mapping
from copy import copy
from io import BufferedIOBase
from pathlib import Path

from moorage.formats import sizes
from moorage.formats.reading import InputError, checked_body, opened
from moorage.formats.sheets import Sheet, names_in
from moorage.formats.tables import NO_HINTS, Hints, Row, TableError, from_text, heading, is_yes
from moorage.formats.words import counted
from moorage.model.plain_json import Json
from moorage_schemas.limits import MAX_COUNT

MAX_NODES = MAX_COUNT

log = logging.getLogger(__name__)

_LABELS = ("zone", "rack", "region", "model")
_FIELDS = {
    "id": "id name node node_id node_name host hostname machine machine_id server sn",
    "count": "count quantity",
    "taints": "taints taint",
    **{f"label:{name}": name for name in _LABELS},
}
_MAYBE_POWER = ("state", "status")
_INVENTORY_FIELDS = _FIELDS | {
    "id": _FIELDS["id"].removeprefix("id name ") + " vm_host esx_host esxi_host",
    "name": "id name",
    "work": "work workload vm vm_name container instance request",
    "tenant": "tenant owner project",
    "tags": "tags tag",
    "power": "power powerstate power_state",
    "template": "template is_template",
    **{name: name for name in _MAYBE_POWER},
}
_SURELY_NODES = re.compile(r"node.*|(?:vm|esxi?)?_?host")
_ONLY_OF_WORK = ("tenant", "tags", "power", "template")
_IS_OFF = {
    **dict.fromkeys(("on", "poweredon", "running"), False),
    **dict.fromkeys(("off", "poweredoff", "stopped", "suspended", "shutoff", "saved"), True),
}
_GROUP = re.compile(r"\s*(?:(\d{1,9})\s*[xX*\u00d7][\s:]*)?(.+=.+)", re.DOTALL)


def read_nodes(
    source: str | Path, columns: Mapping[str, str] | None = None, hints: Hints = NO_HINTS
) -> list[Json]:
    """Raises InputError."""
    if isinstance(source, str) and "=" in source and not os.path.exists(source):
        try:
            return _from_flag(source)
        except ValueError as error:
            raise InputError(f"nodes {source[:80]!r}: {error}") from None
    with opened(source) as file:
        return [node for _, node in _from_sheet(Sheet(file, _FIELDS, columns or {}, (), hints))]


def read_inventory(
    file: BufferedIOBase, columns: Mapping[str, str], hints: Hints = NO_HINTS
) -> list[tuple[int, Json]]:
    """Each `node` command and then each `adopt`, with its line. Raises TableError."""
    sheet = Sheet(file, _INVENTORY_FIELDS, columns, (), hints)
    found = sheet.columns
    if "name" in found and "work" not in found:  # beside a column of hosts, it names the work
        found["work" if "id" in found else "id"] = found.pop("name")
    if "work" not in found:
        _require_nodes(sheet, columns)
        sheet.drop((*_ONLY_OF_WORK, *_MAYBE_POWER))
        return _from_sheet(sheet)
    _find_power(sheet, columns)
    if "id" not in found:
        raise sheet.fault(sheet.header, "work", "work needs a column named node or host")
    nodes, work = copy(sheet), copy(sheet)
    nodes.rows = [row for row in sheet.rows if not row.cells[found["work"].place]]
    work.rows = [row for row in sheet.rows if row.cells[found["work"].place]]
    for field in ("tenant", "tags"):
        if row := _first_with(nodes, field):
            cause = f"it is empty, which makes the row a node, but it has {field!r} as work does"
            raise sheet.fault(row, "work", f"{cause}; name the work, or map {field}=-")
    return _from_sheet(nodes) + _running_work(work)


def _require_nodes(sheet: Sheet, mapping: Mapping[str, str]) -> None:
    """Of a table with no column of work. A "name", "server" or "hostname" may as well be a VM's."""
    name = sheet.heading_of("id") if "id" in sheet.columns else ""
    is_told = heading(name) in map(heading, mapping.values())
    signs = [field for field in _ONLY_OF_WORK if _first_with(sheet, field)]
    if signs and not (is_told or _SURELY_NODES.fullmatch(heading(name))):
        flags = f"node={name}" if name else " and ".join(f"{field}=-" for field in signs)
        raise sheet.fault(
            sheet.header,
            signs[0],
            "the rows look like VMs or other work, but no column says on which host they run; "
            f"add one named host or, if they are nodes, map {flags}",
        )


def _find_power(sheet: Sheet, mapping: Mapping[str, str]) -> None:
    """A "state" or "status" may be anything. It is the power state if it says of any row "off"."""
    for field in (each for each in _MAYBE_POWER if each in sheet.columns):
        is_open = "power" not in sheet.columns and "power" not in mapping
        if is_open and any(_IS_OFF.get(_word(cell)) for cell in sheet.cells(field)):
            sheet.columns["power"] = sheet.columns.pop(field)
    sheet.drop(_MAYBE_POWER)


def _word(cell: str) -> str:
    return heading(cell).replace("_", "")


def _first_with(sheet: Sheet, field: str) -> Row | None:
    column = sheet.columns.get(field)
    return next((row for row in sheet.rows if column and row.cells[column.place]), None)


def is_off(power_state: str) -> bool:
    """Raises ValueError for a word that says neither."""
    if (verdict := _IS_OFF.get(_word(power_state))) is None:
        raise ValueError(f"{power_state[:40]!r} is not poweredOn, poweredOff or suspended")
    return verdict


def _without_templates(sheet: Sheet) -> Sheet:
    """The column may instead name the template that each VM was made from."""
    if "template" in sheet.columns:
        marks = sheet.read("template", is_yes)
        if any(marks):
            log.warning("left out: %s", counted(sum(marks), "template"))
        sheet.rows = [row for row, is_one in zip(sheet.rows, marks, strict=True) if not is_one]
    return sheet


def _running_work(sheet: Sheet) -> list[tuple[int, Json]]:
    resources = _without_templates(sheet).resources()
    for name in ("cpu", "memory"):
        sheet.note_empty(name, f"the work takes no {name}")
    names, nodes = sheet.read("work", from_text), sheet.read("id", from_text)
    details: dict[str, list[str] | list[bool] | list[tuple[str, ...]]] = {}
    if "power" in sheet.columns:
        details["stopped"] = sheet.read("power", lambda cell: is_off(cell or "on"))
    if "tenant" in sheet.columns:
        details["tenant"] = sheet.read("tenant", from_text)
    if "tags" in sheet.columns:
        details["tags"] = sheet.read("tags", names_in)
    counts = sheet.read("count", sheet.count) if "count" in sheet.columns else None
    adoptions: list[tuple[int, Json]] = []
    lines: dict[str, int] = {}
    for n, row in enumerate(sheet.rows):
        if not nodes[n]:
            raise sheet.fault(row, "id", "it is empty; running work needs its node")
        if counts and counts[n] > 1:
            raise sheet.fault(row, "count", "running work takes a row for each member")
        if lines.setdefault(names[n], row.line) != row.line:
            raise sheet.fault(row, "work", f"{names[n][:40]!r} is also in row {lines[names[n]]}")
        work: Json = {"type": "adopt", "id": names[n], "node": nodes[n]}
        work["resources"] = {name: held[n] for name, held in resources.items() if held[n]}
        adoptions.append((row.line, work | {key: v[n] for key, v in details.items() if v[n]}))
    return adoptions


def _from_flag(text: str) -> list[Json]:
    nodes: list[Json] = []
    for group in re.split("[;+]", text):
        match = _GROUP.fullmatch(group)
        pairs = re.split(r"[,\s]+(?=[^\s,=]+\s*=)", match[2].strip(" ,")) if match else []
        if not match or not all(re.fullmatch(r"[^\W\d][\w./-]*\s*=[^=]+", p) for p in pairs):
            raise ValueError("write a count and a size, such as 50x cpu=96,memory=192Gi")
        capacity = {n.strip().lower(): q.strip() for n, q in (pair.split("=") for pair in pairs)}
        if len(capacity) < len(pairs):
            raise ValueError("it names a resource twice")
        count = int(match[1] or 1)
        if not 1 <= count <= MAX_NODES - len(nodes):
            raise ValueError(f"there must be from 1 to {MAX_NODES:,} nodes")
        node = {"type": "node", "id": "node", "capacity": capacity}
        checked_body(node)
        nodes += [node | {"id": f"node-{len(nodes) + n + 1}"} for n in range(count)]
    return nodes


def _from_sheet(sheet: Sheet) -> list[tuple[int, Json]]:
    resources = sheet.resources(sizes.LEAST_FOR_A_NODE)
    for name in ("cpu", "memory"):
        sheet.note_empty(name, f"the node has no {name}")
    sheet.note_empty("count", "the row is one node")
    labels = {
        field.removeprefix("label:"): sheet.read(field, from_text)
        for field in sheet.columns
        if field.startswith("label:")
    }
    names = sheet.read("id", from_text) if "id" in sheet.columns else None
    counts = sheet.read("count", sheet.count) if "count" in sheet.columns else [1] * len(sheet.rows)
    taints = sheet.read("taints", names_in) if "taints" in sheet.columns else None
    if sum(counts) > MAX_NODES:
        raise TableError(f"it has {sum(counts):,} nodes; the limit is {MAX_NODES:,}")
    nodes: list[tuple[int, Json]] = []
    lines: dict[str, int] = {}
    for n, (row, count) in enumerate(zip(sheet.rows, counts, strict=True)):
        if names and not names[n]:
            raise sheet.fault(row, "id", "it is empty")
        node: Json = {"type": "node", "id": names[n] if names else "node"}
        node["capacity"] = {name: amounts[n] for name, amounts in resources.items() if amounts[n]}
        if found := {key: values[n] for key, values in labels.items() if values[n]}:
            node["labels"] = found
        if taints and taints[n]:
            node["taints"] = list(taints[n])
        try:
            checked_body(node)
        except ValueError as error:
            raise TableError(f"row {row.line}: {error}") from None
        for number in range(1, count + 1):
            name = names[n] + f"-{number}" * (count > 1) if names else f"node-{len(nodes) + 1}"
            if lines.setdefault(name, row.line) != row.line:
                raise sheet.fault(row, "id", f"{name[:40]!r} is also in row {lines[name]}")
            nodes.append((row.line, node | {"id": name}))
    return nodes
