"""The README, the tour and the worked examples, run as they are written."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from moorage.cli.event_lines import event_line
from moorage.cli.main import main
from tests.support.guides import ROOT, Guide

README = (ROOT / "README.md").read_text()
TOUR = (ROOT / "docs/tour.md").read_text()
COMING_FROM = (ROOT / "docs/coming-from.md").read_text()
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
PROGRAM = Path(sys.executable).with_name("moorage")


def test_the_tour_on_kafka(stack, tmp_path):
    executor = stack.run("executor", [sys.executable, ROOT / "examples/executor.py", "default"])
    try:
        Guide("docs/tour.md", tmp_path, MOORAGE_URL=stack.start_web()).follow()
    finally:
        executor.kill()


@pytest.mark.parametrize("name", ["run", "simulate", "schedule"])
def test_the_commands_that_need_no_server(name, tmp_path):
    [line] = re.findall(rf"^uv run moorage ({name} .+)", README + TOUR, re.MULTILINE)
    words = shlex.split(line, comments=True)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    done = subprocess.run([PROGRAM, *words], cwd=tmp_path, capture_output=True, check=True)
    assert done.stdout
    assert all((tmp_path / word).stat().st_size for word in words if "." in word)


@pytest.mark.parametrize("system", ["Kubernetes", "YARN", "Nomad"])
def test_the_example_for_those_who_come_from(system, moorage):
    section = COMING_FROM.partition(f"\n## {system}\n")[2]
    commands, shown = re.search(r"```json\n(.+?)```\s+```text\n(.+?)```", section, re.S).groups()
    events = map(json.loads, moorage("run -", input=commands).stdout.splitlines())
    said = [event_line(event).plain for event in events if event["type"] != "accepted"]
    assert said == shown.splitlines()


def test_the_readme_lists_every_page():
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in README
    ] == []


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def unknown_words(line):
    command, words = main, line.partition(" -- ")[0].split()
    while isinstance(command, click.Group) and words and re.fullmatch("[a-z][a-z-]*", words[0]):
        if not (command := command.commands.get(name := words.pop(0))):
            return [name]
    flags = {
        "--help",
        *(flag for each in command.params for flag in each.opts + each.secondary_opts),
    }
    return [word for word in words if re.fullmatch("--[a-z-]+", word) and word not in flags]


def test_every_command_and_flag_in_the_manual_exists():
    command_line = re.compile(r"(?:`|^|\$ |\$\(|\| |uv run )moorage ([^`|)#;&\n]+)", re.M)
    assert [
        (page.name, line)
        for page in PAGES
        for line in command_line.findall(page.read_text("utf-8").replace("\\\n", ""))
        if unknown_words(line)
    ] == []
