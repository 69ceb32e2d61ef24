"""Which definition a guest starts from, and what becomes of one that is out of date."""

from __future__ import annotations

from collections.abc import Collection
from hashlib import sha256
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import orjson

from moorage.agent.ports import Failure, Json, key_of
from moorage.agent.state_file import write_whole
from moorage.agent.virt import domain_xml, images, power, vetting
from moorage.agent.virt.connection import Domain, unless_gone
from moorage.agent.virt.guest_facts import Needs
from moorage.agent.virt.stamp import Stamp, names_of, read_stamp, text
from moorage.agent.virt.storage import Storage


class Definitions:
    def __init__(self, pool: str, kind: str, folder: Path) -> None:
        self._pool, self._kind, self._folder = pool, kind, folder / "definitions"

    def discard(self, domain: Domain) -> None:
        """A copy is left in a file. Memory that it saved is at odds with its disks by now."""
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(self._file(*domain.key[:2]), text(domain.definition).encode())
        except OSError as error:
            raise Failure(f"cannot keep its definition in {self._folder}: {error}") from None
        power.undefine(domain, keeps_files=True)

    def prepare(
        self, host: Any, kept: Domain | None, work: Json, storage: Storage, bridges: Collection[str]
    ) -> tuple[Element, Stamp]:
        """The latest definition there is, fitted to this start, and the stamp that says so."""
        fresh, is_from_pool = Stamp(self._pool, key_of(work)), False
        if kept and (Needs(kept, storage).tie or not _is_outdated(kept, work.get("definition"))):
            domain = kept.definition
            before = kept.stamp or fresh._replace(adopted=True, size=_size_of(domain))
        elif is_from_pool := "definition" in work:
            domain = vetting.vetted(work["definition"])
            before = (read_stamp(domain) or fresh._replace(adopted=True))._replace(size="")
        elif (meta := domain_xml.read_meta(work)).disks or meta.kernel:
            domain, before = domain_xml.blank(fresh, self._kind), fresh._replace(meta="{}")
        else:
            file = self._file(work["id"], work["index"])
            hint = f"; an old definition of that id is in {file}" if file.exists() else ""
            raise Failure(f"a guest needs meta.disks or meta.kernel to boot from{hint}")
        meta = domain_xml.fit(domain, before, work, storage, bridges)
        confined = (before.confined or bool(work.get("confined"))) and not work.get("was_adopted")
        if confined:
            images.require_only_named(storage, meta.disks)
        if is_from_pool:
            vetting.require_granted(domain, storage, work.get("granted", {}))
            vetting.localise(domain, storage)
            self._make_way(host, kept, domain, work)
        elif kept and kept.is_saved and before.meta not in ("", meta.as_text()):
            raise Failure(
                "it has memory that was saved before its meta was changed: change that back, or "
                "drop the memory with virsh managedsave-remove"
            )
        size = domain_xml.size_text(work)
        return domain, before._replace(size=size, meta=meta.as_text(), confined=confined)

    def _make_way(self, host: Any, kept: Domain | None, domain: Element, work: Json) -> None:
        """Defining a domain overwrites any other with its name and UUID."""
        name, uuid, _ = names_of(domain)
        stale = [kept] if kept else []
        for handle in host.listAllDomains():
            is_alike = handle.name() == name or handle.UUIDString() == uuid
            if is_alike and not (kept and kept.names[1] == handle.UUIDString()):
                other = Domain(handle)
                is_leftover = not other.stamp and not other.running and other.names[1] == uuid
                if not (is_leftover and work.get("was_adopted") and work["id"] in other.names):
                    raise Failure(
                        f"this host has another guest with its name or UUID: {handle.name()}"
                    )
                stale.append(other)
        for each in stale:
            with unless_gone():
                self.discard(each)

    def _file(self, request_id: str, index: int) -> Path:
        return self._folder / f"{sha256(orjson.dumps([request_id, index])).hexdigest()[:24]}.xml"


def own_guest(found: Domain | None, work: Json) -> Domain | None:
    """An id alone gives no right to a guest, since anyone may place an id that is free."""
    if found is None or work.get("was_adopted"):
        return found
    if not (found.stamp and found.is_booked):
        return None
    if found.stamp.adopted or found.stamp.tenant not in ("", work.get("tenant", "")):
        raise Failure("this host still keeps another guest under that id")
    return found


def _size_of(domain: Element) -> str:
    return f"{domain_xml.vcpus_of(domain)[0]}-{domain_xml.kib(domain, 'currentMemory')}"


def _is_outdated(kept: Domain, definition: str | None) -> bool:
    """Whether the guest has run on another host since it last ran here."""
    try:
        later = read_stamp(vetting.vetted(definition)) if definition else None
    except Failure:
        return False
    return bool(later and later.key.generation > (kept.key.generation if kept.is_booked else 0))
