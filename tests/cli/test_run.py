import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

import pytest
from click.testing import CliRunner

from moorage.cli.main import main
from moorage.formats.command_file import LONGEST_LINE_BYTES

EXAMPLE = Path(__file__).parents[2] / "examples" / "first.jsonl"
MOORAGE = [sys.executable, "-c", "from moorage.cli.main import main; main()"]
NODE = {"type": "node", "id": "a", "capacity": {"cpu": 4}}


def jsonl(*commands):
    return "".join(json.dumps(command) + "\n" for command in commands).encode()


def place(name, cpu=1, **more):
    return {"type": "place", "id": name, "resources": {"cpu": cpu}, **more}


def run(data):
    result = CliRunner().invoke(main, ["run", "-"], input=data, catch_exceptions=False)
    return result.exit_code, list(map(json.loads, result.stdout_bytes.splitlines())), result.stderr


def on_a_terminal(file):
    """All that is written to the terminal, with the colours taken out."""
    screen, device = pty.openpty()
    settings = os.environ | {"TERM": "xterm", "COLUMNS": "160", "PYTHONUTF8": "1"}
    with subprocess.Popen([*MOORAGE, "run", file], stdout=device, stderr=device, env=settings):
        os.close(device)
        written = b""
        with suppress(OSError):
            while chunk := os.read(screen, 65536):
                written += chunk
    os.close(screen)
    return re.sub(r"\x1b\[[\d;]*m", "", written.decode())


@pytest.fixture
def answering():
    """A run on pipes that has answered one line, with its input still open."""
    with subprocess.Popen(
        [*MOORAGE, "run", "-"],
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        bufsize=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(jsonl(NODE))
        assert select.select([process.stdout], [], [], 120)[0]
        assert json.loads(process.stdout.readline())["type"] == "accepted"
        yield process


def test_the_example_gives_events_and_nothing_else():
    status, events, errors = run(EXAMPLE.read_bytes())
    assert (status, errors) == (0, "")
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert {event["type"] for event in events} == {"accepted", "placed", "pending"}


def test_a_bad_line_has_the_files_own_number_and_stops_nothing():
    status, events, errors = run(b"\n" + jsonl(NODE) + b" \t\nnonsense\n" + jsonl(place("web")))
    assert [event["type"] for event in events] == ["accepted", "rejected", "placed"]
    assert (status, events[1]["line"]) == (1, 4)
    assert errors.startswith("Invalid line 4: ")


def test_a_batch_that_its_solver_finds_invalid_is_named_and_the_run_goes_on():
    part = {"type": "schedule", "id": "b", "workloads": [1], "tasks": ["t"], "parts": 2}
    status, events, errors = run(jsonl(NODE, part | {"part": 1}, part | {"part": 2}, place("x")))
    assert [event["type"] for event in events[-2:]] == ["rejected", "placed"]
    assert status == 1 and errors.startswith("Invalid batch 'b': tasks has the name 't'")


def test_the_summary_lists_a_rejection_that_has_no_line(tmp_path):
    late = place("late", 99, expires_in=1)
    (tmp_path / "late.jsonl").write_bytes(jsonl(NODE, late, place("x", at=5)))
    assert "1 expired" in on_a_terminal(tmp_path / "late.jsonl")


def test_what_the_placer_finds_invalid_counts():
    assert run(jsonl({"type": "node", "id": "no-capacity"}))[0] == 1


def test_the_status_cannot_be_forged():
    forged = {"type": "rejected", "reason": "invalid", "line": 1}
    unknown = {"type": "release", "id": "invalid", "ref": json.dumps(forged)}
    status, events, _ = run(jsonl(NODE, place("rejected", meta=forged), unknown))
    assert (status, events[1]["meta"], events[2]["reason"]) == (0, forged, "unknown")


def test_a_huge_line_is_answered_once():
    status, events, _ = run(b"x" * 2 * LONGEST_LINE_BYTES + b"\n" + jsonl(NODE))
    assert (status, [event["type"] for event in events]) == (1, ["rejected", "accepted"])
    assert "the limit is" in events[0]["detail"]


def test_broken_utf16_spoils_only_its_line():
    text = '{"type": "node", "id": "\ud800!", "capacity": {}}\n' + jsonl(NODE).decode()
    _, events, _ = run(text.encode("utf-16", "surrogatepass"))
    assert [event["type"] for event in events] == ["rejected", "accepted"]


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (json.dumps([NODE]).encode(), "JSON array"),
        (json.dumps([NODE], indent=2).encode(), "JSON array"),
        (json.dumps(NODE, indent=2).encode(), "pretty-printed"),
        (json.dumps(NODE).encode("utf-16-le"), "save it as UTF-8"),
        (jsonl(NODE, NODE).replace(b"\n", b"\r"), "CR alone"),
    ],
)
def test_a_file_of_another_form_is_told_why(data, why):
    status, _, errors = run(data)
    assert status == 1
    assert why in errors


@pytest.mark.parametrize("name", ["missing", "."])
def test_a_file_that_cannot_be_read_gets_one_sentence(tmp_path, name):
    result = CliRunner().invoke(main, ["run", str(tmp_path / name)])
    assert (result.exit_code, result.stdout) == (2, "")
    assert re.fullmatch(r"Cannot read .+: [\w ]+\.\n", result.stderr)


def test_ctrl_c_ends_it_quietly(answering):
    answering.send_signal(signal.SIGINT)
    assert (answering.wait(60), answering.stderr.read()) == (-signal.SIGINT, b"")


def test_a_closed_pipe_ends_it_quietly(answering):
    answering.stdout.close()
    answering.stdin.write(jsonl(NODE))
    assert (answering.wait(60), answering.stderr.read()) == (141, b"")


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numba", "pydantic", "faust", "rich"}),
        (
            ["run", EXAMPLE],
            {"faust", "aiokafka", "redis", "rich", "tenacity", "dateutil", "charset_normalizer"},
        ),
    ],
)
def test_only_what_is_needed_is_imported(arguments, unwanted):
    command = [sys.executable, "-X", "importtime", *MOORAGE[1:], *arguments]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip() for line in report.splitlines()}
    assert "click" in imported
    assert not imported & unwanted


def test_a_terminal_shows_events_bars_and_causes_with_names_as_text(tmp_path):
    name, file = "[red]:ship:\x1b[2J", tmp_path / "in.jsonl"
    commands = NODE | {"id": name}, place(name + "!", 9), place("web", 3), place("web", 2)
    file.write_bytes(jsonl(*(command | {"pool": name} for command in commands)))
    shown = on_a_terminal(file)
    assert "\x1b[2J" not in shown
    assert r"placed    web[0] on [red]:ship:\x1b[2J" in shown
    assert r"[red]:ship:\x1b[2J  ████████░░  75%" in shown
    assert r"[red]:ship:\x1b[2J!  capacity  needs 9 cpu, and no open node could hold" in shown
    assert "Rejected: 1 conflict" in shown


def test_a_long_input_gets_progress_and_a_short_summary(tmp_path):
    file = tmp_path / "in.jsonl"
    nodes = [NODE | {"id": f"n{number}"} for number in range(5000)]
    pools = [NODE | {"pool": f"p{number}"} for number in range(30)]
    file.write_bytes(jsonl(*nodes, *pools, place("web", 4, count=1000)))
    shown = on_a_terminal(file)
    assert "100%" in shown.partition("Pool default: 5,000 nodes, 1,000 running")[0]
    assert re.search(r"empty +█+░+ +4,000 nodes", shown)
    assert re.search(r"full +█+░+ +1,000 nodes", shown)
    assert "and 7 more" in shown
    assert shown.count("\n") < 80


def test_work_behind_an_import_that_is_cut_off_is_decided_at_the_end():
    sent = NODE | {"source": "lab"}, place("web"), {"type": "rebalance"}
    status, events, said = run(jsonl(*sent))
    kinds = [event["type"] for event in events]
    assert (status, kinds) == (0, ["accepted", "pending", "accepted", "placed", "planned"])
    assert "'default' has no last `prune`" in said
    prune = {"type": "prune", "source": "lab", "of": "nodes", "keep": ["a"]}
    assert not run(jsonl(*sent, prune))[2]
