"""The gauge behind the alert that a pool would not survive a failure."""

import asyncio

import pytest

from moorage.observe.metrics import _registry
from moorage.web.failover import Survivals
from tests.support.harness import Harness, adopt, configure, node


class OnePool(Harness):
    async def pools(self):
        return ["default"]

    async def view(self, _, read):
        return read(self.pool.placer.selector)


@pytest.mark.parametrize(
    ("more", "label"),
    [
        ([], "single_node"),
        ([configure(headroom={"failures": 1})], "no"),
        ([node("b", cpu=2)], "yes"),
        ([node("b", cpu=1)], "no"),
        ([node("b", cpu=2), {"type": "node_down", "node": "b"}], "no"),
    ],
)
def test_only_a_pool_that_was_meant_to_survive_raises_the_alert(more, label):
    asyncio.run(Survivals(OnePool(node("a", cpu=2), adopt("vm", "a", {"cpu": 2}), *more)).refresh())
    labels = "yes", "no", "single_node", "unknown"
    counts = {
        each: _registry.get_sample_value("moorage_pools", {"survives": each}) for each in labels
    }
    assert counts == {each: each == label for each in labels}
