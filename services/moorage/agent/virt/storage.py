"""A host's storage pools: which volume a disk is, and how a disk names a volume."""

from __future__ import annotations

import threading
from collections.abc import Collection
from contextlib import suppress
from copy import deepcopy
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, fromstring

from moorage.agent.ports import Failure
from moorage.agent.virt.connection import libvirt, unless_gone

_NETWORKED = {"netfs", "rbd", "gluster", "iscsi", "iscsi-direct"}
_IN_A_FOLDER = {"dir", "fs", "netfs", "logical", "zfs", "vstorage"}
_BY_PROTOCOL = {"rbd", "gluster"}
"""libvirt 9 refuses a disk of type `volume` in these pools."""
_locks: dict[str, threading.Lock] = {}


class Volume(NamedTuple):
    pool: str
    volume: str


class Pool(NamedTuple):
    name: str
    kind: str
    path: str
    shared: str | None
    """Text that is equal on the hosts that reach the same volumes by the same path."""
    source: Element
    is_active: bool = True

    @property
    def prefix(self) -> str:
        """What comes before a volume's name in the `source` of a network disk."""
        folder = self.source.find("dir")
        parts = self.source.findtext("name"), "" if folder is None else folder.get("path", "")
        return "".join(f"{part.strip('/')}/" for part in parts if part and part.strip("/"))


def read_pool(xml: str, shared: Collection[str]) -> Pool:
    pool = fromstring(xml)
    name, kind = pool.findtext("name", ""), pool.get("type", "")
    path, source = pool.findtext("target/path", ""), next(pool.iter("source"), Element("source"))
    origin = "shared" if name in shared else None
    if kind in _NETWORKED:
        hosts = ",".join(sorted(_hosts(source)))
        exports = [element.get("path", "") for element in source.findall("*[@path]")]
        origin = ":".join(filter(None, [hosts, source.findtext("name"), *exports]))
    return Pool(name, kind, path, f"{origin} at {path}" if origin and path else origin, source)


def read_storage(host: Any, shared: Collection[str]) -> Storage:
    pools = []
    for each in host.listAllStoragePools():
        with unless_gone():
            pools.append(read_pool(each.XMLDesc(), shared)._replace(is_active=each.isActive()))
    return Storage(host, pools)


class Storage:
    def __init__(self, host: Any, pools: list[Pool]) -> None:
        self._host, self.pools = host, {pool.name: pool for pool in pools}

    def volume_at(self, path: str) -> Volume | None:
        file = PurePosixPath(path)
        for pool in self.pools.values():
            if pool.kind in _IN_A_FOLDER and PurePosixPath(pool.path) == file.parent:
                return Volume(pool.name, file.name)
        with suppress(libvirt.libvirtError):
            found = self._host.storageVolLookupByPath(path)
            return Volume(found.storagePoolLookupByVolume().name(), found.name())
        return None

    def volume_of(self, source: Element) -> Volume | None:
        if "pool" in source.attrib:
            return Volume(source.attrib["pool"], source.get("volume", ""))
        if path := path_in(source):
            return self.volume_at(path)
        name = source.get("name", "")
        for pool in self.pools.values():
            is_alike = pool.kind == source.get("protocol") and pool.kind in _BY_PROTOCOL
            if is_alike and name.startswith(pool.prefix) and _hosts(pool.source) & _hosts(source):
                return Volume(pool.name, name.removeprefix(pool.prefix))
        return None

    def look_up(self, volume: Volume) -> Any:
        try:
            pool = self._host.storagePoolLookupByName(volume.pool)
            if volume.volume not in pool.listVolumes():
                with _lock_of(volume.pool):
                    pool.refresh()  # another host may have made it
            return pool.storageVolLookupByName(volume.volume)
        except libvirt.libvirtError as error:
            where = f'volume "{volume.volume}" of storage pool "{volume.pool}"'
            raise Failure(f"{where}: {error}") from error

    def path_of(self, volume: Volume) -> str:
        return str(self.look_up(volume).path())

    def known(self, volume: Volume) -> Any:
        """As `look_up`, but it never scans the pool, and raises libvirt's own error."""
        return self._host.storagePoolLookupByName(volume.pool).storageVolLookupByName(volume.volume)

    def is_by_protocol(self, volume: Volume) -> bool:
        return volume.pool in self.pools and self.pools[volume.pool].kind in _BY_PROTOCOL

    def read(self, pool: str, found: Any, offset: int, length: int) -> bytes:
        """Through libvirt, since the agent's user may not be able to open it."""
        stream, content = self._host.newStream(), b""
        with _lock_of(pool):
            found.download(stream, offset, length)
        while part := stream.recv(length):
            content += part
        stream.finish()
        return content

    def attach(self, disk: Element, volume: Volume) -> None:
        """Give a disk that has no source this volume."""
        self.look_up(volume)
        pool = self.pools[volume.pool]
        if not self.is_by_protocol(volume):
            disk.set("type", "volume")
            SubElement(disk, "source", pool=volume.pool, volume=volume.volume)
            return
        disk.set("type", "network")
        source = SubElement(disk, "source", protocol=pool.kind, name=pool.prefix + volume.volume)
        source.extend(deepcopy(pool.source.findall("host")))
        if (auth := pool.source.find("auth")) is not None:
            login = SubElement(source, "auth", username=auth.get("username", ""))
            for secret in auth.findall("secret"):
                SubElement(login, "secret", secret.attrib, type=auth.get("type", "ceph"))


def path_in(source: Element) -> str | None:
    return source.get("file") or source.get("dev") or source.get("dir")


def _lock_of(pool: str) -> threading.Lock:
    """libvirt refuses to scan a pool while it opens a download from it."""
    return _locks.setdefault(pool, threading.Lock())


def _hosts(source: Element) -> set[str]:
    return {host.get("name", "") for host in source.findall("host")}
