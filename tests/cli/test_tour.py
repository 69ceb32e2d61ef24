"""The README, run as it is written."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
PROGRAM = Path(sys.executable).with_name("moorage")
STEPS = re.findall(r"^\$ moorage (.+)\n((?:(?!\$ |```).*\n)*)", README, re.MULTILINE)
LEFT_WAITING = 3


def take_the_tour(url):
    assert len(STEPS) > 10
    for line, shown in STEPS:
        done = subprocess.run(
            [PROGRAM, *shlex.split(line)],
            env={"MOORAGE_URL": url, "PYTHONUTF8": "1"},
            capture_output=True,
            encoding="utf-8",
            timeout=90,
        )
        expected = LEFT_WAITING if line.startswith("place render") else 0
        assert done.returncode == expected, (line, done.stdout, done.stderr)
        assert shown in done.stdout, line


def test_the_tour_in_one_process(serve):
    take_the_tour(serve("--confirm-moves").url)


def test_the_tour_on_kafka(stack):
    executor = stack.run("executor", [sys.executable, ROOT / "examples/executor.py", "default"])
    try:
        take_the_tour(stack.start_web())
    finally:
        executor.kill()


@pytest.mark.parametrize("name", ["run", "simulate", "schedule"])
def test_the_commands_that_need_no_server(name, tmp_path):
    [line] = re.findall(rf"^uv run moorage ({name} .+)", README, re.MULTILINE)
    words = shlex.split(line, comments=True)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    done = subprocess.run([PROGRAM, *words], cwd=tmp_path, capture_output=True, check=True)
    assert done.stdout
    assert all((tmp_path / word).stat().st_size for word in words if "." in word)


def test_every_page_is_listed_and_every_link_leads_somewhere():
    links = set(re.findall(r"\]\((?!https?:)([^)#]+)", README))
    assert {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")} <= links
    assert [link for link in links if not (ROOT / link).exists()] == []
