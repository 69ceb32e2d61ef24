"""`moorage maintain` against a real server, whose moves end by themselves."""

import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from moorage.client import BlockingClient
from moorage.maintenance import rollout
from tests.cli.conftest import moorage  # noqa: F401
from tests.support.harness import adopt, node, place
from tests.web.conftest import servers

pytestmark = pytest.mark.live
NAMES = ["a", "b", "c; touch x", "d"]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with servers(tmp_path_factory.mktemp("maintained")) as start:
        yield start("--confirm-moves").url


@pytest.fixture
def pool(url, moorage, monkeypatch, request, tmp_path):  # noqa: F811
    monkeypatch.setattr(rollout, "POLL_SECONDS", 0.02)
    monkeypatch.chdir(tmp_path)
    for name, value in {"MOORAGE_URL": url, "MOORAGE_POOL": request.node.name}.items():
        monkeypatch.setenv(name, value)
    with BlockingClient(url, pool=request.node.name) as client:
        client.send_many(node(name, {"os": "old"}, cpu=4) for name in NAMES)
        client.send_many(adopt(f"vm{number}", name) for number, name in enumerate(NAMES))
        client.run = lambda words, status=0: moorage(f"maintain --state job {words}", status)
        yield client


def script(body):
    Path("patch").write_text(f'#!/bin/sh\necho "$1" >> log\n{body}\n')
    Path("patch").chmod(0o700)


def patched():
    return Path("log").read_text().splitlines() if Path("log").exists() else []


def states(pool):
    return {each["id"]: each["state"] for each in pool.items("nodes") if each["state"] != "open"}


@contextmanager
def hurried(file, text):
    """Once the file has that text, each pause of the rollout counts as a minute.

    A short `--timeout` would hold for the earlier stages too, which a busy machine can draw out.
    """
    skipped = 0

    def sleep(seconds):
        nonlocal skipped
        time.sleep(seconds)
        if Path(file).exists() and text in Path(file).read_text():
            skipped += 60

    clock = SimpleNamespace(sleep=sleep, monotonic=lambda: time.monotonic() + skipped)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rollout, "time", clock)
        # So that a command still has as long to end, in real time.
        patch.setattr(rollout, "KILL_SECONDS", 60 * rollout.KILL_SECONDS / rollout.POLL_SECONDS)
        yield


def test_each_node_is_patched_once_and_left_as_it_was_found(pool):
    script("")
    pool.send({"type": "cordon", "node": "d"})
    before = pool.read("status")["seq"]
    assert pool.run("--label os=old --dry-run").stdout.startswith("1. a (1 move)")
    assert pool.read("status")["seq"] == before
    assert pool.run("--label os=old -- ./patch").stdout.endswith("4 of 4 nodes done.\n")
    assert (sorted(patched()), states(pool)) == (NAMES, {"d": "cordoned"})
    assert not Path("x").exists() and not Path("job").exists()


def test_it_waits_for_an_import_and_leaves_no_cordon_for_it(pool, monkeypatch):
    script("")
    pool.send_many(node(name, cpu=4) | {"source": "lab"} for name in NAMES)
    assert pool.run("--all --dry-run").stdout.startswith("An import is under way")
    plan = BlockingClient.plan_maintenance

    def plan_then_end_import(*args, **more):
        found = plan(*args, **more)
        if not found["waves"]:
            pool.send({"type": "prune", "source": "lab", "of": "nodes", "keep": NAMES})
        return found

    monkeypatch.setattr(BlockingClient, "plan_maintenance", plan_then_end_import)
    pool.run("--all -- ./patch")
    assert (sorted(patched()), states(pool)) == (NAMES, {})


def test_it_stops_at_a_failure_and_goes_on_from_there(pool):
    script('[ "$(wc -l < log)" != 2 ]')
    assert "failed: the command ended with status 1" in pool.run("--all -- ./patch", 1).stdout
    first, failed = patched()
    assert (states(pool), pool.read("node", id=failed)["work"]) == ({failed: "cordoned"}, [])
    assert "is unfinished" in pool.run("--all -- true", 2).stderr
    script("")
    pool.run("--all -- ./patch")
    assert (sorted([first, *patched()[2:]]), states(pool)) == (NAMES, {})


def test_nothing_begins_if_a_node_could_not_be_emptied(pool):
    script("")
    pool.send(adopt("tied", "d", movable=False))
    assert "tied cannot move" in pool.run("--all -- ./patch", 1).stdout
    assert (patched(), states(pool)) == ([], {})
    assert "no node 'e'" in pool.run("-n e -- ./patch", 1).stderr
    assert "by itself" in pool.run("-n a -- sh -c 'echo {}'", 2).stderr


def test_evictable_work_that_fills_the_spare_room_gives_way(pool):
    script("")
    pool.send({"type": "configure", "headroom": {}})
    pool.send(place("filler", count=12, min_count=1, evictable=True, priority=-1))
    assert "not certain" not in pool.run("--all --dry-run").stdout
    pool.run("--all --timeout 60 -- ./patch")
    assert (sorted(patched()), pool.read("status")["running"]) == (NAMES, 16)


def test_a_timeout_ends_all_that_the_command_began_and_the_node_can_be_given_up(pool):
    script("sh -c 'echo $$ > pid; exec sleep 60'; true")
    with hurried("pid", "\n"):
        assert "still running after 100 s" in pool.run("--all --timeout 100 ./patch", 1).stdout
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(int(Path("pid").read_text())).status() == psutil.STATUS_ZOMBIE
    pool.send({"type": "remove_node", "node": "a"})
    script("")
    pool.run("--all --except b ./patch")
    assert sorted(patched()) == ["a", *NAMES[2:]]


def test_after_its_own_death_it_waits_for_its_orphan_and_resumes(pool):
    script("while [ ! -e go ]; do sleep 0.05; done")
    program = Path(sys.executable).with_name("moorage")
    with subprocess.Popen([program, "maintain", "--state", "job", "--all", "./patch"]) as process:
        while not patched() and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    try:
        assert "still running" in pool.run("--all ./patch", 2).stderr
    finally:
        Path("go").touch()
    while pool.run("--all ./patch", None).exit_code == 2:
        time.sleep(0.05)
    assert (sorted(patched()), states(pool)) == (["a", *NAMES], {})


def test_a_node_is_reopened_only_once_its_agent_is_back(pool):
    script("")
    beat = {"type": "heartbeat", "node": "a", "agent": "a"}
    pool.send(beat)
    with hurried("job", '"waiting"'):
        assert "still waiting after 600 s" in pool.run("-n a --timeout 600 ./patch", 1).stdout
    assert states(pool) == {"a": "cordoned"}
    is_over = threading.Event()

    def keep_beating():
        while not is_over.wait(0.05):
            pool.send(beat)

    (agent := threading.Thread(target=keep_beating)).start()
    try:
        pool.run("-n a --settle 0.2 ./patch")
    finally:
        is_over.set()
        agent.join()
    assert (patched(), states(pool)) == (["a"], {})
