"""The `libvirt` driver: runs guests, keeps them while they are off, and migrates them live."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson

from moorage.agent.ports import (
    Failure,
    Guest,
    Json,
    Key,
    Member,
    Reading,
    Seen,
    Setup,
    Unsettled,
    key_of,
)
from moorage.agent.virt import domain_xml, host_facts, migration, power, statistics
from moorage.agent.virt.connection import Domain, connect, domains, find, libvirt, unless_gone
from moorage.agent.virt.definitions import Definitions, own_guest
from moorage.agent.virt.guest_facts import Needs, ending, held_kib
from moorage.agent.virt.servers import Servers, is_marked
from moorage.agent.virt.stamp import Stamp, read_stamp, text
from moorage.agent.virt.storage import Storage, read_storage

_DEFAULTS = {
    "uri": "qemu:///system",
    "type": "kvm",
    "migrate_uri": "",
    "shared_pools": "",
    "stop_seconds": "30",
    "boot_seconds": "30",
}
_STARTED_AT_BOOT = "a host whose libvirt-guests starts it at boot (set ON_BOOT=ignore there)"


class LibvirtDriver:
    def __init__(self, setup: Setup, root: Path = Path("/")) -> None:
        if unknown := sorted(setup.options.keys() - _DEFAULTS.keys()):
            known = ", ".join(_DEFAULTS)
            raise Failure(f'the libvirt driver has no option "{unknown[0]}" (known: {known})')
        options = {**_DEFAULTS, **setup.options}
        self._pool, self._uri, self._type = setup.pool, options["uri"], options["type"]
        self._shared = {name.strip() for name in options["shared_pools"].split(",")} - {""}
        self._migrate_uri = options["migrate_uri"] and migration.checked(options["migrate_uri"])
        self._stop_seconds = _seconds(options, "stop_seconds")
        self._boot_seconds = _seconds(options, "boot_seconds")
        self._root, self._volumes = root, host_facts.Volumes()
        self._definitions = Definitions(self._pool, self._type, setup.folder)
        self._booting: dict[str, tuple[float, int]] = {}
        """By UUID: until when a guest has to load its balloon driver, and what it then holds."""
        self._running: set[str] = set()
        self._servers = Servers(setup.servers)
        self._marking = threading.Lock()
        libvirt.registerErrorHandler(lambda *_: None, None)  # or each error is printed as well
        with connect(self._uri) as host:
            self._hypervisor = host_facts.Hypervisor(host, self._type)
            missing = self._shared - {pool.name() for pool in host.listAllStoragePools()}
        if missing:
            raise Failure(f'shared_pools: {self._uri} has no storage pool "{min(missing)}"')
        if self._type not in self._hypervisor.kinds:
            offered = ", ".join(sorted(self._hypervisor.kinds)) or "none"
            raise Failure(f'{self._uri} runs no guests of type "{self._type}" (it has: {offered})')

    def labels(self) -> dict[str, str]:
        with connect(self._uri) as host:
            pools = [p for p in read_storage(host, self._shared).pools.values() if p.is_active]
        labels = {f"libvirt.pool.{pool.name}": pool.shared or "local" for pool in pools}
        if self._migrate_uri:
            labels |= {migration.URI_LABEL: self._migrate_uri, "libvirt.receives": "yes"}
        return {"libvirt.cpu": self._hypervisor.model, **labels}

    def facts(self) -> Json:
        receives = {host_facts.RECEIVES} if self._migrate_uri else set()
        with connect(self._uri) as host:
            return {
                "storage": self._volumes.facts(host, read_storage(host, self._shared)),
                "networks": sorted(set().union(*host_facts.networks(host, self._root))),
                "features": sorted(self._hypervisor.features | receives),
            }

    def read_usage(self, works: Sequence[Json]) -> dict[Member, Reading]:
        with connect(self._uri) as host:
            return statistics.read_guests(host, self._pool)

    def start(self, work: Json) -> None:
        if work.get("confinement"):
            raise Failure("libvirt keeps guests in cgroups of its own: use the isolation none")
        # Until the host has answered, an earlier try may have started it.
        with connect(self._uri, Unsettled) as host:
            if (kept := own_guest(find(host, self._pool, work), work)) and kept.running:
                return
            try:
                self._boot(host, kept, work)
            except (libvirt.libvirtError, Failure) as error:
                made = own_guest(find(host, self._pool, work), work)
                if not (made and made.running):
                    if made and not kept:
                        power.undefine(made, keeps_files=True)
                    source = "" if isinstance(error, Failure) else "libvirt: "
                    raise Failure(f"{source}{error}") from error

    def _boot(self, host: Any, kept: Domain | None, work: Json) -> None:
        storage = read_storage(host, self._shared)
        bridges = host_facts.networks(host, self._root)[1]
        definition, stamp = self._definitions.prepare(host, kept, work, storage, bridges)
        self._stamp(stamp, definition.findtext("uuid", ""), work).put_in(definition)
        domain = Domain(host.defineXML(text(definition)))
        self._require_volumes_free(host, domain, storage)
        if not domain.is_saved:
            self._booting[domain.names[1]] = time.monotonic() + self._boot_seconds, held_kib(domain)
        domain.handle.create()

    def _stamp(self, before: Stamp, uuid: str, work: Json) -> Stamp:
        own = before._replace(pool=self._pool, key=key_of(work), uuid=uuid, forgotten=False)
        terms = before.terms if before.key.id == own.key.id else ""
        terms = orjson.dumps(work["terms"]).decode() if "terms" in work else terms
        return own._replace(tenant=work.get("tenant", before.tenant), terms=terms)

    def _require_volumes_free(self, host: Any, domain: Domain, storage: Storage) -> None:
        """The pool does not know the volumes of guests that it has no booking for."""
        wanted = Needs(domain, storage).volumes
        for handle in host.listAllDomains(libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE):
            with unless_gone():
                for volume, writes in Needs(Domain(handle), storage).volumes.items():
                    if volume in wanted and (writes or wanted[volume]):
                        raise Failure(f"{'/'.join(volume)} is in use by the guest {handle.name()}")

    def claim(self, key: Key, work: Json) -> None:
        copy = {"id": key.id, "index": key.member}
        with self._marking, self._guest(copy) as (host, domain):
            if domain is None:
                return
            handle, before = domain.handle, domain.stamp or Stamp(self._pool, key, adopted=True)
            stamp = self._stamp(before, domain.names[1], work)
            if "resources" in work:
                is_known = "meta" in work or before.adopted
                meta = domain_xml.adopted_meta(work).as_text() if is_known else ""
                size = before.size or domain_xml.size_text(work)
                stamp = stamp._replace(size=size, meta=before.meta or meta)
            needs = Needs(domain, read_storage(host, self._shared))
            is_wished, is_on, serves = _autostart(domain, needs, self._servers)
            if is_on:  # in this order, a crash in between loses nothing
                handle.setAutostart(1)
            domain.write_stamp(stamp._replace(autostart=is_wished and not is_on, serves=serves))
            if is_wished and not is_on:
                handle.setAutostart(0)

    def disown(self, work: Json) -> None:
        with self._marking, self._guest(work) as (_, domain):
            if domain:
                stamp = domain.stamp or Stamp(self._pool, domain.key, True, domain.names[1])
                if stamp.autostart and domain.running and domain.is_defined:
                    domain.handle.setAutostart(1)
                domain.write_stamp(stamp._replace(forgotten=True, autostart=False))

    def stop(self, work: Json) -> None:
        with self._guest(work) as (_, domain):
            if domain and domain.running:
                power.shut_down(domain, 0 if work.get("force") else self._stop_seconds)

    def remove(self, work: Json) -> None:
        with self._guest(work) as (_, domain):
            if domain and domain.stamp and domain.is_booked and not domain.running:
                if domain.stamp.adopted:
                    domain.handle.setAutostart(0)  # its volumes are free for others now
                    domain.write_stamp(None)
                else:
                    power.undefine(domain, keeps_files=False)

    def discard(self, work: Json) -> None:
        with self._guest(work) as (_, domain):
            if domain and not domain.running:
                self._definitions.discard(domain)

    def resize(self, work: Json) -> None:
        with self._guest(work) as (_, found):
            domain = _running(found)
            self._booting.pop(domain.names[1], None)
            power.resize(domain, *domain_xml.size_of(work))
            if domain.stamp:
                domain.write_stamp(domain.stamp._replace(size=domain_xml.size_text(work)))

    def move(self, work: Json, move: Json, labels: Mapping[str, str]) -> None:
        uri = migration.destination(labels)
        # An earlier attempt may have moved it, so a lost connection leaves the move unsettled.
        with connect(self._uri, Unsettled) as host:
            self._pass_on_autostart(host, work)
            migration.migrate(host, self._pool, work, uri, self._shared)

    def _pass_on_autostart(self, host: Any, work: Json) -> None:
        """libvirt does not migrate it, so the destination learns of it from the stamp."""
        with self._marking, unless_gone():
            domain = find(host, self._pool, work)
            if domain and domain.stamp and not domain.in_transit and domain.handle.autostart():
                domain.write_stamp(domain.stamp._replace(autostart=True))

    def recall(self, work: Json, labels: Mapping[str, str]) -> None:
        if migration.URI_LABEL not in labels:  # so it never left
            return
        with connect(migration.destination(labels)) as there, unless_gone():
            if (domain := find(there, self._pool, work)) and domain.is_booked:
                definition = text(domain.definition)
                power.shut_down(domain, self._stop_seconds)
                with connect(self._uri) as host:
                    host.defineXML(definition)
                power.undefine(domain, keeps_files=True)

    def receive(self, work: Json, move: Json) -> None:
        with self._guest(work) as (_, found):
            domain = _running(found)
            handle = domain.handle
            if handle.hasManagedSaveImage():  # from an earlier stay
                handle.managedSaveRemove()
            if cpus := work.get("cpus"):
                numbers = range(max(cpus) + 1)
                for vcpu, cpu in enumerate(cpus[: handle.info()[3]]):
                    handle.pinVcpuFlags(vcpu, tuple(n == cpu for n in numbers), domain.scope)
                handle.pinEmulator(tuple(n in cpus for n in numbers), domain.scope)

    @contextmanager
    def _guest(self, work: Json) -> Iterator[tuple[Any, Domain | None]]:
        with connect(self._uri) as host, unless_gone():
            yield host, find(host, self._pool, work)

    def _see(
        self, host: Any, domain: Domain, storage: Storage, networks: Collection[str], boots: bool
    ) -> Seen:
        needs, stamp = Needs(domain, storage), domain.stamp
        facts, definition = needs.facts(networks)
        facts["needs"] = self._hypervisor.needs(host, domain.definition)
        if domain.running:
            facts["needs_to_move"] = self._hypervisor.needs_to_move(host, domain.now)
        has_autostart = bool(domain.handle.autostart())
        _, may_have, serves = _autostart(domain, needs, self._servers)
        if serves and may_have:
            facts.setdefault("starts_only_here", "libvirt's autostart, since it runs Moorage")
        if has_autostart and not needs.tie:  # until `claim` has taken that over
            facts.setdefault("starts_only_here", "libvirt's autostart")
        if boots:
            facts.setdefault("starts_only_here", _STARTED_AT_BOOT)
        until, promised = self._booting.get(domain.names[1], (0.0, 0))
        memory = promised if time.monotonic() < until else held_kib(domain)
        size = {"cpu": domain_xml.vcpus_of(domain.now)[0], "memory": memory * 1024}
        is_stamped = stamp and stamp.uuid and stamp == read_stamp(domain.definition)
        is_stamped = is_stamped and stamp and stamp.serves == serves
        cause, status, detail = ending(domain)
        guest = Guest(
            domain.names,
            size,
            facts,
            definition,
            cause,
            detail,
            needs_claim=not is_stamped or has_autostart != may_have,
            is_tied=bool(needs.tie),
            in_transit=domain.in_transit,
            forgotten=stamp.key[:2] if stamp and stamp.forgotten else None,
            terms=stamp.kept_terms() if stamp and domain.is_booked else None,
        )
        unbooked = None if domain.is_booked else {"resources": size}
        return Seen(domain.key, domain.running, None if domain.running else status, unbooked, guest)

    # Last, because its name hides the built-in from the annotations that follow it.
    def list(self) -> list[Seen]:
        seen = []
        boots = "/session" not in self._uri and host_facts.starts_guests_at_boot(self._root)
        with connect(self._uri) as host:
            storage = read_storage(host, self._shared)
            networks = set().union(*host_facts.networks(host, self._root))
            for domain in domains(host, self._pool):
                with unless_gone():
                    seen.append(self._see(host, domain, storage, networks, boots))
        running = {each.guest.names[1] for each in seen if each.guest and each.running}
        if self._running - running:
            host_facts.require_host_up(self._root)
        for uuid in self._running - running:
            with suppress(KeyError):
                del self._booting[uuid]
        self._running = running
        return seen


def _seconds(options: Mapping[str, str], name: str) -> int:
    if not options[name].isdecimal():
        raise Failure(f"the option {name} must be a whole number")
    return int(options[name])


def _running(domain: Domain | None) -> Domain:
    if domain is None or not domain.running:
        raise Failure("no such guest runs on this host")
    return domain


def _autostart(domain: Domain, needs: Needs, servers: Servers) -> tuple[bool, bool, str]:
    """Whether its owner wants libvirt's autostart, whether that may be on, and `Stamp.serves`.

    Its host must not boot a guest that is stopped, or that may by then run on another.
    """
    is_wished = bool(domain.handle.autostart() or (domain.stamp and domain.stamp.autostart))
    is_wished = is_wished or is_marked(domain)
    serves = servers.name_of(domain) if is_wished and not needs.tie else ""
    stays_here = bool(needs.tie or serves)
    return is_wished, is_wished and domain.running and domain.is_defined and stays_here, serves
