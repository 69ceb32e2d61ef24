import pytest

from tests.stack import Stack


@pytest.fixture(scope="module")
def shared_stack(kafka_server, redis_server, tmp_path_factory):
    """Every service, for a module whose tests keep to pools of their own."""
    kafka_server.reset()
    redis_server.reset()
    with Stack(kafka_server, redis_server, tmp_path_factory.mktemp("services")) as stack:
        stack.start()
        yield stack
