"""What a guest's configuration says that it needs of its node."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from moorage.estates.proxmox_records import properties

_VOLUME = re.compile(r"rootfs|(ide|sata|scsi|virtio|efidisk|tpmstate|unused|mp)\d+")
_DEVICE = re.compile(r"(hostpci|usb|serial|parallel|dev)\d+|ivshmem")
_NOT_LIVE = re.compile(r"virtiofs\d+|amd-sev|intel-tdx")
_SPICE_OR_SOCKET = re.compile(r"(host=)?spice\b.*|socket", re.IGNORECASE)


@dataclass
class Needs:
    disks: set[str] = field(default_factory=set)
    """The storage that holds them."""
    unreplicated: set[str] = field(default_factory=set)
    """The storage of those that a replication job would skip."""
    images: set[str] = field(default_factory=set)
    """The storage of its CD images, which no migration copies."""
    tied_by: str | None = None
    cannot_migrate: str | None = None


def needs_in(config: Mapping[str, Any]) -> Needs:
    needs = Needs()
    for key, value in sorted(config.items()):
        if _VOLUME.fullmatch(key):
            _add_volume(needs, key, properties(str(value)))
        elif _DEVICE.fullmatch(key) and not _SPICE_OR_SOCKET.fullmatch(str(value)):
            needs.tied_by = f"the host device {key}"
        elif _NOT_LIVE.fullmatch(key):
            needs.cannot_migrate = f"it uses {key}"
    return needs


def _add_volume(needs: Needs, key: str, drive: dict[str, str]) -> None:
    volume = drive.get("") or drive.get("file") or drive.get("volume") or "none"
    storage, _, name = volume.partition(":")
    if volume == "none" or drive.get("shared") == "1":
        return
    if volume.startswith("/") or volume == "cdrom":
        needs.tied_by = f"the host's {volume} as {key}"
    elif drive.get("media") == "cdrom" and "cloudinit" not in name:
        needs.images.add(storage)
    else:
        needs.disks.add(storage)
        if drive.get("replicate", "1").lower() in ("0", "no", "off", "false"):
            needs.unreplicated.add(storage)
