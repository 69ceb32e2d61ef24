import json
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from moorage.batch import solve
from moorage.cli.main import main
from moorage.cli.schedule import SOLVER_NAMES

EXAMPLE = (Path(__file__).parents[2] / "examples" / "batch.csv").read_text()


def invoke(text, *flags):
    return CliRunner().invoke(main, ["schedule", "-", "--solver", "mct", *map(str, flags)], text)


def answer(text, *flags):
    result = invoke(text, "--json", *flags)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_the_example_is_scheduled():
    result = answer(EXAMPLE)
    assert result["assignment"][result["tasks"].index("train")] == 0
    assert result["lower_bound"] <= result["makespan"] == max(result["ends"])
    assert result["flowtime"] == sum(result["ends"])


def test_a_generated_batch_can_be_scheduled():
    text = CliRunner().invoke(main, ["generate", "--tasks", "9", "--machines", "4"]).stdout
    result = answer(text)
    assert (len(result["assignment"]), len(result["machines"])) == (9, 4)


@pytest.mark.parametrize("text", ["8\n4\n", "work\n8\n4\n", "Task,Work\na,8\nb,4\n"])
def test_workloads_are_divided_by_speeds(text):
    result = answer(text, "--speeds", "oak=4,ash=2", "--ready", "ash=0.5")
    assert (result["assignment"], result["ends"]) == ([0, 1], [2, 2.5])


def test_a_redo_keeps_started_tasks_and_moves_those_of_a_lost_machine(tmp_path):
    plan = tmp_path / "plan.csv"
    plan.write_text("task,machine,start,end\na,oak,0,9\nb,ash,0,2\nc,ash,2,8\nd,oak,9,19\n")
    text = "task,oak,elm\na,9,1\nb,x,x\nc,6,1\nd,10,2\n"
    assert answer(text, "--redo", plan, "--at", 5, "--csv", plan)["makespan"] == 9
    assert plan.read_text().split()[1:] == [
        "a,oak,0.0,9.0",
        "b,ash,0.0,2.0",
        "c,elm,5.0,6.0",
        "d,elm,6.0,8.0",
    ]
    assert "need names" in invoke("a,1\nb,1\n", "--redo", plan, "--at", 5).output


def test_names_stay_text_in_the_chart_and_on_a_terminal(tmp_path):
    result = invoke("task,<oak>\n<b>&\x1b[2J,3\n", "--gantt", tmp_path / "plan.svg")
    assert "<b>&\\x1b[2J" in result.stdout
    assert "<oak>" in ElementTree.parse(tmp_path / "plan.svg").getroot().itertext()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--ready", "1,2"], "2 times for 3 machines"),
        (["--ready", "fir=1"], "'fir'"),
        (["--ready", "1,-2,3"], "item 2"),
        (["--machines", "2"], "3 machines, not 2"),
        (["--seconds", "nan"], "finite"),
        (["--gantt", "plan.png"], ".svg"),
        (["--csv", "plan.xlsx"], ".csv"),
        (["--at", "3"], "go together"),
        (["--csv", "no/such/plan.csv"], "folder is missing"),
    ],
)
def test_bad_flags_are_refused(flags, message):
    result = invoke(EXAMPLE, *flags)
    assert result.exit_code == 2 and message in result.output


def test_ctrl_c_asks_the_solver_for_its_best(monkeypatch):
    real = solve.schedule

    def interrupted(*arrays, **settings):
        signal.raise_signal(signal.SIGINT)
        assert settings["stop"].is_set()
        return real(*arrays, **settings)

    monkeypatch.setattr(solve, "schedule", interrupted)
    assert len(answer(EXAMPLE)["assignment"]) == 8


def test_help_lists_every_solver_without_importing_them():
    assert SOLVER_NAMES == solve.SOLVERS
    code = "import sys, moorage.cli.main; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
