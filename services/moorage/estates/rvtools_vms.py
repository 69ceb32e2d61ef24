"""The VMs of an RVTools export: vInfo, with what the other tabs add to each."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from moorage.estates.estate import Origin, Work
from moorage.estates.rvtools_hosts import MIB, Host, whole
from moorage.estates.rvtools_tabs import Record
from moorage.formats.inventory import is_off
from moorage.formats.sheets import names_in
from moorage.model.plain_json import Json

PRIORITIES = {"disabled": -3, "lowest": -2, "low": -1, "high": 1, "highest": 2}
"""For HA's restart priorities. Medium is 0."""
_VCLS = re.compile(r"vCLS(-[0-9a-f-]{36}| \(\d+\))")
"""The names that vCenter gives the agent VMs of its cluster services."""
_RULE_KINDS = {"affinity": "affinity", "antiaffinity": "anti_affinity"}
_DATASTORE = re.compile(r"\[(.+?)\]")


class VmIndex:
    """The rows that another tab has about each VM of vInfo."""

    def __init__(self, records: Sequence[Record], vms: Sequence[Record]) -> None:
        common = {"vcenter", "id", "vm", "host"}
        for columns in {id(each.tab): each.tab.columns for each in (*records, *vms)}.values():
            common &= columns.keys()
        self._fields = sorted(common - {"host"} if "id" in common else common)
        self._rows: defaultdict[tuple[str, ...], list[Record]] = defaultdict(list)
        for record in records if common & {"id", "vm"} else ():
            self._rows[self._key(record)].append(record)

    def all_of(self, vm: Record) -> Sequence[Record]:
        return self._rows.get(self._key(vm), ()) if self._rows else ()

    def one_of(self, vm: Record) -> Record | None:
        """None too if several VMs cannot be told apart."""
        return rows[0] if len(rows := self.all_of(vm)) == 1 else None

    def _key(self, record: Record) -> tuple[str, ...]:
        return tuple([record[field] for field in self._fields])


class Vm:
    def __init__(self, info: Record, others: Mapping[str, VmIndex]) -> None:
        self.info, self.name = info, info["vm"]
        self._cpu, self._memory = others["vCPU"].one_of(info), others["vMemory"].one_of(info)
        self._disks = others["vDisk"].all_of(info)
        paths = (each["path"] for each in (info, *self._disks))
        self.datastores = {match[1] for path in paths if (match := _DATASTORE.match(path))}
        self.host_name = self._having("host")["host"]

    def resources(self) -> dict[str, float] | None:
        """None if the export has no size for it, as for a VM whose files cannot be read."""
        cpus, memory = self._having("cpus"), self._having("memory")
        cores, mebibytes = cpus.number("cpus"), memory.number("memory")
        for record, field, value in ((cpus, "cpus", cores), (memory, "memory", mebibytes)):
            if value and (value < 0 or value % 1):
                raise record.fault(field, f"{record[field][:40]} is not a whole number above zero")
        return (
            {"cpu": whole(cores), "memory": int(mebibytes) * MIB} if cores and mebibytes else None
        )

    def is_running(self) -> bool:
        try:
            return not is_off(self.info["power"])
        except ValueError as error:
            raise self.info.fault("power", str(error)) from None

    def rules(self) -> tuple[list[Json], list[str]]:
        """Its DRS rules, each about the tag of the rule's name, and the names of any others."""
        kinds, cell = names_in(self.info["rules"]), self.info["rule_names"]
        if not cell:
            return [], list(kinds)
        names = [cell] if len(kinds) == 1 else names_in(cell)
        if len(kinds) != len(names):  # a name has a comma in it
            return [], [cell]
        rules, others = [], []
        for written, name in zip(kinds, names, strict=True):
            if kind := _RULE_KINDS.get(re.sub(r"[\W_]", "", written.casefold())):
                rules.append({"kind": kind, "tag": f"drs:{name}", "tenants": "all"})
            else:
                others.append(name)
        return rules, others

    def work(self, host: Host, resources: Mapping[str, float], rules: Sequence[Json]) -> Work:
        info, is_running = self.info, self.is_running()
        shares_a_bus = any(disk["bus"].casefold() == "virtualsharing" for disk in self._disks)
        return Work(
            id=self.name,
            origin=Origin(
                kind="vcls" if _VCLS.fullmatch(self.name) else "vm",
                name=self.name,
                id=info["id"] or None,
                scope=info["vcenter"] or None,
            ),
            node=host.name,
            resources=resources,
            running=is_running,
            owner=info["owner"] or None,
            tags=[*names_in(info["tags"]), *(rule["tag"] for rule in rules)],
            rules=rules,
            # Of one that its own host is not said to reach, the export cannot be trusted.
            storage=tuple(sorted(self.datastores & host.datastores)),
            cannot_migrate="it uses virtual SCSI bus sharing" if shares_a_bus else None,
            priority=PRIORITIES.get(info["restart"].casefold(), 0),
            usage=self._usage(host) if is_running else {},
        )

    def _usage(self, host: Host) -> dict[str, float]:
        usage: dict[str, float] = {}
        used_mhz = self._cpu.number("used_mhz") if self._cpu else None
        if (
            used_mhz is not None
            and used_mhz >= 0
            and (speed := host.record.number("speed") or 0) > 0
        ):
            usage["cpu"] = round(used_mhz / speed, 3)
        if self._memory and (consumed := self._memory.number("consumed") or 0) > 0:
            usage["memory"] = round(consumed * MIB)
        return usage

    def _having(self, field: str) -> Record:
        """Early versions have a VM's size and host only in the other tabs."""
        records = (self.info, self._cpu, self._memory)
        return next((each for each in records if each and each[field]), self.info)
