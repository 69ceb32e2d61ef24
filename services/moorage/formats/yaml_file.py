"""Commands written in YAML.

YAML would read the zone `no` as false and the rack `010` as 8. So the file is only parsed, no
object is constructed, and the command's schema says what each bare word is.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import orjson
import yaml

from moorage.model.plain_json import Json
from moorage_schemas.commands import COMMANDS
from moorage_schemas.limits import MAX_NESTING

MAX_YAML_BYTES = 8 * 2**20
MAX_EXPANDED_CHARACTERS = 4 * MAX_YAML_BYTES
_VALUE_CHARACTERS = 16
"""Charged for each value besides its text, so that aliases of empty lists reach the limit."""
_NULLS = ("", "~", "null", "Null", "NULL")


def read_yaml(data: bytes) -> Iterator[tuple[int, Json]]:
    """Each command with its line. A document is one command or a list. Raises ValueError."""
    if len(data) > MAX_YAML_BYTES:
        raise ValueError(f"it is over the limit of {MAX_YAML_BYTES >> 20} MiB; use JSON Lines")
    reader = _Reader()
    try:
        for document in yaml.compose_all(data, yaml.SafeLoader):
            if document.value != "":
                listed = isinstance(document, yaml.SequenceNode)
                yield from map(reader.command, document.value if listed else [document])
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"line {line}: {error.problem}") from None
    except yaml.YAMLError:
        raise ValueError("it is not text in UTF-8 or UTF-16") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


class _Reader:
    def __init__(self) -> None:
        self._room = MAX_EXPANDED_CHARACTERS
        self._definitions: Json = {}

    def command(self, node: yaml.Node) -> tuple[int, Json]:
        kind = self._entries(node).get("type")
        schema = _schema(kind.value) if isinstance(kind, yaml.ScalarNode) else {}
        self._definitions = schema.get("$defs", {})
        return node.start_mark.line + 1, self._value(node, [schema], 0)

    def _value(self, node: yaml.Node, schemas: list[Any], depth: int) -> Any:
        self._spend(node, len(node.value))
        if depth > MAX_NESTING:
            raise _fault(node, f"it is nested deeper than the limit of {MAX_NESTING} levels")
        forms = [form for schema in schemas for form in self._forms(schema)]
        if isinstance(node, yaml.ScalarNode):
            return _scalar(node, {form["type"] for form in forms if "type" in form})
        if isinstance(node, yaml.SequenceNode):
            items = [form.get("items") for form in forms]
            return [self._value(item, items, depth + 1) for item in node.value]
        return {
            key: self._value(value, [s for form in forms for s in _field(form, key)], depth + 1)
            for key, value in self._entries(node).items()
        }

    def _entries(self, node: yaml.Node) -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode):
            raise _fault(node, "expected fields here, such as type: place")
        merged: dict[str, yaml.Node] = {}
        own: dict[str, yaml.Node] = {}
        for key, value in node.value:
            self._spend(key, len(key.value))
            if key.tag.endswith(":merge"):
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self._entries(source) | merged
            elif not isinstance(key, yaml.ScalarNode) or key.value in own:
                raise _fault(key, "each key must be text, and appear once")
            else:
                own[key.value] = value
        return merged | own

    def _forms(self, schema: Any) -> Iterator[Json]:
        if isinstance(schema, dict):
            yield schema
            if "$ref" in schema:
                yield self._definitions[schema["$ref"].rpartition("/")[2]]
            for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
                yield from self._forms(choice)

    def _spend(self, node: yaml.Node, characters: int) -> None:
        self._room -= characters + _VALUE_CHARACTERS
        if self._room < 0:
            raise _fault(node, "with its aliases expanded, the file is too large")


@cache
def _schema(kind: str) -> Json:
    return COMMANDS[kind].model_json_schema() if kind in COMMANDS else {}


def _field(form: Json, key: str) -> list[Any]:
    if key in form.get("properties", ()):
        return [form["properties"][key]]
    return [form.get("additionalProperties"), *form.get("patternProperties", {}).values()]


def _scalar(node: yaml.ScalarNode, types: set[str]) -> Any:
    text = node.value
    if not node.tag.startswith("tag:yaml.org,2002:") or ":python/" in node.tag:
        raise _fault(node, f"the tag {node.tag[:60]} is not read")
    if node.style:
        return text
    if text in _NULLS and ("null" in types or "string" not in types):
        return None
    if "boolean" in types:
        return yaml.SafeLoader.bool_values.get(text.lower(), text)
    if "string" in types and not types & {"number", "integer"}:
        return text
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return text


def _fault(node: yaml.Node, cause: str) -> ValueError:
    return ValueError(f"line {node.start_mark.line + 1}: {cause}")
