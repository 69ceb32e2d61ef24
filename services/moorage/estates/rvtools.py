"""Reads what RVTools exports of vCenters. Each cluster is a pool."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath

from moorage.estates import overcommit
from moorage.estates.estate import Estate, Pool, Work, some
from moorage.estates.files import ExportFile
from moorage.estates.rvtools_hosts import Host, HostIndex, by_ending, by_pool, read_host
from moorage.estates.rvtools_tabs import MAPPABLE, Record, Tab, is_of_an_export, tabs_in
from moorage.estates.rvtools_vms import Vm, VmIndex
from moorage.formats.reading import InputError
from moorage.formats.sheets import names_in
from moorage.formats.tables import is_summary
from moorage.formats.workbooks import is_workbook

_NEEDED = {
    "vInfo": {"VM": [{"vm"}], "Powerstate": [{"power"}]},
    "vHost": {
        "Host": [{"host"}],
        "# Cores": [{"cores"}, {"sockets", "per_socket"}],
        "# Memory": [{"memory"}],
    },
}
"""By their headings, the columns without which there is no reading a tab, each in its forms."""
_LEFT_OUT = {
    "template": ("template", "Left out: {}."),
    "placeholder": ("SRM placeholder", "Left out: {}."),
    "no name": ("row", "Left out, for want of a name: {}."),
    "broken": ("VM", "Left out, as orphaned, invalid or without a size: {}."),
    "twice": ("VM", "Listed twice, and read once: {}."),
    "no host": ("VM", "Left out, since vHost does not list their hosts: {}."),
    "unknown host": ("host", "Not in vHost, so their sizes are unknown: {}."),
    "no size": ("host", "Closed, with their VMs left out, since vHost has no size for them: {}."),
    "rule": ("DRS rule", "Left out, for want of a known kind or a name: {}."),
}


def recognises(file: ExportFile) -> bool:
    return is_of_an_export(file)


def read(files: Sequence[ExportFile]) -> Estate:
    for field in files[0].columns.keys() - MAPPABLE.keys():
        raise InputError(
            f"in an RVTools export, only {', '.join(MAPPABLE)} are mapped, not {field}"
        )
    reader = _Reader()
    exports = _exports(files)
    for tabs in exports:
        reader.add(tabs)
    pools = [_pool(name, hosts, reader.unseen) for name, hosts in by_pool(reader.hosts).items()]
    left_out = [
        sentence.format(some(noun, names))
        for cause, (noun, sentence) in _LEFT_OUT.items()
        if (names := reader.left_out[cause])
    ]
    left_out.append(
        "RVTools does not export the rules that tie VMs to hosts. Networks, passed-through "
        "devices, CPU compatibility, reservations and resource pools are not carried over."
    )
    assumed = [*overcommit.assumptions(pools), *_assumptions(exports, reader.hosts, pools)]
    if reader.renamed:
        assumed.append(f"Matched to vHost by how their names end: {some('host', reader.renamed)}.")
    return Estate(pools=pools, assumed=assumed, left_out=left_out)


def _exports(files: Sequence[ExportFile]) -> list[list[Tab]]:
    """A workbook or a folder is one export. Those that are not whole make one more together."""
    by_place: defaultdict[object, list[Tab]] = defaultdict(list)
    for file in files:
        by_place[file if is_workbook(file.data) else PurePath(file.name).parent] += tabs_in(file)
    exports = [tabs for tabs in by_place.values() if not _lacking(tabs)]
    rest = [tab for tabs in by_place.values() if _lacking(tabs) for tab in tabs]
    if (rest or not exports) and (lacking := _lacking(rest)):
        name = rest[0].place if rest else files[0].name
        raise InputError(
            f"{name}: this is part of an RVTools export, but its {' and '.join(lacking)} is "
            "missing or empty; give the whole workbook or all its CSV files, or --format csv for "
            "an inventory of your own"
        )
    for tab in (tab for tabs in by_place.values() for tab in tabs):
        for heading, forms in _NEEDED.get(tab.kind, {}).items():
            if not any(form <= tab.columns.keys() for form in forms):
                cause = f"{tab.kind} needs the column {heading!r}; export it with all its columns"
                raise InputError(f"{tab.place}: row {tab.header.line}: {cause}")
    return [*exports, rest] if rest else exports


def _lacking(tabs: Sequence[Tab]) -> list[str]:
    return [kind for kind in _NEEDED if all(tab.kind != kind for tab in tabs)]


class _Reader:
    def __init__(self) -> None:
        self.hosts: list[Host] = []
        self.left_out: defaultdict[str, list[str]] = defaultdict(list)
        self.unseen: defaultdict[Host, list[str]] = defaultdict(list)
        """The VMs that exist, and that the export cannot describe."""
        self.renamed: list[str] = []
        self._seen: set[tuple[Host, str, str]] = set()

    def add(self, tabs: Sequence[Tab]) -> None:
        def records(kind: str) -> list[Record]:
            return [record for tab in tabs if tab.kind == kind for record in tab.records()]

        hosts = [read_host(record) for record in self._named(records("vHost"), "host")]
        self.hosts += hosts
        self.left_out["no size"] += [host.name for host in hosts if not host.capacity]
        index = HostIndex(hosts)
        for datastore in records("vDatastore"):
            for name in names_in(datastore["hosts"]):
                if host := index.find(name, datastore):
                    host.datastores.add(datastore["name"])
        infos = self._named(records("vInfo"), "vm")
        others = {kind: VmIndex(records(kind), infos) for kind in ("vCPU", "vMemory", "vDisk")}
        vms = [Vm(info, others) for info in infos if not self._is_stand_in(info)]
        found = [index.find(vm.host_name, vm.info) for vm in vms]
        found = self._with_likely_hosts(vms, found, hosts)
        if not hosts or (vms and not any(found)):
            raise InputError(_no_host(tabs, vms, hosts))
        for vm, host in zip(vms, found, strict=True):
            self._add_vm(vm, host)
        if vms and not any(vm.resources() for vm in vms):
            raise InputError(f"{infos[0].tab.place}: vInfo needs the columns 'CPUs' and 'Memory'")

    def _with_likely_hosts(
        self, vms: Sequence[Vm], found: Sequence[Host | None], hosts: Sequence[Host]
    ) -> list[Host | None]:
        """Only hosts that no VM names, and only one name for each."""
        named = set(found)
        unnamed = [host for host in hosts if host not in named]
        lost = {vm.host_name: vm.info for vm, host in zip(vms, found, strict=True) if not host}
        likely = {name: by_ending(name, info, unnamed) for name, info in lost.items()}
        uses = Counter(likely.values())
        sure = {name: host for name, host in likely.items() if host and uses[host] == 1}
        self.renamed += [f"{name} as {host.name}" for name, host in sure.items()]
        return [host or sure.get(vm.host_name) for vm, host in zip(vms, found, strict=True)]

    def _named(self, records: Iterable[Record], field: str) -> list[Record]:
        named = []
        for record in records:
            is_total = is_summary(record[field]) and not record["cluster"] and not record["power"]
            if record[field] and not is_total:
                named.append(record)
            else:
                self.left_out["no name"].append(f"{record.tab.kind} row {record.line}")
        return named

    def _is_stand_in(self, info: Record) -> bool:
        kind = next((kind for kind in ("template", "placeholder") if info.is_set(kind)), None)
        if kind:
            self.left_out[kind].append(info["vm"])
        return bool(kind)

    def _add_vm(self, vm: Vm, host: Host | None) -> None:
        connection = vm.info["connection"].casefold()
        if host is None:
            self.left_out["no host"].append(vm.name)
            if vm.host_name and vm.host_name not in self.left_out["unknown host"]:
                self.left_out["unknown host"].append(vm.host_name)
        elif not host.capacity:
            self.unseen[host].append(vm.name)
        elif connection in ("orphaned", "invalid"):
            self.left_out["broken"].append(vm.name)
        elif not (resources := vm.resources()):
            self.left_out["broken"].append(vm.name)
            self.unseen[host].append(vm.name)
        elif vm.info["id"] and (host, vm.name, vm.info["id"]) in self._seen:
            self.left_out["twice"].append(vm.name)
        else:
            self._seen.add((host, vm.name, vm.info["id"]))
            rules, unknown = vm.rules()
            self.left_out["rule"] += [name for name in unknown if name not in self.left_out["rule"]]
            host.connections.add(connection)
            host.work.append(vm.work(host, resources, rules))


def _no_host(tabs: Sequence[Tab], vms: Sequence[Vm], hosts: Sequence[Host]) -> str:
    place = next(tab.place for tab in tabs if tab.kind == "vHost")
    if not hosts:
        return f"{place}: it lists no host"
    if not (named := {vm.host_name for vm in vms if vm.host_name}):
        return f"{vms[0].info.tab.place}: no VM has a host; vInfo needs the column 'Host'"
    return (
        f"{place}: it lists none of the {some('host', named)} that vInfo names; "
        "the tabs are of different exports, or were not anonymised alike"
    )


def _pool(name: str, hosts: Sequence[Host], unseen: dict[Host, list[str]]) -> Pool:
    hosts = sorted(hosts, key=lambda host: host.name)
    nodes = [host.node() for host in hosts]
    work = _with_unique_ids([each for host in hosts for each in host.work])
    return Pool(
        name=name,
        system="vmware",
        nodes=nodes,
        work=work,
        overcommit=overcommit.in_force(nodes, work),
        unseen=[name for host in hosts for name in unseen.get(host, ())],
    )


def _with_unique_ids(work: Sequence[Work]) -> list[Work]:
    """VMs in different folders may share a name. Each then has vCenter's id after it."""
    uses = Counter(each.id for each in work)
    taken, unique = set(uses), []
    for each in sorted(work, key=lambda each: (each.id, each.origin.id or "", each.node)):
        if uses[each.id] > 1:
            name, number = f"{each.id} ({each.origin.id or 1})", 1
            while name in taken:
                number += 1
                name = f"{each.id} ({number})"
            taken.add(name)
            each = replace(each, id=name)
        unique.append(each)
    return unique


def _assumptions(
    exports: Sequence[Sequence[Tab]], hosts: Sequence[Host], pools: Sequence[Pool]
) -> list[str]:
    work = [each for pool in pools for each in pool.work]
    alone = [h.name for h in hosts if "cluster" in h.record.tab.columns and not h.record["cluster"]]
    widest = {pool.name: max(n.capacity.get("cpu", 0) for n in pool.nodes) for pool in pools}
    wide = [w.id for pool in pools for w in pool.work if w.resources["cpu"] > widest[pool.name]]
    sentences = {
        "A host's CPU is its physical cores.": True,
        f"Too many vCPUs for any host to restart: {some('VM', wide)}.": bool(wide),
        "The export does not say which hosts reach which datastores, so all are taken as shared.": (
            not any(each.storage for each in work)
        ),
        "The export names no clusters, so all its hosts are one pool.": any(
            tab.kind == "vHost" and "cluster" not in tab.columns for tabs in exports for tab in tabs
        ),
        f"Each is a pool of its own: {some('standalone host', alone)}.": bool(alone),
        "Every DRS rule is taken to be enabled.": any(each.rules for each in work),
        "Usage is that of the moment of the export.": any(each.usage for each in work),
        "No VM has an owner. Name their column with --column owner=NAME.": not any(
            each.owner for each in work
        ),
    }
    return [sentence for sentence, holds in sentences.items() if holds]
