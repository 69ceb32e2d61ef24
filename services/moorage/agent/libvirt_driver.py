"""The `libvirt` driver: runs guests, and migrates them live."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, fromstring

from moorage.agent import libvirt_xml as xml
from moorage.agent.ports import Failure, Json, Key, Seen, Setup, Unsettled, key_of

try:
    import libvirt
except ModuleNotFoundError:
    raise ImportError("the libvirt driver needs the extra: install moorage[libvirt]") from None

_DEFAULTS = {
    "uri": "qemu:///system",
    "type": "kvm",
    "migrate_uri": "",
    "shared_pools": "",
    "stop_seconds": "30",
}
# The URI comes from a label, and some of libvirt's parameters name a program to run.
_DESTINATION = re.compile(
    r"qemu\+(ssh|libssh2?|tls|tcp)://\w[\w.@:-]*/(system|session)"
    r"|qemu\+unix:///(system|session)\?socket=/[\w./-]+"
)
_MIGRATION = (
    libvirt.VIR_MIGRATE_LIVE
    | libvirt.VIR_MIGRATE_PEER2PEER  # the daemons finish it even if the agent dies
    | libvirt.VIR_MIGRATE_TUNNELLED  # send the guest's memory over libvirt's own connection
    | libvirt.VIR_MIGRATE_AUTO_CONVERGE
    | libvirt.VIR_MIGRATE_PERSIST_DEST
    | libvirt.VIR_MIGRATE_UNDEFINE_SOURCE
)
_STATUS = {
    libvirt.VIR_DOMAIN_SHUTOFF_SHUTDOWN: 0,
    libvirt.VIR_DOMAIN_SHUTOFF_CRASHED: 1,
    libvirt.VIR_DOMAIN_SHUTOFF_FAILED: 1,
}
_POLL_SECONDS = 0.2


class _Guest(NamedTuple):
    domain: Any
    description: Element
    stamp: xml.Stamp | None
    state: int
    reason: int
    defined: bool

    @property
    def key(self) -> Key:
        return self.stamp.key if self.stamp else xml.foreign_key(self.description)

    @property
    def running(self) -> bool:
        return bool(self.state != libvirt.VIR_DOMAIN_SHUTOFF)

    @property
    def in_transit(self) -> bool:
        """Still arriving, or just left: neither running here nor ended."""
        if self.state == libvirt.VIR_DOMAIN_PAUSED and not self.defined:
            arriving = libvirt.VIR_DOMAIN_PAUSED_MIGRATION, libvirt.VIR_DOMAIN_PAUSED_STARTING_UP
            return self.reason in arriving
        return not self.running and self.reason == libvirt.VIR_DOMAIN_SHUTOFF_MIGRATED


class LibvirtDriver:
    def __init__(self, setup: Setup) -> None:
        if unknown := sorted(setup.options.keys() - _DEFAULTS.keys()):
            known = ", ".join(_DEFAULTS)
            raise Failure(f'the libvirt driver has no option "{unknown[0]}" (known: {known})')
        options = {**_DEFAULTS, **setup.options}
        self._pool, self._uri, self._type = setup.pool, options["uri"], options["type"]
        self._shared = {name.strip() for name in options["shared_pools"].split(",")} - {""}
        self._migrate_uri = options["migrate_uri"] and _checked(options["migrate_uri"])
        if not options["stop_seconds"].isdecimal():
            raise Failure("the option stop_seconds must be a whole number")
        self._stop_seconds = int(options["stop_seconds"])
        libvirt.registerErrorHandler(lambda *_: None, None)  # or each error is printed as well
        with _connect(self._uri) as host:
            capabilities = fromstring(host.getCapabilities())
            missing = self._shared - {pool.name() for pool in host.listAllStoragePools()}
        if missing:
            raise Failure(f'shared_pools: {self._uri} has no storage pool "{min(missing)}"')
        kinds = {domain.get("type", "") for domain in capabilities.findall("guest/arch/domain")}
        if self._type not in kinds:
            offered = ", ".join(sorted(kinds)) or "none"
            raise Failure(f'{self._uri} runs no guests of type "{self._type}" (it has: {offered})')
        self._cpu = capabilities.findtext("host/cpu/model") or capabilities.findtext(
            "host/cpu/arch", ""
        )

    def labels(self) -> dict[str, str]:
        with _connect(self._uri) as host:
            labels = {xml.POOL_LABEL + pool.name: pool.label for pool in self._storage(host)}
        if self._migrate_uri:
            labels |= {xml.URI_LABEL: self._migrate_uri, xml.RECEIVES_LABEL: "yes"}
        return {xml.CPU_LABEL: self._cpu, **labels}

    def start(self, work: Json) -> None:
        if work.get("confinement"):
            raise Failure("libvirt keeps guests in cgroups of its own: use the isolation none")
        with _connect(self._uri) as host:
            guest = self._find(host, work)
            if guest is None:
                described = xml.domain_xml(self._pool, work, self._type, partial(_path_of, host))
                # Defined only once it runs, so that a guest that is shut off has really ended.
                domain = host.createXML(described)
                try:
                    host.defineXML(domain.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE))
                except libvirt.libvirtError:
                    domain.destroy()  # a failed start is tried elsewhere
                    raise
            elif guest.stamp is None:  # adopted, stopped, and now placed here again
                if not guest.running:
                    guest.domain.create()
                self._stamp(guest, xml.Stamp(self._pool, key_of(work), adopted=True))

    def stop(self, work: Json) -> None:
        with _connect(self._uri) as host, _unless_gone():
            if (guest := self._find(host, work)) is None:
                return
            domain = guest.domain
            with suppress(libvirt.libvirtError):  # paused or already off, for example
                domain.shutdown()
                deadline = time.monotonic() + self._stop_seconds
                while domain.isActive() and time.monotonic() < deadline:
                    time.sleep(_POLL_SECONDS)
            try:
                domain.destroy()
            except libvirt.libvirtError:
                if domain.isActive():
                    raise
            if guest.stamp and guest.stamp.adopted:
                self._stamp(guest._replace(state=libvirt.VIR_DOMAIN_SHUTOFF), None)
            elif guest.stamp:
                domain.undefine()  # leaves its volumes alone

    def resize(self, work: Json) -> None:
        vcpus, memory = xml.size_of(work)
        with _connect(self._uri) as host:
            guest = self._running(host, work)
            domain, scope = guest.domain, _scope(guest)
            most = int(guest.description.findtext("vcpu", "0")), domain.maxMemory()
            if vcpus > most[0] or memory > most[1]:
                raise Failure(
                    f"it can grow only to {most[0]} virtual CPUs and {most[1] // 1024} MiB while "
                    "it runs: start it with meta.max_vcpus and meta.max_memory_mib"
                )
            if vcpus != domain.vcpusFlags(libvirt.VIR_DOMAIN_AFFECT_LIVE):
                domain.setVcpusFlags(vcpus, scope)
            if memory != int(guest.description.findtext("currentMemory", "0")):
                domain.setMemoryFlags(memory, libvirt.VIR_DOMAIN_AFFECT_LIVE)
                if guest.defined:  # not every hypervisor takes both flags at once
                    domain.setMemoryFlags(memory, libvirt.VIR_DOMAIN_AFFECT_CONFIG)

    def move(self, work: Json, move: Json, labels: Mapping[str, str]) -> None:
        if xml.URI_LABEL not in labels:
            raise Failure(f"{move['to']} takes no guests: its agent has no migrate_uri")
        destination = _checked(labels[xml.URI_LABEL])
        # An earlier attempt may have moved it, so a lost connection leaves the move unsettled.
        with _connect(self._uri, Unsettled) as host:
            guest = self._at_rest(host, work)
            if guest is None or not guest.running:
                self._confirm_arrival(work, destination)
                return
            wanted, ties = xml.needs(guest.description, self._storage(host), self._cpu)
            if ties:
                raise Failure(f"it cannot leave this host: it has {ties[0]}")
            for key, value in wanted.items():
                if labels.get(key) != value:
                    raise Failure(f'{move["to"]} lacks the label {key} = "{value}"')
            parameters = {}
            if work.get("cpus"):
                flags = libvirt.VIR_DOMAIN_XML_MIGRATABLE | libvirt.VIR_DOMAIN_XML_SECURE
                unpinned = xml.without_pins(guest.domain.XMLDesc(flags))
                parameters[libvirt.VIR_MIGRATE_PARAM_DEST_XML] = unpinned
                parameters[libvirt.VIR_MIGRATE_PARAM_PERSIST_XML] = unpinned
            try:
                guest.domain.migrateToURI3(destination, parameters, _MIGRATION)
            except libvirt.libvirtError as error:
                # libvirt resumes the source only when it knows that the destination did not.
                after = self._at_rest(host, work)
                if after and after.state == libvirt.VIR_DOMAIN_RUNNING:
                    raise Failure(f"libvirt: {error}") from error
                raise

    def receive(self, work: Json, move: Json) -> None:
        with _connect(self._uri) as host:
            guest = self._running(host, work)
            if not (cpus := work.get("cpus")):
                return
            numbers = range(max(cpus) + 1)
            for vcpu, cpu in enumerate(cpus[: guest.domain.info()[3]]):
                guest.domain.pinVcpuFlags(vcpu, tuple(n == cpu for n in numbers), _scope(guest))
            guest.domain.pinEmulator(tuple(n in cpus for n in numbers), _scope(guest))

    def _guests(self, host: Any) -> Iterator[_Guest]:
        """All but those of other pools."""
        for domain in host.listAllDomains():
            with _unless_gone():
                description = fromstring(domain.XMLDesc())
                stamp = xml.read_stamp(description)
                state, reason = domain.state()
                if stamp is None or stamp.pool == self._pool:
                    yield _Guest(domain, description, stamp, state, reason, domain.isPersistent())

    def _find(self, host: Any, work: Json) -> _Guest | None:
        key = key_of(work)
        for guest in self._guests(host):
            if guest.key == key or (guest.stamp is None and guest.key[:2] == key[:2]):
                return guest
        return None

    def _running(self, host: Any, work: Json) -> _Guest:
        guest = self._find(host, work)
        if guest is None or not guest.running:
            raise Failure("no such guest runs on this host")
        return guest

    def _at_rest(self, host: Any, work: Json) -> _Guest | None:
        """The guest, once libvirt has finished any migration of it."""
        while (guest := self._find(host, work)) and guest.running and _busy(guest.domain):
            time.sleep(_POLL_SECONDS)
        return self._find(host, work)

    def _confirm_arrival(self, work: Json, destination: str) -> None:
        with _connect(destination, Unsettled) as host:
            guest = self._find(host, work)
        if guest is None:
            raise Failure("the guest runs on neither host")
        if not guest.running or guest.in_transit:
            raise Unsettled("the guest has left, and does not run at its destination")

    def _stamp(self, guest: _Guest, stamp: xml.Stamp | None) -> None:
        written = stamp and xml.text(stamp.element())
        scope = _scope(guest) if stamp else libvirt.VIR_DOMAIN_AFFECT_CONFIG
        kind = libvirt.VIR_DOMAIN_METADATA_ELEMENT
        guest.domain.setMetadata(kind, written, "moorage", xml.NAMESPACE, scope)

    def _storage(self, host: Any) -> list[xml.StoragePool]:
        active = host.listAllStoragePools(libvirt.VIR_CONNECT_LIST_STORAGE_POOLS_ACTIVE)
        return [xml.read_pool(pool.XMLDesc(), self._shared) for pool in active]

    def _adoption(self, guest: _Guest, pools: list[xml.StoragePool]) -> Json:
        wanted, ties = xml.needs(guest.description, pools, self._cpu)
        if self._migrate_uri:
            wanted[xml.RECEIVES_LABEL] = "yes"
        return xml.adoption(guest.description, wanted, bool(self._migrate_uri) and not ties)

    # Last, because its name hides the built-in from the annotations that follow it.
    def list(self) -> list[Seen]:
        seen = []
        with _connect(self._uri) as host:
            pools = self._storage(host)
            for guest in self._guests(host):
                if guest.in_transit:
                    continue
                status = None if guest.running else _STATUS.get(guest.reason)
                unbooked = None if guest.stamp else self._adoption(guest, pools)
                seen.append(Seen(guest.key, guest.running, status, unbooked))
        return seen


@contextmanager
def _connect(uri: str, failure: type[Failure] = Failure) -> Iterator[Any]:
    """A connection for each action, so that a restart of the daemon needs no care."""
    try:
        with closing(libvirt.open(uri)) as host:
            yield host
    except libvirt.libvirtError as error:
        raise failure(f"libvirt: {error}") from error


@contextmanager
def _unless_gone() -> Iterator[None]:
    """A domain can vanish between any two calls."""
    try:
        yield
    except libvirt.libvirtError as error:
        if error.get_error_code() != libvirt.VIR_ERR_NO_DOMAIN:
            raise


def _checked(uri: str) -> str:
    if not _DESTINATION.fullmatch(uri):
        raise Failure(f'"{uri:.200}" is not a migration URI such as qemu+ssh://HOST/system')
    return uri


def _scope(guest: _Guest) -> int:
    saved = libvirt.VIR_DOMAIN_AFFECT_CONFIG if guest.defined else 0
    return int(libvirt.VIR_DOMAIN_AFFECT_LIVE | saved)


def _busy(domain: Any) -> bool:
    try:
        return bool(domain.jobInfo()[0] != libvirt.VIR_DOMAIN_JOB_NONE)
    except libvirt.libvirtError as error:
        idle = (libvirt.VIR_ERR_NO_SUPPORT, libvirt.VIR_ERR_OPERATION_INVALID)
        if error.get_error_code() not in (*idle, libvirt.VIR_ERR_NO_DOMAIN):
            raise
        return False


def _path_of(host: Any, pool_name: str, volume: str) -> str:
    try:
        pool = host.storagePoolLookupByName(pool_name)
        if volume not in pool.listVolumes():
            pool.refresh()  # another host may have made it
        return str(pool.storageVolLookupByName(volume).path())
    except libvirt.libvirtError as error:
        raise Failure(f'volume "{volume}" of storage pool "{pool_name}": {error}') from error
