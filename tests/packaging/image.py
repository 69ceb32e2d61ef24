"""Follows the Dockerfile without Docker: a folder stands in for the image's file system."""

import json
import os
import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from tests.packaging.support import ROOT, run

OWN_PATHS = re.compile(r"(?<![\w/])/(src|opt|home)\b")


@dataclass
class Image:
    root: Path
    workdir: Path
    environment: dict[str, str] = field(default_factory=dict)
    entrypoint: list[str] = field(default_factory=list)
    user: str = "root"

    def command(self, words):
        return [shutil.which(words[0], path=self.environment["PATH"]), *words[1:]]


def build(folder):
    """The last stage. The stages share `folder`, and no user is created."""
    context = set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    python = folder / "usr/bin/python"
    python.parent.mkdir(parents=True)
    python.symlink_to(Path(sys.executable).resolve())
    for line in (ROOT / "Dockerfile").read_text().splitlines():
        match OWN_PATHS.sub(lambda path: f"{folder}{path[0]}", line).split():
            case [] | ["#", *_] | ["CMD", *_] | ["RUN", "useradd", *_]:
                pass
            case ["FROM", *_]:
                shutil.rmtree(folder / "src", ignore_errors=True)
                image = Image(folder, folder, {"PATH": f"{python.parent}:{os.defpath}"})
            case ["WORKDIR", path]:
                image.workdir = Path(path)
                image.workdir.mkdir(parents=True)
            case ["COPY", "--from=build", source, target]:
                assert source == target, "a virtual environment cannot be moved"
            case ["COPY", *sources, target]:
                assert set(sources) <= context, ".dockerignore hides it"
                for source in sources:
                    copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
                    copy(ROOT / source, image.workdir / target)
            case ["RUN", *words]:
                run(
                    "sh",
                    "-c",
                    " ".join(words),
                    cwd=image.workdir,
                    env=os.environ | image.environment,
                )
            case ["ENV", setting]:
                name, value = setting.split("=")
                image.environment[name] = Template(value).substitute(image.environment)
            case ["USER", user]:
                image.user = user
            case ["ENTRYPOINT", *words]:
                image.entrypoint = json.loads(" ".join(words))
            case _:
                raise AssertionError(f"this stand-in for Docker cannot follow: {line}")
    return image
