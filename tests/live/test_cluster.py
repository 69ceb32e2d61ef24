"""The services on a three-node Redis Cluster, as the manual's users."""

import pytest

from moorage.adapters.kafka_bus import partition_for
from moorage.client import BlockingClient
from tests.live.client import Client, kinds, node, place
from tests.stack import Stack, redis
from tests.stack.process import HOST
from tests.stack.secured import PASSWORD, redis_users


@pytest.fixture
def cluster(tmp_path):
    with redis.cluster(tmp_path, *redis_users("cluster")) as nodes:
        yield nodes


def test_pools_spread_over_the_nodes_and_outlive_the_services(kafka, cluster, tmp_path):
    def url(user):
        return f"redis+cluster://{user}:{PASSWORD}@{HOST}:{cluster[0].port}"

    pools = {partition_for(b"pool-%d" % n, 4): f"pool-{n}" for n in range(40)}.values()
    with Stack(kafka, cluster[0], tmp_path / "services") as stack:
        stack.environment |= {"MOORAGE_REDIS": url("moorage"), "MOORAGE_PARTITIONS": "4"}
        stack.start(["all"])
        for pool in pools:
            with Client(stack, pool) as client:
                assert kinds(client.ask([node("n"), place("a", 3)]))[-1] == "placed"
        for server in cluster:
            with server.client() as client:
                assert client.keys("*:table:allocations:pool-*")

        assert stack["all"].stop() == 0
        stack["all"].start()
        web = stack.start_web(MOORAGE_REDIS=url("reader"))
        for pool in pools:
            with BlockingClient(web, pool=pool) as client:
                answers = client.send_many([place("b", 1), place("c", 1)])
                assert [answer.type == "placed" for answer in answers] == [True, False]
                assert "a" in [each["id"] for each in client.items("requests", state="running")]
        assert "Waiting for" not in stack["all"].output()

        for server in cluster:
            server.restart()
        for pool in pools:
            with Client(stack, pool) as client:
                client.send([{"type": "release", "id": "a"}])
                client.wait_for(lambda: "released" in kinds(client.events))

        mistaken = stack.spawn("placement", MOORAGE_REDIS=url("moorage").replace("+cluster", ""))
        assert mistaken.wait(30) == 1
        assert "is a cluster" in mistaken.output()
