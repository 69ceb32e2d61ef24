"""Node commands from a CSV file of nodes, or from a flag such as `50x cpu=96,memory=192Gi`."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import orjson

from moorage.model.wire import Json
from moorage.request.intake import read_command
from moorage.sheets import InputError, Sheet, names_in, opened
from moorage.tables import TableError, from_text
from moorage_schemas.limits import MAX_COUNT

MAX_NODES = MAX_COUNT

_LABELS = ("zone", "rack", "region", "model")
_FIELDS = {
    "id": "id name node node_id node_name host hostname machine machine_id server sn",
    "count": "count quantity",
    "taints": "taints taint",
    **{f"label:{name}": name for name in _LABELS},
}
_GROUP = re.compile(r"\s*(?:(\d{1,9})\s*[xX*\u00d7][\s:]*)?(.+=.+)", re.DOTALL)


def checked_body(command: Json) -> str:
    """Its canonical body. Raises ValueError with the cause if it is not valid."""
    kind, _, _, body, *_ = read_command(orjson.dumps(command), ())
    if kind == "invalid":
        raise ValueError(orjson.loads(body)["detail"])
    return body


def read_nodes(source: str | Path, columns: Mapping[str, str] | None = None) -> list[Json]:
    """Raises InputError."""
    if isinstance(source, str) and "=" in source and not os.path.exists(source):
        try:
            return _from_flag(source)
        except ValueError as error:
            raise InputError(f"nodes {source[:80]!r}: {error}") from None
    with opened(source) as file:
        return _from_sheet(Sheet(file, _FIELDS, columns or {}))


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


def _from_sheet(sheet: Sheet) -> list[Json]:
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
    nodes: list[Json] = []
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
        for copy in range(1, count + 1):
            name = names[n] + f"-{copy}" * (count > 1) if names else f"node-{len(nodes) + 1}"
            if lines.setdefault(name, row.line) != row.line:
                raise sheet.fault(row, "id", f"{name[:40]!r} is also in row {lines[name]}")
            nodes.append(node | {"id": name})
    return nodes
