"""Adds the messages to the OpenAPI document. FastAPI never sees them: they pass as bytes."""

from __future__ import annotations

from typing import Any

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from moorage.model.plain_json import Json
from moorage_schemas.commands import COMMANDS, Command
from moorage_schemas.events import Event


class Problem(TypedDict):
    detail: str


def message(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def one_or_many(name: str) -> Json:
    return {"anyOf": [message(name), {"type": "array", "items": message(name)}]}


def content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def body(schema: Json) -> Json:
    return {"requestBody": {"required": True, **content(schema)}}


PLACE = message(f"command.{COMMANDS['place'].__name__}")
PROBLEMS: dict[int | str, Json] = {
    "4XX": {"model": Problem, "description": "The request is at fault. `detail` says how."},
    503: {"model": Problem, "description": "The services cannot be reached."},
}


def add_messages(document: Json) -> Json:
    schemas = document["components"]["schemas"]
    messages: dict[str, Any] = {"command": Command, "event": Event}
    for name, union in messages.items():
        template = f"#/components/schemas/{name}.{{model}}"
        schema = TypeAdapter(union).json_schema(ref_template=template)
        schemas |= {f"{name}.{model}": each for model, each in schema.pop("$defs").items()}
        schemas[name.title()] = schema
    schemas["History"]["properties"]["items"]["items"] = message("Event")
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]
    return document
