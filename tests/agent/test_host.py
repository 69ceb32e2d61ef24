from types import SimpleNamespace

import psutil
import pytest

from moorage.agent.host import GIB, Disk, Host, detect, offer, other_disks, physical_cores
from moorage.agent.ports import Failure

HOST = Host([[0, 3], [1, 4], [2, 5]], 16 * GIB, 100 * GIB, [Disk("sdb", "hdd", 50 * GIB)])


def test_siblings_make_one_core(tmp_path):
    for cpu, siblings in enumerate(["0,2", "1,3", "0,2", "1,3"]):
        folder = tmp_path / f"devices/system/cpu/cpu{cpu}/topology"
        folder.mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(siblings)
    assert physical_cores(range(5), tmp_path) == [[0, 2], [1, 3], [4]]


def test_the_host_keeps_a_reserve_and_its_first_core():
    offered = offer(HOST, {})
    assert offered.capacity == {"cpu": 2, "memory": 14 * GIB, "disk": 90 * GIB}
    assert offered.devices == [{"id": "sdb", "kind": "hdd", "capacity": {"disk": 45 * GIB}}]
    assert offered.cpus([0]) == [1, 4]
    assert offer(HOST, {"cpu": 0}).cpus([0, 2]) == [0, 2, 3, 5]
    with pytest.raises(Failure, match="2 whole cores"):
        offered.cpus([2])


@pytest.mark.parametrize("reserve", [{"cpu": 4000}, {"gpu": 1}])
def test_an_impossible_reserve_is_refused(reserve):
    with pytest.raises(Failure, match="--reserve"):
        offer(HOST, reserve)


def test_a_zfs_pool_is_one_disk_and_the_systems_is_none(tmp_path, monkeypatch):
    datasets = {"rpool/root": "/", "rpool/home": "/dev", "tank/a": "/proc", "tank/b": "/proc/sys"}
    mounts = [
        SimpleNamespace(device=name, mountpoint=place, fstype="zfs", opts="rw")
        for name, place in datasets.items()
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda: mounts)
    monkeypatch.setattr(psutil, "disk_usage", lambda _: SimpleNamespace(total=9 * GIB, used=GIB))
    assert other_disks(tmp_path, tmp_path) == [Disk("tank", "disk", 10 * GIB)]


def test_this_host_has_something_to_offer(tmp_path):
    assert all(amount > 0 for amount in offer(detect(tmp_path), {}).capacity.values())
