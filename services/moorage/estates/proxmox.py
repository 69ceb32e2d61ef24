"""Reads what `pvesh get` prints of a Proxmox VE cluster, and the files of /etc/pve/ha."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from msgspec import Struct, ValidationError, convert

from moorage.estates.estate import Estate
from moorage.estates.files import ExportFile
from moorage.estates.proxmox_cluster import estate_of
from moorage.estates.proxmox_records import (
    Cluster,
    Guest,
    HaGroup,
    HaResource,
    HaRule,
    Host,
    ReplicationJob,
    Store,
)
from moorage.formats.reading import InputError
from moorage.model.plain_json import Json

EXPORT = "pvesh get /cluster/resources --output-format json"
_SECTION = re.compile(r"^(node-affinity|resource-affinity|group|vm|ct): *(\S+)[ \t\r]*$", re.M)
_PROPERTY = re.compile(r"^[ \t]+(\S+)[ \t]*([^\r\n]*)", re.M)
_TABLE = re.compile(r"^[│|] (node|qemu|lxc)/\S+ +[│|]", re.M)


class _Named(Struct, frozen=True):
    """The first entry of /cluster/status."""

    name: str


_RESOURCES: dict[str, type[Struct]] = {"node": Host, "qemu": Guest, "lxc": Guest, "storage": Store}
_BY_FIELD: dict[str, type[Struct]] = {"rule": HaRule, "sid": HaResource, "group": HaGroup}


def recognises(file: ExportFile) -> bool:
    if (rows := _rows(file)) is None:
        return bool(_TABLE.search(file.text[:10_000]))
    return not rows or any(map(_is_proxmox, rows))


def read(files: Sequence[ExportFile]) -> Estate:
    lists = {}
    for file in files:
        if (rows := _rows(file)) is None:
            raise file.fault(f"it is a table for people to read; use `{EXPORT}`")
        lists[file.name] = rows
    cluster = cluster_in(lists)
    names = ", ".join(lists)
    if not cluster.hosts:
        raise InputError(f"{names}: no Proxmox node is listed; add all that `{EXPORT}` prints")
    online = [each for each in cluster.hosts.values() if each.status == "online"]
    if unsized := [each.node for each in online if not (each.maxcpu and each.maxmem)]:
        raise InputError(
            f"{names}: the node {unsized[0]} has no maxcpu or maxmem; "
            "export it as a user with Sys.Audit"
        )
    estate = estate_of(cluster)
    is_one_empty = not all(lists.values())
    return replace(estate, left_out=[*estate.left_out, *_missing_files(cluster, is_one_empty)])


def _missing_files(cluster: Cluster, is_one_empty: bool) -> Iterator[str]:
    """An empty list does not say what it is of, and is taken for the rules."""
    if not any(each.is_managed for each in cluster.guests.values()):
        return
    if not (cluster.ha_rules or cluster.ha_groups or is_one_empty):
        yield "Any HA rules: add /cluster/ha/rules or, before version 9, /cluster/ha/groups."
    if cluster.ha_rules and not cluster.ha_resources:
        yield "Which guests have no failback: add /cluster/ha/resources. All are taken to have it."


def cluster_in(lists: Mapping[str, Iterable[Any]]) -> Cluster:
    """Of the lists that the API returns, each under a name for errors. Raises InputError."""
    found: defaultdict[type[Struct], dict[object, Any]] = defaultdict(dict)
    nodes_from = None
    for name, rows in lists.items():
        for place, row in enumerate(rows, 1):
            where = f"{name}: entry {place}"
            if not isinstance(row, dict):
                raise InputError(f"{where} is not an object")
            if (kind := _kind_of(row)) is None:
                continue
            try:
                record = convert(
                    {k: v for k, v in row.items() if v is not None}, kind, strict=False
                )
            except ValidationError as error:
                raise InputError(f"{where} ({row.get('id', kind.__name__)}): {error}") from None
            is_another = found[kind].setdefault(_key(record), record) != record
            if is_another or (kind is Host and nodes_from not in (None, name)):
                raise InputError(f"{where} is of a second cluster or export; read one at a time")
            nodes_from = name if kind is Host else nodes_from
    return Cluster(
        name=next((each.name for each in found[_Named].values()), None),
        hosts={each.node: each for each in found[Host].values()},
        guests={each.sid: each for each in found[Guest].values()},
        stores=[*found[Store].values()],
        ha_rules=[*found[HaRule].values()],
        ha_groups=[*found[HaGroup].values()],
        ha_resources=[*found[HaResource].values()],
        replicas=_replicas(found[ReplicationJob].values(), found[Guest]),
    )


def _replicas(
    jobs: Iterable[ReplicationJob], guests: Mapping[object, Guest]
) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for job in jobs:
        if (guest := guests.get(job.guest)) and not (job.disable or job.remove_job):
            other = job.source if job.target == guest.node else job.target
            found.setdefault(guest.sid, {guest.node}).add(other or guest.node)
    return found


def _rows(file: ExportFile) -> list[Any] | None:
    """The API wraps in `data` what `pvesh` prints bare."""
    document = file.json.get("data") if isinstance(file.json, dict) else file.json
    if isinstance(document, list):
        return document
    if not file.name.removesuffix(".gz").endswith(".cfg"):
        return None
    return _sections(file.text) if _SECTION.search(file.text) or not file.text.strip() else None


def _sections(text: str) -> list[Json]:
    """Those of rules.cfg, groups.cfg or resources.cfg, as the API would list them."""
    parts, rows = _SECTION.split(text)[1:], []
    for kind, name, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        row = {key: value.strip() or "1" for key, value in _PROPERTY.findall(body)}
        if kind in ("vm", "ct"):
            rows.append(row | {"type": kind, "sid": f"{kind}:{name}"})
        else:
            rows.append(row | {"type": kind, "group" if kind == "group" else "rule": name})
    return rows


def _is_proxmox(row: object) -> bool:
    """A list of Moorage's own commands has entries of the type "node" too."""
    if not isinstance(row, dict) or (kind := _kind_of(row)) is None:
        return False
    return "capacity" not in row and (kind in _BY_FIELD.values() or "id" in row or "vmid" in row)


def _kind_of(row: Json) -> type[Struct] | None:
    kind = str(row.get("type"))
    if kind == "cluster":
        return _Named
    if kind == "local" and "guest" in row:
        return ReplicationJob
    if kind in _RESOURCES:
        return None if kind == "node" and "node" not in row else _RESOURCES[kind]
    is_of_ha = kind.endswith("-affinity") or kind in ("vm", "ct", "group") or "digest" in row
    return next((each for name, each in _BY_FIELD.items() if is_of_ha and name in row), None)


def _key(record: Struct) -> object:
    """What only one record of its kind may have."""
    match record:
        case Guest():
            return record.vmid
        case Host():
            return record.node
        case Store():
            return record.node, record.storage
        case HaRule():
            return record.rule
        case HaGroup():
            return record.group
        case HaResource():
            return record.sid
        case ReplicationJob():
            return record.id
        case _:
            return None
