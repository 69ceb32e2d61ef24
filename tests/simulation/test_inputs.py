import gzip
import pickle
from pathlib import Path

import pytest

from moorage.formats.inventory import read_nodes
from moorage.formats.reading import InputError
from moorage.simulation.inputs import read_workload

EXAMPLES = Path(__file__).parents[2] / "examples"
CLEAN = "id,arrival,lifetime,cpu,memory_gib\na,0,60,0.5,1.5\nb,60,0,2,4\nc,60,,2,4\n"
SIZES = "a,{},60,0.5,1.5\nb,{},0,2,4\nc,{},,2,4\n"


@pytest.fixture
def read(tmp_path):
    def read(text, name="trace.csv", **columns):
        data = text.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return read_workload(tmp_path / name, columns)

    return read


def story(workload, seed=0):
    return [(each.kind, each.id, each.at, each.body) for each in workload.commands(seed)]


def dated(first, second):
    return "id,arrival,lifetime,cpu,memory_gib\n" + SIZES.format(first, second, second)


def test_work_leaves_before_the_next_arrives_but_never_before_itself(read):
    told = story(read(CLEAN, "trace.csv.gz"))
    assert [step[:3] for step in told] == [
        ("place", "a", 0),
        ("release", "a", 60),
        ("place", "b", 60),
        ("release", "b", 60),
        ("place", "c", 60),
    ]
    assert told[0][3] == '{"resources":{"cpu":500,"memory":1610612736}}'


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMy trace;;;;\r\n\r\nVM;Start;Duration (min);vCPUs;Memory (GiB)\r\n"
        "c;60;;2;4\r\n;;;;\r\nb;60;0;2;4\r\na;0;1;0,5;1,5\r\n",
        "name,at,end,cpu_milli,mem\na,100,160,500,1536Mi\nb,160,160,2000,4 GiB\nc,160,,2000,4Gi\n",
        dated("2024-03-01T23:59:00Z", "2024-03-02T01:00:00+01:00"),
        dated("12.03.2024 23:59", "13.03.2024"),
        dated("3/12/24 11:59 PM", "3/13/24 12:00 AM"),
        dated("12 Mar 2024 23:59", "13 Mar 2024"),
        dated("Tue Mar 12 23:59:00 2024", "13-Mar-24"),
        dated("2024/3/1 23:59", "2024/3/2"),
        dated("12.03.2024 23:59 UTC", "13.03.2024 03:00 GMT+3"),
    ],
)
def test_a_trace_reads_alike_however_it_was_saved(read, text):
    assert story(read(text)) == story(read(CLEAN))


def test_a_mapping_gives_columns_units_and_the_order_of_a_date(read):
    text = dated("1/3/2024 23:59", "2/3/2024").replace("memory_gib", "size")
    assert story(read(text, memory="size:Gi", arrival="arrival:dmy")) == story(read(CLEAN))


@pytest.mark.parametrize(("unit", "seconds"), [("d", 5400), ("s", 0.0625)])
def test_a_spreadsheets_count_of_days_is_read_as_it_is_mapped(read, unit, seconds):
    told = story(read("at,cpu\n45363.4375,1\n45363.5,1\n", arrival=f"at:{unit}"))
    assert [step[2] for step in told] == [0, seconds]


def test_an_unknown_column_is_reported_and_is_no_resource(read, caplog):
    assert read("at,cpu,batch\n0,1,7\n").sizes() == [{"resources": {"cpu": 1}, "weight": 1}]
    assert "'batch'" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (dated("1/3/2024", "2/3/2024"), "row 2, column 2 .*day or the month"),
        (dated("2024-03-01", "60"), "row 3, column 2 .*count of time"),
        (dated("March 2024", "2024-03-01"), "row 2, column 2 .*nor a date"),
        (dated("9:30 PM", "2024-03-01"), "row 2, column 2 .*nor a date"),
        (dated("13/3/2024", "3/14/2024"), "row 3, column 2 .*nor a date"),
        (dated("2024/13/1", "2024/13/1"), "row 2, column 2 .*nor a date"),
        (dated("13/3/2024 9:00 CST", "14/3/2024"), "row 2, column 2 .*CST.*offset"),
        (dated("45363.395833", "45364.5"), "row 2, column 2 .*arrival=COLUMN:d"),
        (dated("0", ""), "row 3, column 2 .*no time"),
        ("at,mem\n0,16\n", "row 2, column 2 .*memory=mem:Gi"),
        ("at,end,cpu\n5,4,1\n", "row 2, column 2 .*before the arrival"),
        ("at,cpu\n0,1\n1,many\n", "row 3, column 2 .*not a number"),
        ("at,cpu\n0,1\n1,0,5\n", "row 3, column 3.*3 cells"),
        ("id,at,cpu\na,0,1\nTotal,0,1\n", "row 3, column 1.*totals"),
        ("at,cpu,cores\n0,1,1\n", "row 1, column 2 .*both"),
        ("id,at,cpu\na,0,1\na,1,1\n", "row 3, column 1 .*also in row 2"),
    ],
)
def test_a_fault_names_its_place_and_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_distribution_follows_its_seed_rate_and_weights():
    workload = pickle.loads(pickle.dumps(read_workload(EXAMPLES / "distribution.toml")))
    told = story(workload, 1)
    assert told == story(workload, 1) != story(workload, 2)
    assert [step[2] for step in told] == sorted(step[2] for step in told)
    bodies = [step[3] for step in told if step[0] == "place"]
    assert len(bodies) == pytest.approx(60 * 48, rel=0.1)
    assert sum('"cpu":2000,' in body for body in bodies) / len(bodies) == pytest.approx(0.7, 0.05)


def test_a_command_file_gives_its_first_nodes_apart(read):
    workload = read(
        '{"type":"node","id":"n","capacity":{"cpu":2}}\n\n'
        '{"type":"place","id":"a","resources":{"cpu":1},"at":10}\n'
        '{"type":"node","id":"late","capacity":{"cpu":2},"at":15}\n{"type":"release","id":"a"}',
        "commands.jsonl",
    )
    assert [node["id"] for node in workload.nodes] == ["n"]
    told = [step[:3] for step in story(workload)]
    assert told == [("place", "a", 0), ("node", "late", 5), ("release", "a", 5)]


def test_nodes_come_from_a_file_or_a_flag():
    nodes = read_nodes(EXAMPLES / "nodes.csv")
    assert [node["id"] for node in nodes] == ["small-1", "small-2", "large"]
    assert nodes[2]["capacity"] == {"cpu": 32, "memory": 128 * 2**30}
    assert nodes[2]["labels"] == {"zone": "west"}
    nodes = read_nodes("2x cpu=96,memory=192Gi + cpu=8")
    assert [node["capacity"]["cpu"] for node in nodes] == ["96", "96", "8"]
    with pytest.raises(InputError, match="forgotten unit"):
        read_nodes("2x cpu=96,memory=192")
