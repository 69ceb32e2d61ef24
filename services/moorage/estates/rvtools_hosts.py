"""The hosts of an RVTools export, and the pools that their clusters make."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from moorage.estates.estate import Node, Work
from moorage.estates.rvtools_tabs import Record
from moorage_schemas.fields import DEFAULT_POOL

MIB = 1 << 20
LEAST_HOST_MIB = 1024


@dataclass(eq=False)
class Host:
    record: Record
    capacity: dict[str, float]
    """Empty if the export has no size for it."""
    datastores: set[str] = field(default_factory=set)
    connections: set[str] = field(default_factory=set)
    """The connection states of its VMs."""
    work: list[Work] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.record["host"]

    @property
    def cluster(self) -> tuple[str, str, str]:
        """Its vCenter, its datacenter and its name. A standalone host is a cluster of its own."""
        record = self.record
        if "cluster" not in record.tab.columns:
            return record["vcenter"], "", DEFAULT_POOL
        return record["vcenter"], record["datacenter"], record["cluster"] or self.name

    def node(self) -> Node:
        record = self.record
        causes = {
            "disconnected": self.connections == {"disconnected"} or not self.capacity,
            "in maintenance": record.is_set("maintenance"),
            "in quarantine": record.is_set("quarantine"),
        }
        return Node(
            name=self.name,
            capacity=self.capacity,
            labels={key: record[key] for key in ("rack", "zone") if record[key]},
            closed=next((cause for cause, holds in causes.items() if holds), None),
            storage=self.datastores,
        )


def read_host(record: Record) -> Host:
    cores = record.number("cores") or (record.number("sockets") or 0) * (
        record.number("per_socket") or 0
    )
    memory = record.number("memory") or 0
    if cores < 0:
        raise record.fault("cores" if record["cores"] else "sockets", "it is negative")
    if memory and memory < LEAST_HOST_MIB:
        raise record.fault("memory", f"{record['memory'][:40]} MiB is too little for a host")
    return Host(
        record, {"cpu": whole(cores), "memory": round(memory * MIB)} if cores * memory else {}
    )


def whole(number: float) -> float:
    return int(number) if number.is_integer() else number


class HostIndex:
    """Finds the host that another tab names, in an export that may have been edited since."""

    def __init__(self, hosts: Sequence[Host]) -> None:
        self._by_name: defaultdict[str, list[Host]] = defaultdict(list)
        self._by_short_name: defaultdict[str, list[Host]] = defaultdict(list)
        for host in hosts:
            self._by_name[host.name.casefold()].append(host)
            self._by_short_name[_short(host.name)].append(host)

    def find(self, name: str, record: Record) -> Host | None:
        """With or without its domain, as long as one of the two names has none."""
        found = self._by_name.get(name.casefold()) or [
            host
            for host in self._by_short_name.get(_short(name), ())
            if "." not in name or "." not in host.name
        ]
        for key in ("vcenter", "datacenter", "cluster"):
            if record[key] and (len(found) > 1 or key == "vcenter"):
                found = [host for host in found if host.record[key] in ("", record[key])]
        return found[0] if len(found) == 1 else None


def by_ending(name: str, record: Record, hosts: Sequence[Host]) -> Host | None:
    """Anonymising by hand may take a site's prefix off the names in one tab, and not in another."""
    short = _short(name)
    found = [
        host
        for host in hosts
        if record["cluster"]
        and all(host.record[key] == record[key] for key in ("cluster", "vcenter"))
        and short.endswith(own := _short(host.name))
        and short.removesuffix(own).isalpha()
    ]
    return found[0] if len(found) == 1 else None


def _short(name: str) -> str:
    return name if re.fullmatch(r"[\d.]+", name) else name.partition(".")[0].casefold()


def by_pool(hosts: Sequence[Host]) -> dict[str, list[Host]]:
    """A pool has its cluster's name, after that of its datacenter or vCenter if it is repeated."""
    clusters: dict[tuple[str, str, str], dict[str, Host]] = {}
    for host in hosts:
        first = clusters.setdefault(host.cluster, {}).setdefault(host.name, host).record
        if first is not host.record:
            raise host.record.fault(
                "host",
                f"{host.name[:60]!r} is also in {first.tab.place}, row {first.line}; "
                "give one export of each vCenter",
            )
    names = {cluster: cluster[2] for cluster in clusters}
    for parts in (slice(1, None), slice(0, None, 2), slice(None)):
        uses = Counter(names.values())
        longer = {c: "/".join(filter(None, c[parts])) for c in clusters if uses[names[c]] > 1}
        repeated = Counter(longer.values())
        unsettled = {cluster[2] for cluster, name in longer.items() if repeated[name] > 1}
        names |= {cluster: name for cluster, name in longer.items() if cluster[2] not in unsettled}
    pools = {names[cluster]: [*own.values()] for cluster, own in clusters.items()}
    return dict(sorted(pools.items()))
