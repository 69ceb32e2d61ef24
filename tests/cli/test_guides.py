"""The tour and the task guides, followed as they are written. Each keeps to its own pool."""

import pytest

from tests.support.guides import Guide
from tests.web.conftest import servers


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with servers(tmp_path_factory.mktemp("guides")) as start:
        yield start("--confirm-moves").url


@pytest.mark.parametrize("page", ["tour", "failover", "maintenance", "teams"])
def test_the_guide(page, url, tmp_path):
    guide = Guide(f"docs/{page}.md", tmp_path, MOORAGE_URL=url, XDG_STATE_HOME=str(tmp_path))
    while guide.steps:
        # The server keeps a verdict on failover for a while, if it was slow to work out.
        guide.take_step(patiently=guide.steps[0].line == "moorage status")
