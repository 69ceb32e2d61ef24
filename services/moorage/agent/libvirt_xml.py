"""Writes and reads libvirt's XML. It does no I/O."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from string import ascii_lowercase
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote
from xml.etree.ElementTree import Element, SubElement, fromstring, register_namespace, tostring

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from moorage.agent.ports import Failure, Json, Key, key_of

NAMESPACE = "urn:moorage:guest:1"
CPU_LABEL, URI_LABEL, RECEIVES_LABEL = "libvirt.cpu", "libvirt.uri", "libvirt.receives"
POOL_LABEL, LOCAL = "libvirt.pool.", "local"
_NETWORKED_POOLS = {"netfs", "rbd", "gluster", "iscsi", "iscsi-direct"}
_MIB = 1024**2

register_namespace("moorage", NAMESPACE)


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Volume(_Strict):
    pool: str
    volume: str


class Disk(Volume):
    format: Literal["raw", "qcow2"] | None = None
    read_only: bool = False


class Kernel(Volume):
    initrd: str | None = None
    cmdline: str = ""


class Network(_Strict):
    network: str
    mac: str | None = None


class Guest(BaseModel):
    """What `meta` says of a guest. Its other keys belong to other readers."""

    model_config = ConfigDict(strict=True)
    disks: list[Disk] = Field(default_factory=list, max_length=len(ascii_lowercase))
    networks: list[Network] = Field(default_factory=list, max_length=16)
    kernel: Kernel | None = None
    max_vcpus: int = Field(default=1, ge=1)
    max_memory_mib: int = Field(default=1, ge=1)


class Stamp(NamedTuple):
    """Moorage's record in a domain's metadata."""

    pool: str
    key: Key
    adopted: bool = False

    def element(self, tag: str = "guest") -> Element:
        # Percent-encoded, since a name may hold characters that XML cannot.
        return Element(
            tag,
            pool=quote(self.pool),
            id=quote(self.key.id),
            index=str(self.key.member),
            generation=str(self.key.generation),
            adopted="yes" if self.adopted else "no",
        )


class StoragePool(NamedTuple):
    name: str
    path: str
    label: str
    """`LOCAL`, or text that is equal on the hosts that reach the same volumes by the same path."""


def text(element: Element) -> str:
    return tostring(element, encoding="unicode")


def read_stamp(domain: Element) -> Stamp | None:
    found = domain.find(f"metadata/{{{NAMESPACE}}}guest")
    if found is None:
        return None
    fields = found.attrib
    key = Key(unquote(fields["id"]), int(fields["index"]), int(fields["generation"]))
    return Stamp(unquote(fields["pool"]), key, fields["adopted"] == "yes")


def foreign_key(domain: Element) -> Key:
    """The UUID keeps a request, or another host's guest, from sharing its id by chance."""
    return Key(f"{domain.findtext('name')}-{domain.findtext('uuid', '')[:8]}", 0, 1)


def read_guest(work: Json) -> Guest:
    try:
        guest = Guest.model_validate(work.get("meta") or {})
    except ValidationError as error:
        faults = (f"meta.{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:3])
        raise Failure("; ".join(faults)) from None
    if not guest.disks and not guest.kernel:
        raise Failure("a guest needs meta.disks or meta.kernel to boot from")
    return guest


def size_of(work: Json) -> tuple[int, int]:
    """Virtual CPUs, and memory in KiB."""
    resources = work["resources"]
    if not resources.get("memory"):
        raise Failure("a guest needs memory in its resources")
    vcpus = len(work.get("cpus") or ()) or max(1, math.ceil(resources.get("cpu", 0)))
    return vcpus, math.ceil(resources["memory"] / _MIB) * 1024


def domain_xml(pool: str, work: Json, kind: str, path_of: Callable[[str, str], str]) -> str:
    """`path_of` finds a volume of a storage pool, or raises `Failure`."""
    guest, stamp = read_guest(work), Stamp(pool, key_of(work))
    vcpus, memory = size_of(work)
    # libvirt names files after the domain, so the name holds nothing of the id.
    unique = uuid.uuid5(uuid.NAMESPACE_URL, text(stamp.element()))
    domain = Element("domain", type=kind)
    SubElement(domain, "name").text = f"moorage-{unique}"
    SubElement(domain, "uuid").text = str(unique)
    SubElement(domain, "title").text = f"{quote(stamp.key.id)}/{stamp.key.member}"
    SubElement(domain, "metadata").append(stamp.element(f"{{{NAMESPACE}}}guest"))
    SubElement(domain, "memory").text = str(max(memory, guest.max_memory_mib * 1024))
    SubElement(domain, "currentMemory").text = str(memory)
    SubElement(domain, "vcpu", current=str(vcpus)).text = str(max(vcpus, guest.max_vcpus))
    if cpus := work.get("cpus"):
        tuning = SubElement(domain, "cputune")
        for vcpu, cpu in enumerate(cpus):
            SubElement(tuning, "vcpupin", vcpu=str(vcpu), cpuset=str(cpu))
        SubElement(tuning, "emulatorpin", cpuset=",".join(map(str, cpus)))
    if kind == "kvm":
        SubElement(domain, "cpu", mode="host-model")
    SubElement(SubElement(domain, "features"), "acpi")  # for a graceful stop
    system = SubElement(domain, "os")
    SubElement(system, "type").text = "hvm"
    if kernel := guest.kernel:
        SubElement(system, "kernel").text = path_of(kernel.pool, kernel.volume)
        if kernel.initrd:
            SubElement(system, "initrd").text = path_of(kernel.pool, kernel.initrd)
        SubElement(system, "cmdline").text = kernel.cmdline
    for disk in guest.disks:
        path_of(disk.pool, disk.volume)
    domain.append(_devices(guest))
    return text(domain)


def _devices(guest: Guest) -> Element:
    devices = Element("devices")
    for letter, disk in zip(ascii_lowercase, guest.disks, strict=False):
        # Never probe the format: a guest can write a qcow2 header that names any host file.
        layout = disk.format or ("qcow2" if disk.volume.endswith(".qcow2") else "raw")
        element = SubElement(devices, "disk", type="volume", device="disk")
        SubElement(element, "driver", name="qemu", type=layout)
        SubElement(element, "source", pool=disk.pool, volume=disk.volume)
        SubElement(element, "target", dev=f"vd{letter}", bus="virtio")
        if disk.read_only:
            SubElement(element, "readonly")
    for network in guest.networks:
        element = SubElement(devices, "interface", type="network")
        SubElement(element, "source", network=network.network)
        SubElement(element, "model", type="virtio")
        if network.mac:
            SubElement(element, "mac", address=network.mac)
    SubElement(devices, "console", type="pty")
    SubElement(devices, "memballoon", model="virtio")
    return devices


def without_pins(xml: str) -> str:
    """The source's CPU numbers mean nothing at the destination."""
    domain = fromstring(xml)
    for tuning in domain.findall("cputune"):
        tuning[:] = [child for child in tuning if child.tag not in ("vcpupin", "emulatorpin")]
    return text(domain)


def read_pool(xml: str, shared: Iterable[str]) -> StoragePool:
    pool = fromstring(xml)
    name, path = pool.findtext("name", ""), pool.findtext("target/path", "")
    if pool.get("type") in _NETWORKED_POOLS:
        hosts = ",".join(sorted(host.get("name", "") for host in pool.findall("source/host")))
        exports = [element.get("path", "") for element in pool.findall("source/*[@path]")]
        origin = ":".join(filter(None, [hosts, pool.findtext("source/name"), *exports]))
    elif name in shared:
        origin = "shared"
    else:
        return StoragePool(name, path, LOCAL)
    return StoragePool(name, path, f"{origin} at {path}" if path else origin)


def needs(domain: Element, pools: list[StoragePool], cpu: str) -> tuple[dict[str, str], list[str]]:
    """The labels that a destination must have, and what ties the guest to this host."""
    labels = {CPU_LABEL: cpu}
    ties = [f"a {tag} device" for tag in ("hostdev", "filesystem") if domain.findall(f"*/{tag}")]
    sources = [source.attrib for source in domain.findall("devices/disk//source")]
    for tag in ("kernel", "initrd"):
        sources += [{"file": file.text or ""} for file in domain.findall(f"os/{tag}")]
    for source in sources:
        path = source.get("file") or source.get("dev") or source.get("dir")
        if path:
            folder = str(PurePosixPath(path).parent)
            pool = next((pool for pool in pools if pool.path == folder), None)
        elif "pool" in source:
            pool = next((pool for pool in pools if pool.name == source["pool"]), None)
        else:
            continue  # an empty drive, or a disk that QEMU reaches over the network
        if pool and pool.label != LOCAL:
            labels[POOL_LABEL + pool.name] = pool.label
        else:
            ties.append(f"the local disk {path or source.get('volume')}")
    return labels, ties


def adoption(domain: Element, labels: dict[str, str], movable: bool) -> Json:
    """The fields of the `adopt` for a guest that Moorage did not start."""
    vcpu = domain.findall("vcpu")[0]
    return {
        "resources": {
            "cpu": int(vcpu.get("current") or vcpu.text or 1),
            "memory": int(domain.findtext("currentMemory", "0")) * 1024,
        },
        "rules": [{"kind": "label", "key": key, "in": [value]} for key, value in labels.items()],
        "movable": movable,
    }
