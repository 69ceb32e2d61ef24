import json
from pathlib import Path

import pytest

from tests.estates.exports import host, save_csv, vm

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def read(moorage):
    def commands(form, text):
        output = moorage(f"apply - --dry-run --format {form}", input=text).stdout
        return [json.loads(line) for line in output.splitlines()]

    return commands


def test_yaml_words_stay_text_where_text_is_meant(read):
    node, place = read(
        "yaml",
        """
type: node
id: 1e3
capacity: {cpu: 1.5}
labels: {country: no, rack: 010, bought: 2024-01-02, slot: 12}
---
- <<: {type: place, wait: no}
  id: 7
  count: 2
  resources: {cpu: 1}
  tags: [on, 1.10]
  rules: [{kind: any, of: [{kind: label, key: slot, in: [12, no], soft: yes}]}]
  meta: {port: 80, day: 2024-01-02, zip: "12"}
""",
    )
    assert (node["id"], node["capacity"]) == ("1e3", {"cpu": 1.5})
    assert node["labels"] == {"country": "no", "rack": "010", "bought": "2024-01-02", "slot": "12"}
    assert [place[key] for key in ("id", "count", "wait")] == ["7", 2, False]
    assert place["tags"] == ["on", "1.10"]
    [rule] = place["rules"][0]["of"]
    assert (rule["in"], rule["soft"]) == (["12", "no"], True)
    assert place["meta"] == {"port": 80, "day": "2024-01-02", "zip": "12"}


def test_an_inventory_from_a_spreadsheet_reads_like_a_clean_one(read):
    clean = read("csv", "node,work,cpu,memory_gib\na,,16,64\na,mail,0.5,8\n")
    saved = "\ufeffOur hosts;;;\r\n;;;\r\nName;Host;vCPUs;RAM (GiB)\r\nmail;a;0,5;8\r\n;a;16;64\r\n"
    assert read("csv", saved.encode()) == clean
    resources = {"cpu": 0.5, "memory": 8 * 2**30}
    assert clean[1] == {"type": "adopt", "id": "mail", "node": "a", "resources": resources}


@pytest.mark.parametrize(
    ("form", "text", "said"),
    [
        ("jsonl", '{"type": "cordon", "node": "a"}\n\n{"type": "plaec"}', "line 3"),
        ("jsonl", '[\n{"type": "cordon"}]', "JSON array"),
        ("yaml", "- {type: cordon, node: a}\n- {type: cordon}", "line 2"),
        ("yaml", "type: node\nid: a\nid: b", "line 3: each key"),
        ("yaml", "type: node\n id: [", "line 2"),
        ("yaml", "type: node\nid: !!python/name:os.getcwd x", "line 2: the tag"),
        ("yaml", "type: node\nmeta: &a [*a]", "nested deeper"),
        ("yaml", "just words", "line 1: expected fields"),
        ("csv", "node,vm,cpu\na,,4\n,x,1", "row 3, column 1"),
        ("csv", "node,vm,cpu\na,x,4\nb,x,1", "also in row 2"),
        ("csv", "vm,cpu\nx,1", "node or host"),
    ],
)
def test_a_fault_names_its_line(moorage, form, text, said):
    result = moorage(f"apply - --dry-run --format {form}", 1, text)
    assert said in result.stderr
    assert not result.stdout


def test_the_examples_apply_and_an_invalid_file_sends_nothing(moorage, server):
    moorage("apply -", 1, '{"type": "node", "id": "a", "capacity": {"cpu": 1}}\n{}')
    assert json.loads(moorage("status --json").stdout)["seq"] == 0
    for name, nodes, running in (
        ("first.jsonl", 3, 9),
        ("site.yaml", 2, 2),
        ("inventory.csv", 2, 3),
        ("nodes.csv", 3, 0),
    ):
        moorage(f"apply '{EXAMPLES / name}' --pool {name}")
        pool = json.loads(moorage(f"status --json --pool {name}").stdout)
        assert (pool["nodes"], pool["running"]) == (nodes, running)
    result = moorage("apply - --format csv", 1, "host,vm,cpu\na,,4\nb,x,1\na,y,1")
    assert "line 3: rejected" in result.stderr
    assert "1 placed" in result.stdout


def test_a_row_that_would_shrink_a_node_below_its_work_needs_telling_twice(moorage, server):
    moorage("apply -", input='{"type":"node","id":"a","capacity":{"cpu":8},"overcommit":{"cpu":2}}')
    result = moorage("apply - --format csv", input="host,vm,cpu\na,x,8\na,y,8\na,z,4")
    assert "1 violation:\n  default: z runs on a" in result.stderr
    moorage("apply - --format csv", input="host,vm,cpu\na,,8")
    slip = "host,vm,cpu\na,,2"
    assert (
        "line 2 would leave a with 2 cpu, 500% full"
        in moorage("apply - --format csv", 1, slip).stderr
    )
    assert json.loads(moorage("status --json").stdout)["capacity"] == {"cpu": 16}
    moorage("apply - --format csv --force", input=slip)
    assert json.loads(moorage("status --json").stdout)["capacity"] == {"cpu": 4}


def test_a_blank_name_is_caught_when_the_work_comes_in_the_same_file(moorage, server):
    moorage("node add a cpu=16")
    said = moorage("apply - --format csv", 1, "host,vm,cpu\na,,2\na,x,10").stderr
    assert "line 2 would leave a with 2 cpu, 500% full" in said
    for _ in range(2):  # the second time, x must not be counted twice
        moorage("apply - --format csv", input="host,vm,cpu\na,x,10")
    moorage("apply - --format csv", input="host,vm,cpu\na,,12\na,x,10")


def test_an_export_goes_to_the_pool_that_is_named_or_says_where_it_went(moorage, server):
    command = f"apply '{EXAMPLES / 'rvtools'}' --cluster Test"
    assert "moorage status --pool Test" in moorage(command).stdout
    assert "moorage status" not in moorage(f"{command} --pool default").stdout
    assert json.loads(moorage("status --json").stdout)["nodes"] == 2


def test_an_export_is_applied_again_unless_it_would_empty_its_pool(moorage, server, tmp_path):
    def apply(on, count, status=0):
        vms = [vm(f"v{n}", on) for n in range(count)]
        return moorage(f"apply '{save_csv(tmp_path, vHost=[host(on, 'Lab')], vInfo=vms)}'", status)

    result = moorage(f"apply '{EXAMPLES / 'rvtools'}'")
    assert "2 violations:\n  Prod: db-1 runs on esx1.example" in result.stderr
    assert "1 template (debian)" in result.stderr
    apply("a", 12)
    assert "1 workload, forgotten" in apply("a", 11).stdout
    assert "lacks 10 workloads" in apply("a", 1, 1).stderr
    assert "none of the 1 node (a)" in apply("b", 11, 1).stderr
    assert json.loads(moorage("status --json --pool Lab").stdout)["running"] == 11


def test_clusters_of_two_systems_share_a_pool_only_when_told_twice(moorage, server):
    pve = '[{"type":"node","id":"node/p","node":"p","maxcpu":8,"maxmem":68719476736}]'
    moorage(f"apply '{EXAMPLES / 'rvtools'}' --cluster Test --pool default")
    assert "holds a cluster from vmware" in moorage("apply -", 1, pve).stderr
    moorage("apply - --force", input=pve)
    moorage("apply -", input=pve)
