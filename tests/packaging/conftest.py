import pytest

from tests.packaging.support import run_example
from tests.stack.services import MOORAGE


@pytest.fixture(scope="session")
def example_events(tmp_path_factory):
    """What the checkout itself answers to the example."""
    events = run_example(MOORAGE, tmp_path_factory.mktemp("example"))
    assert "placed" in {event["type"] for event in events}
    return events
