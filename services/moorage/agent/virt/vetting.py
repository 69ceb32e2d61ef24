"""A guest's definition in the form that the pool keeps, so that another host can start it.

Anyone who can send commands can write one. So it may hold only what is listed here: virtual
hardware, volumes of storage pools and networks. It names no path, program or device of a host.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from copy import deepcopy
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring

from moorage.agent.ports import Failure, Json
from moorage.agent.virt.domain_xml import remove, unpin
from moorage.agent.virt.stamp import text
from moorage.agent.virt.storage import Storage, Volume
from moorage_schemas.limits import MAX_DEFINITION_CHARACTERS

_ALLOWED = """
    name; uuid; genid; title; description; metadata *; on_poweroff; on_reboot; on_crash; pm *
    memory unit=KiB dumpCore; currentMemory unit=KiB; maxMemory slots unit; iothreads
    vcpu current placement=static; vcpus *; cpu *; features *; clock *; sysinfo type=smbios *
    os; os/type arch machine; os/boot *; os/bootmenu *; os/bios *; os/cmdline
    os/smbios mode=emulate,sysinfo; os/kernel pool volume; os/initrd pool volume; devices
    disk type=volume,file,block device=disk,cdrom,floppy snapshot model
    disk/driver name=qemu type=raw,qcow2 cache io discard detect_zeroes error_policy queues iothread
    disk/source pool volume startupPolicy; disk/target *; disk/readonly; disk/serial; disk/wwn
    disk/vendor; disk/product; disk/iotune *; disk/geometry *; disk/blockio *
    interface type=network,bridge; interface/source network bridge portgroup; interface/mac *
    interface/model type; interface/link state; interface/mtu size; interface/bandwidth *
    interface/driver name=qemu,vhost queues rx_queue_size tx_queue_size; interface/filterref *
    interface/rom bar enabled; controller *; hub *; sound *; memballoon *; watchdog *; panic *
    input type=mouse,keyboard,tablet bus model; audio id type=none,spice
    video; video/model type ram vram vram64 vgamem heads primary; video/model/resolution x y
    serial type=pty; serial/target *; console type=pty; console/target *
    channel type=unix,pty,spicevmc; channel/target type=virtio name; redirdev bus type=spicevmc
    rng model; rng/rate *; rng/backend model=random,builtin
    graphics type=vnc,spice port=-1 tlsPort=-1 autoport=yes keymap listen=127.0.0.1,::1
    graphics/listen type=address,none address=127.0.0.1,::1; graphics/image *; graphics/gl enable=no
"""
"""Each element, with its attributes and any values that they are held to. Devices are written
without `devices/`. A star allows all else in the element: there, libvirt has nothing of a host."""
_OF_ANY_DEVICE = {"address": "*", "alias": "name", "boot": "order"}
Rule = dict[str, list[str]]


def _read_rules() -> dict[str, Rule]:
    rules = {}
    for path, *words in filter(None, map(str.split, _ALLOWED.replace("\n", ";").split(";"))):
        parts = (word.partition("=") for word in words)
        rules[path] = {name: values.split(",") if values else [] for name, _, values in parts}
    return rules


_RULES = _read_rules()
_RANDOM = (None, "/dev/urandom", "/dev/random")
_IN_WORDS = {
    "os/loader": "UEFI variables",
    "os/nvram": "UEFI variables",
    "tpm": "a TPM's state",
    "graphics": "a console with a password, a fixed port or an address of its own",
}


class Unvetted(Failure):
    """The message names what the definition may not hold."""


def exported(domain: Element, storage: Storage) -> str:
    """Raises `Unvetted` if the guest cannot be told in this form."""
    domain = deepcopy(domain)
    unpin(domain)
    # Each host has its own of these.
    domain[:] = [each for each in domain if not _is_default(each)]
    for devices in domain.findall("devices"):
        remove(devices, "emulator")
        for card in devices.findall("interface"):
            remove(card, "target")
    for disk in domain.findall("devices/disk"):
        remove(disk, "backingStore")
        for source in disk.findall("source"):
            is_plain = all(each.tag in ("host", "auth") for each in source)
            if is_plain and (volume := storage.volume_of(source)):
                remove(disk, "source", "auth")
                disk.set("type", "volume")
                SubElement(disk, "source", volume._asdict())
    for file in _boot_files(domain):
        if volume := storage.volume_at(file.text or ""):
            file.text, file.attrib = None, volume._asdict()
    _vet(domain)
    if len(written := text(domain)) > MAX_DEFINITION_CHARACTERS:
        raise Unvetted(f"a definition of over {MAX_DEFINITION_CHARACTERS:,} characters")
    return written


def vetted(definition: str) -> Element:
    try:
        if "<!" in definition:
            raise Unvetted("a declaration or a comment")
        _vet(domain := fromstring(definition))
        text(domain)
    except (ParseError, RecursionError, ValueError) as error:
        raise Failure(f"its definition cannot be read: {error}") from None
    except Unvetted as error:
        raise Failure(f"its definition is refused, since it has {error}") from None
    return domain


def require_granted(domain: Element, storage: Storage, granted: Json) -> None:
    """The pool has placed it, and kept other writers away, by these volumes and networks alone."""
    writes = {
        Volume(v["pool"], v["volume"]): not v["read_only"] for v in granted.get("volumes", ())
    }
    used = [(file, False) for file in _boot_files(domain) if file.attrib]
    for disk in domain.findall("devices/disk"):
        used += [(source, disk.find("readonly") is None) for source in disk.findall("source")]
    for source, is_written in used:
        volume = storage.volume_of(source)
        if volume not in writes or (is_written and not writes[volume]):
            name = "/".join(volume or ("a disk",))
            raise Failure(f"its definition uses {name:.200}, which the pool has not granted it")
    for source in domain.findall("devices/interface/source"):
        if other := {source.get("network"), source.get("bridge")} - {
            None,
            *granted.get("networks", ()),
        }:
            raise Failure(f"its definition joins {other.pop()}, which the pool has not granted it")


def localise(domain: Element, storage: Storage) -> None:
    """Give a vetted definition this host's way to each of its volumes."""
    for disk in domain.findall("devices/disk[@type='volume']"):
        for source in disk.findall("source")[:1]:
            remove(disk, "source")
            storage.attach(disk, Volume(source.get("pool", ""), source.get("volume", "")))
    for file in _boot_files(domain):
        if file.attrib:
            volume = Volume(file.get("pool", ""), file.get("volume", ""))
            file.text, file.attrib = storage.path_of(volume), {}


def _boot_files(domain: Element) -> list[Element]:
    return domain.findall("os/kernel") + domain.findall("os/initrd")


def _is_default(element: Element) -> bool:
    if element.tag == "resource":
        return [each.text for each in element] == ["/machine"]
    return element.tag == "seclabel" and element.get("type") == "dynamic" and not len(element)


def _vet(domain: Element) -> None:
    if domain.tag != "domain" or domain.attrib.keys() != {"type"}:
        raise Unvetted("no domain at its root")
    if domain.get("type") not in ("kvm", "qemu", "test"):
        raise Unvetted(f"the type {domain.get('type')!r:.40}")
    if domain.find("os[@firmware='efi']") is not None:
        raise Unvetted(_IN_WORDS["os/nvram"])
    for path in _faults(domain, "", ()):
        words = _IN_WORDS.get(path) or _IN_WORDS.get(path.partition("/")[0])
        raise Unvetted(words or f"a <{path:.80}> that depends on its host")
    for disk in domain.findall("devices/disk[source]"):
        drivers = disk.findall("driver")
        if disk.get("type") != "volume" or not drivers or not all(d.get("type") for d in drivers):
            raise Unvetted("a disk that is not a volume of a stated format")
    if any((file.text or "").strip() for file in _boot_files(domain)):
        raise Unvetted("a kernel outside the storage pools")
    if any(backend.text not in _RANDOM for backend in domain.findall("devices/rng/backend")):
        raise Unvetted("a random source of its host")
    sizes = [
        each.text or ""
        for tag in ("memory", "currentMemory", "vcpu")
        for each in domain.findall(tag)
    ]
    sizes += [vcpu.get("current", "1") for vcpu in domain.findall("vcpu")]
    if not all(size.isdecimal() for size in sizes):
        raise Unvetted("a size that is not a number")


def _faults(parent: Element, prefix: str, common: Collection[str]) -> Iterator[str]:
    """`common` holds the tags that any child may have here."""
    for element in parent:
        path = prefix + element.tag
        rule = {_OF_ANY_DEVICE[element.tag]: []} if element.tag in common else _RULES.get(path)
        if rule is None or not all(_allows(rule, *each) for each in element.attrib.items()):
            yield path
        elif path == "devices" and parent.tag == "domain":
            yield from _faults(element, "", ())
        elif "*" not in rule:
            yield from _faults(
                element, f"{path}/", _OF_ANY_DEVICE if parent.tag == "devices" else ()
            )
        elif path != "metadata" and any("file" in each.attrib for each in element.iter()):
            yield path


def _allows(rule: Rule, name: str, value: str) -> bool:
    values = rule.get(name)
    return value in values if values else name in rule or "*" in rule
