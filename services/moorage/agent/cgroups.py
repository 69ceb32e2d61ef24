"""Isolation by cgroup v2: one group for each piece of work, under a root that is given."""

import hashlib
import math
import os
import re
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import orjson

from moorage.agent.cgroup_usage import read_group
from moorage.agent.disks import Amounts, Disks
from moorage.agent.ports import Failure, Json, Member, Reading, Setup

CONTROLLERS = {
    "cpu": "cpu",
    "cpu_limit": "cpu",
    "cores": "cpuset",
    "memory": "memory",
    "vdisks": "io",
    "iops": "io",
    "bandwidth": "io",
}
"""Each dimension that can be enforced, and the controller that it needs."""

_BLOCK_DEVICES = Path("/sys/class/block")
_OWN_GROUP = Path("/proc/self/cgroup")
_STATE_VERSION = 1
_LEAST_QUOTA_US = 1000
_RATE_KEYS = {"iops": ("riops", "wiops"), "bandwidth": ("rbps", "wbps")}
_IO_WEIGHTS = {"io.weight": (100, 10_000), "io.bfq.weight": (10, 1000)}
"""The weight of one vdisk, and the most that the file takes."""

Files = dict[str, list[str]]


class Holding(NamedTuple):
    """Where a group may run."""

    cpus: list[int]
    shares: bool
    """It also runs on the CPUs that nobody holds."""


class Cgroups:
    def __init__(self, setup: Setup, block_devices: Path = _BLOCK_DEVICES) -> None:
        options = setup.options
        if not options.get("cgroup_root"):
            raise Failure("cgroups needs the option cgroup_root, such as /sys/fs/cgroup/moorage")
        self._root = Path(options["cgroup_root"]).absolute()
        self._owner = [setup.pool, setup.node]
        self._enforced = _dimensions(options.get("enforce", ",".join(CONTROLLERS)))
        self._core_speed = _core_speed(options.get("core_speed", "1"))
        self._state = setup.folder / "cgroups.json"
        self._lock = threading.Lock()
        with _explained(f"cannot use {self._root} for isolation"):
            self._enable_controllers()
            _require_way_in(self._root.resolve(), _OWN_GROUP.read_text())
            self._disks = Disks(block_devices, options.get("disks", ""))
            self._weighed = self._disks.weighed(self._root) if "vdisks" in self._enforced else {}
            self._groups = self._recall()
            self._pin(self._groups)

    def confine(self, work: Json) -> Json:
        group = self._group(work)
        resources, cpus = work.get("resources", {}), sorted(work.get("cpus") or ())
        cpu = resources.get("cpu", 0) + resources.get("ecu", 0) / self._core_speed
        files = self._cpu_files(cpu, len(cpus)) | self._io_files(work)
        if "memory" in self._enforced:
            files["memory.max"] = [str(resources.get("memory") or "max")]
        with self._lock, _explained(f"cannot set limits in {group}"):
            groups = self._groups | {group.name: Holding(cpus, bool(cpu) or not cpus)}
            self._cpusets(groups)  # Refuses before anything is made.
            group.mkdir(exist_ok=True)
            try:
                for name, lines in files.items():
                    _write(group / name, lines)
            except Failure:
                if group.name not in self._groups:
                    shutil.rmtree(group, ignore_errors=True)
                raise
            self._pin(groups)
        return {"cgroup": str(group)}

    def free(self, work: Json) -> None:
        group = self._group(work)
        with self._lock, _explained(f"cannot remove {group}"):
            # The kernel refuses to unlink a group's files, but removes them with their directory.
            shutil.rmtree(group, ignore_errors=True)
            if not group.exists():
                self._pin(self._groups)
                return
            # The pool may give its cores to others, so move any leftover processes off them.
            self._pin(self._groups | {group.name: Holding([], True)})
            group.rmdir()

    def read_usage(self, works: Sequence[Json]) -> dict[Member, Reading]:
        found = (((work["id"], work["index"]), read_group(self._group(work))) for work in works)
        return {member: reading for member, reading in found if reading}

    def _group(self, work: Json) -> Path:
        key = [*self._owner, work["id"], work.get("index", 0), work.get("generation", 0)]
        return self._root / f"work-{hashlib.sha256(orjson.dumps(key)).hexdigest()[:24]}"

    def _enable_controllers(self) -> None:
        root = self._root
        if (root.parent / "cgroup.controllers").exists():
            root.mkdir(exist_ok=True)
        if not (root / "cgroup.controllers").exists():
            raise Failure(f"{root} is not a cgroup v2 directory, and neither is its parent")
        offered = (root / "cgroup.controllers").read_text().split()
        if lacking := sorted(name for name in self._enforced if CONTROLLERS[name] not in offered):
            missing = sorted({CONTROLLERS[name] for name in lacking})
            raise Failure(
                f"{root} lacks the controllers {', '.join(missing)}: enable them in its parent's "
                f"cgroup.subtree_control, or leave {', '.join(lacking)} out of the option enforce"
            )
        if (root / "cgroup.procs").exists() and (root / "cgroup.procs").read_text().strip():
            raise Failure(f"{root} has processes of its own: give cgroup_root an empty group")
        needed = sorted({f"+{CONTROLLERS[name]}" for name in self._enforced})
        _write(root / "cgroup.subtree_control", [" ".join(needed)])
        if not os.access(root, os.W_OK):
            raise Failure(f"{root} is not writable")

    def _cpu_files(self, cpu: float, dedicated: int) -> Files:
        files: Files = {}
        if "cpu" in self._enforced:
            # Dedicated cores add nothing to its weight on the shared CPUs.
            weighed = cpu if "cores" in self._enforced else cpu + dedicated
            files["cpu.weight"] = [str(_weight(weighed, 100, 10_000))]
        if "cpu_limit" in self._enforced:
            bounded_by_cores = not cpu and "cores" in self._enforced
            files["cpu.max"] = [_cpu_max(0 if bounded_by_cores else cpu + dedicated)]
        return files

    def _io_files(self, work: Json) -> Files:
        resources = work.get("resources", {})
        rates = [rate for rate in _RATE_KEYS if rate in self._enforced]
        asked = self._disks.asked(work, rates)
        files: Files = {}
        for name, disks in self._weighed.items():
            scale = _IO_WEIGHTS[name]
            files[name] = [f"default {_weight(resources.get('vdisks') or 1, *scale)}"]
            for disk, amounts in asked.items():
                if disk in disks:
                    files[name].append(f"{disk} {_weight(amounts.get('vdisks') or 1, *scale)}")
        if rates:
            files["io.max"] = [_io_max(disk, amounts, rates) for disk, amounts in asked.items()]
        return files

    def _cpusets(self, groups: Mapping[str, Holding]) -> dict[str, set[int]]:
        if "cores" not in self._enforced:
            return {}
        available = _cpu_list((self._root / "cpuset.cpus.effective").read_text())
        held = {cpu for holding in groups.values() for cpu in holding.cpus}
        if outside := sorted(held - available):
            raise Failure(f"the CPUs {outside} are not among those of {self._root}")
        shared = available - held
        cpusets = {
            name: {*own, *(shared if shares else ())} for name, (own, shares) in groups.items()
        }
        if not all(cpusets.values()):
            # The kernel reads an empty set as every CPU.
            raise Failure("dedicated cores would leave no CPU for the work that shares them")
        return cpusets

    def _pin(self, groups: Mapping[str, Holding]) -> None:
        """Record who holds which CPUs, and keep the others off them."""
        groups = self._present(groups)
        self._groups = groups
        draft = self._state.with_suffix(".new")
        draft.parent.mkdir(parents=True, exist_ok=True)
        holdings = {name: list(holding) for name, holding in groups.items()}
        draft.write_bytes(orjson.dumps({"version": _STATE_VERSION, "groups": holdings}))
        draft.replace(self._state)
        for name, cpus in self._cpusets(groups).items():
            _write(self._root / name / "cpuset.cpus", [",".join(map(str, sorted(cpus)))])

    def _present(self, groups: Mapping[str, Holding]) -> dict[str, Holding]:
        return {name: held for name, held in groups.items() if (self._root / name).is_dir()}

    def _recall(self) -> dict[str, Holding]:
        # A reboot removes the groups, so a file that a power cut damaged is never read.
        if not self._state.exists() or not any(self._root.glob("work-*")):
            return {}
        try:
            state = orjson.loads(self._state.read_bytes())
            if state["version"] != _STATE_VERSION:
                raise Failure(f"{self._state} is of another version of Moorage")
            return {name: Holding(*holding) for name, holding in state["groups"].items()}
        except (ValueError, KeyError, TypeError) as error:
            raise Failure(f"{self._state} is damaged: {error}") from error


def _require_way_in(root: Path, memberships: str) -> None:
    """To move a process, the kernel wants write access where the two groups' branches meet."""
    above = [each for each in root.parents if (each / "cgroup.procs").exists()]
    if above and (own := re.search(r"^0::/(.*)", memberships, re.MULTILINE)):
        common = Path(os.path.commonpath([root, above[-1] / own[1]]))
        if not os.access(common / "cgroup.procs", os.W_OK):
            raise Failure(
                f"this user may not move work from the agent's group into {root}: run the agent "
                "as root, or inside a delegated group that also holds cgroup_root"
            )


def _dimensions(option: str) -> set[str]:
    names = set(option.lower().replace(",", " ").split())
    if not names or not names <= CONTROLLERS.keys():
        raise Failure(f'the option enforce is "{option}"; choose from {", ".join(CONTROLLERS)}')
    return names


def _core_speed(option: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", option) or not float(option):
        raise Failure(f'the option core_speed is "{option}"; give a number above 0')
    return float(option)


def _weight(amount: float, each: int, most: int) -> int:
    return min(max(round(amount * each), 1), most)


def _cpu_max(cpu: float) -> str:
    period_us = 1_000_000 if 0 < cpu < 0.01 else 100_000
    return f"{max(round(cpu * period_us), _LEAST_QUOTA_US) if cpu else 'max'} {period_us}"


def _io_max(disk: str, amounts: Amounts, rates: list[str]) -> str:
    # "max" lifts a limit that a resize dropped. The kernel refuses a limit of 1.
    limits = {r: max(math.ceil(amounts[r]), 2) if amounts.get(r) else "max" for r in rates}
    return " ".join([disk, *(f"{key}={limits[r]}" for r in rates for key in _RATE_KEYS[r])])


def _cpu_list(text: str) -> set[int]:
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return {cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)}


def _write(path: Path, lines: Iterable[str]) -> None:
    # Unbuffered, because the kernel takes one line for each write.
    with _explained(f"cannot write {path}"), path.open("wb", buffering=0) as file:
        for line in lines:
            file.write(f"{line}\n".encode())


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(f"{what}: {error.strerror}") from error
