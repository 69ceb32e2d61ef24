"""The guide to the Kafka topics, followed as it is written."""

from tests.stack import require
from tests.support.guides import Guide


def test_kcat_places_work_and_confirms_its_move(shared_stack, tmp_path):
    require("kcat", "kcat")
    Guide(
        "docs/kafka.md", tmp_path, MOORAGE_KAFKA=shared_stack.environment["MOORAGE_KAFKA"]
    ).follow()
