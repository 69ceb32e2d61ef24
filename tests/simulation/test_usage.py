"""Usage traces: the tables that people have, and the demand that goes unserved."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from moorage.cli.main import main

EXAMPLE = Path(__file__).parents[2] / "examples/usage.csv"
POOL = [
    *(
        {"type": "node", "id": name, "capacity": {"cpu": 4, "memory": "8Gi"}}
        | {"overcommit": {"cpu": 4, "memory": 2}}
        for name in ("oak", "elm")
    ),
    *(
        {"type": "adopt", "id": name, "node": "oak", "resources": {"cpu": 4, "memory": "8Gi"}}
        for name in "ab"
    ),
]
STILL = "pool.jsonl --set auto_balance=false"


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    """By default `a` and `b` book 4 cores each, on one node of 4, beside an empty one."""
    monkeypatch.chdir(tmp_path)

    def run(table, flags, commands=POOL, status=0):
        Path("use.csv").write_text(table)
        Path("pool.jsonl").write_text("\n".join(map(json.dumps, commands)))
        words = ["simulate", "--jobs=1", "--json", *flags.split()]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr if status else json.loads(result.stdout)

    return run


def medians(answer, figure="unserved_cpu"):
    return [variant[figure]["median"] for variant in answer["variants"]]


def long(header, form, times=(0, 300), a=(1, 3), b=(2, 4)):
    readings = [
        (t, n, use)
        for n, uses in zip("ab", (a, b), strict=True)
        for t, use in zip(times, uses, strict=True)
    ]
    return "\n".join([header, *(form.format(*reading) for reading in readings)])


PERCENT = {"a": (25, 75), "b": (50, 100)}
DATES = "2026-03-02 08:00", "2026-03-02 08:05"


@pytest.mark.parametrize(
    ("table", "flags"),
    [
        (long("time,vm,cpu", "{},{},{}"), ""),
        (long("Timestamp;Name;CPU usage [%]", "{};{};{},0", DATES, **PERCENT), ""),
        (long("ts,pod,cpu_millicores", "{},{},{}000", (1772438400000, 1772438700000)), ""),
        (long("time,id,index,cpu", "{},{},0,{}000m"), ""),
        (long("step,vm,value", "{},{},{}", (0, 1), **PERCENT), ":percent"),
        (long("time,vm,CPU cores,CPU usage [%]", "{},{},4,{}", **PERCENT), ""),
        (
            long("min,who,load", "{},{},{}", (0, 5), **PERCENT),
            " --usage-column time=min:min --usage-column id=who --usage-column cpu=load:percent",
        ),
        ("time,vm,cpu\n302,b,4\n0,a,1\n7,b,2\n299,a,3\n", ""),
        ("Time,a,b\n2026-03-02 08:00,25%,50%\n2026-03-02 08:05,75%,100%\n", ""),
        (",a,b\n0,1,2\n1,3,4\n", ":cores"),
        ("b,a\n0.5,0.25\n1,0.75\n", ":share"),
        ("vm,0,300\nb,50,100\na,25,75\n", ":percent"),
        ("vm,t1,t2\nb,2,4\na,1,3\n", ":cores"),
        (",08:00:00,08:05:00\na,25 %,75 %\nb,50 %,100 %\n", ""),
        ("time,a,b,Total\n0,1,2,3\n300,3,4,7\n", ":cores --skip total"),
        ("b,50,100\na,25,75\n", ":percent"),
        ("25,75\n50,100\n", ":percent"),
    ],
)
def test_every_layout_gives_the_same_demand(simulate, table, flags):
    answer = simulate(table, f"{STILL} --usage use.csv{flags}")
    assert medians(answer) == [pytest.approx(3 / 10)]  # 3 cores, and then 7, on a node of 4
    assert "2 members, at 2 times, 5 min apart" in answer["simulated"]["Usage"] or "302" in table


def test_memory_is_judged_too_from_one_table_or_two(simulate):
    both = "time,vm,cpu,mem_used_gib\n0,a,1,6\n0,b,1,4\n"
    assert medians(simulate(both, f"{STILL} --usage use.csv"), "unserved_memory") == [0.2]
    Path("memory.csv").write_text("time,a,b\n0,75,50\n")
    flags = f"{STILL} --usage use.csv:cores --usage memory.csv:memory-percent"
    answer = simulate("time,a,b\n0,4,4\n", flags)
    assert medians(answer) + medians(answer, "unserved_memory") == [0.5, 0.2]


def test_a_gap_in_the_readings_is_not_idleness(simulate):
    table = "time,a,b\n0,4,4\n300,,4\n600,4,4\n"
    assert medians(simulate(table, f"{STILL} --usage use.csv:cores")) == [0.5]


def test_work_that_waits_is_not_served(simulate):
    answer = simulate(
        "time,a,b\n0,1,1\n300,1,1\n", f"{STILL} --usage use.csv:cores --fail oak,elm@9"
    )
    assert medians(answer) == [0.5]


def test_a_trace_and_its_usage_share_their_clock(simulate):
    Path("vms.csv").write_text(f"id,start,cpu\na,{DATES[0]},4\nb,{DATES[1]},4\n")
    table = f"time,a,b\n2026-03-02 07:55,4,4\n{DATES[1]},4,4\n2026-03-02 08:10,1,1\n"
    flags = "vms.csv --nodes 1xcpu=4 --overcommit cpu=2 --usage use.csv:cores"
    assert medians(simulate(table, flags)) == [0.4, 0.4]


def test_forecasts_cool_a_hot_node_and_never_look_ahead(simulate):
    table = "time,a,b\n" + "".join(f"{300 * n},4,4\n" for n in range(20))
    answer = simulate(table, "pool.jsonl --usage use.csv:cores --move-rate instant")
    assert medians(answer, "moves") == [1, 0]
    balanced, still = medians(answer)
    assert still == 0.5
    assert still / 20 <= balanced < still / 4
    assert answer["answer"].startswith("The most was served under adaptive auto_balance=true, ")

    members = [{"id": name, "cpu": 4} for name in "ab"]
    reports = [{"type": "usage", "members": members, "at": 300 * n} for n in range(20)]
    own = simulate("", "pool.jsonl --move-rate instant", POOL + reports)
    assert own["variants"] == answer["variants"]


def test_a_usage_alone_is_sized_for_the_demand_that_it_must_serve(simulate):
    table = "vm,vcpus,0,300\n" + "".join(f"vm{n},4,50,50\n" for n in range(6))
    flags = "--usage use.csv:percent --nodes 2xcpu=4 --policy spread --max-unserved 0"
    assert set(simulate(table, flags)["fewest_nodes"].values()) == {3}


def test_the_example_plots_unserved_demand_against_moves(simulate):
    flags = f"--usage {EXAMPLE} --size cpu=8,memory=8Gi --nodes 3xcpu=16,memory=64Gi"
    flags += " --set move_price=0.05 --set move_price=1000 --html a.html --picture a.svg"
    cheap, dear, still = medians(simulate("", flags))
    assert cheap < dear == still
    points = ElementTree.parse("a.svg").findall(".//{*}circle/..")
    assert [point.find("{*}text").text for point in points] == ["2,3", "1"]
    assert "CPU unserved, against moves" in Path("a.html").read_text(encoding="utf-8")


def test_names_that_match_nothing_are_told_as_text(simulate):
    answer = simulate("time,a,<b>\x1b\n0,1,1\n", f"{STILL} --usage use.csv:cores --html a.html")
    assert "1 member with no reading" in answer["simulated"]["Usage"]
    assert "&lt;b&gt;\\x1b&#39;, matched no request" in Path("a.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("table", "flags", "cause"),
    [
        ("25,75\n50,100\n", "", "FILE:percent"),
        ("25,75\n", ":percent", "1 row with no names, and the workload 2 members"),
        ("25,75\n50,100\n", ":furlongs", "not a unit"),
        ("time,a,b\n0,1,-2\n", ":cores", "row 2, column 3: -2 is negative"),
        ("time,a,b\n0,1,2\n300,lots,2\n", ":cores", "row 3, column 2"),
        ("time,a,b\n0,1,1e300\n", ":cores", "too large"),
        ("time,a,b\n0,1,2,3\n", ":cores", "row 2, column 4"),
        ("time,a,b\nnoon,1,2\n", ":cores", "row 2, column 1"),
        ("time,a,b\n0,,\n", ":cores", "no readings"),
        ("time,x,y\n0,1,2\n", ":cores", "no name in the usage"),
        ("time,vm,load\n0,a,1\n", "", "no column is cpu"),
        ("moment,vm,cpu\n0,a,1\n", "", "time=COLUMN"),
        ("time,vm,cpu\n0,a,40\n", "", "cpu=COLUMN:percent"),
        ("time,vm,memory\n0,a,4096\n", "", "memory=COLUMN:Mi"),
        ("time,a,b,Total\n0,1,2,3\n", ":cores", "--skip"),
        ("", ":cores", "empty"),
        ("time,a\n0,1\n", ":cores --usage-step soon", "--usage-step"),
        ("time,a\n0,1\n", ":cores --overcommit cpu", "--overcommit"),
        ("time,a\n0,1\n", ":cores --csv use.csv", "overwritten"),
    ],
)
def test_a_faulty_usage_gets_one_sentence(simulate, table, flags, cause):
    assert cause in simulate(table, f"pool.jsonl --usage use.csv{flags}", status=2)


def test_a_share_needs_a_size(simulate):
    assert "--size" in simulate("25,75\n", "--usage use.csv:percent --nodes 1xcpu=4", status=2)
