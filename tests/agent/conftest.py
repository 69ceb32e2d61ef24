"""Two real libvirt daemons with agents and `moorage serve`, for each file that asks for them."""

from xml.etree.ElementTree import fromstring

import pytest

from tests.agent.guest_steps import NAMESPACE
from tests.agent.libvirt_site import libvirt_site, until


@pytest.fixture(scope="module")
def running_site():
    with libvirt_site() as site:
        site.serve()
        site.start_agents()
        yield site


@pytest.fixture
def site(running_site):
    """With `elm` closed, so that work starts on `oak`."""
    site = running_site
    for host in site.hosts.values():
        if not host.daemon:
            host.boot()
        site.send("node", id=host.name)
    site.send("uncordon", node="oak")
    site.send("cordon", node="elm")
    yield site
    print(site.logs())  # shown if the test failed
    for request in list(site.client.items("requests")):
        site.send("release", id=request["id"])
    # The next test may kill an agent or replace its ledger, so none may have anything left to do.
    until("all stops to be confirmed", lambda: not site.client.read("snapshot")["stopping"])
    hosts = [host.virt for host in site.hosts.values() if host.virt]
    until("all guests to be let go", lambda: not any(map(has_guests, hosts)))


def has_guests(virt):
    stamp = f"metadata/{{{NAMESPACE}}}guest"
    return any(
        each.isActive() or fromstring(each.XMLDesc()).find(stamp) is not None
        for each in virt.listAllDomains()
    )
