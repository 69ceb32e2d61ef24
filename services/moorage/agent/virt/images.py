"""Checks qcow2 headers, which name further files and may have been written by a tenant."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence

from moorage.agent.ports import Failure
from moorage.agent.virt.domain_xml import Disk
from moorage.agent.virt.storage import Storage, Volume

_HEADER = struct.Struct(">4sIQI52xQ")
"""The magic, the version, where the backing file's name lies, and the incompatible features."""
_MAGIC, _EXTERNAL_DATA, _LONGEST_NAME = b"QFI\xfb", 4, 1023


def require_only_named(storage: Storage, disks: Sequence[Disk]) -> None:
    """A backing file must be one of the read-only disks, so the pool lets nobody change it."""
    bases = {Volume(each.pool, each.volume) for each in disks if each.read_only}
    unread, read = [Volume(d.pool, d.volume) for d in disks if d.layout == "qcow2"], set()
    while unread:
        read.add(volume := unread.pop())
        if (name := _backing_name(storage, volume)) is None:
            continue
        path = os.path.join(os.path.dirname(storage.path_of(volume)), name)
        base = next((each for each in bases if storage.path_of(each) == path), None)
        if base is None or ":" in name:
            what = f"{'/'.join(volume)} has a backing file"
            raise Failure(f"{what} that is not among the request's read-only disks")
        unread += {base} - read


def _backing_name(storage: Storage, volume: Volume) -> str | None:
    start = storage.read(volume, 0, _HEADER.size).ljust(_HEADER.size, b"\0")
    magic, version, offset, length, features = _HEADER.unpack(start)
    if magic != _MAGIC:
        return None
    if version not in (2, 3) or (version == 3 and features & _EXTERNAL_DATA):
        raise Failure(f"{'/'.join(volume)} keeps its data in another file, or is not qcow2")
    if not offset:
        return None
    name = storage.read(volume, offset, length) if 0 < length <= _LONGEST_NAME else b""
    return name.decode(errors="replace")
