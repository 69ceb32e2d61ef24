"""Which volumes a guest holds and may open, under real libvirt daemons."""

import re
import subprocess

import pytest

from tests.agent.guest_steps import SMALL, define, facts_of, libvirt_driver, place, start, stop
from tests.agent.libvirt_site import end

pytestmark = pytest.mark.live


@pytest.fixture
def unwatched(site):
    """`oak`, with its agent paused. Its scans would hide a stale answer, and its downloads make
    libvirt refuse a test's scan."""
    with site.oak.agent_paused():
        yield site.oak


def overlay(site, name, base, layout, *options):
    command = ["qemu-img", "create", "-qf", "qcow2", "-F", layout, "-b", base, *options]
    subprocess.run([*command, path := site.nas / name], check=True)
    path.chmod(0o666)
    return path


def bases(driver, name):
    volumes = facts_of(driver, name)["volumes"]
    return [(each["pool"], each["volume"]) for each in volumes if each["read_only"]]


def test_a_volume_has_one_writer(site):
    start(site, "first")
    assert place(site, "second", volume="first").type == "pending"
    site.send("release", id="second")
    end(site.oak.agent)
    released = site.send("release", id="first")
    assert place(site, "second", volume="first").type == "pending"
    assert site.running("first")
    site.oak.start_agent()
    node = site.event(released, "placed", id="second").node
    assert not site.running("first")
    site.runs("second", site.hosts[node])
    site.send("scale", id="second", count=2)
    assert site.client.read("request", id="second")["running"] == 1


def test_a_tenant_gets_no_guest_by_its_id_and_no_volume_by_a_header(site):
    domain = define(site, "pay")
    id = f"pay-{domain.UUIDString()[:8]}"
    failed = site.event(site.send("place", id=id, resources=SMALL), "start_failed")
    assert "needs meta" in failed.detail and not domain.isActive()
    site.send("release", id=id)

    site.send("tenant", id="red", storage=["nas/red-*"])
    base = site.volume("base")
    for name, option in ("split", "data_file"), ("overlay", "backing_fmt=raw,backing_file"):
        image = site.nas / f"red-{name}.qcow2"
        create = ["qemu-img", "create", "-qf", "qcow2", "-o", f"{option}={base}", image, "1M"]
        subprocess.run(create, check=True)
        image.chmod(0o666)
        meta = {"disks": [{"pool": "nas", "volume": image.name}]}
        placed = site.send("place", id=name, tenant="red", resources=SMALL, meta=meta)
        assert " file" in site.event(placed, "start_failed", id=name).detail
    disks = [{"volume": "red-overlay.qcow2"}, {"volume": "base", "read_only": True}]
    site.send("update", id="overlay", meta={"disks": [{"pool": "nas"} | each for each in disks]})
    domain = site.runs("overlay", site.oak)
    site.send("release", id="split")
    stop(site, "overlay")
    site.oak.virt.defineXML(
        re.sub(r"(?s)<disk((?!</disk>).)*'base'.*?</disk>", "", domain.XMLDesc())
    )
    assert bases(libvirt_driver(site.oak), "overlay") == [("nas", "base")]


def test_a_stopped_guests_base_is_read_from_its_header_as_that_is_now(site, unwatched):
    for name in "before", "after":
        site.volume(name)
    image, driver = overlay(site, "rebased.qcow2", "before", "raw"), libvirt_driver(unwatched)
    unwatched.virt.storagePoolLookupByName("nas").refresh()
    domain = define(site, "rebased", layout="qcow2", disk=image)
    assert bases(driver, "rebased") == [("nas", "before")]
    subprocess.run(["qemu-img", "rebase", "-uF", "raw", "-b", "after", image], check=True)
    assert bases(driver, "rebased") == [("nas", "after")]
    subprocess.run(["qemu-img", "rebase", "-uF", "raw", "-b", "rbd:image", image], check=True)
    assert "rbd:image" not in [volume for _, volume in bases(driver, "rebased")]
    with image.open("r+b") as header:  # an offset for the base's name that libvirt cannot take
        header.seek(8)
        header.write(b"\xff" * 8)
    assert bases(driver, "rebased") == []
    domain.undefine()


@pytest.mark.parametrize("version", ["0.10", "1.1"])
def test_a_stopped_guests_chain_ends_at_a_raw_base_whatever_that_holds(site, unwatched, version):
    site.volume("bottom")
    overlay(site, "middle", "bottom", "raw")
    for layout in "qcow2", "raw":
        image = overlay(site, f"on-{layout}", "middle", layout, "-o", f"compat={version}")
        unwatched.virt.storagePoolLookupByName("nas").refresh()
        domain = define(site, "top", layout="qcow2", disk=image)
        chain = bases(libvirt_driver(unwatched), "top")
        domain.undefine()
        assert chain == [("nas", "bottom")] * (layout == "qcow2") + [("nas", "middle")]
