"""Export, restore, recover and doctor on each topology of Redis, with TLS and the manual's ACLs."""

import asyncio
import json
from contextlib import contextmanager
from pathlib import Path

import pytest

from moorage.adapters.settings import read_settings
from moorage.client import BlockingClient
from moorage.history.search import Query
from moorage.web.stack import open_stack
from tests.live.client import Client, kinds, node, place
from tests.live.test_recovery import moorage
from tests.recovery.site import pools_of
from tests.stack import Stack
from tests.stack.process import HOST
from tests.stack.redis import SERVICE, cluster, hurry, running, watched
from tests.stack.secured import (
    PASSWORD,
    SecuredKafka,
    SecuredRedis,
    login,
    make_certificates,
    redis_tls,
    redis_users,
    sentinel_users,
)

pytestmark = pytest.mark.live

SAMPLE = Path(__file__).parents[1] / "recovery" / "format-1" / "export.jsonl"
POOLS = [f"pool-{n}" for n in range(4)]


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def broker(certificates, tmp_path_factory):
    server = SecuredKafka(tmp_path_factory.mktemp("kafka"), certificates)
    yield server
    server.kill()


@contextmanager
def single(folder, certificates):
    with running(SecuredRedis(folder, certificates)) as servers:
        yield servers, (), {"MOORAGE_REDIS": servers[0].url}


@contextmanager
def clustered(folder, certificates):
    with cluster(folder, *redis_users("cluster"), certificates=certificates) as nodes:
        url = f"rediss+cluster://moorage:{PASSWORD}@{HOST}:{nodes[0].port}"
        yield nodes, (), {"MOORAGE_REDIS": url}


@contextmanager
def under_sentinels(folder, certificates):
    secured = {"certificates": certificates, "sentinel_users": sentinel_users()}
    with watched(folder, *redis_users("sentinel"), **secured) as (pair, sentinels):
        addresses = ",".join(f"{HOST}:{each.port}" for each in sentinels)
        environment = {
            "MOORAGE_REDIS": f"rediss+sentinel://moorage:{PASSWORD}@{addresses}/{SERVICE}",
            "MOORAGE_REDIS_SENTINEL_USER": "moorage-sentinel",
            "MOORAGE_REDIS_SENTINEL_PASSWORD": PASSWORD,
        }
        yield pair, sentinels, environment


async def histories(settings):
    async with open_stack(settings) as web:
        pages = [json.loads(await web.history(pool, Query())) for pool in POOLS]
    return [kinds(e for e in page["items"] if e.get("command") != "configure") for page in pages]


def kill_the_primary_under_load(stack, primary, sentinels):
    reader = stack.environment["MOORAGE_REDIS"].replace("//moorage:", "//reader:")
    url = stack.start_web(**login(), MOORAGE_REDIS=reader)
    with Client(stack, "load") as client, BlockingClient(url, pool="load") as web:
        client.ask([node("n", 3000)])
        assert not [*web.items("requests")]
        for batch in range(30):
            client.send([place(f"{batch}-{n}") for n in range(100)])
            if batch == 15:
                client.wait_for(lambda: "placed" in kinds(client.events))
                hurry(sentinels)
                primary.kill()
        client.ask([])
        assert kinds(client.events).count("placed") == 3000
        assert len([*web.items("requests", state="running")]) == 3000
    assert stack["web"].stop() == 0
    wrong = stack.spawn("request", MOORAGE_REDIS_SENTINEL_PASSWORD="s3cret-but-wrong")
    assert wrong.wait(30) == 1
    assert "refused the user or password in MOORAGE_REDIS_SENTINEL" in wrong.output()
    assert "s3cret" not in stack.tails()


@pytest.mark.parametrize("topology", [single, clustered, under_sentinels])
def test_a_stack_is_examined_lost_and_rebuilt(broker, certificates, topology, tmp_path):
    def state(name):
        moorage(stack, "export", tmp_path / name)
        return pools_of(tmp_path / name)

    broker.reset()
    asyncio.run(broker.grant())
    with (
        topology(tmp_path / "redis", certificates) as (servers, sentinels, environment),
        Stack(broker, servers[0], tmp_path / "services") as stack,
    ):
        stack.environment |= broker.environment_of_services | redis_tls(certificates) | environment
        stack.environment["MOORAGE_PARTITIONS"] = "4"
        stack.start(["all"])
        for pool in POOLS:
            with Client(stack, pool) as client:
                client.ask([node("n"), place("a", 3), place("b", 3)])
        state("early")
        if sentinels:
            kill_the_primary_under_load(stack, servers[0], sentinels)
        assert "0 faults" in moorage(stack, "doctor")
        assert stack["all"].stop() == 0
        expected = state("late")

        for server in servers:
            if server.running:
                server.do("FLUSHALL")
        assert "moorage recover" in moorage(stack, "doctor", status=1)
        moorage(stack, "recover", *([] if topology is clustered else [tmp_path / "early"]))
        assert state("recovered") == expected
        moorage(stack, "restore", SAMPLE)
        assert state("restored").keys() - expected.keys() == {"default"}
        assert "0 faults" in moorage(stack, "doctor")

        stack["all"].start()
        for pool in POOLS:
            with Client(stack, pool) as client:
                client.send([{"type": "release", "id": "a"}])
                client.wait_for(lambda client=client: kinds(client.events).count("placed") == 2)
        reader = {
            "MOORAGE_REDIS": stack.environment["MOORAGE_REDIS"].replace("//moorage:", "//reader:")
        }
        for told in asyncio.run(histories(read_settings(stack.environment | reader))):
            assert told == ["accepted", "placed", "pending", "released", "placed"]
