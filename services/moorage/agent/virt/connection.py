"""Reaches a libvirt daemon, and reads its domains."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any
from xml.etree.ElementTree import Element, fromstring

from moorage.agent.ports import Failure, Json, Key, Member
from moorage.agent.virt.stamp import NAMESPACE, Stamp, names_of, read_stamp, text

try:
    import libvirt as libvirt
except ModuleNotFoundError:
    raise ImportError("the libvirt driver needs the extra: install moorage[libvirt]") from None

POLL_SECONDS = 0.2
_IN_MIGRATION = (
    libvirt.VIR_DOMAIN_PAUSED_MIGRATION,
    libvirt.VIR_DOMAIN_PAUSED_POSTCOPY,
    libvirt.VIR_DOMAIN_PAUSED_POSTCOPY_FAILED,
)


class Domain:
    """One domain, as it was when it was read."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.state, self.reason = handle.state()
        self.is_defined = bool(handle.isPersistent())
        self.now = fromstring(handle.XMLDesc(libvirt.VIR_DOMAIN_XML_SECURE))
        self.stamp = read_stamp(self.now)
        self.names = names_of(self.now)

    @cached_property
    def definition(self) -> Element:
        """As it will next boot."""
        flags = libvirt.VIR_DOMAIN_XML_INACTIVE | libvirt.VIR_DOMAIN_XML_SECURE
        return fromstring(self.handle.XMLDesc(flags)) if self.running else self.now

    @property
    def is_booked(self) -> bool:
        return self.stamp is not None and not self.stamp.forgotten

    @property
    def key(self) -> Key:
        return self.stamp.key if self.stamp and self.is_booked else Key(self.names[-1], 0, 1)

    @property
    def running(self) -> bool:
        return bool(self.state != libvirt.VIR_DOMAIN_SHUTOFF)

    @property
    def is_saved(self) -> bool:
        return not self.running and bool(self.handle.hasManagedSaveImage())

    @property
    def is_paused_in_migration(self) -> bool:
        return bool(self.state == libvirt.VIR_DOMAIN_PAUSED and self.reason in _IN_MIGRATION)

    @property
    def in_transit(self) -> bool:
        is_paused = self.state == libvirt.VIR_DOMAIN_PAUSED
        is_starting = is_paused and self.reason == libvirt.VIR_DOMAIN_PAUSED_STARTING_UP
        return is_starting or self.is_paused_in_migration or self.is_migrating

    @property
    def is_migrating(self) -> bool:
        if not self.running:
            return False
        try:
            if self.handle.jobInfo()[0] == libvirt.VIR_DOMAIN_JOB_NONE:
                return False
            return self.handle.jobStats().get("operation") in (
                libvirt.VIR_DOMAIN_JOB_OPERATION_MIGRATION_IN,
                libvirt.VIR_DOMAIN_JOB_OPERATION_MIGRATION_OUT,
            )
        except libvirt.libvirtError as error:
            # An incoming migration has no statistics to give.
            return bool(error.get_error_code() == libvirt.VIR_ERR_OPERATION_UNSUPPORTED)

    @property
    def scope(self) -> int:
        live = libvirt.VIR_DOMAIN_AFFECT_LIVE if self.running else 0
        return int(live | (libvirt.VIR_DOMAIN_AFFECT_CONFIG if self.is_defined else 0))

    def write_stamp(self, stamp: Stamp | None) -> None:
        kind, written = libvirt.VIR_DOMAIN_METADATA_ELEMENT, stamp and text(stamp.element())
        self.handle.setMetadata(kind, written, "moorage", NAMESPACE, self.scope)
        self.stamp = stamp


def domains(host: Any, pool: str) -> Iterator[Domain]:
    """All but those of other pools."""
    for handle in host.listAllDomains():
        with unless_gone():
            domain = Domain(handle)
            if not (domain.stamp and domain.is_booked and domain.stamp.pool != pool):
                yield domain


def find(host: Any, pool: str, work: Json) -> Domain | None:
    member: Member = work["id"], work["index"]
    found = [each for each in domains(host, pool) if each.key[:2] == member]
    return max(found, key=lambda each: (each.is_booked, each.running), default=None)


@contextmanager
def connect(uri: str, failure: type[Failure] = Failure) -> Iterator[Any]:
    """A connection for each action, so that a restart of the daemon needs no care."""
    try:
        with closing(libvirt.open(uri)) as host:
            yield host
    except libvirt.libvirtError as error:
        raise failure(f"libvirt: {error}") from error


@contextmanager
def unless_gone() -> Iterator[None]:
    """A domain can vanish between any two calls."""
    try:
        yield
    except libvirt.libvirtError as error:
        if error.get_error_code() != libvirt.VIR_ERR_NO_DOMAIN:
            raise
