import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import psutil
import pytest
from click.testing import CliRunner

from moorage.agent.exec_driver import ExecDriver
from moorage.agent.ports import Failure, Key, Seen, Setup, Unsettled
from moorage.cli.main import main
from moorage.client import BlockingClient
from moorage.model.principals import digest_of
from tests.agent.test_agent import DRIVER, until
from tests.stack.process import reserve_port
from tests.stack.secured import make_certificates
from tests.web.conftest import servers

WORK = {"id": "$(touch x); ../y", "index": 0, "generation": 1}
EXAMPLE = Path(__file__).parents[2] / "examples/process_driver.py"


def driver(folder, script, node="a", url=None, **options):
    program = folder / "my program"
    program.write_text(f"#!/bin/sh\ncd '{folder}'\n{script}\n")
    program.chmod(0o755)
    return ExecDriver(Setup("pool", node, folder, {"program": str(program)} | options, url=url))


def test_work_of_a_lesser_token_does_not_start_where_it_could_read_an_admins(tmp_path, monkeypatch):
    def starts(tenant="red", **how):
        work, ran = WORK | {"tenant": tenant}, tmp_path / "ran"
        ran.write_text("")
        program = driver(tmp_path, "echo once >> ran", **how)
        for act in program.start, lambda work: program.receive(work, {}):
            try:
                act(work)
            except Failure as failure:
                assert "could read an admin's token" in str(failure)
        return {"": False, "once\nonce\n": True}[ran.read_text()]

    def issue(name, role, **more):
        token = {"type": "token", "id": name, "role": role, "digest": digest_of(name.encode())}
        assert owner.send(token | {"pool": "moorage.access"} | more).type == "accepted"

    with servers(tmp_path) as serve, BlockingClient(url := serve().url, pool="pool") as owner:
        owner.send({"type": "node", "id": "a", "capacity": {"cpu": 1}})
        issue("boss", "admin")
        issue("spare", "viewer")
        issue("oak", "agent", node="a")
        issue("elsewhere", "operator", for_pool="other")
        for _ in range(2):  # the second is rejected
            owner.send({"type": "revoke_token", "pool": "moorage.access", "id": "spare"})
        assert starts()
        issue("red-ci", "member", tenant="red")
        assert not starts() and starts("blue") and starts(trust_work="yes")
        assert starts(node="of another server")
        owner.send({"type": "revoke_token", "pool": "moorage.access", "id": "red-ci"})
        assert not starts()

        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another user"))
        for token, is_safe in ("oak", True), ("boss", False):
            monkeypatch.setenv("MOORAGE_TOKEN", token)
            assert starts(url=url) == is_safe


def test_no_work_starts_once_the_users_own_server_has_stopped(tmp_path, monkeypatch):
    monkeypatch.delenv("MOORAGE_TOKEN", raising=False)
    with servers(tmp_path) as serve:
        program = driver(tmp_path, "touch ran", url=serve().url)
    with pytest.raises(Failure, match="the server has stopped"):
        program.start(WORK)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "login", ["password", pytest.param("certificate", marks=pytest.mark.live), None]
)
def test_an_agent_does_not_start_where_work_could_read_an_admins_kafka_login(tmp_path, login):
    def is_refused(url, *more):
        command = ["agent", "--url", url, "--node", "a", "--state", str(tmp_path), *DRIVER, *more]
        with (
            patch("moorage.observe.logs.set_up_logging"),
            patch("moorage.agent.shell.Agent.run") as run,
        ):
            result = CliRunner().invoke(main, command, env=environment)
        assert result.exit_code == (0 if run.called else 2), result.output
        assert run.called or "could read this agent's Kafka login" in result.output
        return not run.called

    environment = {"MOORAGE_KAFKA_TLS": "on"}
    if login == "password":
        environment |= {"MOORAGE_KAFKA_USER": "oak", "MOORAGE_KAFKA_PASSWORD": "secret"}
    elif login == "certificate":
        folder = make_certificates(tmp_path)
        environment["MOORAGE_KAFKA_CERT"] = str(folder / "client.pem")
        environment["MOORAGE_KAFKA_KEY"] = str(folder / "client.key")
    url = f"kafka://127.0.0.1:{reserve_port()}"
    assert is_refused(url) == is_refused(url.replace("kafka", "http")) == bool(login)
    assert not is_refused(url, "--option", "trust_work=yes")
    assert not is_refused(f"{url}/oak-0123456789abcdef")


def test_the_program_gets_the_event_and_no_token(tmp_path, monkeypatch):
    monkeypatch.setenv("MOORAGE_TOKEN", "sesame")
    work = WORK | {"meta": {"long": "x" * 200_000}}
    driver(tmp_path, 'sleep 0.1; cat > event; echo "$# $MOORAGE_TOKEN" > rest').start(work)
    event = json.loads((tmp_path / "event").read_text())
    assert (work | {"action": "start", "node": "a"}).items() <= event.items()
    assert (tmp_path / "rest").read_text() == "0 \n"


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo no room >&2; exit 4", "status 4: no room"),
        ("kill -9 $$", "signal 9"),
        (r"printf 'blah \377'", "printed 'blah"),
        ("head -c 20000000 /dev/zero", "more than 16 MiB"),
    ],
)
def test_a_fault_fails_the_action_with_its_message(tmp_path, script, words):
    with pytest.raises(Failure, match=words):
        driver(tmp_path, script).start(WORK)


def test_a_program_that_hangs_fails_the_action_with_its_message(tmp_path, monkeypatch):
    def once_it_has_spoken():
        until((tmp_path / "spoken").exists)
        return time.monotonic()

    clock = SimpleNamespace(monotonic=once_it_has_spoken, time=time.time)
    monkeypatch.setattr("moorage.agent.exec_driver.time", clock)
    with pytest.raises(Failure, match=r"did not finish in 0\.5 s: waiting"):
        driver(tmp_path, "echo waiting >&2; touch spoken; sleep 60", timeout="0.5").start(WORK)


def test_a_bad_listing_names_the_field(tmp_path):
    with pytest.raises(Failure, match="0: index: "):
        driver(tmp_path, """echo '[{"id": "web", "index": "0"}]'""").list()


def test_a_failed_move_is_unsettled_if_the_work_has_left(tmp_path):
    moving = driver(tmp_path, """grep -q '"action":"list"' && cat listed""")
    for listed, kind in (([WORK], Failure), ([], Unsettled)):
        (tmp_path / "listed").write_text(json.dumps(listed))
        with pytest.raises(Failure) as caught:
            moving.move(WORK, {"move": 1}, {})
        assert caught.type is kind


def test_a_start_that_outlives_its_agent_is_not_repeated(tmp_path):
    script = """if grep -q '"action":"list"'; then cat listed; exit; fi
        echo once >> starts; while kill -0 $PPID; do sleep 0.01; done; sleep 0.4; cp work listed"""
    (tmp_path / "work").write_text(json.dumps([WORK]))
    later = driver(tmp_path, script)
    if (pid := os.fork()) == 0:
        try:
            later.start(WORK)
        finally:
            os._exit(0)
    until((tmp_path / "starts").exists)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    later.start(WORK)
    assert (tmp_path / "starts").read_text() == "once\n"


@pytest.mark.parametrize(
    "options", [{}, {"program": "/no/such"}, {"program": "sh", "timeout": "0"}]
)
def test_bad_options_are_refused(tmp_path, options):
    with pytest.raises(Failure, match=r"program|timeout"):
        ExecDriver(Setup("pool", "a", tmp_path, options))


def test_the_example_joins_the_cgroup_and_stops_its_work(tmp_path):
    example = ExecDriver(Setup("pool", "a", tmp_path, {"program": str(EXAMPLE)}))
    work = WORK | {"meta": {"command": ["sleep", "30"]}, "confinement": {"cgroup": str(tmp_path)}}
    example.start(work)
    process = psutil.Process(int((tmp_path / "cgroup.procs").read_text()))
    try:
        assert until(process.cmdline) == ["sleep", "30"]  # it is empty until exec has finished
        assert example.list() == [Seen(Key(WORK["id"], 0, 1))]
    finally:
        example.stop(WORK)
    assert not process.is_running() and example.list() == []


def test_the_example_spares_the_next_owner_of_a_pid(tmp_path):
    example = ExecDriver(Setup("pool", "a", tmp_path, {"program": str(EXAMPLE)}))
    example.start(WORK | {"meta": {"command": ["true"]}})
    while example.list()[0].running:
        time.sleep(0.01)
    [record] = (tmp_path / "program").glob("*.json")
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        record.write_text(json.dumps(json.loads(record.read_text()) | {"pid": other.pid}))
        assert not example.list()[0].running
        example.stop(WORK)
        other.communicate(b"\n")
    assert other.returncode == 0
