"""How an agent measures its work, and that reporting stays out of the way."""

import asyncio
import json
import subprocess
import sys
import threading
from math import nan
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from moorage.agent.desired import DesiredState, MemberState
from moorage.agent.exec_driver import ExecDriver
from moorage.agent.metering import Rates, entries, settled_work
from moorage.agent.ports import Failure, Reading, Setup
from moorage.agent.process_trees import ProcessTrees
from moorage.agent.reporter import Reporter
from moorage.client import Unreachable
from tests.agent.test_agent import until
from tests.agent.test_cgroups import Host

WEB = "web", 0
WORK = {"id": "web", "index": 0, "generation": 1, "resources": {"cpu": 2}}
FIRST = Reading(100, 50, 5, 1000, run=1)


def used(*readings, work=WORK):
    rates = Rates()
    assert rates.take([WORK], {WEB: FIRST}) == {}
    return [rates.take([work], {WEB: each} if each else {}).get(WEB) for each in readings]


@pytest.mark.parametrize(
    ("ran", "waited", "cpu"), [(5, 0, 0.5), (5, 10, 1.5), (5, 900, 2), (30, 10, 3), (5, -3, 0.5)]
)
def test_waiting_for_a_cpu_counts_up_to_the_booking(ran, waited, cpu):
    assert used(Reading(110, 50 + ran, 5 + waited, 7, 1)) == [{"cpu": cpu, "memory": 7}]


def test_counters_that_start_again_give_no_false_figure():
    later = Reading(120, 70, run=2)
    assert used(Reading(110, 60, run=2), later) == [None, {"cpu": 1}]
    assert used(Reading(110, 3, memory=7, run=1)) == [{"memory": 7}]
    assert used(Reading(110, 60, run=1), work=WORK | {"generation": 2}) == [None]
    assert used(None, Reading(120, 50, run=1)) == [None, None], "as after a pause"
    assert used(FIRST, Reading(110, nan, memory=-1, run=1)) == [None, None]


def test_a_second_meter_fills_in_what_the_first_lacks():
    both = [{WEB: {"cpu": 1}}, {WEB: {"cpu": 2, "memory": 3}}]
    assert entries(both) == [{"id": "web", "index": 0, "cpu": 1, "memory": 3}]


def test_work_that_starts_or_moves_is_not_measured():
    states = [
        MemberState(WORK, "running"),
        MemberState(WORK, "running", departure={"move": 1}),
        *(MemberState(WORK, phase) for phase in ("starting", "incoming", "arrived", "moving")),
        MemberState(leaving=WORK, phase="running"),
    ]
    members = {("web", index): state for index, state in enumerate(states)}
    assert settled_work(DesiredState("pool", "oak", "agent", members=members)) == [WORK]


def test_a_cgroup_is_read_only_while_work_is_inside(tmp_path):
    cgroups = Host(tmp_path).cgroups()
    assert cgroups.read_usage([WORK]) == {}
    group = Path(cgroups.confine(WORK)["cgroup"])
    (group / "cpu.stat").write_text("usage_usec 2500000\nuser_usec 2000000\n")
    (group / "cgroup.events").write_text("populated 0\nfrozen 0\n")
    assert cgroups.read_usage([WORK]) == {}
    (group / "cgroup.events").write_text("populated 1\nfrozen 0\n")
    assert cgroups.read_usage([WORK])[WEB][1:4] == (2.5, 0, None)
    pressure = "some avg10=0.35 avg60=1.42 avg300=2.57 total=500000\nfull avg10=0.00 total=9\n"
    (group / "cpu.pressure").write_text(pressure)
    (group / "memory.current").write_text("9000\n")
    (group / "memory.stat").write_text("anon 5000\nactive_file 1000\ninactive_file 3000\n")
    assert cgroups.read_usage([WORK])[WEB][1:4] == (2.5, 0.5, 6000)


@pytest.mark.parametrize("ending", ["", "&"], ids=["child", "orphan"])
def test_a_process_tree_keeps_the_time_of_those_that_have_ended(ending):
    burn = "import os, time\nheld = b'x' * 40_000_000\nwhile time.process_time() < 0.2: pass\n"
    burn += "print(os.getpid(), flush=True); time.sleep(120)"
    script = f'("$0" -c "$1" {ending}); read line'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(["sh", "-c", script, sys.executable, burn], **pipes) as root:
        trees, burner = ProcessTrees(), psutil.Process(int(root.stdout.readline()))
        try:
            if ending:  # it is an orphan only once the subshell has gone
                until(lambda: not psutil.Process(root.pid).children())
            busy = trees.read({WEB: root.pid})[WEB]
        finally:
            burner.kill()
        assert busy.cpu_seconds > 0.15
        assert busy.memory > 40_000_000
        until(lambda: trees.read({WEB: root.pid})[WEB].memory < 40_000_000)
        until(lambda: trees.read({WEB: root.pid})[WEB].cpu_seconds >= busy.cpu_seconds - 0.02)
    assert trees.read({WEB: root.pid}) == {}


def listing(tmp_path, **fields):
    program = tmp_path / "driver"
    program.write_text(f"#!/bin/sh\necho '{json.dumps([{'id': 'web'} | fields])}'\n")
    program.chmod(0o755)
    driver = ExecDriver(Setup("pool", "oak", tmp_path, {"program": str(program)}))
    assert [each.key.id for each in driver.list()] == ["web"]
    return driver


def test_a_program_may_give_its_own_figures_or_none(tmp_path):
    own = listing(tmp_path, usage={"cpu_seconds": 3, "memory": 5})
    assert own.read_usage([WORK])[WEB][1:4] == (3, 0, 5)
    assert listing(tmp_path, pid=1).read_usage([WORK]) == {}
    with pytest.raises(Failure, match="memory: Input should be a valid integer"):
        listing(tmp_path, usage={"memory": "1Gi"}).read_usage([WORK])


class Counter:
    """A meter of work that uses one core, and whose memory is the number of the reading."""

    readings = 0

    def read_usage(self, works):
        self.readings += 1
        return {WEB: Reading(self.readings, self.readings, memory=self.readings)}


def report(plugins, send):
    """Runs a reporter until `send` raises StopAsyncIteration, and returns its warnings."""
    desired = DesiredState("pool", "oak", "agent", members={WEB: MemberState(WORK, "running")})
    session = SimpleNamespace(desired=desired, link=SimpleNamespace(is_in_step=True))
    reporter, warnings = Reporter(SimpleNamespace(report_usage=send), session, plugins, 0.001), []
    with pytest.raises(StopAsyncIteration):
        asyncio.run(reporter.run(lambda _, trouble: warnings.append(trouble)))
    return set(warnings) - {""}


def test_a_report_that_cannot_be_sent_is_dropped_and_a_broken_meter_spoils_no_other():
    sent = []

    async def send(members):
        sent.append([each["memory"] for each in members])
        raise Unreachable("it is down") if len(sent) < 3 else StopAsyncIteration

    broken = SimpleNamespace(read_usage=lambda works: {WEB: "a lot"})
    unsent, unmeasured = sorted(report([broken, object(), Counter()], send), reverse=True)
    assert sent == [[2], [3], [4]]
    assert unsent == "Cannot report what the work uses: it is down"
    assert "the plug-in crashed" in unmeasured


def test_a_meter_that_blocks_does_not_block_the_agents_loop():
    threads = []

    class Noting(Counter):
        def read_usage(self, works):
            threads.append(threading.current_thread())
            return super().read_usage(works)

    async def send(members):
        raise StopAsyncIteration

    report([Noting()], send)
    assert threading.main_thread() not in threads != []
