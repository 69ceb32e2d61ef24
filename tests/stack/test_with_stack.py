"""`scripts/with-stack`, run as a person runs it."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import redis

from tests.stack import EVERY_SERVICE, wait_until

WITH_STACK = Path(__file__).parents[2] / "scripts/with-stack"
TELL = "import json, os, sys, time; print(json.dumps(dict(os.environ)), flush=True)"

# The fixtures are not started. They say what to install, if anything is missing.
pytestmark = pytest.mark.usefixtures("kafka_server", "redis_server")


@pytest.fixture
def with_stack(tmp_path, monkeypatch):
    """Starts the script, from another folder and with its files under `tmp_path`."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    started = []

    def start(*command):
        started.append(
            subprocess.Popen([WITH_STACK, *command], cwd=tmp_path, stdout=subprocess.PIPE)
        )
        return started[-1]

    yield start
    for script in started:
        script.terminate()
        script.communicate()


def children(script):
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True)
    rows = (map(int, row.split()) for row in table.splitlines())
    return {pid for pid, parent in rows if parent == script.pid}


def alive(pids):
    return pids & set(map(int, subprocess.check_output(["ps", "-A", "-o", "pid="]).split()))


@pytest.mark.parametrize(
    ("number", "status"), [(None, 7), (signal.SIGTERM, 143)], ids=["exit", "SIGTERM"]
)
def test_the_command_gets_a_stack_that_is_gone_afterwards(
    with_stack, tmp_path, capfd, number, status
):
    wait = "while not os.path.exists('done'): time.sleep(0.05)"
    script = with_stack(sys.executable, "-c", f"{TELL}\n{wait}\nsys.exit(7)")
    environment = json.loads(script.stdout.readline())
    kafka = f"//{environment['MOORAGE_KAFKA']}"
    for url in (kafka, environment["MOORAGE_REDIS"], environment["MOORAGE_URL"]):
        socket.create_connection((urlsplit(url).hostname, urlsplit(url).port)).close()
    started = children(script)
    assert len(started) == len(["kafka", "redis", *EVERY_SERVICE, "web", "the command"])

    if number:
        script.send_signal(number)
    else:
        with redis.Redis.from_url(environment["MOORAGE_REDIS"]) as server:
            pid = server.info()["process_id"]
        os.kill(pid, signal.SIGTERM)
        wait_until(lambda: not alive({pid}), "Redis's death to be noticed")
        (tmp_path / "done").touch()
    assert script.wait(60) == status
    assert not alive(started)
    kept = {path.name for path in Path(environment["MOORAGE_STACK_LOGS"]).iterdir()}
    assert kept == {f"{name}.log" for name in ("kafka", "redis", *EVERY_SERVICE, "web")}
    said = capfd.readouterr().err
    assert f"the logs are kept in {environment['MOORAGE_STACK_LOGS']}" in said
    assert ("redis ended with status 0\n--- the end of redis.log" in said) == (not number)


def test_ctrl_c_while_the_stack_starts_leaves_only_logs(with_stack, tmp_path):
    script = with_stack("true")
    wait_until(lambda: any(log.stat().st_size for log in tmp_path.glob("*/kafka.log")), "Kafka")
    started = children(script)
    script.send_signal(signal.SIGINT)
    assert script.wait(60) == 130
    assert started
    assert not alive(started)
    assert {path.suffix for path in tmp_path.glob("moorage-stack-*/*")} == {".log"}


def test_a_mistyped_command_is_refused_before_anything_starts(with_stack, capfd):
    assert with_stack("no-such-program").wait(60) == 127
    assert "no-such-program: not found" in capfd.readouterr().err
