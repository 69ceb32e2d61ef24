import json
import re
from functools import reduce
from operator import getitem
from pathlib import Path

from jsonschema import Draft7Validator

from moorage_schemas.asyncapi import asyncapi_text
from moorage_schemas.commands import COMMANDS
from moorage_schemas.events import EVENTS

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "schemas/asyncapi.json").read_text("utf-8")
DOCUMENT = json.loads(TEXT)


def test_the_document_is_current():
    assert asyncapi_text() == TEXT, "run scripts/write-schemas"


def test_every_reference_resolves():
    references = re.findall(r'"\$ref": "(.*?)"', TEXT)
    assert len(references) > len(COMMANDS) + len(EVENTS)
    for reference in references:
        assert reduce(getitem, reference.removeprefix("#/").split("/"), DOCUMENT)


def test_each_example_in_the_manual_fits_its_own_message_and_no_other():
    manual = (ROOT / "docs/messages.md").read_text("utf-8")
    examples = [json.loads(line) for line in re.findall(r'^\{"type".*', manual, re.MULTILINE)]
    assert examples
    for example in examples:
        messages = DOCUMENT["channels"]["events" if "seq" in example else "requests"]["messages"]
        fitting = [
            name
            for name, message in messages.items()
            if Draft7Validator(DOCUMENT).evolve(schema=message["payload"]).is_valid(example)
        ]
        assert fitting == [example["type"]]
