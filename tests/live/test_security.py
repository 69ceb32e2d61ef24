"""One stack with TLS, logins and the manual's ACLs on both servers."""

import asyncio
import os
import subprocess

import httpx
import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.errors import TopicAuthorizationFailedError

from moorage.adapters.redis_server import RedisServer
from moorage.adapters.settings import read_settings
from moorage.client import BlockingClient, Unreachable
from moorage.messaging.protocol import Halt
from tests.live.client import node, place
from tests.stack import Stack
from tests.stack.secured import (
    PASSWORD,
    SecuredKafka,
    SecuredRedis,
    login,
    make_certificates,
    redis_tls,
)
from tests.stack.services import MOORAGE

pytestmark = pytest.mark.live

WRONG = "s3cret-but-wrong"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def secured(certificates, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured")
    kafka, redis = SecuredKafka(folder, certificates), SecuredRedis(folder, certificates)
    try:
        redis.start()
        kafka.start()
        asyncio.run(kafka.grant())
        with Stack(kafka, redis, folder) as stack:
            stack.environment |= {
                **kafka.environment_of_services,
                **redis_tls(certificates),
                "MOORAGE_PARTITIONS": "2",
                "MOORAGE_LOG": "text",
            }
            stack.start(["all"])
            yield stack
    finally:
        kafka.kill()
        redis.kill()


def send_as_client(monkeypatch, environment, pool):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with BlockingClient(f"kafka://{environment['MOORAGE_KAFKA']}", pool=pool) as client:
        return client.send_many([node("n"), place("a")])[-1]


@pytest.mark.parametrize("mechanism", ["PLAIN", "scram-sha-256"])
def test_a_client_logs_in_and_places(secured, monkeypatch, mechanism):
    environment = secured.environment | login(mechanism)
    assert send_as_client(monkeypatch, environment, mechanism).type == "placed"


def test_a_certificate_serves_as_a_login(secured, certificates, monkeypatch):
    environment = {
        "MOORAGE_KAFKA": secured.kafka.tls_address,
        "MOORAGE_KAFKA_CA": f"{certificates}/ca.pem",
        "MOORAGE_KAFKA_CERT": f"{certificates}/client.pem",
        "MOORAGE_KAFKA_KEY": f"{certificates}/client.key",
    }
    assert send_as_client(monkeypatch, environment, "mutual").type == "placed"


def test_the_web_service_needs_only_the_lesser_users(secured):
    url = secured.start_web(**login(), MOORAGE_REDIS=secured.redis.url_of("reader"))
    with BlockingClient(url, pool="web") as client:
        client.send_many([node("n"), place("a"), {"type": "release", "id": "a"}, place("b")])
        assert "b" in [each["id"] for each in client.items("requests", state="running")]
    assert httpx.get(f"{url}/readyz", trust_env=False).is_success
    for name in ("all", "web"):
        secured[name].expect_running()
        assert PASSWORD not in secured[name].output()
        assert "Waiting for" not in secured[name].output()


def test_the_lesser_users_cannot_write_the_record(secured):
    reader = {"MOORAGE_REDIS": secured.redis.url_of("reader")}
    settings = read_settings(secured.environment | login() | reader)

    async def try_both():
        async with AIOKafkaProducer(**settings.kafka.options()) as producer:
            with pytest.raises(TopicAuthorizationFailedError):
                await producer.send_and_wait("moorage.events", b"{}")
        redis = RedisServer(settings)
        with pytest.raises(Halt, match="check the user's ACL"):
            await redis.record_layout({})
        await redis.close()

    asyncio.run(try_both())


@pytest.mark.parametrize("server", ["KAFKA", "REDIS"])
@pytest.mark.parametrize("fault", ["password", "authority", "host"])
def test_a_refusal_is_one_sentence_without_secrets(secured, certificates, server, fault):
    address = secured.environment[f"MOORAGE_{server}"]
    wrong_password = {
        "KAFKA": {"MOORAGE_KAFKA_PASSWORD": WRONG},
        "REDIS": {"MOORAGE_REDIS": secured.redis.url_of("moorage", WRONG)},
    }
    change, reason = {
        "password": (wrong_password[server], "refused"),
        "authority": ({f"MOORAGE_{server}_CA": f"{certificates}/stranger.pem"}, "not trusted"),
        "host": ({f"MOORAGE_{server}": address.replace("127.0.0.1", "localhost")}, "mismatch"),
    }[fault]
    done = subprocess.run(
        [MOORAGE, "service", "request"],
        env=os.environ | secured.environment | change,
        capture_output=True,
        text=True,
        timeout=30,
    )
    (line,) = (done.stdout + done.stderr).splitlines()
    assert done.returncode == 1
    assert f"Halted. {server.title()} at " in line
    assert reason in line
    assert "s3cret" not in line


def test_a_client_is_told_of_a_wrong_password(secured, monkeypatch, caplog):
    with pytest.raises(Unreachable, match="refused MOORAGE_KAFKA_USER or") as refusal:
        send_as_client(monkeypatch, secured.environment | login(password=WRONG), "refused")
    assert WRONG not in str(refusal.value) + caplog.text


def test_the_command_line_says_one_sentence_too(secured):
    address = {"MOORAGE_URL": f"kafka://{secured.kafka.sasl_address}"}
    environment = os.environ | secured.environment | login(password=WRONG) | address
    done = subprocess.run(
        [MOORAGE, "release", "a"], env=environment, capture_output=True, text=True, timeout=30
    )
    assert done.returncode
    (line,) = done.stderr.splitlines()
    assert "refused MOORAGE_KAFKA_USER or MOORAGE_KAFKA_PASSWORD" in line
