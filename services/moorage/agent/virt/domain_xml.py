"""Writes a guest's XML from its `meta`, and fits one that exists to a new start."""

from __future__ import annotations

import uuid
from collections.abc import Collection
from contextlib import suppress
from string import ascii_lowercase
from typing import Literal
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, fromstring

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from moorage.agent.guests import whole_size
from moorage.agent.ports import Failure, Json
from moorage.agent.virt.stamp import Stamp, child, text
from moorage.agent.virt.storage import Storage, Volume


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _InPool(_Strict):
    pool: str
    volume: str


class Disk(_InPool):
    format: Literal["raw", "qcow2"] | None = None
    read_only: bool = False

    @property
    def layout(self) -> str:
        """Never probed: a guest can write a qcow2 header that names any host file."""
        return self.format or ("qcow2" if self.volume.endswith(".qcow2") else "raw")


class Kernel(_InPool):
    initrd: str | None = None
    cmdline: str = ""


class Network(_Strict):
    network: str
    mac: str | None = None


class Meta(BaseModel):
    """What `meta` says of a guest. Its other keys belong to other readers."""

    model_config = ConfigDict(strict=True)
    disks: list[Disk] = Field(default_factory=list, max_length=len(ascii_lowercase))
    networks: list[Network] = Field(default_factory=list, max_length=16)
    kernel: Kernel | None = None
    max_vcpus: int = Field(default=1, ge=1)
    max_memory_mib: int = Field(default=1, ge=1)

    def as_text(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


def read_meta(work: Json) -> Meta:
    try:
        return Meta.model_validate(work.get("meta") or {})
    except ValidationError as error:
        faults = (f"meta.{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:3])
        raise Failure("; ".join(faults)) from None


def adopted_meta(work: Json) -> Meta:
    """An inventory's `meta` may use the same keys for something else."""
    with suppress(Failure):
        return read_meta(work)
    return Meta()


def size_of(work: Json) -> tuple[int, int]:
    """Virtual CPUs, and memory in KiB."""
    size = whole_size(work.get("resources", {}))
    return len(work.get("cpus") or ()) or size["cpu"], size["memory"] // 1024


def size_text(work: Json) -> str:
    return "{}-{}".format(*size_of(work))


def blank(stamp: Stamp, kind: str) -> Element:
    """A guest that has yet to be given a size and devices."""
    # libvirt names files after the domain, so the name holds nothing of the id.
    unique = uuid.uuid5(uuid.NAMESPACE_URL, text(stamp.element()))
    domain = Element("domain", type=kind)
    SubElement(domain, "name").text = f"moorage-{unique}"
    SubElement(domain, "uuid").text = str(unique)
    SubElement(domain, "title").text = f"{quote(stamp.key.id)}/{stamp.key.member}"
    if kind == "kvm":
        SubElement(domain, "cpu", mode="host-model")
    SubElement(SubElement(domain, "features"), "acpi")  # for a graceful stop
    SubElement(SubElement(domain, "os"), "type").text = "hvm"
    devices = SubElement(domain, "devices")
    SubElement(devices, "console", type="pty")
    SubElement(devices, "memballoon", model="virtio")
    return domain


def fit(
    domain: Element, before: Stamp, work: Json, storage: Storage, bridges: Collection[str]
) -> Meta:
    """Change what the pool has changed since that stamp, and keep what was edited by hand."""
    is_adopted = before.adopted or work.get("was_adopted")
    old = new = adopted_meta(work) if is_adopted else read_meta(work)
    with suppress(ValidationError):
        old = Meta.model_validate_json(before.meta)
    if is_adopted or not (new.disks or new.kernel):  # what it leaves out is not given up
        new = old.model_copy(update={name: getattr(new, name) for name in new.model_fields_set})
    if new.disks != old.disks:
        _set_disks(child(domain, "devices"), old, new, storage)
    if new.networks != old.networks:
        _set_networks(child(domain, "devices"), old, new, bridges)
    if new.kernel != old.kernel:
        _set_kernel(child(domain, "os"), new.kernel, storage)
    limits = {"max_vcpus", "max_memory_mib"}
    has_new_limits = new.model_dump(include=limits) != old.model_dump(include=limits)
    if size_text(work) != before.size or has_new_limits:
        _set_size(domain, work, new)
    if cpus := work.get("cpus"):
        unpin(domain)
        tuning = child(domain, "cputune")
        for vcpu, cpu in enumerate(cpus):
            SubElement(tuning, "vcpupin", vcpu=str(vcpu), cpuset=str(cpu))
        SubElement(tuning, "emulatorpin", cpuset=",".join(map(str, cpus)))
    return new


def kib(domain: Element, tag: str) -> int:
    """libvirt always writes memory in KiB."""
    return int(domain.findtext(tag) or 0)


def vcpus_of(domain: Element) -> tuple[int, int]:
    """How many it has, and may have."""
    vcpu = next(domain.iterfind("vcpu"), Element("vcpu"))
    return int(vcpu.get("current") or vcpu.text or 1), int(vcpu.text or 1)


def has_balloon(domain: Element) -> bool:
    return any(each.get("model") != "none" for each in domain.iterfind("devices/memballoon"))


def _set_size(domain: Element, work: Json, meta: Meta) -> None:
    (vcpus, memory), (had_vcpus, old_most) = size_of(work), vcpus_of(domain)
    if not memory:
        raise Failure("a guest needs memory in its resources")
    # Room to grow that it was given by hand stays.
    was_full = kib(domain, "memory") == kib(domain, "currentMemory")
    spare = max(meta.max_memory_mib * 1024, 0 if was_full else kib(domain, "memory"))
    most = max(vcpus, meta.max_vcpus, old_most if had_vcpus < old_most else 0)
    remove(domain, "memory", "currentMemory", *(["vcpus"] if vcpus != had_vcpus else []))
    SubElement(domain, "memory").text = str(max(memory, spare if has_balloon(domain) else 0))
    SubElement(domain, "currentMemory").text = str(memory)
    child(domain, "vcpu").set("current", str(vcpus))
    child(domain, "vcpu").text = str(most)
    if most != old_most:
        remove(domain, "vcpus")
        for cpu in domain.findall("cpu"):
            remove(cpu, "topology")


def _set_disks(devices: Element, old: Meta, new: Meta, storage: Storage) -> None:
    named = {Volume(each.pool, each.volume) for each in old.disks + new.disks}
    for element in devices.findall("disk"):
        if any(storage.volume_of(source) in named for source in element.findall("source")):
            devices.remove(element)
    taken = {target.get("dev") for target in devices.findall("disk/target")}
    letters = ["", *ascii_lowercase]
    free = (f"vd{a}{b}" for a in letters for b in letters[1:] if f"vd{a}{b}" not in taken)
    for name, disk in zip(free, new.disks, strict=False):
        element = SubElement(devices, "disk", device="disk")
        SubElement(element, "driver", name="qemu", type=disk.layout)
        storage.attach(element, Volume(disk.pool, disk.volume))
        SubElement(element, "target", dev=name, bus="virtio")
        if disk.read_only:
            SubElement(element, "readonly")


def network_of(interface: Element) -> str | None:
    source = next(interface.iterfind("source"), Element("source"))
    return source.get("network") or source.get("bridge")


def _set_networks(devices: Element, old: Meta, new: Meta, bridges: Collection[str]) -> None:
    """A card that stays on its network keeps its address."""
    spare = []
    for network in old.networks:
        cards = (
            each for each in devices.findall("interface") if network_of(each) == network.network
        )
        if (card := next(cards, None)) is not None:
            devices.remove(card)
            spare.append(card)
    for network in new.networks:
        card = next((each for each in spare if network_of(each) == network.network), None)
        if card is None:
            kind = "bridge" if network.network in bridges else "network"
            card = Element("interface", type=kind)
            SubElement(card, "source", {kind: network.network})
            SubElement(card, "model", type="virtio")
        else:
            spare.remove(card)
        if network.mac:
            child(card, "mac").set("address", network.mac)
        devices.append(card)


def _set_kernel(system: Element, kernel: Kernel | None, storage: Storage) -> None:
    remove(system, "kernel", "initrd", "cmdline")
    if kernel:
        for tag, name in ("kernel", kernel.volume), ("initrd", kernel.initrd):
            if name:
                SubElement(system, tag).text = storage.path_of(Volume(kernel.pool, name))
        SubElement(system, "cmdline").text = kernel.cmdline


def remove(parent: Element, *tags: str) -> None:
    parent[:] = [each for each in parent if each.tag not in tags]


def unpin(domain: Element) -> None:
    """One host's CPU numbers mean nothing on another."""
    for tuning in domain.findall("cputune"):
        remove(tuning, "vcpupin", "emulatorpin")
        if not len(tuning):
            domain.remove(tuning)


def without_pins(xml: str) -> str:
    unpin(domain := fromstring(xml))
    return text(domain)
