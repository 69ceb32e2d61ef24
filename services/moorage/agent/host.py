"""Finds what this host has, and what it can offer after its reserve."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from moorage.agent.ports import Failure, Json
from moorage_schemas.quantities import published, readable

RESERVABLE = ("cpu", "memory", "disk")
GIB = 1 << 30


class Disk(NamedTuple):
    name: str
    kind: str
    size: int


class Host(NamedTuple):
    cores: list[list[int]]
    """The logical CPUs of each physical core."""
    memory: int
    disk: int
    """The size of the file system that holds the agent's state."""
    other_disks: list[Disk]


class Offer(NamedTuple):
    capacity: Json
    devices: list[Json]
    cores: list[list[int]]
    """The logical CPUs behind each core number of the pool."""

    def cpus(self, cores: Iterable[int]) -> list[int]:
        try:
            return sorted(cpu for core in cores for cpu in self.cores[core])
        except IndexError:
            raise Failure(
                f"it was given a core that this host lacks: it offers {len(self.cores)} whole cores"
            ) from None


def detect(folder: Path, system: Path = Path("/sys")) -> Host:
    has_affinity = hasattr(psutil.Process, "cpu_affinity")
    cpus = psutil.Process().cpu_affinity() if has_affinity else range(psutil.cpu_count() or 1)
    return Host(
        physical_cores(cpus or (), system),
        psutil.virtual_memory().total,
        psutil.disk_usage(str(folder)).total,
        other_disks(folder, system),
    )


def other_disks(folder: Path, system: Path) -> list[Disk]:
    """Each once, however often it is mounted. The datasets of a ZFS pool share its free space."""
    own, taken = folder.stat().st_dev, set()
    sizes: dict[str, int] = {}
    counted = set()
    for mount in psutil.disk_partitions():
        is_zfs, place = mount.fstype == "zfs", Path(mount.mountpoint)
        name = mount.device.partition("/")[0] if is_zfs else Path(mount.device).resolve().name
        try:
            if place.stat().st_dev == own or _is_system(place):
                taken.add(name)
            elif place.is_dir() and "ro" not in mount.opts.split(","):
                usage = psutil.disk_usage(mount.mountpoint)
                if name not in sizes:
                    sizes[name] = usage.total
                elif is_zfs and mount.device not in counted:
                    sizes[name] += usage.used
                counted.add(mount.device)
        except OSError:
            continue  # a disk that this user cannot read is not offered
    offered = (name for name, size in sizes.items() if name not in taken and size >= GIB)
    return sorted(Disk(name, _kind(name, system), sizes[name]) for name in offered)


def physical_cores(cpus: Iterable[int], system: Path) -> list[list[int]]:
    """psutil counts cores, but only the kernel says which CPUs share one."""
    cores: dict[str, list[int]] = {}
    for cpu in sorted(cpus):
        siblings = system / f"devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), []).append(cpu)
    return [*cores.values()]


def offer(host: Host, reserve: Mapping[str, int]) -> Offer:
    """`reserve` is in stored units. The host keeps its first cores."""
    total = {"cpu": len(host.cores) * 1000, "memory": host.memory, "disk": host.disk}
    kept = {
        "cpu": min(1000, total["cpu"] // 2),
        "memory": min(2 * GIB, host.memory // 4),
        "disk": host.disk // 10,
    } | dict(reserve)
    for name, amount in kept.items():
        if name not in total:
            raise Failure(f"--reserve takes {', '.join(RESERVABLE)}, and not {name!r}")
        if amount > total[name]:
            has = readable(name, total[name])
            raise Failure(f"--reserve keeps more {name} than the {has} that this host has")
    devices = [
        {"id": disk.name, "kind": disk.kind, "capacity": {"disk": left}}
        for disk in host.other_disks
        if (left := disk.size - reserve.get("disk", disk.size // 10)) >= GIB
    ]
    capacity = {name: published(name, amount - kept[name]) for name, amount in total.items()}
    return Offer(capacity, devices, host.cores[math.ceil(kept["cpu"] / 1000) :])


def _is_system(mountpoint: Path) -> bool:
    return mountpoint.parts[1:2] in ((), ("boot",), ("efi",))


def _kind(name: str, system: Path) -> str:
    block = (system / "class/block" / name).resolve()
    for disk in (block, block.parent):  # a partition has no queue of its own
        if (flag := disk / "queue/rotational").exists():
            return "hdd" if flag.read_text().strip() == "1" else "ssd"
    return "disk"
