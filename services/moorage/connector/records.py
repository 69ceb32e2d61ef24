"""What only the live API of Proxmox VE returns. `estates.proxmox_records` has the rest."""

from __future__ import annotations

from typing import Any

from msgspec import Struct, field

from moorage.estates.proxmox_records import properties


class Membership(Struct, frozen=True):
    type: str
    name: str
    quorate: bool = True


class Options(Struct, frozen=True):
    crs: dict[str, Any] | str = ""

    @property
    def balances(self) -> bool:
        crs = properties(self.crs) if isinstance(self.crs, str) else self.crs
        is_on = str(crs.get("ha-auto-rebalance")).lower() in ("1", "true", "on", "yes")
        return is_on and crs.get("ha") in ("static", "dynamic")


class Task(Struct, frozen=True):
    upid: str
    node: str
    type: str
    starttime: int
    endtime: int | None = None
    status: str = ""

    @property
    def migrates(self) -> bool:
        """`hamigrate` only asks the HA manager, which runs a `qmigrate` some seconds later."""
        return self.type in ("qmigrate", "hamigrate", "vzmigrate")

    @property
    def is_running(self) -> bool:
        return self.endtime is None

    @property
    def has_failed(self) -> bool:
        return not (self.is_running or self.status == "OK" or self.status.startswith("WARNINGS"))


class TaskLine(Struct, frozen=True):
    t: str


class LocalDisk(Struct, frozen=True):
    volid: str
    size: int | None = None
    cdrom: bool | None = None


class Precondition(Struct, frozen=True):
    running: bool
    allowed_nodes: list[str] | None = None
    """Older versions give it only for a VM that is stopped."""
    not_allowed_nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """It lists the nodes that are allowed too, with nothing against them."""
    local_disks: list[LocalDisk] = field(default_factory=list)
    local_resources: list[str] = field(default_factory=list)
    dependants: list[str] = field(default_factory=list, name="dependent-ha-resources")
