"""Completes the OpenAPI document. FastAPI never sees the messages: they pass as bytes.

Client generators name a class after a schema's title, and send every default that they are shown.
So each schema gets one title of its own, and what is sent has its defaults in words.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from moorage.model.plain_json import Json
from moorage.web.reference import examples, wording
from moorage_schemas.commands import COMMANDS, Command
from moorage_schemas.events import EVENTS, Event
from moorage_schemas.fields import Quantity
from moorage_schemas.rules import RULES, Rule

SCHEMAS = "#/components/schemas/"
_QUANTITY = TypeAdapter(Quantity).json_schema()
_AMOUNT = {"anyOf": [{"type": "integer"}, {"type": "number"}]}


class Problem(TypedDict):
    """What went wrong, in one sentence for a person."""

    detail: str


def message(name: str) -> Json:
    return {"$ref": SCHEMAS + name}


def one_or_many(name: str) -> Json:
    return {"anyOf": [message(name), {"type": "array", "items": message(name)}]}


def content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def body(schema: Json) -> Json:
    return {"requestBody": {"required": True, **content(schema)}}


PLACE = message("PlaceCommand")
PROBLEMS: dict[int | str, Json] = {
    "4XX": {"model": Problem, "description": "The request is at fault. `detail` says how."},
    503: {"model": Problem, "description": "The services cannot be reached."},
}


def add_messages(routes: Json) -> Json:
    answers = routes["components"]["schemas"]
    document: Json = _renamed(routes, {name: _answer_name(name) for name in answers})
    schemas = {_answer_name(name): each for name, each in document["components"]["schemas"].items()}
    schemas |= _messages("Command", Command, COMMANDS, taken=set(schemas))
    schemas |= _messages("Event", Event, EVENTS, taken=set(schemas))
    schemas = {
        name: _each_schema(each, _with_units) | {"title": name} for name, each in schemas.items()
    }
    schemas |= wording.units(_QUANTITY, _AMOUNT)
    for page in "History", "EventPage":
        schemas[page]["properties"]["items"]["items"] = message("Event")
    for plan in "Fix", "Preview":
        schemas[plan]["properties"]["commands"]["items"] = message("Command")
    schemas["OversizedRequest"]["properties"]["command"] = message("ResizeCommand")
    schemas["RequestDetail"]["properties"]["rules"]["items"] = message("Rule")
    document["components"] = {
        "schemas": dict(sorted(schemas.items())),
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    document["security"] = [{"token": []}]
    document["info"]["description"] = wording.INTRODUCTION
    for path, operations in document["paths"].items():
        for operation in operations.values():
            _complete(path, operation)
    stream = document["paths"]["/v1/events"]["get"]["responses"]["200"]
    stream["description"] = wording.STREAM
    stream["content"] = {"text/event-stream": {"schema": message("Event")}}
    examples.add_to(document)
    return document


def _answer_name(name: str) -> str:
    """FastAPI calls a page of moves `Page_Move_`, and puts its module before a repeated name."""
    return _pascal(re.sub(r"^(Page|Table)_(\w+)_$", r"\2\1", name).removeprefix("moorage__web__"))


def _pascal(words: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in re.split(r"[\W_]+", words))


def _messages(noun: str, union: Any, models: dict[str, Any], taken: set[str]) -> Json:
    """The union, a schema for each of its types, and their parts."""
    schema = TypeAdapter(union).json_schema(ref_template=SCHEMAS + "{model}")
    kinds = {model.__name__: _pascal(kind) + noun for kind, model in models.items()}
    rules = {model.__name__: _pascal(kind) + "Rule" for kind, model in RULES.items()}
    names = {name: noun + name if name in taken else name for name in schema["$defs"]}
    names |= rules | kinds
    schema = _renamed(schema, names)
    schemas = {names[name]: each for name, each in schema.pop("$defs").items()}
    schemas[noun] = schema | {"description": wording.UNIONS[noun]}
    if noun == "Command":
        rule = _renamed(TypeAdapter(Rule).json_schema(ref_template=SCHEMAS + "{model}"), names)
        del rule["$defs"]
        schemas = {name: _for_sending(each, rule) for name, each in schemas.items()}
        schemas["Rule"] = rule | {"description": wording.UNIONS["Rule"]}
    return schemas


def _renamed(value: Any, names: dict[str, str]) -> Any:
    """With its references led to the new names."""
    if isinstance(value, dict):
        return {key: _renamed(each, names) for key, each in value.items()}
    if isinstance(value, list):
        return [_renamed(each, names) for each in value]
    if isinstance(value, str) and value.startswith(SCHEMAS):
        return SCHEMAS + names.get(name := value.removeprefix(SCHEMAS), name)
    return value


def _each_schema(schema: Json, change: Callable[[Json], Json]) -> Json:
    """Changes the schemas within it, and then itself. A field may be called `title` or `items`."""
    schema = dict(schema)
    if "properties" in schema:
        fields = schema["properties"].items()
        schema["properties"] = {name: _each_schema(each, change) for name, each in fields}
    for key in "items", "additionalProperties":
        if isinstance(schema.get(key), dict):
            schema[key] = _each_schema(schema[key], change)
    for key in "anyOf", "oneOf", "prefixItems":
        if key in schema:
            schema[key] = [_each_schema(each, change) for each in schema[key]]
    return change(schema)


def _for_sending(schema: Json, rule: Json) -> Json:
    def change(part: Json) -> Json:
        if part == rule:
            return message("Rule")
        # A `pool` or `tenant` of "default", once sent, would override the query's or the token's.
        if (default := part.pop("default", None)) is not None:
            words = f"{part.get('description', '')} Default: `{json.dumps(default)}`."
            part["description"] = words.lstrip()
        if "const" in part and "description" in part:
            part["default"] = part["const"]
        for key in "anyOf", "oneOf":
            # Which fields go together. Beside `properties`, generators take it for a union.
            if key in part and "properties" in part:
                part["not"] = {"not": {key: part.pop(key)}}
        return part

    return _each_schema(schema, change)


def _with_units(schema: Json) -> Json:
    schema.pop("title", None)
    if schema.get("default", ...) is None:
        del schema["default"]
    for values, name in (_QUANTITY, "Quantities"), (_AMOUNT, "Amounts"):
        if schema.get("additionalProperties") == values:
            return message(name) | {key: schema[key] for key in schema.keys() & {"description"}}
    return schema


def _complete(path: str, operation: Json) -> None:
    if not path.startswith(("/v1/", "/metrics")):
        operation["security"] = []
    meanings = wording.PARAMETERS | wording.PARAMETERS_OF.get(path, {})
    for parameter in operation.get("parameters", ()):
        parameter["schema"] = _each_schema(parameter["schema"], _with_units)
        if words := meanings.get(parameter["name"]):
            parameter.setdefault("description", words)
