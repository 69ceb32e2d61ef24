"""Two real libvirt daemons with agents, `moorage fence` and Debian's `fence_dummy`."""

import os

import pytest

from tests.agent.guest_steps import define, start_by_hand
from tests.agent.libvirt_site import MOORAGE, end, libvirt_site, pulse, spawn, until
from tests.stack import MissingProgram

pytestmark = pytest.mark.live
DUMMY = "/usr/sbin/fence_dummy"
# A real switch does not say "off" while its host runs, so this one waits for the test.
SWITCH = f"""#!/bin/sh
{DUMMY} "$@" || exit
while [ "$(cat "${{0%/*}}/power")" = off ] && [ -d "${{0%/*}}/oak/run" ]; do sleep 0.1; done
"""


def test_a_silent_hosts_guest_runs_on_the_other_once_and_only_after_its_power_is_off():
    if not os.path.exists(DUMMY):
        raise MissingProgram("install fence-agents")
    with libvirt_site() as site:
        site.serve()
        site.start_agents()
        (switch := site.root / "power").write_text("on")
        (file := site.root / "fence.toml").touch(0o600)
        (agent := site.root / "fence_switch").write_text(SWITCH)
        agent.chmod(0o700)
        entry = f'[nodes.oak]\nagent = "{agent}"\nstatus_file = "{switch}"\n'
        file.write_text(entry + 'type = "fail"\n')
        fencer = spawn(site.root / "fence.log", [MOORAGE, "fence", file], env=site.environment)
        try:
            story(site, switch, lambda: file.write_text(entry))
        finally:
            end(fencer)
            print(site.logs())


def story(site, switch, mend_the_fence):
    domain = define(site, "db")
    domain.setAutostart(1)
    id = start_by_hand(site, domain)
    until("the agent to take autostart over", lambda: not domain.autostart())
    until("the pool to know", lambda: site.run("check-failover")[0] == 0)
    before = site.send("configure", agent_timeout=4, fence_after=0, headroom={})

    end(site.oak.agent)  # the host is silent, and its guest runs on
    site.event(before, "fence_failed", node="oak")
    assert site.running(id) == ["oak"]
    assert "oak is silent, and could not be fenced" in site.run("status")[1]

    mend_the_fence()
    until("the switch to be thrown", lambda: switch.read_text() == "off")
    assert site.running(id) == ["oak"]
    site.oak.power_off()
    moved = site.runs(id, site.elm)
    booted = until("its boot", lambda: pulse(moved)[1] and pulse(moved)[0])

    site.oak.power_on()
    site.oak.connect()
    assert site.running(id) == ["elm"]
    site.oak.start_agent()
    until("its old definition to go", lambda: not site.oak.guests(id))
    assert site.running(id) == ["elm"] and pulse(moved)[0] == booted
    history = site.client.items("history", id=id)
    assert [each["node"] for each in history if each["type"] == "placed"] == ["oak", "elm"]
