"""`moorage audit` from the command line: its lines, its page and its scripts."""

import csv
import errno
import json
import os
import re
import shlex
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from rich.console import Console

from moorage.audit.scripts import powershell_quoted, sh_quoted
from tests.cli.conftest import moorage  # noqa: F401
from tests.estates.test_proxmox import guest, host, related, store
from tests.support import kubernetes as k8s
from tests.support.guides import Guide

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "examples/cluster"
NAMES = [
    "it's",
    "\u2019; exit 7; \u2018",
    "web[1]*",
    '$(exit 7)`"',
    "<b>x</b>[red]",
    "-Name",
    "web1",
]


@pytest.fixture
def run(moorage, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    return moorage


@pytest.fixture
def rvtools(tmp_path):
    """The first host is full of VMs with odd names, and must be emptied for lack of cores."""

    def write(with_ids=True):
        hosts = [["Host", "Cluster", "# Cores", "# Memory"]]
        hosts += [[name, "<i>Prod", 16, 65536] for name in ("esx[1]", "esx'2", "esx1")]
        vms = [["VM", "Powerstate", "CPUs", "Memory", "Host", "VM ID"]]
        vms += [
            [name, "poweredOn", 2, 4096, "esx[1]", f"vm-{number}" * with_ids]
            for number, name in enumerate(NAMES * (1 + with_ids))
        ]
        for tab, rows in ("vHost", hosts), ("vInfo", vms):
            with open(tmp_path / f"RVTools_tab{tab}.csv", "w", encoding="utf-8") as file:
                csv.writer(file).writerows(rows)
        return vms[1:]

    return write


def test_the_readme_shows_what_is_printed(run):
    line, shown = re.search(
        r"```console\n\$ uv run moorage (audit [^\n]+)\n(.+?)```",
        (ROOT / "README.md").read_text(),
        re.S,
    ).groups()
    Path("examples").symlink_to(ROOT / "examples")
    assert run(line).stdout.startswith(shown.removesuffix("...\n"))
    assert Path(shlex.split(line)[-1]).stat().st_size


def test_what_import_prints_gets_the_same_answers(run):
    direct = json.loads(run(f"audit {CLUSTER} --json").stdout)
    again = run("audit - --json", input=run(f"import {CLUSTER}").stdout)
    assert json.loads(again.stdout)["pools"] == direct["pools"]


@pytest.mark.parametrize("name", ["inventory.csv", "site.yaml", "first.jsonl", "rvtools"])
def test_it_takes_what_apply_takes(run, name):
    printed = run(f"audit {ROOT / 'examples' / name} --all --html a.html --plan p").stdout
    assert "Losing a" in printed
    assert "Which rules are broken?" in Path("a.html").read_text()


def test_names_stay_text(run, rvtools):
    rvtools()
    with open("RVTools_tabvInfo.csv", "a") as file:
        file.write("\x1b[2Jx\u202e,poweredOn,16,60000,esx1,vm-99\n")
        file.write("<b>x</b>[red],poweredOn,16,60000,esx'2,vm-98\n")
    printed = run("audit . --all --html a.html").stdout
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(page := Path("a.html").read_text())
    assert not tags & {"i", "script", "link", "img"}
    assert "<b>x" not in page
    for shown in printed, "".join(texts):
        assert "<i>Prod" in shown
        assert "<b>x</b>[red]" in shown
        assert "\\x1b[2Jx\\u202e" in shown


def test_words_are_quoted_for_their_shell():
    assert powershell_quoted("a'b\u2018\u2019\u201a\u201b$\u201c") == (
        "'a''b\u2018\u2018\u2019\u2019\u201a\u201a\u201b\u201b$\u201c'"
    )
    line = "printf '%s\\n' " + " ".join(map(sh_quoted, NAMES))
    assert subprocess.check_output(["sh", "-c", line], encoding="utf-8").splitlines() == NAMES


STAND_INS = """
$vms = Get-Content vms.json -Raw | ConvertFrom-Json
function Get-VMHost { 'esx[1]', "esx'2", 'esx1' | ForEach-Object { [pscustomobject]@{Name = $_} } }
function Get-VM($Location) { $vms | Where-Object { $_.On -ceq $Location.Name } }
function Move-VM($VM, $Destination, [switch]$Confirm) { "$($VM.Number) $($Destination.Name)" }
. ./plan.ps1
"""


@pytest.mark.skipif(not shutil.which("pwsh"), reason="PowerShell is not installed")
@pytest.mark.parametrize("with_ids", [True, False])
def test_powershell_moves_the_very_vms(run, rvtools, with_ids):
    rows = rvtools(with_ids)
    vms = [
        {"Number": n, "Name": row[0], "Id": f"VirtualMachine-vm-{n}", "On": row[4]}
        | {"PowerState": "PoweredOn"}
        for n, row in enumerate(rows)
    ]
    (pool,) = json.loads(run("audit . --json --plan plan.ps1").stdout)["pools"]
    moves = [(each["origin"], each["to"]) for each in pool["balance"]["moves"]]
    expected = [f"{o['id'][3:] if with_ids else NAMES.index(o['name'])} {to}" for o, to in moves]

    def carry_out(known):
        Path("vms.json").write_text(json.dumps(known))
        command = ["pwsh", "-NoProfile", "-Command", STAND_INS]
        return subprocess.run(command, capture_output=True, encoding="utf-8")

    assert carry_out(vms).stdout.splitlines() == expected != []
    for unclear in vms * 2, []:
        done = carry_out(unclear)
        assert (done.stdout, "Export and audit again" in done.stderr) == ("", True)


def test_powercli_finds_a_vm_by_its_host_and_id(run, rvtools):
    rvtools()
    run("audit . --plan plan.ps1")
    data = Path("plan.ps1").read_bytes()
    lines = [each for each in data.decode().splitlines() if each.startswith("Move-VM")]
    form = (
        r"Move-VM -VM \(Find-VM '.+' 'esx\[1\]' 'vm-\d+'\) -Destination \(Find-Host 'esx(1|''2)'\)"
    )
    assert data.startswith(b"\xef\xbb\xbf")
    assert lines
    assert all(re.match(form, each) for each in lines)


def stand_in(name, body):
    Path("bin").mkdir(exist_ok=True)
    (path := Path("bin", name)).write_text(f"#!/bin/bash\n{body}\n")
    path.chmod(0o755)


def bash(script):
    path = f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}"
    return subprocess.check_output(["bash", "-c", script], env={"PATH": path}, text=True)


@pytest.mark.parametrize("here", ["a", "elsewhere"])
def test_each_proxmox_guest_is_migrated_from_its_node(run, here):
    odd = "b'; exit 7 $x"
    guests = [guest(100 + number, name="x\nexit 7") for number in range(4)]
    Path("resources.json").write_text(json.dumps([host("a"), host(odd), *guests]))
    (pool,) = json.loads(run("audit resources.json --json --plan p").stdout)["pools"]
    stand_in("hostname", f"echo {here}")
    stand_in("ssh", 'printf "%s " "$2"; bash -c "$3"')
    arrive = 'mkdir -p "nodes/$3/qemu-server"; touch "nodes/$3/qemu-server/$2.conf"'
    stand_in("qm", f'printf "%s|" "$@"; echo; {arrive}')
    done = bash(Path("p").read_text().replace("/etc/pve/", ""))
    lead = "root@a " * (here != "a")
    vmids = [each["origin"]["id"] for each in pool["balance"]["moves"]]
    assert len(vmids) == 2
    assert done.splitlines() == [f"{lead}migrate|{vmid}|{odd}|--online|" for vmid in vmids]


def test_a_guest_that_ha_brings_along_is_only_waited_for(run):
    nodes = [host("a", maxmem=32 << 30), *map(host, "bcde")]
    guests = [guest(100 + n, "aabcde"[n], hastate="started") for n in range(6)]
    Path("resources.json").write_text(json.dumps(nodes + guests))
    Path("rules.json").write_text(json.dumps([related("positive", 100, 101)]))
    run("audit . --plan p --goal switch-off")
    lines = re.findall(r"^(on|arrived) .*'qemu-server/10[01]", Path("p").read_text(), re.M)
    assert lines == ["on", "arrived"]


def test_a_replicated_guest_takes_its_disks_to_its_replica(run):
    rows = [*map(host, "abc"), *(store("zfs", name, 0) for name in "abc"), guest(100), guest(101)]
    job = {"id": "100-0", "type": "local", "guest": 100, "source": "a", "target": "c"}
    Path("resources.json").write_text(json.dumps(rows))
    Path("replication.json").write_text(json.dumps([job]))
    for source, piped in (".", None), ("-", run("import .").stdout):
        run(f"audit {source} --plan p", input=piped)
        moves = re.findall("qm migrate [^;]+", Path("p").read_text())
        assert moves == ["qm migrate '100' 'c' --online --with-local-disks"]
        Path("p").unlink()


def test_what_import_prints_says_why_a_host_is_closed_and_a_guest_is_tied(run):
    hosts = [host("a"), host("b"), host("c", status="offline")]
    rows = [*hosts, *(store("zfs", name, 0) for name in "abc"), guest(100)]
    Path("resources.json").write_text(json.dumps(rows))
    piped = json.loads(run("audit - --json", input=run("import .").stdout).stdout)["pools"]
    assert piped == json.loads(run("audit . --json").stdout)["pools"]
    assert piped[0]["failover"][0]["loses_quorum"] == ["a", "b"]
    assert "tied to its host by local storage" in str(piped)


def test_an_inventory_gets_moorages_own_commands(run):
    Path("i.csv").write_text("node,work,cpu\na,,8\nb,,8\na,-it's,2\na,-it's too,2\n")
    run("audit i.csv --plan p")
    stand_in("moorage", 'printf "%s|" "$@"')
    done = bash(Path("p").read_text())
    assert re.fullmatch(r"move\|--pool=default\|--index=0\|--wait\|--\|-it's( too)?\|b\|", done)


def test_kubernetes_has_a_plan_only_to_switch_off(run):
    items = [k8s.node(name) for name in "abc"] + [k8s.pod("web", "a")]
    Path("k.json").write_text(json.dumps(k8s.listing(*items)))
    assert "only --goal switch-off" in run("audit k.json --plan p", 2).stderr
    run("audit k.json --plan p --goal switch-off")
    assert (
        len(re.findall("kubectl drain --ignore-daemonsets -- '[bc]'", Path("p").read_text())) == 1
    )


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("missing.csv", 2, "Cannot read missing.csv"),
        ("empty.jsonl", 1, "there is no node"),
        ("empty.jsonl --html empty.jsonl", 2, "would be overwritten"),
        ("empty.jsonl --html no/a.html", 2, "its folder is missing"),
        ("empty.jsonl --html a.pdf", 2, "it would hold HTML"),
        ("empty.jsonl --goal repair", 2, "--plan"),
    ],
)
def test_a_mistake_is_named(run, line, status, cause):
    Path("empty.jsonl").touch()
    assert cause in run(f"audit {line}", status).stderr


def test_a_closed_pipe_does_not_cost_the_page(run, monkeypatch):
    def closed(*_):
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")

    monkeypatch.setattr("moorage.cli.audit._print", closed)
    Path("pool.jsonl").write_text('{"type": "node", "id": "oak", "capacity": {"cpu": 1}}')
    run("audit pool.jsonl --html audit.html", 1)
    assert "oak" in Path("audit.html").read_text(encoding="utf-8")


def test_the_guide(tmp_path):
    Guide("docs/audit.md", tmp_path).follow()


def test_a_terminal_is_shown_the_progress(run, monkeypatch):
    monkeypatch.setattr(Console, "is_terminal", True)
    assert "reading the files" in run(f"audit {CLUSTER} --json").stderr
    assert run("audit missing.csv", 2).stderr.endswith("No such file or directory.\n")
