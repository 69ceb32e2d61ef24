"""What an RVTools export is read as, whichever version wrote it and whoever saved it since."""

import struct
import zipfile

import pytest

from moorage.estates.commands import commands
from moorage.estates.reading import read_estate
from moorage.estates.sources import Flags, read_sources
from moorage.formats import workbooks
from moorage.formats.reading import InputError
from tests.estates.exports import host, save_csv, save_workbook, vm

GIB = 1 << 30
HOSTS = [host("a.example"), host("b.example")]
VMS = [vm("büro", "a.example"), vm("old", "b.example", Powerstate="poweredOff")]


@pytest.fixture
def read(tmp_path):
    return lambda **tabs: read_estate([save_csv(tmp_path / "export", **tabs)])


def work_of(estate):
    return {each.id: each for pool in estate.pools for each in pool.work}


def adoptions(estate):
    return {each["id"]: each for each in commands(estate) if each["type"] == "adopt"}


def renamed(records, **headings):
    names = {old: new for new, old in headings.items()}
    return [{names.get(key, key): value for key, value in each.items()} for each in records]


def test_only_what_is_powered_on_runs_and_the_rest_is_told(read):
    estate = read(
        vHost=HOSTS,
        vInfo=[
            *VMS,
            vm("paused", "a.example", Powerstate="suspended"),
            vm("base", "a.example", Template="True"),
            vm("replica", "a.example", **{"SRM Placeholder": "True"}),
            vm("ghost", "a.example", **{"Connection state": "orphaned"}),
            vm("unreadable", "a.example", CPUs=0, Memory=""),
            vm("stray", "c.example"),
        ],
    )
    running = {name: each.running for name, each in work_of(estate).items()}
    assert running == {"büro": True, "old": False, "paused": False}
    assert work_of(estate)["büro"].resources == {"cpu": 2, "memory": 4 * GIB}
    for name in ("base", "replica", "ghost", "unreadable", "stray", "c.example"):
        assert name in " ".join(estate.left_out)


def test_every_way_of_saving_it_reads_alike(read, tmp_path):
    clean = read(vHost=HOSTS, vInfo=VMS)
    ways = [
        save_workbook(tmp_path / "new.xlsx", vInfo=VMS, vNetwork=[["VM"]], vHost=HOSTS, vDisk=[]),
        save_workbook(tmp_path / "old.xlsx", (2, 1), tabvInfo=VMS, tabvHost=HOSTS),
        save_workbook(
            tmp_path / "internal.xlsx",
            vInfo=renamed(VMS, vInfoVMName="VM", vInfoMemory="Memory", vInfoHost="Host"),
            vHost=renamed(HOSTS, vHostName="Host", vHostMemorySize="# Memory"),
        ),
        save_csv(tmp_path / "unicode", "utf-16", "\t", vInfo=VMS, vHost=HOSTS, vHealth=[{"a": 1}]),
    ]
    for n, mark in enumerate(",. '\u00a0"):
        vms = [each | {"Memory": f"4{mark}096", "Template": "FALSCH"} for each in VMS]
        hosts = [each | {"# Memory": f"65{mark}536"} for each in HOSTS]
        ways.append(save_csv(tmp_path / str(n), "cp1252", ";", vInfo=vms, vHost=hosts))
    for path in ways:
        assert read_estate([path]) == clean, path
    files = [path.rename(tmp_path / f"{n}.csv") for n, path in enumerate(ways[-1].iterdir())]
    assert read_estate(files) == clean


def test_clusters_of_one_name_and_standalone_hosts_are_pools_of_their_own(tmp_path):
    def export(vcenter, *hosts):
        of = {"VI SDK Server": vcenter}
        vms = [vm("web", hosts[0]["Host"], **of)]
        return save_workbook(tmp_path / f"{vcenter}.xlsx", vInfo=vms, vHost=[h | of for h in hosts])

    east = export("east", host("a"), host("t1", "Test"), host("t2", "Test", Datacenter="Lab"))
    west = export("west", host("a"), host("lone", ""))
    sizes = {pool.name: len(pool.work) for pool in read_estate([east, west]).pools}
    assert sizes == {"east/Prod": 1, "west/Prod": 1, "DC/Test": 0, "Lab/Test": 0, "lone": 0}
    assert [pool.name for pool in read_estate([east, west], ["lone"], "edge").pools] == ["edge"]
    with pytest.raises(InputError, match="choose one with --cluster"):
        read_estate([west], pool="edge")
    (again := tmp_path / "again.xlsx").write_bytes(east.read_bytes())
    with pytest.raises(InputError, match="one export of each vCenter"):
        read_estate([east, again])


def test_vms_of_one_name_keep_their_ids_in_any_order(read):
    twins = [
        vm("web", "a.example", **{"VM ID": "vm-2"}),
        vm("web", "b.example", **{"VM ID": "vm-1"}),
    ]
    for vms in (twins, twins[::-1]):
        nodes = {name: each.node for name, each in work_of(read(vHost=HOSTS, vInfo=vms)).items()}
        assert nodes == {"web (vm-2)": "a.example", "web (vm-1)": "b.example"}
    assert len(work_of(read(vHost=HOSTS, vInfo=[vm("web", "a.example")] * 3))) == 3


def test_hosts_that_take_no_work_are_closed_and_the_fullest_sets_the_overcommit(read):
    hosts = [host("a"), host("b", **{"in Maintenance Mode": "True"}), host("c"), host("d")]
    hosts[3] |= {"# Memory": ""}
    vms = [vm(f"v{n}", "a", CPUs=7, Memory=13000) for n in range(6)]
    vms += [vm("cut off", "c", **{"Connection state": "disconnected"}), vm("dark", "d")]
    [pool] = read(vHost=hosts, vInfo=vms).pools
    closed = [node.closed for node in pool.nodes]
    assert closed == [None, "in maintenance", "disconnected", "disconnected"]
    assert (pool.overcommit, pool.unseen) == ({"cpu": 6, "memory": 1.2}, ["dark"])


def test_the_assumptions_follow_the_flags(tmp_path):
    full = [vm(f"v{n}", "a", CPUs=8, Memory=16384) for n in range(5)]
    folder = save_csv(tmp_path, vHost=[host("a")], vInfo=full)
    assert read_estate([folder], pool="own", overcommit={"cpu": 2}).assumed[:2] == [
        "A host may hand out 2 times its CPU and all its memory.",
        "In own, a host may hand out 1.25 times its memory, as the fullest does.",
    ]


def test_a_vm_runs_only_where_all_its_datastores_are(read):
    found = adoptions(
        read(
            vHost=[host(name) for name in "abcd"],
            vInfo=[vm(name, "a", Path="[san] x/x.vmx") for name in ("free", "pair", "tied")],
            vDisk=[
                {"VM": "pair", "Disk Path": "[nas] x/x.vmdk"},
                {"VM": "tied", "Disk Path": "[local] x/x.vmdk"},
            ],
            vDatastore=[
                {"Name": "san", "Hosts": "a, b, c, d"},
                {"Name": "nas", "Hosts": "a, b"},
                {"Name": "local", "Hosts": "a"},
            ],
        )
    )
    assert {name: (each["movable"], each.get("rules")) for name, each in found.items()} == {
        "free": (True, None),
        "pair": (True, [{"kind": "label", "key": "node", "in": ["a", "b"]}]),
        "tied": (False, None),
    }


def test_rules_owners_priorities_and_usage_are_carried_over(tmp_path):
    rules = {"Cluster rule(s)": "Anti Affinity, Affinity, Other", "Cluster rule name(s)": "x, y, z"}
    folder = save_csv(
        tmp_path,
        vHost=[host("a.example", Cabinet="r1")],
        vInfo=[vm("db", "A", Team="shop", **rules, **{"HA Restart Priority": "high"})],
        vCPU=[{"VM": "db", "Overall": "1,500"}],
        vMemory=[{"VM": "db", "Consumed": 1024}],
    )
    estate = read_sources([folder], Flags(columns={"owner": "Team", "rack": "Cabinet"})).estate
    node, db, *_, usage = commands(estate)
    assert (node["labels"], db["tenant"], db["priority"]) == ({"rack": "r1"}, "shop", 1)
    assert [(rule["kind"], rule["tag"]) for rule in db["rules"]] == [
        ("anti_affinity", "drs:x"),
        ("affinity", "drs:y"),
    ]
    assert db["tags"] == ["drs:x", "drs:y"]
    assert usage["members"] == [{"id": "db", "cpu": 0.75, "memory": GIB}]
    assert "1 DRS rule (z)" in estate.left_out[0]


def test_a_host_whose_name_lost_a_prefix_is_matched_and_that_is_said(read):
    vms = [vm(name, name, Cluster="Prod") for name in ("acmeesx1.example", "esx2", "oldesx2")]
    estate = read(vHost=[host("esx1"), host("esx2")], vInfo=vms)
    assert sorted(each.node for each in work_of(estate).values()) == ["esx1", "esx2"]
    assert "acmeesx1.example as esx1" in estate.assumed[-1]


@pytest.mark.parametrize(
    ("tabs", "said"),
    [
        ({"vInfo": VMS}, "its vHost is missing"),
        ({"vHost": HOSTS}, "its vInfo is missing"),
        ({"vHost": [{"Host": "a", "# Cores": 4}], "vInfo": VMS}, "needs the column '# Memory'"),
        ({"vHost": [host("x")], "vInfo": VMS}, "none of the 2 hosts"),
        ({"vHost": [host("a", **{"# Memory": 512})], "vInfo": VMS}, "too little for a host"),
        (
            {"vHost": HOSTS, "vInfo": [vm("v", "a", Memory="10.24")]},
            "row 2, column 5 .*not a whole",
        ),
        ({"vHost": HOSTS, "vInfo": [vm("v", "a", Powerstate="up")]}, "'up' is not poweredOn"),
    ],
)
def test_a_fault_is_named(read, tabs, said):
    with pytest.raises(InputError, match=said):
        read(**tabs)


@pytest.mark.parametrize(("stated", "said"), [(3 << 30, "unpacks to 3.0 GiB"), (9, "Bad CRC")])
def test_a_workbook_is_not_unpacked_past_the_limit_whatever_size_it_states(tmp_path, stated, said):
    path = save_workbook(tmp_path / "export.xlsx", vInfo=VMS, vHost=HOSTS)
    with zipfile.ZipFile(path) as archive:
        name = archive.namelist()[-1].encode()
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.rindex(name) - 22, stated)  # in the central directory
    path.write_bytes(data)
    with pytest.raises(InputError, match=said):
        read_estate([path])


def test_a_workbook_whose_shared_texts_fill_gigabytes_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 200_000)
    vms = [vm(f"v{n}", "a.example", Annotation="x" * 30_000) for n in range(7)]
    read_estate([save_workbook(tmp_path / "less.xlsx", vInfo=vms[:6], vHost=HOSTS)])
    with pytest.raises(InputError, match="unpacks to"):
        read_estate([save_workbook(tmp_path / "more.xlsx", vInfo=vms, vHost=HOSTS)])


def test_a_workbook_is_read_though_its_zip_headers_differ_in_their_times(tmp_path):
    path = save_workbook(tmp_path / "export.xlsx", vInfo=VMS, vHost=HOSTS)
    clean, data = read_estate([path]), bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        for part in archive.infolist():
            data[part.header_offset + 10] += 1
    path.write_bytes(data)
    assert read_estate([path]) == clean


def test_a_vm_that_shares_a_virtual_bus_cannot_migrate(read):
    disks = [
        {"VM": "büro", "Shared Bus": "virtualSharing"},
        {"VM": "old", "Shared Bus": "noSharing"},
    ]
    found = adoptions(read(vHost=HOSTS, vInfo=VMS, vDisk=disks))
    assert [name for name, each in found.items() if "cannot_migrate" in each] == ["büro"]


def test_other_tabs_are_passed_over_and_other_tables_are_not(tmp_path):
    save_csv(tmp_path, vHost=HOSTS, vInfo=VMS)
    (tmp_path / "networks.csv").write_text("VM,Network,Host,VI SDK Server,VI SDK UUID\na,b,c,d,e")
    (tmp_path / "stabvms_table_vcpu.csv").write_text("node,cpu\noak,4")
    sources = read_sources(sorted(map(str, tmp_path.iterdir())), Flags())
    assert [each.command["id"] for each in sources.others] == ["oak"]
