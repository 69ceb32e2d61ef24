"""Live migration, and finding out how one ended."""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any
from xml.etree.ElementTree import fromstring

from moorage.agent.ports import Failure, Json, Unsettled
from moorage.agent.virt.connection import POLL_SECONDS, Domain, connect, find, libvirt
from moorage.agent.virt.domain_xml import without_pins
from moorage.agent.virt.guest_facts import Needs
from moorage.agent.virt.storage import Storage, Volume, read_storage

URI_LABEL = "libvirt.uri"
# The URI comes from a label, and some of libvirt's parameters name a program to run.
_DESTINATION = re.compile(
    r"qemu\+(ssh|libssh2?|tls|tcp)://\w[\w.@:-]*/(system|session)"
    r"|qemu\+unix:///(system|session)\?socket=/[\w./-]+"
)
_FLAGS = (
    libvirt.VIR_MIGRATE_LIVE
    | libvirt.VIR_MIGRATE_PEER2PEER  # the daemons finish it even if the agent dies
    | libvirt.VIR_MIGRATE_TUNNELLED  # send the guest's memory over libvirt's own connection
    | libvirt.VIR_MIGRATE_AUTO_CONVERGE
    | libvirt.VIR_MIGRATE_PERSIST_DEST
    | libvirt.VIR_MIGRATE_UNDEFINE_SOURCE
)


def checked(uri: str) -> str:
    if not _DESTINATION.fullmatch(uri):
        raise Failure(f'"{uri:.200}" is not a migration URI such as qemu+ssh://HOST/system')
    return uri


def destination(labels: Mapping[str, str]) -> str:
    if not labels:
        raise Failure("its agent cannot read the destination's address: with Kafka, give it --web")
    if URI_LABEL not in labels:
        raise Failure("the destination takes no guests: its agent has no migrate_uri")
    return checked(labels[URI_LABEL])


def migrate(host: Any, pool: str, work: Json, uri: str, shared: Collection[str]) -> None:
    """Raises `Failure` only if no copy runs at the destination."""
    domain = _at_rest(host, pool, work)
    if domain is None or not domain.running:
        return _confirm_arrival(pool, work, uri, is_kept_here=domain is not None)
    if domain.is_paused_in_migration:
        raise Unsettled("a migration broke off at its end, and the guest may run on either host")
    storage = read_storage(host, shared)
    needs = Needs(domain, storage)
    if needs.tie:
        raise Failure(f"it cannot leave this host: it has {needs.tie}")
    try:
        try:
            _send(domain, work, uri, _FLAGS)
        except libvirt.libvirtError as error:
            # libvirt knows only some file systems as shared.
            written = [v for v, writes in needs.volumes.items() if writes and v.pool in shared]
            if error.get_error_code() != libvirt.VIR_ERR_MIGRATE_UNSAFE or not written:
                raise
            _require_same_files(storage, uri, written)
            _send(domain, work, uri, _FLAGS | libvirt.VIR_MIGRATE_UNSAFE)
    except libvirt.libvirtError as error:
        if _has_stayed(_at_rest(host, pool, work), pool, work, uri):
            raise Failure(f"libvirt: {error}") from error
        raise


def _send(domain: Domain, work: Json, uri: str, flags: int) -> None:
    parameters = {}
    if work.get("cpus"):
        form = libvirt.VIR_DOMAIN_XML_MIGRATABLE | libvirt.VIR_DOMAIN_XML_SECURE
        for name, more in (
            (libvirt.VIR_MIGRATE_PARAM_DEST_XML, 0),
            (libvirt.VIR_MIGRATE_PARAM_PERSIST_XML, libvirt.VIR_DOMAIN_XML_INACTIVE),
        ):
            parameters[name] = without_pins(domain.handle.XMLDesc(form | more))
    domain.handle.migrateToURI3(uri, parameters, flags)


def _has_stayed(domain: Domain | None, pool: str, work: Json, uri: str) -> bool:
    """libvirt resumes the source only when it knows that the destination did not."""
    if domain is None or not domain.running or domain.is_paused_in_migration:
        return False
    if domain.state != libvirt.VIR_DOMAIN_RUNNING:  # it was paused before, so that says nothing
        with suppress(Failure), connect(uri) as there:
            copy = find(there, pool, work)
            return not (copy and copy.running)
    return True


def _require_same_files(here: Storage, uri: str, volumes: list[Volume]) -> None:
    """A file that both hosts reach was last written at the same moment on both."""
    with connect(uri) as host:
        there = read_storage(host, ())
        for volume in volumes:
            before, far, after = (_written_at(each, volume) for each in (here, there, here))
            if not (far and before <= far <= after):
                name = f"{volume.pool}/{volume.volume}"
                raise Failure(f"{name} is another file at the destination: check shared_pools")


def _written_at(storage: Storage, volume: Volume) -> float:
    described = fromstring(storage.look_up(volume).XMLDesc())
    return float(described.findtext("target/timestamps/mtime") or 0)


def _at_rest(host: Any, pool: str, work: Json) -> Domain | None:
    """The guest, once libvirt has finished any migration of it."""
    while (domain := find(host, pool, work)) and domain.is_migrating:
        time.sleep(POLL_SECONDS)
    return find(host, pool, work)


def _confirm_arrival(pool: str, work: Json, uri: str, is_kept_here: bool) -> None:
    """One that arrived and has stopped since has moved, for its definition is there."""
    with connect(uri, Unsettled) as host:
        domain = find(host, pool, work)
        if domain and domain.in_transit:
            raise Unsettled("the guest has left, and does not yet run at its destination")
        if not domain or (not domain.running and (is_kept_here or not domain.is_booked)):
            raise Failure("the guest runs on neither host")
