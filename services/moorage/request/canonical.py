"""One spelling for each meaning, so that equal content gives equal text."""

from collections.abc import Callable
from typing import Any

import orjson

from moorage.model.wire import Json
from moorage_schemas.commands import COMMANDS
from moorage_schemas.fields import NODE_SCOPE
from moorage_schemas.quantities import stored

HEAD = frozenset({"type", "pool", "id", "meta", "ref", "once", "at"})
"""The fields that travel beside the body."""

# A field that changes only when it is named has the default None, so it is never left out.
_DEFAULTS = {
    kind: {
        name: field.get_default(call_default_factory=True)
        for name, field in model.model_fields.items()
    }
    for kind, model in COMMANDS.items()
}


def canonical_text(value: Json) -> str:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()


def canonical_body(fields: Json) -> str:
    """The body of a command that its model has passed."""
    defaults = _DEFAULTS[fields["type"]]
    body = {
        name: _SPELLINGS[name](value) if name in _SPELLINGS else value
        for name, value in fields.items()
        if name not in HEAD and value is not None and value != defaults[name]
    }
    if body.get("min_count") == body.get("count", 1):
        del body["min_count"]
    return canonical_text(body)


def _amounts(resources: Json) -> dict[str, int]:
    return {name: stored(name, quantity) for name, quantity in resources.items()}


def _names(names: list[str]) -> list[str]:
    return sorted(set(names))


def _rule(written: Json) -> Json:
    rule: Json = {"scope": NODE_SCOPE} if "tag" in written else {}
    for name, value in written.items():
        if value is not None and (value or name != "min"):
            rule[name] = _names(value) if isinstance(value, list) else value
    return rule


def _rules(rules: list[Json]) -> list[Json]:
    return list(map(_rule, rules))


_SPELLINGS: dict[str, Callable[[Any], object]] = {
    "resources": _amounts,
    "capacity": _amounts,
    "node": lambda node: _names(node) if isinstance(node, list) else node,
    "tags": _names,
    "rules": _rules,
}
