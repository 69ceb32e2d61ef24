"""Files that were meant to be exports or tables, and are not quite what the readers expect."""

import json
import shutil

import pytest
import yaml
from click.testing import CliRunner

from moorage.cli.main import main
from tests.support.kubernetes import node, pod

NODES = {"apiVersion": "v1", "kind": "List", "items": [node("n")]}
PODS = json.dumps(NODES | {"items": [pod("p", "n")]}, indent=2)


def run(*paths, input=None):
    return CliRunner().invoke(main, ["import", *map(str, paths)], input)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (PODS[:-40], "cut off"),
        ("Warning: an old API\n" + PODS, "line 1, column 1: it looks like an export"),
        ('[{"type":"node","node":"a","maxcpu":8,"maxm', "cut off"),
        (yaml.safe_dump(NODES), "export it with `-o json`"),
    ],
)
def test_a_damaged_export_is_refused_as_one_even_in_a_folder(tmp_path, text, said):
    (tmp_path / "nodes.json").write_text(json.dumps(NODES))
    (tmp_path / "pods.json").write_text(text)
    for result in run(tmp_path), run(tmp_path / "pods.json"), run("-", input=text):
        assert (result.exit_code, result.stdout) == (1, "")
        assert said in result.stderr


def test_a_fault_in_commands_is_not_blamed_on_an_export():
    line = json.dumps({"type": "plaec", "meta": {"apiVersion": "v1"}})
    assert "plaec" in run("-", input=f"{line}\n{line}").stderr


def test_the_empty_file_of_a_failed_export_never_passes_unnoticed(tmp_path):
    (nodes := tmp_path / "nodes.json").write_text(json.dumps(NODES))
    (pods := tmp_path / "pods.json").touch()
    assert [run(*paths, input="").exit_code for paths in (["-"], [pods], [nodes, pods])] == [1] * 3
    assert f"not 1 file ({pods})" in run(tmp_path).stderr


def test_a_zip_of_csv_files_is_named_as_one(tmp_path):
    (tmp_path / "tabs").mkdir()
    (tmp_path / "tabs" / "RVTools_tabvInfo.csv").write_text("VM")
    archive = shutil.make_archive(tmp_path / "export", "zip", tmp_path / "tabs")
    assert "unpack it first" in run(archive).stderr


@pytest.mark.parametrize(
    "text", ["node\tcpu\r\na\t4", '{"type": "node", "id": "a", "capacity": {"cpu": 4}}']
)
def test_a_txt_file_is_a_table_unless_it_holds_commands(tmp_path, text):
    (path := tmp_path / "hosts.txt").write_text(text, "utf-16")
    assert json.loads(run(path).stdout)["capacity"] == {"cpu": 4}
