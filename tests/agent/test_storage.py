"""How downloads and scans of storage pools take turns. libvirt itself is not asked."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event
from unittest.mock import MagicMock

import pytest

from tests.stack.process import PATIENCE_SECONDS

pytestmark = pytest.mark.live
if pytest.importorskip("libvirt"):
    from moorage.agent.virt.storage import Storage, Volume


def test_a_download_that_hangs_holds_up_the_scan_of_its_own_pool_only():
    host, found, pools = MagicMock(), MagicMock(), {"nas": MagicMock(), "vms": MagicMock()}
    host.storagePoolLookupByName = pools.get
    host.newStream().recv.return_value = b""
    storage, hangs, wants_scan, goes_on = Storage(host, []), Event(), Event(), Event()
    found.download = lambda *_: hangs.set() or goes_on.wait()
    pools["nas"].listVolumes = lambda: wants_scan.set() or []
    with ThreadPoolExecutor(3) as threads:
        try:
            threads.submit(storage.read, "nas", found, 0, 1)
            assert hangs.wait(PATIENCE_SECONDS)
            threads.submit(storage.look_up, Volume("nas", "new"))
            assert wants_scan.wait(PATIENCE_SECONDS)
            threads.submit(storage.look_up, Volume("vms", "new")).result(PATIENCE_SECONDS)
            assert pools["vms"].refresh.called and not pools["nas"].refresh.called
        finally:
            goes_on.set()
    assert pools["nas"].refresh.called
