"""Stops, resizes and undefines one domain."""

from __future__ import annotations

import time
from contextlib import suppress

from moorage.agent.ports import Failure
from moorage.agent.virt.connection import POLL_SECONDS, Domain, libvirt
from moorage.agent.virt.domain_xml import has_balloon, kib, vcpus_of
from moorage.agent.virt.guest_facts import held_kib

ASK_AGAIN_SECONDS = 5
"""A guest that is still booting misses the power button."""
STALLED_SECONDS = 5
"""A balloon that has not moved for so long has no driver, or the guest has no more to give."""


def shut_down(domain: Domain, seconds: float) -> None:
    handle, began, asked = domain.handle, time.monotonic(), 0
    with suppress(libvirt.libvirtError):  # it is off already, or cannot be asked
        if seconds and domain.state == libvirt.VIR_DOMAIN_PAUSED:
            handle.resume()
        while handle.isActive() and (waited := time.monotonic() - began) < seconds:
            if waited >= asked * ASK_AGAIN_SECONDS:
                handle.shutdown()
                asked += 1
            time.sleep(POLL_SECONDS)
    try:
        handle.destroy()
    except libvirt.libvirtError:
        if handle.isActive():
            raise


def undefine(domain: Domain, keeps_files: bool) -> None:
    """Its volumes stay. With `keeps_files`, so do its UEFI variables and its TPM's state."""
    flags = libvirt.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
    flags |= libvirt.VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
    if domain.handle.listAllCheckpoints():
        flags |= libvirt.VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA
    if domain.now.find("os/nvram") is not None or domain.now.find("os[@firmware]") is not None:
        keep, drop = libvirt.VIR_DOMAIN_UNDEFINE_KEEP_NVRAM, libvirt.VIR_DOMAIN_UNDEFINE_NVRAM
        flags |= keep if keeps_files else drop
    if keeps_files and domain.now.find("devices/tpm") is not None:
        flags |= libvirt.VIR_DOMAIN_UNDEFINE_KEEP_TPM
    domain.handle.undefineFlags(flags)


def resize(domain: Domain, vcpus: int, memory: int) -> None:
    """Returns once the guest really has that size. `memory` is in KiB."""
    (has_vcpus, most_vcpus), held = vcpus_of(domain.now), held_kib(domain)
    most = kib(domain.now, "memory")
    if vcpus > most_vcpus or memory > max(most, held):
        raise Failure(
            f"it can grow only to {most_vcpus} virtual CPUs and {most // 1024} MiB while it runs: "
            "stop it first, or start it with meta.max_vcpus and meta.max_memory_mib"
        )
    if memory and memory != held:
        _set_memory(domain, min(memory, most), held)
    if vcpus != has_vcpus:
        domain.handle.setVcpusFlags(vcpus, domain.scope)


def _set_memory(domain: Domain, memory: int, before: int) -> None:
    if not has_balloon(domain.now):
        raise Failure("it has no memory balloon: stop it first")
    handle, held, moved = domain.handle, before, time.monotonic()
    handle.setMemoryFlags(memory, libvirt.VIR_DOMAIN_AFFECT_LIVE)
    while (now := handle.memoryStats().get("actual", before)) != memory:
        if now != held:
            held, moved = now, time.monotonic()
        elif time.monotonic() > moved + STALLED_SECONDS:
            handle.setMemoryFlags(before, libvirt.VIR_DOMAIN_AFFECT_LIVE)
            raise Failure(
                f"its balloon stopped at {held // 1024} MiB: the guest has no driver for it, or "
                "no more to give; stop it first"
            )
        time.sleep(POLL_SECONDS)
    if domain.is_defined:  # not every hypervisor takes both flags at once
        handle.setMemoryFlags(memory, libvirt.VIR_DOMAIN_AFFECT_CONFIG)
