"""What a guest needs of a host, what it holds, and why it is off."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from xml.etree.ElementTree import Element

from moorage.agent.ports import Cause, Json
from moorage.agent.virt.connection import Domain, libvirt
from moorage.agent.virt.domain_xml import has_balloon, kib, network_of
from moorage.agent.virt.images import backing_files
from moorage.agent.virt.storage import Storage, Volume, path_in
from moorage.agent.virt.vetting import Unvetted, exported

_HOST_DEVICES = {
    "hostdev": "a host device",
    "interface[@type='hostdev']": "a host device",
    "tpm/backend[@type='passthrough']": "a host device",
    "filesystem": "a host folder",
    "shmem": "memory shared with its host",
}
_ENDINGS: dict[int, tuple[Cause, int | None, str]] = {
    libvirt.VIR_DOMAIN_SHUTOFF_SHUTDOWN: ("shutdown", 0, "it shut down"),
    libvirt.VIR_DOMAIN_SHUTOFF_DESTROYED: ("shutdown", None, "it was powered off on its host"),
    libvirt.VIR_DOMAIN_SHUTOFF_CRASHED: ("crash", 1, "it crashed"),
    libvirt.VIR_DOMAIN_SHUTOFF_FAILED: ("crash", 1, "its hypervisor failed"),
    libvirt.VIR_DOMAIN_SHUTOFF_SAVED: ("missing", None, "its memory was saved on its host"),
    libvirt.VIR_DOMAIN_SHUTOFF_MIGRATED: ("missing", None, "it was migrated by hand"),
    libvirt.VIR_DOMAIN_SHUTOFF_FROM_SNAPSHOT: ("missing", None, "it was reverted to a snapshot"),
}
"""libvirt forgets the reason when its daemon stops, so any other means that the host went down."""


def ending(domain: Domain) -> tuple[Cause, int | None, str]:
    return _ENDINGS.get(domain.reason, ("crash", None, "it was off when its host came back"))


def held_kib(domain: Domain) -> int:
    """With no balloon, or no driver for it, a guest has all of its maximum memory."""
    most, wanted = kib(domain.now, "memory"), kib(domain.now, "currentMemory")
    held = wanted if has_balloon(domain.now) else most
    if domain.running and held < most:
        with suppress(libvirt.libvirtError):
            # The question would wait for a monitor that is busy or stuck.
            if domain.handle.controlInfo()[0] == libvirt.VIR_DOMAIN_CONTROL_OK:
                held = domain.handle.memoryStats().get("actual", most)
    return math.ceil(held / 1024) * 1024


class Needs:
    """What a guest has now and will have at its next boot, together."""

    def __init__(self, domain: Domain, storage: Storage) -> None:
        self._domain, self._storage = domain, storage
        self._forms = [domain.now, domain.definition] if domain.running else [domain.now]
        self.volumes: dict[Volume, bool] = {}
        """Whether it writes each."""
        self.ties = [
            w for form in self._forms for tag, w in _HOST_DEVICES.items() if _has(form, tag)
        ]
        for source, writes in self._sources():
            if volume := storage.volume_of(source):
                self.volumes[volume] = writes or self.volumes.get(volume, False)
            elif path := path_in(source):
                self.ties.append(f"the local disk {path:.900}")
        if domain.handle.snapshotNum():  # libvirt keeps them by host, and will not migrate it
            self.ties.append("snapshots")

    @property
    def tie(self) -> str | None:
        """Why no other host can run it."""
        pools = self._storage.pools
        local = (v for v in self.volumes if v.pool not in pools or not pools[v.pool].shared)
        return next(
            iter([*self.ties, *(f"the local disk {v.pool}/{v.volume}" for v in local)]), None
        )

    def facts(self, networks: Collection[str]) -> tuple[Json, str | None]:
        """Its facts but for features, and its definition if another host may use that."""
        cards = (card for form in self._forms for card in form.findall("devices/interface"))
        joined = {name for card in cards if (name := network_of(card))}
        facts: Json = {
            "volumes": [
                v._asdict() | {"read_only": not w} for v, w in sorted(self.volumes.items())
            ],
            "networks": sorted(name for name in joined if name in networks),
            "names": list(self._domain.names),
        }
        if self.ties:
            return facts | {"tied_by": self.ties[0]}, None
        try:
            definition = exported(self._domain.definition, self._storage)
        except Unvetted as what:
            return facts | {"starts_only_here": str(what)}, None
        if unknown := sorted(joined.difference(networks)):
            facts["starts_only_here"] = f"the network {unknown[0]}, which its host does not list"
        if self._domain.is_saved:
            facts["starts_only_here"] = "memory saved on its host"
        return facts, definition

    def _sources(self) -> Iterator[tuple[Element, bool]]:
        for form in self._forms:
            for disk in form.findall("devices/disk"):
                # Guests may write a shareable disk together, as readers may read one.
                writes = disk.find("readonly") is None and disk.find("shareable") is None
                yield from ((source, writes) for source in disk.findall("source"))
                yield from ((source, False) for source in disk.findall(".//backingStore/source"))
                if not self._domain.running and disk.find("driver[@type='qcow2']") is not None:
                    for source in disk.findall("source"):
                        chain = backing_files(self._storage, self._storage.volume_of(source))
                        yield from ((Element("source", file=path), False) for path in chain)
            for file in form.findall("os/kernel") + form.findall("os/initrd"):
                yield Element("source", file=file.text or ""), False


def _has(domain: Element, device: str) -> bool:
    return domain.find(f"devices/{device}") is not None
