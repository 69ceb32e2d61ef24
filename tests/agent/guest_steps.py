"""What tests do with guests on a `libvirt_site`."""

from moorage.agent.ports import DRIVERS, Setup
from moorage.model.plugins import load_plugin
from tests.agent.libvirt_site import until

NAMESPACE = "urn:moorage:guest:1"
MIB = 1024**2
SMALL = {"cpu": 1, "memory": "32Mi"}
FOREIGN = """<domain type="qemu"><name>{name}</name><memory unit="MiB">64</memory>
<currentMemory unit="MiB">{memory}</currentMemory><os><type>hvm</type>{system}</os>
<features><acpi/></features><devices><disk type="file"><driver type="{layout}"/>
<source file="{disk}"/><target dev="vda" bus="virtio"/></disk>{devices}</devices></domain>"""


def place(site, id, pool="nas", volume=None, terms=None, **meta):
    if not volume:
        site.volume(volume := id)
    meta["disks"] = [{"pool": pool, "volume": volume}]
    return site.send("place", id=id, resources=SMALL, meta=meta, **terms or {})


def start(site, id, **more):
    """Once the pool has its facts."""
    site.event(place(site, id, **more), "observed", id=id)
    site.send("uncordon", node="elm")
    return site.runs(id, site.oak)


def stop(site, id):
    """Until the agent confirms it. libvirt calls a domain inactive before it has cleaned up."""
    site.send("stop", id=id)
    until("its stop", lambda: not site.client.read("request", id=id)["stopping"])
    assert not site.running(id)


def define(site, name, memory=64, system="", devices="", layout="raw", disk=None):
    fields = {"memory": memory, "system": system, "devices": devices, "layout": layout}
    return site.oak.virt.defineXML(
        FOREIGN.format(name=name, disk=disk or site.volume(name), **fields)
    )


def start_by_hand(site, domain):
    """Returns its id, once it is adopted."""
    before, id = site.now(), f"{domain.name()}-{domain.UUIDString()[:8]}"
    domain.create()
    site.event(before, "observed", id=id)
    site.send("uncordon", node="elm")
    return id


def libvirt_driver(host):
    return load_plugin(DRIVERS, "libvirt")(
        Setup("default", "", host.home, {"uri": host.uri, "type": "qemu"})
    )


def facts_of(driver, name):
    (facts,) = (s.guest.facts for s in driver.list() if name in (s.key.id, *s.guest.names))
    return facts


def size(site, id):
    return site.client.read("request", id=id)["resources"]
