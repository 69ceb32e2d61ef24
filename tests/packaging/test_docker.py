"""What can be known of the Dockerfile and docker-compose.yml without a Docker engine."""

import os
import re
import shutil
import subprocess

import httpx
import pytest
import yaml

from moorage.client import BlockingClient
from tests.packaging.image import build
from tests.packaging.support import ROOT, run, run_example
from tests.stack import EVERY_SERVICE, Kafka, Redis, Stack, require, wait_until
from tests.stack.process import HOST, free_ports

pytestmark = pytest.mark.live
TOKEN = "a-token-for-this-test"
OPEN = "docker-compose.open.yml"


def containers(*more_files, **environment):
    return configuration(*more_files, **environment)["services"]


def configuration(*more_files, **environment):
    """As Compose itself reads it."""
    if shutil.which("docker") and succeeds(["docker", "compose", "version"]):
        compose = ["docker", "compose"]
    else:
        compose = [require("docker-compose", "Docker Compose (Debian: docker-compose)")]
    arguments = [*(f"--file={name}" for name in ("docker-compose.yml", *more_files)), "config"]
    environment = {"MOORAGE_TOKEN": TOKEN} | environment
    config = run(*compose, *arguments, cwd=ROOT, env=os.environ | environment)
    return yaml.safe_load(config)


def succeeds(command, **options):
    return subprocess.run(command, capture_output=True, timeout=60, **options).returncode == 0


def published(container):
    """Each as `address:host port:container port`. Compose 1 prints that, and later ones a map."""
    return [
        port.removesuffix("/tcp")
        if isinstance(port, str)
        else f"{port.get('host_ip')}:{port['published']}:{port['target']}"
        for port in container.get("ports", [])
    ]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return build(tmp_path_factory.mktemp("image"))


def test_the_image_runs_the_example_and_caches_in_its_users_home(image, example_events):
    (moorage,) = image.command(image.entrypoint)
    assert run_example(moorage, image.workdir, env=image.environment) == example_events
    assert image.user not in ("root", "0")
    compiled = list(image.root.rglob("*.nbi"))
    assert compiled
    assert all(path.is_relative_to(image.workdir) for path in compiled)


def test_every_service_has_a_container_that_is_checked_and_can_be_scaled():
    found = containers()
    assert set(found) == {"kafka", "redis", "web", *EVERY_SERVICE}
    assert all(container["healthcheck"]["test"] for container in found.values())
    for name in EVERY_SERVICE:
        assert not {"container_name", "ports", "user"} & set(found[name])


def test_the_servers_keep_data_in_volumes_and_are_published_on_loopback_only_if_asked():
    found = containers(OPEN)
    for name in ("kafka", "redis"):
        assert found[name]["volumes"]
        assert found[name]["user"] not in ("root", "0")
        assert [port.split(":")[0] for port in published(found[name])] == ["127.0.0.1"]


def test_only_http_can_be_reached_from_the_host():
    found = configuration()
    closed = found["networks"]["closed"]
    assert closed["internal"]
    assert closed["driver_opts"] == {"com.docker.network.bridge.inhibit_ipv4": "true"}
    for name in ("kafka", "redis", *EVERY_SERVICE):
        container = found["services"][name]
        assert (list(container["networks"]), published(container)) == (["closed"], [])


def test_http_is_published_on_loopback_only_and_has_the_token():
    web = containers()["web"]
    assert published(web) == ["127.0.0.1:7420:7420"]
    assert web["environment"]["MOORAGE_TOKEN"] == TOKEN


@pytest.fixture
def servers(tmp_path):
    kafka, redis = Kafka(tmp_path / "kafka"), Redis(tmp_path / "redis")
    yield kafka, redis
    kafka.kill()
    redis.kill()


def test_each_container_run_as_a_process_serves_a_producer_on_the_host(image, servers, tmp_path):
    kafka, redis = servers
    found = containers(OPEN, MOORAGE_KAFKA_PORT=str(kafka.port))
    _, host_port, container_port = published(found["kafka"])[0].split(":")
    inner, controller, http = free_ports(3)
    names = [*EVERY_SERVICE, "web"]
    stand_ins = {  # for Docker's network, its port forwarding and the volume
        f"//:{container_port}": f"//{HOST}:{host_port}",
        "//:19092": f"//{HOST}:{inner}",
        "kafka:19092": f"{HOST}:{inner}",
        "127.0.0.1:9093": f"{HOST}:{controller}",
        "0.0.0.0:7420": f"{HOST}:{http}",
        "redis:6379": f"{HOST}:{redis.port}",
        "/var/lib/kafka/data": str(kafka.folder / "data"),
    }

    def environment_of(name):
        pattern = "|".join(map(re.escape, stand_ins))
        environment = {
            key: re.sub(pattern, lambda old: stand_ins[old[0]], value)
            for key, value in found[name]["environment"].items()
        }
        assert set(re.findall(r"([\w.-]*):\d+", " ".join(environment.values()))) == {HOST}
        return environment

    # The apache/kafka image turns its environment into settings with this class.
    setup = ["kafka.docker.KafkaDockerWrapper", "setup", "-D", tmp_path, "-M", tmp_path, "-F", "."]
    run(*kafka.java, *setup, cwd=kafka.folder, env=environment_of("kafka"))
    kafka.start()

    redis.command = [*found["redis"]["command"], "--bind", HOST, "--port", str(redis.port)]
    redis.start()
    _, client, *question = found["redis"]["healthcheck"]["test"]
    assert succeeds([client, "-h", HOST, "-p", str(redis.port), *question])

    def environment_in(name):
        return image.environment | environment_of(name) | {"TMPDIR": str(tmp_path / name)}

    def healthy(name):
        _, *check = found[name]["healthcheck"]["test"]
        return succeeds(image.command(check), env=environment_in(name))

    with Stack(kafka, redis, image.workdir) as stack:
        for name in names:
            (tmp_path / name).mkdir()
            assert not healthy(name)
            command = image.command([*image.entrypoint, *found[name]["command"]])
            stack.run(name, command, **environment_in(name))
        stack.wait_ready()
        for name in names:
            wait_until(lambda name=name: healthy(name), f"{name} to be healthy", 30)
        with BlockingClient(f"http://{HOST}:{http}", token=TOKEN) as client:
            assert client.send({"type": "node", "id": "a", "capacity": {"cpu": 1}}).seq == 1
        assert httpx.get(f"http://{HOST}:{http}/", trust_env=False).is_success
        assert [stack[name].stop() for name in names] == [0] * len(names)
