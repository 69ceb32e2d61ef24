"""Commands from a CSV file of nodes and running work, or a flag such as `50x cpu=96,memory=1Ti`."""

import os
import re
from collections.abc import Mapping
from copy import copy
from io import BufferedIOBase
from pathlib import Path

from moorage.formats.reading import InputError, checked_body, opened
from moorage.formats.sheets import Sheet, names_in
from moorage.formats.tables import TableError, from_text
from moorage.model.plain_json import Json
from moorage_schemas.limits import MAX_COUNT

MAX_NODES = MAX_COUNT

_LABELS = ("zone", "rack", "region", "model")
_FIELDS = {
    "id": "id name node node_id node_name host hostname machine machine_id server sn",
    "count": "count quantity",
    "taints": "taints taint",
    **{f"label:{name}": name for name in _LABELS},
}
_INVENTORY_FIELDS = _FIELDS | {
    "id": _FIELDS["id"].removeprefix("id name "),
    "name": "id name",
    "work": "work workload vm vm_name container instance request",
    "tenant": "tenant owner project",
    "tags": "tags tag",
}
_GROUP = re.compile(r"\s*(?:(\d{1,9})\s*[xX*\u00d7][\s:]*)?(.+=.+)", re.DOTALL)


def read_nodes(source: str | Path, columns: Mapping[str, str] | None = None) -> list[Json]:
    """Raises InputError."""
    if isinstance(source, str) and "=" in source and not os.path.exists(source):
        try:
            return _from_flag(source)
        except ValueError as error:
            raise InputError(f"nodes {source[:80]!r}: {error}") from None
    with opened(source) as file:
        return [node for _, node in _from_sheet(Sheet(file, _FIELDS, columns or {}))]


def read_inventory(file: BufferedIOBase, columns: Mapping[str, str]) -> list[tuple[int, Json]]:
    """Each `node` command and then each `adopt`, with its line. Raises TableError."""
    sheet = Sheet(file, _INVENTORY_FIELDS, columns)
    found = sheet.columns
    if "name" in found and "work" not in found:  # beside a column of hosts, it names the work
        found["work" if "id" in found else "id"] = found.pop("name")
    if "work" not in found:
        return _from_sheet(sheet)
    if "id" not in found:
        raise sheet.fault(sheet.header, "work", "work needs a column named node or host")
    nodes, work = copy(sheet), copy(sheet)
    nodes.rows = [row for row in sheet.rows if not row.cells[found["work"].place]]
    work.rows = [row for row in sheet.rows if row.cells[found["work"].place]]
    return _from_sheet(nodes) + _running_work(work)


def _running_work(sheet: Sheet) -> list[tuple[int, Json]]:
    resources = sheet.resources()
    names, nodes = sheet.read("work", from_text), sheet.read("id", from_text)
    details: dict[str, list[str] | list[tuple[str, ...]]] = {}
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
    resources = sheet.resources()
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
