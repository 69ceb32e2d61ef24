"""Measures a process together with its descendants and the rest of its session."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from moorage.agent.ports import Member, Reading


class ProcessTrees:
    def __init__(self) -> None:
        self._trees: dict[psutil.Process, _Tree] = {}

    def read(self, roots: Mapping[Member, int]) -> dict[Member, Reading]:
        """By the pid of each member's first process. One that has ended has no reading."""
        below = _below() if roots else {}
        before, self._trees, readings = self._trees, {}, {}
        for member, pid in roots.items():
            with suppress(psutil.Error):
                root = psutil.Process(pid)  # equal only to one with the same pid and birth
                if root.status() != psutil.STATUS_ZOMBIE:
                    tree = self._trees[root] = before.get(root) or _Tree()
                    reading = tree.read(_reached(pid, below))
                    readings[member] = reading._replace(run=(pid, root.create_time()))
        return readings


class _Tree:
    """Keeps its counters rising while processes and threads come and go."""

    def __init__(self) -> None:
        self._orphans: dict[psutil.Process, float] = {}
        """The CPU time of those whose parent is outside the tree, and so will not inherit it."""
        self._waits: dict[str, float] = {}
        self._lost_cpu = self._waited = 0.0

    def read(self, pids: set[int]) -> Reading:
        at, cpu, processes = time.monotonic(), 0.0, []
        orphans: dict[psutil.Process, float] = {}
        waits: dict[str, float] = {}
        for pid in pids:
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(pid)
                # Its own user and system time, and that of the children that it has waited for.
                seconds = sum(process.cpu_times()[:4])
                if process.ppid() not in pids:
                    orphans[process] = seconds
                cpu += seconds
                waits.update(_waits(pid))
                processes.append(process)
        self._lost_cpu += sum(self._orphans[each] for each in self._orphans.keys() - orphans)
        self._waited += sum(max(now - self._waits.get(each, 0), 0.0) for each, now in waits.items())
        self._orphans, self._waits = orphans, waits
        return Reading(at, cpu + self._lost_cpu, self._waited, sum(map(_memory, processes)))


def _below() -> dict[int, list[int]]:
    """Each process's children, and the members of the session that it leads."""
    below = defaultdict(list)
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            for above in {psutil.Process(pid).ppid(), os.getsid(pid)}:
                below[above].append(pid)
    return below


def _reached(root: int, below: Mapping[int, list[int]]) -> set[int]:
    found, unvisited = {root}, [root]
    while unvisited:
        new = set(below.get(unvisited.pop(), ())) - found
        found |= new
        unvisited += new
    return found


def _waits(pid: int) -> Iterator[tuple[str, float]]:
    """How long each thread has been ready and waiting for a CPU. Only Linux says."""
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                yield task.name, int((task / "schedstat").read_bytes().split()[1]) / 1e9


def _memory(process: psutil.Process) -> int:
    """Its share of the pages that it shares, where that may be read, or else all of them."""
    with suppress(psutil.NoSuchProcess):
        with suppress(psutil.AccessDenied, AttributeError):
            return int(process.memory_full_info().pss)
        return int(process.memory_info().rss)
    return 0
