"""Say what is wrong with a command, in sentences that name the field and the cause."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any, get_args

import orjson
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from moorage.model.plain_json import Json
from moorage_schemas.commands import COMMANDS
from moorage_schemas.devices import DEVICE_PARTS
from moorage_schemas.fields import ONE, EntryError
from moorage_schemas.rules import RULES

_MOST_FAULTS = 3
_MOST_QUOTED_CHARACTERS = 60
_CAUSES = {
    "string_pattern_mismatch": "must match the pattern {pattern}",  # the value may be a secret
    "missing": "is required",
    "string_type": "must be text, not {value}",
    "int_type": "must be a whole number, not {value}",
    "float_type": "must be a number, not {value}",
    "bool_type": "must be true or false, not {value}",
    "list_type": "must be a list, not {value}",
    "dict_type": "must be an object, not {value}",
    "model_type": "must be an object, not {value}",
    "model_attributes_type": "must be an object, not {value}",
    "string_too_short": "must not be empty",
    "too_short": "must not be empty",
    "string_too_long": "is longer than the limit of {max_length:,} characters",
    "too_long": "has more entries than the limit of {max_length:,}",
    "greater_than": "must be above {gt:,g}, not {value}",
    "greater_than_equal": "must be at least {ge:,.12g}, not {value}",
    "less_than_equal": "must be at most {le:,.0f}, not {value}",
}

Path = list[str | int]


def shown(value: object) -> str:
    """A short, quoted form of whatever a producer sent."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    if isinstance(value, str) and len(value) > _MOST_QUOTED_CHARACTERS:
        value = value[:_MOST_QUOTED_CHARACTERS] + "..."
    return orjson.dumps(value).decode()


def explain_type(fields: Json) -> str:
    """Why a record's `type` names no command."""
    return f"type {_bad_choice(fields, 'type', COMMANDS)}"


def explain(error: ValidationError, fields: Json) -> str:
    """Why a command's model refused it."""
    faults = error.errors(include_url=False)
    # A misspelt field is the likely cause of a missing one, so it comes first.
    faults.sort(key=lambda fault: fault["type"] != "extra_forbidden")
    sentences = [_sentence(fault, fields) for fault in faults[:_MOST_FAULTS]]
    if len(faults) > _MOST_FAULTS:
        sentences.append(f"and {len(faults) - _MOST_FAULTS:,} more")
    leading = (f"{text} " if text.endswith("?") else f"{text}; " for text in sentences[:-1])
    return "".join(leading) + sentences[-1]


def _sentence(fault: ErrorDetails, fields: Json) -> str:
    path, rule_kind = _locate(fault, fields)
    owner, model = _owner(path, rule_kind, fields["type"])
    context, value = fault.get("ctx", {}), fault["input"]
    match fault["type"]:
        case "extra_forbidden":
            cause = _unknown_field(str(path[-1]), model, owner)
        case "union_tag_invalid" | "union_tag_not_found" if isinstance(value, dict):
            path.append("kind")
            cause = _bad_choice(value, "kind", RULES)
        case "literal_error":
            words = _words(model.model_fields[str(path[-1])].annotation)
            choices = context["expected"].replace("'", '"')
            choices += ", or a list of names" * (path[-1] == "tenants")
            cause = f"must be {choices}, not {shown(value)}{hint(value, words)}"
        case "value_error" if isinstance(context["error"], EntryError):
            path.append(context["error"].key)
            cause = context["error"].cause
        case "value_error":
            cause = str(context["error"])
        case known if known in _CAUSES:
            cause = _CAUSES[known].format(value=shown(value), **context)
        case _:
            cause = f"is not valid ({fault['msg']})"
    if fault["loc"][-1:] == ("[key]",) and path[-1] == value:
        return f"a name in {_written(path[:-1])} {cause}"
    return f"{_written(path)} {cause}"


def _locate(fault: ErrorDetails, fields: Json) -> tuple[Path, str | None]:
    """The path as the producer wrote it, and the kind of the rule that it leads into, if any.

    Pydantic's own path also names the member of each union that it went through.
    """
    path: Path = []
    value: Any = fields
    rule_kind = None
    entering_rule = False
    for step in fault["loc"]:
        if entering_rule:
            rule_kind, entering_rule = str(step), False
        elif isinstance(value, dict) and (step != ONE or ONE in value):
            path.append(step)
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int):
            entering_rule = path[-1] in ("rules", "of")
            path.append(step)
            value = value[step]
    return path, rule_kind


def _written(path: Path) -> str:
    steps = (
        f".{step}"
        if isinstance(step, str) and step.isidentifier() and len(step) <= _MOST_QUOTED_CHARACTERS
        else f"[{shown(step)}]"
        for step in path
    )
    return "".join(steps).removeprefix(".")


def _owner(path: Path, rule_kind: str | None, kind: str) -> tuple[str, type[BaseModel]]:
    """What to call the object that a path leads into, and its model."""
    if rule_kind:
        return f'a rule of kind "{rule_kind}"', RULES[rule_kind]
    if len(path) > 1 and path[0] == "devices":
        return DEVICE_PARTS[kind]
    return f'"{kind}"', COMMANDS[kind]


def _unknown_field(name: str, model: type[BaseModel], owner: str) -> str:
    known = [field.alias or attribute for attribute, field in model.model_fields.items()]
    return f"is not a field of {owner}{hint(name, known) or _listed(known)}"


def _bad_choice(fields: Json, name: str, known: Collection[str]) -> str:
    if name not in fields:
        slips = [key for key in fields if key.strip().lower() == name]
        return f"is required{f' (found {shown(slips[0])})' if slips else _listed(known)}"
    value = fields[name]
    if not isinstance(value, str):
        return _CAUSES["string_type"].format(value=shown(value))
    return f"{shown(value)} is unknown{hint(value, known) or _listed(known)}"


def hint(written: object, known: Collection[str]) -> str:
    if not isinstance(written, str):
        return ""
    nearest = get_close_matches(written[:_MOST_QUOTED_CHARACTERS].lower(), known, n=1)
    return f'; did you mean "{nearest[0]}"?' if nearest else ""


def _listed(known: Collection[str]) -> str:
    return f" (known: {', '.join(sorted(known))})"


def _words(annotation: object) -> list[str]:
    """The words that the literals in a type allow."""
    if isinstance(annotation, str):
        return [annotation]
    return [word for part in get_args(annotation) for word in _words(part)]
