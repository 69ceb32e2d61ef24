"""JSON Schema for the messages, generated from their models."""

import json
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from moorage_schemas.commands import Command
from moorage_schemas.events import Event


class WithoutFieldTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def schema_files() -> dict[str, str]:
    """The text of each schema file, by its name."""
    return {
        "command.schema.json": _text("command", Command),
        "event.schema.json": _text("event", Event),
    }


def _text(name: str, messages: Any) -> str:
    schema = TypeAdapter(messages).json_schema(schema_generator=WithoutFieldTitles)
    heading = {"$schema": GenerateJsonSchema.schema_dialect, "title": f"Moorage {name}"}
    return json.dumps(heading | schema, indent=2) + "\n"
