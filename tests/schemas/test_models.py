import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from pydantic import TypeAdapter

from moorage_schemas.commands import COMMANDS, Command
from moorage_schemas.events import EVENTS, Event
from moorage_schemas.json_schema import schema_files
from moorage_schemas.rules import RULES

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/messages.md").read_text(encoding="utf-8")
EXAMPLES = [json.loads(line) for line in re.findall(r'^\{"type".*', MANUAL, re.MULTILINE)]
MODELS = COMMANDS | RULES | EVENTS


def json_schema(name):
    return Draft202012Validator(json.loads(schema_files()[f"{name}.schema.json"]))


def test_the_schema_files_are_current():
    on_disk = {path.name: path.read_text("utf-8") for path in ROOT.glob("schemas/*.schema.json")}
    assert on_disk == schema_files(), "run scripts/write-schemas"


@pytest.mark.parametrize(("name", "messages"), [("command", Command), ("event", Event)])
def test_the_manuals_examples_fit_the_schema_and_survive_their_models(name, messages):
    schema, adapter = json_schema(name), TypeAdapter(messages)
    schema.check_schema(schema.schema)
    examples = [example for example in EXAMPLES if ("seq" in example) == (name == "event")]
    assert examples
    for example in examples:
        schema.validate(example)
        model = adapter.validate_python(example)
        assert json.loads(model.model_dump_json(exclude_unset=True)) == example
        assert adapter.validate_json(model.model_dump_json()) == model


@pytest.mark.parametrize(
    "fault",
    [
        {"count": 0},
        {"tgas": []},
        {"resources": {"cpu": -1}},
        {"rules": [{"kind": "cardinality", "tag": "a"}]},
        {"rules": [{"kind": "label", "key": "a", "in": ["b"], "not_in": ["c"]}]},
    ],
)
def test_the_json_schema_refuses_bad_commands(fault):
    schema, command = json_schema("command"), {"type": "place", "id": "a", "resources": {}}
    assert schema.is_valid(command)
    assert not schema.is_valid(command | fault)


@pytest.mark.parametrize("name", MODELS)
def test_every_message_and_field_is_described(name):
    assert f"`{name}`" in MANUAL
    for attribute, field in MODELS[name].model_fields.items():
        assert field.description, attribute
        assert f"`{field.alias or attribute}`" in MANUAL
