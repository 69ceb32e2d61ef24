"""The AsyncAPI document of the two public topics, generated from the models."""

import json
from importlib.metadata import version
from inspect import cleandoc
from typing import Any

from pydantic.json_schema import models_json_schema

from moorage_schemas.commands import COMMANDS
from moorage_schemas.events import EVENTS
from moorage_schemas.json_schema import WithoutFieldTitles

_TOPICS: dict[str, tuple[dict[str, Any], str, str]] = {
    "requests": (COMMANDS, "receive", "One command a record. Key it by pool to keep its order."),
    "events": (EVENTS, "send", "One event a record, keyed by pool. Skip a `seq` already handled."),
}


def asyncapi_text() -> str:
    document = {
        "asyncapi": "3.0.0",
        "info": {"title": "Moorage", "version": version("moorage")},
        "defaultContentType": "application/json",
        "servers": {"kafka": {"host": "localhost:9092", "protocol": "kafka"}},
        "channels": {
            topic: {
                "address": f"moorage.{topic}",
                "description": description,
                "messages": {kind: _message(kind, model) for kind, model in models.items()},
            }
            for topic, (models, _, description) in _TOPICS.items()
        },
        "operations": {
            f"{action}_{topic}": {"action": action, "channel": {"$ref": f"#/channels/{topic}"}}
            for topic, (_, action, _) in _TOPICS.items()
        },
        "components": {"schemas": _schemas()},
    }
    return json.dumps(document, indent=2) + "\n"


def _message(kind: str, model: type) -> dict[str, Any]:
    return {
        "name": kind,
        "summary": cleandoc(model.__doc__ or ""),
        "payload": {"$ref": f"#/components/schemas/{model.__name__}"},
        "bindings": {"kafka": {"key": {"type": "string", "description": "The pool."}}},
    }


def _schemas() -> Any:
    _, schema = models_json_schema(
        [(model, "validation") for model in (*COMMANDS.values(), *EVENTS.values())],
        ref_template="#/components/schemas/{model}",
        schema_generator=_ForAsyncApi,
    )
    return schema["$defs"]


class _ForAsyncApi(WithoutFieldTitles):
    def tagged_union_schema(self, schema: Any) -> dict[str, Any]:
        # Pydantic writes OpenAPI's `discriminator`, an object. AsyncAPI's is a field's name.
        union = super().tagged_union_schema(schema)
        union.pop("discriminator", None)
        return union
