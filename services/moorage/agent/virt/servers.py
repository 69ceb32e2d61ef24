"""Finds the guest in which Moorage itself runs. No pool can start that one after a power cut."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

from moorage.agent.virt.connection import Domain, libvirt

MARK = "urn:moorage:server:1"
"""The namespace of an element of a domain's metadata, by which an operator names such a guest."""
_SOURCES = (
    libvirt.VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_LEASE,
    libvirt.VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_ARP,
)
"""Neither asks the guest, which could stall. Heartbeats keep the server in the ARP table."""


def is_marked(domain: Domain) -> bool:
    """No address shows a guest that is behind a proxy, or that runs only Redis or Kafka."""
    return any(e.find(f"metadata/{{{MARK}}}*") is not None for e in (domain.now, domain.definition))


class Servers:
    def __init__(self, names: Mapping[str, Sequence[str]]) -> None:
        self._names = names
        self._by_address = {address: name for name in names for address in names[name]}

    def name_of(self, domain: Domain) -> str:
        """Empty if it is none. The stamp remembers, since a booting guest has no address."""
        if is_marked(domain):
            return MARK
        if domain.stamp and domain.stamp.serves in self._names:
            return domain.stamp.serves
        for source in _SOURCES if domain.running and self._by_address else ():
            with suppress(libvirt.libvirtError):
                for card in domain.handle.interfaceAddresses(source).values():
                    for each in card["addrs"] or ():
                        if name := self._by_address.get(each["addr"]):
                            return name
        return ""
