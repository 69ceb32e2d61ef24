"""What a definition may hold, and how disks name volumes. libvirt itself is not asked."""

from unittest.mock import MagicMock
from xml.etree.ElementTree import Element, fromstring

import pytest

from moorage.agent.ports import Failure

pytestmark = pytest.mark.live
if pytest.importorskip("libvirt"):
    from moorage.agent.virt import vetting
    from moorage.agent.virt.stamp import text
    from moorage.agent.virt.storage import Storage, Volume, read_pool

POOLS = [
    "<pool type='dir'><name>vms</name><target><path>/srv/vms</path></target></pool>",
    """<pool type='netfs'><name>nas</name><target><path>/mnt</path></target>
    <source><host name='nas'/><dir path='/vms'/></source></pool>""",
    """<pool type='rbd'><name>ceph</name><source><name>rbd</name><host name='mon' port='6789'/>
    <auth type='ceph' username='libvirt'><secret uuid='2ec1'/></auth></source></pool>""",
    """<pool type='gluster'><name>gv</name>
    <source><name>gv0</name><host name='g1'/><dir path='/vms'/></source></pool>""",
]
# What virt-install makes.
USUAL = """<domain type='kvm'><name>db</name><memory unit='KiB'>1024</memory>
<vcpu placement='static'>2</vcpu><resource><partition>/machine</partition></resource>
<os><type arch='x86_64' machine='pc-q35-7.2'>hvm</type><boot dev='hd'/></os>
<features><acpi/><vmport state='off'/></features><cpu mode='host-passthrough' check='none'/>
<clock offset='utc'><timer name='rtc' tickpolicy='catchup'/></clock>
<devices><emulator>/usr/bin/qemu-system-x86_64</emulator>
<disk type='file' device='disk'><driver name='qemu' type='qcow2' discard='unmap'/>
<source file='/mnt/db.qcow2'/><target dev='vda' bus='virtio'/>
<address type='pci' bus='0x04'/></disk>
<disk type='file' device='cdrom'><driver name='qemu' type='raw'/><target dev='sda'/>
<readonly/></disk>
<controller type='pci' index='1' model='pcie-root-port'><target chassis='1'/></controller>
<interface type='bridge'><mac address='52:54:00:11:22:33'/><source bridge='br0'/></interface>
<serial type='pty'><target type='isa-serial' port='0'><model name='isa-serial'/></target></serial>
<channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
<input type='tablet' bus='usb'/><sound model='ich9'/><audio id='1' type='spice'/>
<graphics type='spice' autoport='yes'><listen type='address'/><image compression='off'/></graphics>
<video><model type='virtio' heads='1' primary='yes'/></video><redirdev bus='usb' type='spicevmc'/>
<rng model='virtio'><backend model='random'>/dev/urandom</backend></rng></devices></domain>"""
RAW = "<driver type='raw'/>"
VOLUME = "<source pool='vms' volume='a'/>"


@pytest.fixture
def storage():
    return Storage(MagicMock(), [read_pool(each, ()) for each in POOLS])


def test_a_network_pool_is_known_by_its_export(storage):
    shared = [pool.shared for pool in storage.pools.values()]
    assert shared == [None, "nas:/vms at /mnt", "mon:rbd", "g1:gv0:/vms"]


@pytest.mark.parametrize(("pool", "name"), [("ceph", "rbd/db"), ("gv", "gv0/vms/db")])
def test_some_pools_volumes_are_network_disks(storage, pool, name):
    storage.attach(disk := Element("disk"), Volume(pool, "db"))
    source = disk.find("source")
    assert (disk.get("type"), source.get("name")) == ("network", name)
    assert storage.volume_of(source) == (pool, "db")
    if pool == "ceph":
        assert source.find("auth/secret").attrib == {"type": "ceph", "uuid": "2ec1"}


def test_a_usual_guest_can_start_elsewhere(storage):
    definition = vetting.exported(fromstring(USUAL), storage)
    assert "/usr/bin" not in definition and "/mnt" not in definition
    vetting.localise(domain := vetting.vetted(definition), storage)
    assert domain.find("*/disk/source").attrib == {"pool": "nas", "volume": "db.qcow2"}
    assert "52:54:00:11:22:33" in text(domain)


@pytest.mark.parametrize(
    "more",
    [
        "<devices><emulator>/bin/true</emulator></devices>",
        f"<devices><disk type='file'>{RAW}<source file='/some/file'/></disk></devices>",
        f"<devices><disk type='volume'>{VOLUME}</disk></devices>",
        f"<devices><disk type='volume' device='lun'>{RAW}{VOLUME}</disk></devices>",
        f"<devices><disk type='volume'>{RAW}{VOLUME}<backingStore/></disk></devices>",
        f"<devices><disk type='volume'>{RAW}{VOLUME}<shareable/></disk></devices>",
        "<devices><interface type='ethernet'/></devices>",
        "<devices><interface type='network'><script path='/some/file'/></interface></devices>",
        "<devices><interface type='network'><rom file='/some/file'/></interface></devices>",
        "<devices><serial type='pty'><log file='/some/file'/></serial></devices>",
        "<devices><channel type='unix'><source path='/some/file'/></channel></devices>",
        "<devices><rng><backend model='random'>/some/file</backend></rng></devices>",
        "<devices><graphics type='vnc' listen='0.0.0.0'/></devices>",
        "<devices><hostdev/></devices>",
        "<devices><filesystem/></devices>",
        "<os><kernel>/some/file</kernel></os>",
        "<os><loader>/some/file</loader></os>",
        "<os firmware='efi'/>",
        "<sysinfo type='fwcfg'><entry file='/some/file'/></sysinfo>",
        "<seclabel type='none'/>",
        "<memory>a lot</memory>",
        "<commandline xmlns='http://libvirt.org/schemas/domain/qemu/1.0'/>",
        "<unclosed>",
        "<cpu>" * 5000 + "</cpu>" * 5000,
    ],
    ids=lambda more: more[:70],
)
def test_a_definition_gives_nothing_of_the_host(more):
    vetting.vetted("<domain type='kvm'><name>a</name></domain>")
    with pytest.raises(Failure, match="its definition"):
        vetting.vetted(f"<domain type='kvm'><name>a</name>{more}</domain>")
