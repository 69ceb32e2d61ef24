import shlex

import pytest
from click.testing import CliRunner

from moorage.cli.main import main
from tests.web.conftest import serve, served, shared_server  # noqa: F401


@pytest.fixture
def moorage(monkeypatch):
    """Runs a command line in this process, and checks its exit status unless that is None."""
    for name in ("MOORAGE_POOL", "MOORAGE_TOKEN"):
        monkeypatch.delenv(name, raising=False)

    def invoke(line, status=0, input=None):
        result = CliRunner().invoke(main, shlex.split(line), input, catch_exceptions=False)
        assert status in (None, result.exit_code), result.output
        return result

    return invoke


@pytest.fixture
def server(served, monkeypatch):  # noqa: F811
    monkeypatch.setenv("MOORAGE_URL", served)
