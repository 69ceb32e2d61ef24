"""`moorage serve`: its data file, its clock, its searches, and how it starts and stops."""

import json
import re
import shlex
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from itertools import count, takewhile
from pathlib import Path
from threading import Timer

import httpx
import pytest

from moorage.client.owner import OwnerToken
from moorage.embedded.data_file import DataFile, Unusable, Update
from moorage.embedded.site import Site
from moorage.request.intake import read_command
from moorage.web import views
from tests.stack import require


def node(name, cpu=4):
    return {"type": "node", "id": name, "capacity": {"cpu": cpu}}


def place(name, cpu=1, **more):
    return {"type": "place", "id": name, "resources": {"cpu": cpu}, **more}


def hard_batch(seconds):
    etc = [[n**1.5, (50 - n) ** 1.3] for n in range(1, 50)]
    return {"type": "schedule", "id": "night", "etc": etc, "seconds": seconds}


def connect(url, pool="default"):
    return httpx.Client(
        base_url=f"{url}/v1", params={"pool": pool}, timeout=90, trust_env=False, auth=OwnerToken()
    )


def send(http, *commands):
    return http.post("/commands", json=commands).json()


def await_event(http, kind, after=0, **fields):
    with http.stream("GET", "/events", params={"after": after}) as stream:
        deadline = time.monotonic() + 90
        for line in takewhile(lambda _: time.monotonic() < deadline, stream.iter_lines()):
            event = json.loads(line[6:]) if line.startswith("data: ") else {}
            if (fields | {"type": kind}).items() <= event.items():
                return event
    raise AssertionError(f"no {kind} came")


def refusal(tmp_path, *options):
    program = Path(sys.executable).with_name("moorage")
    command = [program, "serve", "--port", "0", "--token", "", *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    (sentence,) = done.stderr.splitlines()
    return sentence


def test_what_was_answered_survives_kill_9(serve):
    server, answered = serve(), []
    http = connect(server.url)
    send(http, node("oak", 10**6), place("first", once="key"))
    send(connect(server.url, "batch"), node("oak"), node("ash"), hard_batch(seconds=1))
    Timer(0.3, server.kill).start()
    with suppress(httpx.TransportError):
        for batch in count():
            answered += send(http, *(place(f"{batch}-{n}") for n in range(20)))
    server.wait()

    url = serve().url
    http = connect(url)
    snapshot = http.get("/snapshot").json()
    held = {each["id"]: each["generation"] for each in snapshot["allocations"]}
    assert {each["id"]: each["generation"] for each in answered}.items() <= held.items()
    assert await_event(http, "placed")["id"] == "first"
    assert send(http, place("first", once="key"))[0]["type"] == "accepted"
    assert await_event(connect(url, "batch"), "scheduled")["id"] == "night"


@pytest.mark.live
def test_the_documented_backup_ends_under_steady_writes(serve, tmp_path):
    require("sqlite3", "SQLite's shell (Debian: sqlite3)")
    manual = (Path(__file__).parents[2] / "docs" / "running.md").read_text()
    command = re.search(r"sqlite3 site\.db [^`\n]+", manual)[0]
    server = serve("--data", tmp_path / "site.db")
    http = connect(server.url)
    send(http, node("oak", 10**6), place("first"))
    # So large that a copy which starts again at each write cannot get through between two.
    for batch in range(10):
        send(http, *(place(f"{batch}-{n}", meta={"a": "x" * 15_000}) for n in range(200)))

    backup, deadline = subprocess.Popen(shlex.split(command), cwd=tmp_path), time.monotonic() + 20
    try:
        for n in takewhile(lambda _: backup.poll() is None, count()):
            assert send(http, place(f"late-{n}"))[0]["type"] == "placed"
            assert time.monotonic() < deadline, "the backup does not end"
    finally:
        backup.kill()
    assert backup.wait() == 0

    http = connect(serve("--data", tmp_path / "copy.db").url)
    assert await_event(http, "placed")["id"] == "first"
    assert send(http, {"type": "release", "id": "9-199"})[0]["type"] == "released"


def test_timers_run_on_the_wall_clock(shared_server):
    http = connect(shared_server, "timers")
    send(http, node("oak"), place("full", 4), place("late", expires_in=0.2))
    send(http, place("patient", expires_in=1000), node("ash", 0.5) | {"at": 10**10})
    assert await_event(http, "rejected", reason="expired")["id"] == "late"
    assert http.get("/request", params={"id": "patient"}).json()["waiting"] == 1


def test_moves_wait_for_an_executor_and_each_search_sees_the_latest_state(shared_server):
    http = connect(shared_server, "moves")
    send(http, node("oak"), place("a"), node("ash"), {"type": "drain", "node": "oak"})
    move = await_event(http, "move_started", to="ash")
    assert http.get("/status").json()["moving"] == 1
    send(http, {"type": "move_done", "move": move["move"]}, node("elm"))
    send(http, {"type": "drain", "node": "ash"})
    assert await_event(http, "move_started", move["seq"])["to"] == "elm"


def test_a_trial_confirms_its_own_moves_and_a_long_solve_stops_nothing(serve):
    server = serve("--confirm-moves")
    http = connect(server.url)
    send(http, node("oak"), place("a"), node("ash"))
    send(http, hard_batch(seconds=600))
    send(http, {"type": "drain", "node": "oak"})
    await_event(http, "drained")
    assert send(http, place("b"))[0]["node"] == "ash"
    assert 'seconds_count{kind="schedule"} 0.0' in http.get(f"{server.url}/metrics").text
    with http.stream("GET", "/events") as stream:
        server.terminate()
        stream.read()  # raises unless the stream is ended properly
    assert server.wait(30) == 0


def test_a_start_that_cannot_work_is_one_sentence(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in refusal(tmp_path, "--port", str(taken.getsockname()[1]))
    assert not list(tmp_path.iterdir())
    with closing(DataFile(tmp_path / "moorage.db")):
        assert "Another moorage serve" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("pragma", "words"),
    [
        ("user_version = 3", "has format 3"),
        ("application_id = 7", "another program"),
        ("", "not a"),
    ],
)
def test_a_file_of_another_format_is_refused_untouched(tmp_path, pragma, words):
    path = tmp_path / "odd?.db"
    DataFile(path).close()
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA {pragma or 'user_version'}").close()
    if not pragma:
        path.write_text("id,cpu\n" * 100)
    before = path.read_bytes()
    with pytest.raises(Unusable, match=words):
        DataFile(path)
    assert path.read_bytes() == before


def test_only_the_latest_events_are_kept_and_never_with_a_gap(tmp_path):
    with closing(DataFile(tmp_path / "db", kept_event_bytes=30)) as file:
        for seq in range(2, 21, 2):
            file.commit({"p": Update({}, [b'{"seq":%d}' % (seq - 1), b'{"seq":%d}' % seq], seq)})
        assert file.log.floor("p") == 16
        assert [json.loads(event)["seq"] for event in file.log.read("p", 17)[0]] == [18, 19, 20]


def test_a_commit_that_fails_leaves_the_state_as_the_file_has_it(tmp_path):
    def step(command):
        return json.loads(site.step([read_command(json.dumps(command).encode(), ())], 1)[0][0])

    with closing(DataFile(tmp_path / "db")) as file:
        site = Site(file)
        step(node("oak"))
        file._db.execute("PRAGMA max_page_count = 1")
        with pytest.raises(sqlite3.OperationalError, match="full"):
            step(place("large", 4, meta={"a": "x" * 15_000}))
        assert views.status(site.selector("default"))["running"] == 0
        answer = step(place("small", 4))
        assert (answer["type"], answer["seq"]) == ("placed", 2)


def test_an_answer_that_changes_nothing_is_kept_too(serve):
    server = serve()
    (refusal,) = send(connect(server.url), {"type": "release", "id": "nobody"})
    server.kill()
    server.wait()
    http = connect(serve().url)
    assert await_event(http, "rejected") == refusal
    assert send(http, node("oak"))[0]["seq"] == 2


def test_a_node_whose_agent_falls_silent_is_closed(serve):
    http = connect(serve().url)
    beat = {"type": "heartbeat", "node": "oak", "agent": "one"}
    send(http, {"type": "configure", "agent_timeout": 0.2}, node("oak"), beat)
    time.sleep(0.15)
    send(http, {"type": "configure"})
    assert await_event(http, "unreachable")["node"] == "oak"
