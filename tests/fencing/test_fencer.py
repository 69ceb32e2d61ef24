"""`moorage fence` with Debian's `fence_dummy`, whose power switch is a file."""

import asyncio
import logging
import os
import re
import shutil
from types import SimpleNamespace

import pytest

from moorage.client import Client, Unreachable
from moorage.fencing import shell
from moorage.fencing.devices import read_devices
from moorage.fencing.power import PowerError, is_on, power_off
from tests.cli.conftest import moorage  # noqa: F401
from tests.support.harness import adopt, configure, node
from tests.web.conftest import serve, shared_server  # noqa: F401


@pytest.fixture
def dummy():
    if not shutil.which("fence_dummy", path="/usr/sbin"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the package fence-agents")


@pytest.fixture
def write(tmp_path):
    def write(text, name="fence.toml", mode=0o600):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(mode)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "names no node"),
        ('[nodes.a]\npassword = s3cret"', "not TOML (at line 2"),
        ('[hosts.a]\nagent = "sh"', "'hosts' is unknown"),
        ('[nodes.a]\nip = "x"', "nodes.a needs an agent"),
        ('[nodes.a]\nagent = "fence_none"', "not installed"),
        ('[nodes.a]\nagent = "fence_scsi"', "nodes.a: fence_scsi leaves the host's power on"),
        ('[defaults]\nagent = "/opt/fence_brocade"\n[nodes.a]', "fence_brocade leaves"),
        ('[nodes.a]\nagent = "sh"\naction = "reboot"', "'action' cannot be given"),
        ('[nodes.a]\nagent = "sh"\npassword = "s3cret\\naction=on"', "one line of text"),
        ('[nodes.a]\nagent = "sh"\nhexadecimal_kg = "s3cret"', "pairs of digits"),
        ('[defaults]\nagent = "sh"\n[nodes.a]\n[nodes.b]', "nodes.b is the same as nodes.a"),
    ],
)
def test_a_bad_file_is_refused_and_no_value_is_shown(write, moorage, text, said):  # noqa: F811
    error = moorage(f"fence {write(text)}", 2).stderr
    assert said in error and "s3cret" not in error


def test_a_file_that_others_can_read_is_refused(write, moorage):  # noqa: F811
    assert "chmod 600" in moorage(f"fence {write('', mode=0o644)}", 2).stderr


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("cat; exit 3", "login was refused"),
        ("exit 0", "still on"),
        ("grep -q action=off || exit 2", "options are wrong"),
        ("sleep 60", "no answer"),
    ],
)
def test_only_a_power_that_is_seen_to_be_off_counts(write, caplog, script, said):
    program = write(f"#!/bin/sh\n{script}\n", "agent", 0o700)
    devices = read_devices(write(f'[nodes.a]\nagent = "{program}"\npassword = "s3cret"'))
    with caplog.at_level(logging.INFO), pytest.raises(PowerError, match=said):
        asyncio.run(power_off(devices["a"], 0.3 if "sleep" in script else 10))
    assert "s3cret" not in caplog.text


@pytest.mark.live
@pytest.mark.parametrize(
    ("agent", "options"),
    [
        ("ipmilan", 'passwd = "s3cret"\nhexadecimal-kg = "73336372657400"\nipmitool_path = "{}"'),
        ("idrac", 'password_script = "echo s3cret"\nipmitool_path = "{}"'),
        ("ibmblade", 'community = "s3cret"\nplug = 1\nsnmpget_path = "{}"'),
        ("ibmblade", 'snmp_version = 3\npassword = "s3cret"\nplug = 1\nsnmpget_path = "{}"'),
    ],
)
def test_an_agents_tool_gets_its_secrets_off_the_command_line(dummy, write, agent, options):
    answer = "Chassis Power is on" if "ipmi" in options else ".1 1"
    secrets = 'echo "$IPMITOOL_PASSWORD"; cat "${SNMPCONFPATH##*:}/snmp.conf"'
    script = f'#!/bin/sh\necho "$@" >"$0.words"\n({secrets}) >"$0.secrets" 2>&1\necho {answer}\n'
    tool = write(script, "tool", 0o700)
    file = write(f'[nodes.a]\nagent = "fence_{agent}"\nip = "127.0.0.1"\n{options.format(tool)}')
    assert asyncio.run(is_on(*read_devices(file)["a"], 60))
    words = tool.with_suffix(".words").read_text()
    assert "127.0.0.1" in words and not re.search("s3cret|7333|kept-by", words)
    assert "s3cret" in tool.with_suffix(".secrets").read_text()


@pytest.mark.live
def test_every_supply_of_a_node_is_cut(dummy, write, moorage):  # noqa: F811
    switches = [write("on", name) for name in "xy"]
    tables = (f'[[nodes.a]]\nstatus_file = "{each}"\n' for each in switches)
    file = write('[defaults]\nagent = "fence_dummy"\n' + "".join(tables))
    assert moorage(f"fence {file} --check").stdout == "a: on\na: on\n"
    asyncio.run(power_off(read_devices(file)["a"], 30))
    assert [each.read_text() for each in switches] == ["off", "off"]


@pytest.mark.live
def test_work_restarts_only_after_a_fence_that_worked(shared_server, monkeypatch):  # noqa: F811
    """The first try fails. The second `node_down` is lost, so the power is checked again."""
    monkeypatch.setattr(shell, "FIRST_RETRY_SECONDS", 0.05)
    tries, seen = [], []

    async def cut_power(name):
        tries.append(name)
        if len(tries) == 1:
            raise PowerError("no answer")

    class Lossy(Client):
        async def send(self, command):
            if command["type"] == "node_down" and len(tries) == 2:
                raise Unreachable("lost")
            return await super().send(command)

    async def story(client):
        async def keep_talking():
            """Silence counts only while the pool hears others. An agent on b could be late too."""
            while True:
                await client.send(configure())
                await asyncio.sleep(0.05)

        settings = configure(agent_timeout=1, fence_after=0)
        await client.send_many([settings, node("a", cpu=1), node("b", cpu=1), adopt("db", "a")])
        await client.send({"type": "heartbeat", "node": "a", "agent": "a"})
        tasks = [asyncio.create_task(keep_talking())]
        async for event in client.events(0, 30):
            seen.append(event.type)
            if event.type == "fence_requested" and len(tasks) == 1:  # it starts after the event
                tasks.append(asyncio.create_task(shell.Fencer(client, cut_power).run()))
            if event.type == "placed" and event.node == "b":
                break
        for task in tasks:
            task.cancel()

    async def main():
        async with Lossy(shared_server, pool="fenced") as client:
            await story(client)

    asyncio.run(main())
    assert tries == ["a"] * 3
    told = [kind for kind in seen if kind not in ("accepted", "fence_requested")]
    assert told == ["placed", "unreachable", "fence_failed", "lost", "placed"]


def test_nodes_whose_requests_come_apart_are_declared_down_together(monkeypatch):
    monkeypatch.setattr(shell, "GATHER_SECONDS", 600)

    async def main():
        standing, powering_b, declared = ["a"], asyncio.Event(), asyncio.Queue()

        async def cut_power(name):
            if name == "a":
                standing.append("b")
                requested.set()
                await powering_b.wait()
            else:
                powering_b.set()
                await asyncio.sleep(0.05)

        class Pool:
            pool = "default"

            async def send(self, command):
                if command["type"] == "node_down":
                    standing.clear()
                    declared.put_nowait(command["node"])
                answer = {"type": "accepted", "seq": 0, "at": 0, "nodes": [*standing]}
                return SimpleNamespace(model_dump=lambda **_: answer)

            async def events(self, after):
                await requested.wait()
                yield SimpleNamespace(type="fence_requested")
                await asyncio.Future()

        requested = asyncio.Event()
        fencer = asyncio.create_task(shell.Fencer(Pool(), cut_power).run())
        assert await asyncio.wait_for(declared.get(), 60) == ["a", "b"]
        fencer.cancel()

    asyncio.run(main())
