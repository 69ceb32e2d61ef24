"""An installed Moorage is whole, and needs nothing from the checkout."""

import shutil

import pytest

from tests.packaging.support import ROOT, run, run_example
from tests.stack import require

pytestmark = pytest.mark.live


def uv(*arguments):
    return run(require("uv", "uv (pipx install uv)"), *arguments, cwd=ROOT)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Shared, so that the dependencies are installed once. It has none of the dev group."""
    folder = tmp_path_factory.mktemp("environment")
    uv("venv", folder)
    return folder


@pytest.fixture
def install(environment):
    def install(requirement):
        uv("pip", "install", "--python", environment, "-c", "constraints.txt", requirement)
        return environment / "bin/moorage"

    yield install
    uv("pip", "uninstall", "--python", environment, "moorage")


def test_a_wheel_runs_the_example(install, example_events, tmp_path):
    uv(
        "build", "--out-dir", tmp_path / "dist"
    )  # by way of the source archive, so that is whole too
    (wheel,) = tmp_path.glob("dist/*.whl")
    assert run_example(install(wheel), tmp_path) == example_events


def test_an_install_from_git_runs_the_example(install, example_events, tmp_path):
    # A repository of the files as they are now, so that the test sees uncommitted work.
    repository = tmp_path / "repository"
    git = [require("git", "git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    passing = shutil.ignore_patterns(".git", ".venv", ".*_cache", ".hypothesis", "__pycache__")
    shutil.copytree(ROOT, repository, ignore=passing)
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "Test"]):
        run(*git, *step, cwd=repository)
    assert run_example(install(f"git+{repository.as_uri()}"), tmp_path) == example_events
