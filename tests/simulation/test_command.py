import errno
import json

import pytest
from click.testing import CliRunner

from moorage.cli.main import main


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    """Ten requests that overlap, of which a node holds two."""
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{second},100,2\n" for second in range(10))
    (tmp_path / "trace.csv").write_text("arrival,lifetime,cpu\n" + rows)
    (tmp_path / "nodes.csv").write_text("id,cpu\na,4\nb,4\nc,4\n")
    start = ["simulate", "trace.csv", "--nodes", "nodes.csv", "--jobs", "1"]
    return lambda flags: CliRunner().invoke(main, start + flags.split(), catch_exceptions=False)


def test_each_policy_meets_each_value_of_a_setting(simulate):
    result = simulate("--policy pack,spread --set patience=1 --set patience=9 --seeds 2 --json")
    assert [(each["name"], each["seeds"]) for each in json.loads(result.stdout)["variants"]] == [
        (f"{policy} patience={value}", 2) for policy in ("pack", "spread") for value in (1, 9)
    ]


def test_workers_give_the_same_figures(simulate):
    alone = simulate("--prime --csv -")
    assert alone.exit_code == 0
    assert simulate("--prime --csv - --jobs 2").stdout == alone.stdout


def test_it_writes_every_kind_of_output(simulate, tmp_path):
    assert "adaptive" in simulate("--csv out.csv --html out.html --picture out.svg").stdout
    for name in ("out.csv", "out.html", "out.svg"):
        assert "adaptive" in (tmp_path / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("output", ["", "--json", "--csv=-"])
def test_a_closed_pipe_does_not_cost_the_files(simulate, tmp_path, monkeypatch, output):
    def closed(*_):
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")

    for name in "print_report", "as_json", "write_csv":
        monkeypatch.setattr(f"moorage.simulation.report.{name}", closed)
    assert simulate(f"--html out.html --picture out.svg {output}").exit_code
    assert {"out.html", "out.svg"} <= {path.name for path in tmp_path.iterdir()}


def test_the_report_leads_with_the_answer_and_says_what_was_simulated(simulate, tmp_path):
    lead = "4 nodes are enough under pack for at most 20% of requests blocked."
    assert simulate("--policy pack --max-blocked 20% --html out.html").stdout.startswith(lead)
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    for words in lead, "4 \u00d7 cpu=4", "trace.csv: 10 requests over 109 s":
        assert words in page


@pytest.mark.parametrize(
    ("flags", "fewest"),
    [
        ("--max-blocked 0", 5),
        ("--max-blocked 20%", 4),
        ("--max-blocked 0.6", 2),
        ("--max-moves 0", 5),
        ("--max-blocked 0 --fail a,c@50", 7),
    ],
)
def test_sizing_finds_the_fewest_nodes(simulate, flags, fewest):
    result = simulate(f"--policy pack --json {flags}")
    assert json.loads(result.stdout)["fewest_nodes"] == {"pack": fewest}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--policy pak", '"pack"'),
        ("--set patience", "patience=60"),
        ("--set patiense=3", "patience"),
        ("--move-rate 0", "--move-rate"),
        ("--fail z", "'z'"),
        ("--fail a@noon", "'noon'"),
        ("--max-blocked 5", "share"),
        ("--column cpu", "FIELD=HEADING"),
        ("--csv trace.csv", "overwritten"),
        ("--html nowhere/out.html", "folder"),
        ("--picture out.png", "SVG"),
        ("--html out.PDF", "HTML"),
        ("--html out.svg", "HTML"),
        ("--csv out.xlsx", "CSV"),
    ],
)
def test_bad_input_gets_one_sentence(simulate, flags, cause):
    result = simulate(flags)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1


def test_waits_are_given_by_size_and_tenant(simulate, tmp_path):
    rows = "arrival,runs_for,cpu,tenant\n0,100,12,red\n10,50,1,blue\n20,50,4,blue\n"
    (tmp_path / "trace.csv").write_text(rows)
    (tmp_path / "nodes.csv").write_text("id,cpu\na,13\n")
    (variant,) = json.loads(simulate("--policy pack --json").stdout)["variants"]
    waits = {
        each["name"]: each["mean_wait_seconds"]["median"]
        for each in variant["by_size"] + variant["by_tenant"]
    }
    assert waits == {"cpu=1": 0, "cpu=4": 80, "cpu=12": 0, "blue": 40, "red": 0}
    assert "Tenant," in simulate("--policy pack").stdout


def test_the_columns_of_a_node_list_can_be_mapped(simulate, tmp_path):
    (tmp_path / "nodes.csv").write_text("id,cpu,ram\na,4,8192\n")
    answer = json.loads(simulate("--policy pack --json --node-column memory=ram:Mi").stdout)
    assert answer["simulated"]["Nodes"] == "1 \u00d7 cpu=4, memory=8 GiB"


def test_many_sizes_are_put_in_bands(simulate, tmp_path):
    rows = "".join(f"0,9,{n / 5}\n" for n in range(1, 21))
    (tmp_path / "trace.csv").write_text("arrival,lifetime,cpu\n" + rows)
    (variant,) = json.loads(simulate("--policy pack --json").stdout)["variants"]
    assert [(each["name"], each["arrivals"]["median"]) for each in variant["by_size"][-2:]] == [
        ("up to 1/2 node", 5),
        ("up to 1 node", 10),
    ]
