"""What running guests use, from libvirt's statistics."""

from __future__ import annotations

import time
from typing import Any

from moorage.agent.ports import Json, Member, Reading
from moorage.agent.virt.connection import Domain, libvirt, unless_gone

_GROUPS = (
    libvirt.VIR_DOMAIN_STATS_CPU_TOTAL
    | libvirt.VIR_DOMAIN_STATS_VCPU
    | libvirt.VIR_DOMAIN_STATS_BALLOON
)
# A paused guest's idleness says nothing of what it needs. NOWAIT leaves out what only a busy
# monitor could tell, so one such guest does not hold up the rest.
_FLAGS = (
    libvirt.VIR_CONNECT_GET_ALL_DOMAINS_STATS_RUNNING
    | libvirt.VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT
)


def read_guests(host: Any, pool: str) -> dict[Member, Reading]:
    records, at, readings = host.getAllDomainStats(_GROUPS, _FLAGS), time.monotonic(), {}
    for handle, figures in records:
        with unless_gone():
            domain = Domain(handle)
            if domain.stamp and domain.is_booked and domain.stamp.pool == pool:
                has_huge_pages = domain.now.find("memoryBacking/hugepages") is not None
                # The id is new whenever its process is, as after a start or a migration.
                found = reading(figures, at, has_huge_pages)._replace(run=handle.ID())
                readings[domain.key[:2]] = found
    return readings


def reading(figures: Json, at: float, has_huge_pages: bool = False) -> Reading:
    """Times come in nanoseconds, and memory in KiB.

    `cpu.time` is of the whole QEMU process. A vCPU's `delay` is the time that it was ready and
    did not run, which its guest sees as steal.
    """
    vcpus = range(figures.get("vcpu.maximum", 0))
    waited = sum(figures.get(f"vcpu.{number}.delay", 0) for number in vcpus) / 1e9
    ran = figures["cpu.time"] / 1e9 if "cpu.time" in figures else None
    kib = figures.get("balloon.current") if has_huge_pages else _resident_kib(figures)
    return Reading(at, ran, waited, None if kib is None else kib * 1024)


def _resident_kib(figures: Json) -> int | None:
    """What the host has given it. That leaves out huge pages, and includes QEMU's own memory."""
    kib: int | None = figures.get("balloon.rss")
    if kib is None:
        return None
    if "balloon.available" in figures and "balloon.usable" in figures:
        # Where the host has swapped it out, the guest knows better.
        kib = max(kib, figures["balloon.available"] - figures["balloon.usable"])
    return int(min(kib, figures.get("balloon.current", kib)))
