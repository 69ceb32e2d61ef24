"""Reads qcow2 headers, which name further files and may have been written by a tenant."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from xml.etree.ElementTree import fromstring

from moorage.agent.ports import Failure
from moorage.agent.virt.connection import libvirt
from moorage.agent.virt.domain_xml import Disk
from moorage.agent.virt.storage import Storage, Volume

_HEADER = struct.Struct(">4sIQI52xQ")
"""The magic, the version, where the backing file's name lies, and the incompatible features."""
_MAGIC, _EXTERNAL_DATA, _LONGEST_NAME = b"QFI\xfb", 4, 1023
_LARGEST_CLUSTER = 2**21
_EXTENSION, _BACKING_FORMAT = struct.Struct(">II"), 0xE2792ACA
"""The type and the length that begin each extension of the header."""
_START_BYTES = 4096
"""Enough for the backing file's format, which QEMU writes ahead of the long extensions."""


class _Header(NamedTuple):
    backing_name: str | None = None
    has_own_data: bool = True
    is_base_raw: bool = False


class _Base(NamedTuple):
    path: str | None
    is_raw: bool


def require_only_named(storage: Storage, disks: Sequence[Disk]) -> None:
    """A backing file must be one of the read-only disks, so the pool lets nobody change it."""
    bases = {Volume(each.pool, each.volume) for each in disks if each.read_only}
    unread, read = [Volume(d.pool, d.volume) for d in disks if d.layout == "qcow2"], set()
    while unread:
        read.add(volume := unread.pop())
        name, has_own_data, _ = _read_header(storage, volume.pool, found := storage.look_up(volume))
        if not has_own_data:
            raise Failure(f"{'/'.join(volume)} keeps its data in another file, or is not qcow2")
        if name is None:
            continue
        path = _beside(found, name)
        base = next((each for each in bases if storage.path_of(each) == path), None)
        if base is None or ":" in name:
            what = f"{'/'.join(volume)} has a backing file"
            raise Failure(f"{what} that is not among the request's read-only disks")
        unread += {base} - read


def backing_files(storage: Storage, volume: Volume | None) -> list[str]:
    """The chain behind a qcow2 volume. A domain's XML shows that only while it runs."""
    chain: list[str] = []
    with suppress(libvirt.libvirtError):
        while volume:
            path, is_raw = _base_of(storage, volume)
            if not path or path in chain:
                break
            chain.append(path)
            # What looks like a header in a raw file is a guest's data.
            volume = None if is_raw else storage.volume_at(path)
    return chain


def _base_of(storage: Storage, volume: Volume) -> _Base:
    """A volume's XML has it as of the pool's last scan, which a rebase or a copy may follow."""
    found = storage.known(volume)
    if storage.is_by_protocol(volume):  # libvirt cannot download those
        return _as_scanned(found)
    header = _read_header(storage, volume.pool, found)
    name = (header.backing_name or "").partition("\0")[0]  # as QEMU reads it
    if ":" in name.partition("/")[0]:  # a protocol, or JSON, which libvirt can parse
        return _Base(_as_scanned(found).path or name, header.is_base_raw)
    return _Base(name and os.path.normpath(_beside(found, name)), header.is_base_raw)


def _as_scanned(found: Any) -> _Base:
    described = fromstring(found.XMLDesc())
    is_raw = described.find("backingStore/format[@type='raw']") is not None
    return _Base(described.findtext("backingStore/path"), is_raw)


def _beside(found: Any, name: str) -> str:
    return os.path.join(os.path.dirname(found.path()), name)


def _read_header(storage: Storage, pool: str, found: Any) -> _Header:
    start = storage.read(pool, found, 0, _START_BYTES).ljust(_START_BYTES, b"\0")
    magic, version, offset, length, features = _HEADER.unpack_from(start)
    if magic != _MAGIC:
        return _Header()
    has_own_data = version == 2 or (version == 3 and not features & _EXTERNAL_DATA)
    if not offset:
        return _Header(None, has_own_data)
    is_valid = 0 < length <= _LONGEST_NAME and offset < _LARGEST_CLUSTER  # it lies in the first
    name = storage.read(pool, found, offset, length) if is_valid else b""
    header_length = 72 if version == 2 else int.from_bytes(start[100:104])
    is_base_raw = _backing_format(start[header_length:offset]) == b"raw"
    return _Header(name.decode(errors="replace"), has_own_data, is_base_raw)


def _backing_format(extensions: bytes) -> bytes | None:
    while len(extensions) >= _EXTENSION.size:
        kind, length = _EXTENSION.unpack_from(extensions)
        content = extensions[_EXTENSION.size :]
        if kind == _BACKING_FORMAT:
            return content[:length]
        if not kind:
            break
        extensions = content[length + -length % 8 :]  # each is padded to 8 bytes
    return None
