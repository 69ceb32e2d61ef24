"""Finds the guest in which Moorage itself runs. No pool can start that one after a power cut."""

from __future__ import annotations

import socket
from collections.abc import Collection
from contextlib import suppress

from moorage.agent.virt.connection import Domain, libvirt

_SOURCES = (
    libvirt.VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_LEASE,
    libvirt.VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_ARP,
)
"""Neither asks the guest, which could stall. Heartbeats keep the server in the ARP table."""


class Servers:
    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._by_address: dict[str, str] = {}
        for name in names:
            with suppress(OSError, UnicodeError):  # at boot, the name server may be a guest too
                for *_, address in socket.getaddrinfo(name, None):
                    self._by_address[str(address[0])] = name

    def name_of(self, domain: Domain) -> str:
        """Empty if it is none. The stamp remembers, since a booting guest has no address."""
        if domain.stamp and domain.stamp.serves in self._names:
            return domain.stamp.serves
        for source in _SOURCES if domain.running and self._by_address else ():
            with suppress(libvirt.libvirtError):
                for card in domain.handle.interfaceAddresses(source).values():
                    for each in card["addrs"] or ():
                        if name := self._by_address.get(each["addr"]):
                            return name
        return ""
