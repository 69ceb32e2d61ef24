"""Fixtures for tests on real servers. A test that uses one is marked `live` for that reason."""

import os
import signal
import sys

import pytest

from moorage.model.memory import tune_collector
from tests.stack import Kafka, MissingProgram, Redis, Stack

MOST_WORKERS = 4
"""Each may start a Kafka broker of its own."""


def pytest_configure(config):
    config.addinivalue_line("markers", "live: needs programs that uv does not install")
    # Unwind as on Ctrl-C, so that no server outlives the run.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Container images often set this, and each of hundreds of processes would compile Moorage anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False


def pytest_xdist_auto_num_workers(config):
    """The whole suite runs in parallel, and chosen files in one process. `-n` overrides this."""
    if config.args_source is pytest.Config.ArgsSource.ARGS:
        return 0
    return min((os.cpu_count() or 1) + 1, MOST_WORKERS)  # one more, since some tests mostly wait


def pytest_xdist_setupnodes():
    """Compile the search once, rather than in each worker and in the servers that they start."""
    from moorage.search.warming import warm_up

    warm_up()


def pytest_collection_finish():
    tune_collector()  # or the collector goes over the thousands of tests again and again


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"kafka_server", "redis_server"} & set(item.fixturenames):
            item.add_marker("live")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A missing program skips a test. In CI nothing excuses a live test."""
    report = yield
    if os.environ.get("CI") == "true":
        if report.skipped and item.get_closest_marker("live"):
            report.outcome = "failed"
            report.longrepr = f"a live test may not be skipped in CI: {report.longrepr}"
    elif call.excinfo and call.excinfo.errisinstance(MissingProgram):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1] + 1, str(call.excinfo.value))
    return report


@pytest.fixture(scope="session", autouse=True)
def own_configuration(tmp_path_factory):
    """Where the tests' servers keep their tokens, and their clients find them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("configuration")))
        for name in ("MOORAGE_TOKEN", "MOORAGE_CA"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def kafka_server(tmp_path_factory):
    server = Kafka(tmp_path_factory.mktemp("kafka"))
    yield server
    server.kill()


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    server = Redis(tmp_path_factory.mktemp("redis"))
    yield server
    server.kill()


@pytest.fixture
def kafka(kafka_server):
    """The session's broker, running, with no topics."""
    kafka_server.reset()
    return kafka_server


@pytest.fixture
def redis(redis_server):
    """The session's Redis, running and empty."""
    redis_server.reset()
    return redis_server


@pytest.fixture
def idle_stack(kafka, redis, tmp_path):
    """Clean servers and no services yet: `spawn` or `start` them."""
    with Stack(kafka, redis, tmp_path / "services") as stack:
        yield stack
    print(stack.tails())  # shown if the test failed


@pytest.fixture
def stack(idle_stack):
    """Every service, ready, on clean servers."""
    idle_stack.start()
    return idle_stack
