"""Tables that could be misread: each is read rightly, or refused with the flag that settles it."""

import io
import json
import re
import shlex
from datetime import datetime, timedelta

import pytest
from click.testing import CliRunner

from moorage.cli.main import main
from moorage.formats.batch_file import read_batch
from moorage.formats.tables import Hints, Table, TableError
from moorage.simulation.trace import read_trace
from tests.estates.exports import save_workbook

GIB = 1 << 30


def run(content, flags=""):
    return CliRunner().invoke(main, ["import", "-", "--format=csv", *shlex.split(flags)], content)


def read(content, flags=""):
    result = run(content, flags)
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def batch(content, **hints):
    return read_batch(Table.read(io.BytesIO(content.encode()), Hints(**hints)))


@pytest.mark.parametrize(
    ("content", "said", "flags", "memory"),
    [
        ("name,memory,owner\na,4Gi,shop", "look like VMs.*node=name", "--column node=name", 4),
        ("server,memory,tags\na,4Gi,x", "look like VMs.*node=server", "--column node=server", 4),
        ("memory,owner\n4Gi,shop", "look like VMs.*tenant=-", "--column tenant=-", 4),
        ("node,memory\nProd Total,8Gi\na,8Gi", "row of totals", "--skip 'Prod Total'", 8),
        ("node,memory\na,8Gi\nTotal: 1,8Gi", "row of totals", "--skip 'Total: 1'", 8),
        ("name,memory,powerstate\na,4Gi,on", "look like VMs", "--column node=name", 4),
        ("node,memory\na,1048576", "memory:Mi for 1 TiB", "--column memory=memory:Mi", 1024),
        ("node,ram\na,8192", "as memory=ram:Mi for 8 GiB$", "--column memory=ram:Mi", 8),
        ("node,ram\na,268435456", "ram:Ki for 256 GiB", "--column memory=ram:Ki", 256),
        ("node,ram\na,536870912", "ram:B for bytes", "--column memory=ram:B", 0.5),
        (
            "node,memory_mib\na,4.096",
            "4096, write that or give --decimal comma",
            "--decimal comma",
            4,
        ),
        ("node,memory\na,4.096 MiB", "ambiguous", "--decimal comma", 4),
        ('node,memory_gib\na,"1,024"', "1024, .* --decimal point;", "--decimal point", 1024),
        ("node,memory\nSum,8Gi\na,8Gi", "row 2.*--skip 'Sum'", "--skip Sum", 8),
        ("node,memory\nsum,8Gi", "--keep 'sum'", "--keep sum", 8),
        ("host,vm,ram,owner\na,,4Gi,shop", "name the work", "--column tenant=-", 4),
    ],
)
def test_what_is_unclear_is_refused_until_a_flag_settles_it(content, said, flags, memory):
    refused = run(content)
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert re.search(said, refused.stderr)
    [node] = read(content, flags)
    assert node["capacity"]["memory"] == memory * GIB


@pytest.mark.parametrize(
    "content",
    [
        "node,cpu,memory_gib\r\nzürich,16,1.5\r\n".encode("cp1252"),
        "node;cpu;memory\nzürich;16;1,5 GiB",
        "node;cpu;mem (Gio)\nzürich;16;1,5",
        "node,cpu,memory\nzürich,16,1610612736",
        "Node,CPU,MemoryGiB\nzürich,16,1.5",
        "Name,NumCpu,MemoryGB\nzürich,16,1.5",
        "Name,NumCpu,MemoryTotalMB\nzürich,16,1536",
        "No.,HostName,NumCPU,Memory size in MiB,CPU %\n1,zürich,16,1536,40",
        "node,# Cores,Total Memory,memory_gib\nzürich,16,9,1.5",
    ],
)
def test_an_ordinary_sheet_is_read(content):
    assert read(content) == [
        {"type": "node", "id": "zürich", "capacity": {"cpu": 16, "memory": 1.5 * GIB}}
    ]


def test_empty_cells_are_named():
    said = run("node,count,cpu,memory,gpu\na,2,,4Gi,\nb,,,4Gi,").stderr.splitlines()
    assert said == [
        "standard input: row 2, column 3 ('cpu'): it is empty (and in 1 more row), "
        "so the node has no cpu",
        "standard input: row 3, column 2 ('count'): it is empty, so the row is one node",
    ]


def test_an_inventory_does_not_book_templates_or_what_is_off():
    sheet = "vm,host,cpu,Power State,Template\nx,a,1,on,\ny,a,1,poweredOff,\nz,a,1,off,TRUE"
    assert [(each["id"], each.get("stopped")) for each in read(sheet)] == [("x", None), ("y", True)]


def test_a_workbook_is_read_like_its_csv_file(tmp_path):
    hosts = [["Our hosts"], [], ["node", "cpu", "memory_gib"], ["007", 0.125, 64], [12, 4, "1,024"]]
    data = save_workbook(tmp_path / "a.xlsx", (1, 1), Empty=[], Hosts=hosts).read_bytes()
    clean = read("node,cpu,memory_gib\n007,0.125,64\n12,4,1024")
    assert read(data) == clean
    data = save_workbook(tmp_path / "b.xlsx", Notes=[["hello"]], Hosts=hosts).read_bytes()
    assert "--sheet: Notes, Hosts" in run(data).stderr
    assert read(data, "--sheet Hosts") == clean
    assert "not a workbook that can be read" in run(data[:900]).stderr


def test_a_workbook_may_be_a_batch_or_a_trace_with_its_own_dates(tmp_path):
    path = save_workbook(tmp_path / "a.xlsx", S=[["task", "oak", "ash"], ["t", 1.125, "x"]])
    with open(path, "rb") as file:
        assert read_batch(Table.read(file)).etc.tolist() == [[1.125, float("inf")]]
    day = datetime(2024, 3, 1)
    rows = [
        ["arrival", "end", "cpu"],
        *([day + timedelta(hours=n), day + timedelta(1), 1] for n in (0, 6)),
    ]
    with open(save_workbook(tmp_path / "b.xlsx", S=rows), "rb") as file:
        lives = read_trace(file, {}, wait=False).lives
    assert [life[:2] for life in lives] == [(0, 86400), (21600, 86400)]


@pytest.mark.parametrize("later", ["45353", "45352.5"])
def test_serial_dates_are_never_taken_for_seconds(later):
    def trace(**columns):
        return read_trace(io.BytesIO(f"start,end,cpu\n45352,{later},1".encode()), columns, False)

    for columns in ({}, {"arrival": "start:d"}):
        with pytest.raises(TableError, match="spreadsheet's date"):
            trace(**columns)
    [life] = trace(arrival="start:d", end="end:d").lives
    assert life[1] == (float(later) - 45352) * 86400


@pytest.mark.parametrize(
    "content",
    [
        "No.,oak,ash\n1,40,65\n2,25,20",
        "Nr;oak;ash\n1;40;65\n2;25;20",
        "#,task,oak,ash\n1,a,40,65\n2,b,25,20",
        "task,Row,oak,ash\na,1,40,65\nb,2,25,20",
    ],
)
def test_row_numbers_are_no_machine(content, caplog):
    found = batch(content)
    assert (found.machines, found.etc.tolist()) == (["oak", "ash"], [[40, 65], [25, 20]])
    assert "numbers" in caplog.text


@pytest.mark.parametrize(
    ("content", "name", "kept"),
    [
        ("task,a,b\nx,5,7\ny,6,9\nSum,11,16", "Sum", (3, 2)),
        ("No.,a,b\n1,5,7\n2,6,9\nAverage:,5.5,8", "Average:", (3, 2)),
        ("task,a,b,Total\nx,5,7,12\ny,6,9,15", "Total", (2, 3)),
        ("task,a,b\nx,5,7\ny,6,9\nz,1,1\nRazem,12,17", "Razem", (4, 2)),
        ("a,b,c,all\n5,7,1,13\n6,9,1,16", "all", (2, 4)),
        ("Lp,a,b\n1,5,7\n2,6,9\n3,1,1\n4,2,2", "Lp", (4, 3)),
    ],
)
def test_what_may_be_computed_from_the_times_is_refused_until_told(content, name, kept):
    with pytest.raises(TableError, match=f"--skip '{name}'"):
        batch(content)
    assert batch(content, keep=[name]).etc.shape == kept
    assert sum(batch(content, skip=[name]).etc.shape) == sum(kept) - 1


def test_an_empty_size_in_a_trace_is_named(caplog):
    read_trace(io.BytesIO(b"id,arrival,cpu,memory\na,0,,1Gi"), {}, True)
    assert "row 2, column 3 ('cpu'): it is empty" in caplog.text


def test_what_only_work_has_is_named_as_unused_in_a_table_of_nodes():
    result = run("node,cpu,owner,status\ntotal-recall,4,ops,off")
    assert "not used: 'owner', 'status'" in result.stderr
    assert json.loads(result.stdout)["id"] == "total-recall"


def test_a_state_is_the_power_state_only_if_it_says_off():
    listed = "Name,VMHost,NumCpu,Status,State\nx,a,1,fine,Running\ny,a,1,fine,Off"
    assert [each.get("stopped") for each in read(listed)] == [None, True]
    assert "not used: 'Status'" in run(listed).stderr
    assert [each.get("stopped") for each in read(listed, "--column power=-")] == [None, None]


@pytest.mark.parametrize(
    ("heading", "flags", "unit"),
    [
        ("memory_gb", "", 10**9),
        ("Memory (GB)", "", 10**9),
        ("MemoryGB", "--column memory=MemoryGB:GB", 10**9),
        ("ReservedGB", "--column memory=ReservedGB", GIB),
    ],
)
def test_gb_is_binary_only_in_a_heading_of_powershells_style(heading, flags, unit):
    [node] = read(f"node,{heading}\na,8", flags)
    assert node["capacity"]["memory"] == 8 * unit
