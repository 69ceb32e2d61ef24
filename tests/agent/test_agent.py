"""Agents and real processes, against `moorage serve` and Kafka."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from moorage.client import BlockingClient
from tests.stack.process import PATIENCE_SECONDS
from tests.web.conftest import servers

PROGRAM = Path(__file__).parents[2] / "examples/process_driver.py"
DRIVER = ("--driver", "exec", "--option", f"program={PROGRAM}")


def until(holds):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Site:
    def __init__(self, url, folder, client):
        self.url, self.folder, self.client, self.agents = url, folder, client, []
        self.seen = set()

    def agent(self, node, *options, state=None, **how):
        command = [Path(sys.executable).with_name("moorage"), "agent", "--url", self.url]
        command += ["--pool", self.client.pool, "--node", node, "--poll", "0.5"]
        command += ["--heartbeat", "0.5", "--state", self.folder / (state or node), *options]
        marks = {"TEST_SITE": str(self.folder), "TEST_NODE": node}
        self.agents.append(subprocess.Popen(command, env=os.environ | marks, **how))
        return self.agents[-1]

    def send(self, type, **fields):
        answer = self.client.send({"type": type} | fields)
        assert answer.type != "rejected", answer
        return answer

    def place(self, id, node=None, cpu=1, command=None, **fields):
        meta = {"command": command or ["env", f"TEST_WORK={id}", "sleep", "120"]}
        rules = [{"kind": "label", "key": "node", "in": [node]}] if node else []
        return self.send("place", id=id, resources={"cpu": cpu}, meta=meta, rules=rules, **fields)

    def event(self, type, after_seq=0, **fields):
        wanted, deadline = {"type": type} | fields, time.monotonic() + PATIENCE_SECONDS
        for event in self.client.events(after_seq):  # heartbeats keep it flowing
            if wanted.items() <= event.model_dump().items():
                return event
            assert time.monotonic() < deadline, wanted

    def processes(self):
        """The keepers that this site's drivers have on record or had, and their work."""
        for record in self.folder.glob("*/program/*.json"):
            with suppress(OSError, psutil.Error):
                keeper = psutil.Process(json.loads(record.read_text())["pid"])
                self.seen.update([keeper, *keeper.children(recursive=True)])
        for process in self.seen:
            with suppress(psutil.Error):
                if (marks := process.environ()).get("TEST_SITE") == str(self.folder):
                    yield process, marks

    def copies(self, id):
        found = {p.pid: m["TEST_NODE"] for p, m in self.processes() if m.get("TEST_WORK") == id}
        assert len(found) <= 1, f"{id} runs twice: {found}"
        return found

    def runs(self, id, node):
        until(lambda: [*self.copies(id).values()] == ([node] if node else []))
        return self.copies(id)


def end_with_its_calls(agent):
    """A call of the driver outlives the agent, and may yet start work that nothing would end."""
    calls = []
    if agent.poll() is None:
        with suppress(psutil.Error):
            agent.send_signal(signal.SIGSTOP)
            calls = psutil.Process(agent.pid).children()
    agent.kill()
    agent.wait()

    def is_running(call):
        with suppress(psutil.Error):
            return call.is_running() and call.status() != psutil.STATUS_ZOMBIE

    until(lambda: not any(map(is_running, calls)))


@contextmanager
def site_at(url, folder):
    with BlockingClient(url, pool="agents") as client:
        site = Site(url, folder, client)
        try:
            yield site
        finally:
            for agent in site.agents:
                end_with_its_calls(agent)
            for process, _ in site.processes():
                with suppress(psutil.Error, ProcessLookupError):
                    if os.getpgid(process.pid) == process.pid:  # a keeper, whose work may fork
                        os.killpg(process.pid, signal.SIGKILL)
                    process.kill()


@pytest.fixture
def site(tmp_path):
    with servers(tmp_path) as serve, site_at(serve().url, tmp_path) as site:
        yield site


def test_three_agents(site):
    for node in "abc":
        site.send("node", id=node, capacity={"cpu": 4})
    agents = {node: site.agent(node, *DRIVER) for node in "abc"}
    for node in "abc":
        until(lambda node=node: "memory" in site.client.read("node", id=node)["capacity"])
        assert site.client.read("node", id=node)["capacity"]["cpu"] == 4

    web = "../web; $(x)"
    source = site.place(web).node
    site.runs(web, source)
    site.send("drain", node=source)
    site.event("drained", node=source)
    site.runs(web, site.event("moved", id=web).to)
    site.send("uncordon", node=source)
    site.send("release", id=web)
    site.runs(web, None)

    site.place("brief", command=["sh", "-c", "exit 3"])
    assert site.event("exited", id="brief").status == 3
    site.place("broken", command=["/no/such/program"])
    assert "/no/such/program" in site.event("start_failed", id="broken").detail
    site.send("release", id="broken")

    site.send("configure", make_room=False)
    home = site.place("low", cpu=3, evictable=True).node
    other, third = sorted(set("abc") - {home})
    site.runs("low", home)
    site.place("kept", third, cpu=2)
    site.place("ended", third)
    kept = site.runs("kept", third)
    site.runs("ended", third)
    site.place("high", home, cpu=4, priority=1)
    site.event("evicted", id="low")
    site.runs("low", other)
    site.runs("high", home)

    agents[third].kill()
    agents[third].wait()
    site.send("release", id="ended")
    site.place("fleeting", third, command=["touch", str(site.folder / "ran")])
    site.send("release", id="fleeting")
    site.place("late", third)
    site.agent(third, *DRIVER)
    site.runs("late", third)
    site.runs("ended", None)
    assert site.copies("kept") == kept
    assert not (site.folder / "ran").exists()

    rival = site.agent(home, *DRIVER, state="rival", stderr=subprocess.PIPE, text=True)
    assert "another agent has the node" in rival.communicate(timeout=PATIENCE_SECONDS)[1]
    assert rival.returncode == 1
    site.event("contested", node=home)

    # A report that crossed its placement may have had it as missing.
    forgotten = site.send("forget", id="kept")
    assert site.event("drift", forgotten.seq, id="kept").kind == "unbooked"
    # The node is not really fenced, so its work must have nowhere else to start.
    site.send("cordon", node=third)
    site.send("node_down", node=other)
    site.runs("low", None)

    agents[home].terminate()
    assert agents[home].wait(PATIENCE_SECONDS) == 0
    assert site.copies("high") and site.copies("kept") == kept


def test_with_no_driver_it_only_registers(site):
    site.agent("a")
    until(lambda: site.client.read("nodes")["items"])
    site.place("web", cpu=0.1)
    site.send("node", id="b", capacity={"cpu": 1})
    seq = site.send("move", id="web", to="b").seq
    later = site.client.events(seq)
    assert [next(later).type for _ in range(3)] == ["accepted"] * 3
    assert site.client.read("moves")["items"] and not site.copies("web")


def test_over_kafka(stack, tmp_path):
    with site_at(f"kafka://{stack.kafka.address}", tmp_path) as site:
        agent = site.agent("a", *DRIVER)
        site.place("web", cpu=0.1)
        site.runs("web", "a")
        [pid] = site.copies("web")
        psutil.Process(pid).kill()
        assert site.event("exited", id="web").status == 137

        # With no --web it cannot read a snapshot, and learns what is booked from the answers.
        site.place("kept", cpu=0.1)
        kept = site.runs("kept", "a")
        agent.kill()
        agent.wait()
        ledger = json.loads((file := tmp_path / "a/ledger.json").read_text())
        file.write_text(json.dumps(ledger | {"heard": ledger["heard"] + 3600}))
        site.place("unstarted", cpu=0.1)
        site.agent("a", *DRIVER)
        assert site.event("exited", id="unstarted").kept
        assert site.copies("kept") == kept and not site.copies("unstarted")
        site.send("release", id="kept")
        site.runs("kept", None)
