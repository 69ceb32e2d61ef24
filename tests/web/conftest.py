"""Real `moorage serve` processes, on loopback and a free port."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.stack.process import reserve_port


@contextmanager
def servers(folder):
    started = []

    def start(*options):
        program, data = Path(sys.executable).with_name("moorage"), folder / "moorage.db"
        process = subprocess.Popen(
            [program, "serve", "--data", data, "--port", str(reserve_port()), *options],
            stdout=subprocess.PIPE,
            text=True,
            env={name: value for name, value in os.environ.items() if name != "MOORAGE_TOKEN"},
        )
        started.append(process)
        line = process.stdout.readline()
        assert line, "moorage serve did not start"
        process.url = line.split()[-1]
        return process

    try:
        yield start
    finally:
        for process in started:
            process.kill()
            process.wait()
            process.stdout.close()


@pytest.fixture
def serve(tmp_path):
    """Starts a server with these options, on the test's data file. Its process has a `url`."""
    with servers(tmp_path) as start:
        yield start


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """The URL of one server, for tests that each keep to a pool of their own."""
    with servers(tmp_path_factory.mktemp("served")) as start:
        yield start().url


@pytest.fixture
def served(serve):
    """The URL of a fresh server, which leaves moves to an executor."""
    return serve().url
