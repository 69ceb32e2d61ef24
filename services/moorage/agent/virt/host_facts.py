"""What a host has for guests: storage, networks, machine types and CPU features."""

from __future__ import annotations

import re
import subprocess
import time
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, fromstring

from moorage.agent.ports import Failure, Json
from moorage.agent.virt.connection import libvirt
from moorage.agent.virt.stamp import text
from moorage.agent.virt.storage import Pool, Storage
from moorage_schemas.limits import MAX_LOCAL_VOLUMES, MAX_RECORD_BYTES

RECEIVES = "a migrate_uri"
REFRESH_SECONDS = 60
_GUESTS_SETTINGS = (
    "usr/libexec/libvirt-guests.sh",
    "usr/lib/libvirt/libvirt-guests.sh",
    "etc/sysconfig/libvirt-guests",
    "etc/default/libvirt-guests",
)
"""The script holds the defaults, which differ between distributions."""


class Hypervisor:
    """The features that a host can give guests, in words that read well after "lacks"."""

    def __init__(self, host: Any, kind: str) -> None:
        capabilities = fromstring(host.getCapabilities())
        self._kind = kind
        self._expanded: dict[str, frozenset[str]] = {}
        self.kinds = {each.get("type", "") for each in capabilities.findall("guest/arch/domain")}
        cpu = next(capabilities.iterfind("host/cpu"), Element("cpu"))
        self.model = cpu.findtext("model") or cpu.findtext("arch", "")
        # The model's name is only the nearest that libvirt knows, and does not tell two CPUs apart.
        traits = sorted(
            text(each).strip() for tag in ("signature", "feature") for each in cpu.findall(tag)
        )
        digest = blake2b("".join(traits).encode(), digest_size=4).hexdigest()
        self._same_cpu = f"the very same CPU ({self.model}, {digest})"
        self._vendor = f"a CPU by {cpu.findtext('vendor', 'the same maker')}"
        self.features = {self._same_cpu, self._vendor}
        for arch in capabilities.findall("guest/arch"):
            self.features |= {
                _runs(each.get("type"), arch.get("name")) for each in arch.findall("domain")
            }
            self.features |= {_machine(each.text) for each in arch.iter("machine")}
        with suppress(libvirt.libvirtError):  # not every hypervisor can say
            offered = fromstring(host.getDomainCapabilities(None, None, None, kind))
            for mode in offered.findall("cpu/mode[@name='host-model'][model]"):
                self.features |= self._cpu_features(host, mode)

    def needs(self, host: Any, definition: Element) -> list[str]:
        """What a host must have to boot it. What this one lacks cannot be needed."""
        system = next(definition.iterfind("os/type"), Element("type"))
        needs = {_runs(definition.get("type"), system.get("arch")), _machine(system.get("machine"))}
        for cpu in definition.findall("cpu[model]"):
            if cpu.get("mode", "custom") == "custom":
                needs |= self._cpu_features(host, cpu)
        return sorted(needs & self.features)

    def needs_to_move(self, host: Any, live: Element) -> list[str]:
        """A guest that runs has been promised features that its definition does not name."""
        needs = {*self.needs(host, live), *([self._vendor] if live.get("type") == "kvm" else [])}
        if any(cpu.get("mode") in ("host-passthrough", "maximum") for cpu in live.findall("cpu")):
            needs.add(self._same_cpu)
        return [RECEIVES, *sorted(needs)]

    def _cpu_features(self, host: Any, cpu: Element) -> frozenset[str]:
        guest = Element("cpu", mode="custom", match="exact")
        guest.extend(each for each in cpu if each.tag in ("model", "vendor", "feature"))
        if (written := text(guest)) not in self._expanded:
            expand = libvirt.VIR_CONNECT_BASELINE_CPU_EXPAND_FEATURES
            try:
                whole = host.baselineHypervisorCPU(None, None, None, self._kind, [written], expand)
            except libvirt.libvirtError:  # it knows no features on some architectures
                return self._expanded.setdefault(written, frozenset([self._same_cpu]))
            on = fromstring(whole).findall("feature[@policy='require']")
            self._expanded[written] = frozenset(f"the CPU feature {f.get('name')}" for f in on)
        return self._expanded[written]


def _runs(kind: str | None, arch: str | None) -> str:
    return f"{kind} for {arch}"


def _machine(name: str | None) -> str:
    return f"the machine type {name}"


class Volumes:
    """Lists the volumes of local pools. libvirt sees a new file only when it is asked to look."""

    def __init__(self) -> None:
        self._looked: dict[str, tuple[int, float]] = {}

    def facts(self, host: Any, storage: Storage) -> Json:
        facts: Json = {}
        active = [pool for _, pool in sorted(storage.pools.items()) if pool.is_active]
        for pool in active:
            if pool.shared:
                self._refresh(host, pool)  # so that its new volumes can be read
        local = {pool.name: self._list(host, pool) for pool in active if not pool.shared}
        room = MAX_RECORD_BYTES // 2
        for name, volumes in sorted(local.items(), key=lambda each: len(each[1])):
            fitting = [each for each in volumes if (room := room - len(each.encode()) - 3) > 0]
            facts[name] = {"volumes": fitting[:MAX_LOCAL_VOLUMES]}
        return facts | {pool.name: {"shared": pool.shared} for pool in active if pool.shared}

    def _list(self, host: Any, pool: Pool) -> list[str]:
        return sorted(self._refresh(host, pool).listVolumes())

    def _refresh(self, host: Any, pool: Pool) -> Any:
        handle, changed, now = host.storagePoolLookupByName(pool.name), 0, time.monotonic()
        with suppress(OSError):
            changed = Path(pool.path).stat().st_mtime_ns
        last = self._looked.get(pool.name)
        if not last or last[0] != changed or (now > last[1] + REFRESH_SECONDS and not pool.shared):
            with suppress(libvirt.libvirtError):  # while a volume is being made
                handle.refresh()
                self._looked[pool.name] = changed, now
        return handle


def networks(host: Any, root: Path) -> tuple[set[str], set[str]]:
    """libvirt's active networks, and the host's other bridges."""
    active = host.listAllNetworks(libvirt.VIR_CONNECT_LIST_NETWORKS_ACTIVE)
    names = {each.name() for each in active}
    return names, {each.parent.name for each in root.glob("sys/class/net/*/bridge")} - names


def starts_guests_at_boot(root: Path) -> bool:
    """Whether `libvirt-guests` boots all that ran at the last shutdown, wherever it now runs."""
    if not any(root.glob("etc/systemd/system/*.wants/libvirt-guests.service")):
        return False
    settings = ""
    for name in _GUESTS_SETTINGS:
        with suppress(OSError):
            settings += (root / name).read_text(errors="replace") + "\n"
    values = re.findall(r"""^\s*(?:export\s+)?ON_BOOT=["']?(\w*)""", settings, re.MULTILINE)
    return values[-1:] in ([], ["start"])


def require_host_up(root: Path) -> None:
    """Guests that a host stops as it shuts down have not stopped themselves, and must come back."""
    if (root / "run/systemd/system").is_dir():
        with suppress(OSError, subprocess.TimeoutExpired):
            said = subprocess.run(
                ["systemctl", "is-system-running"], capture_output=True, timeout=10
            )
            if said.stdout.strip() == b"stopping":
                raise Failure("the host is shutting down")
