"""Holds the calls that the stand-in got, and its answers, against Proxmox's own schema.

That is api-viewer/apidata.js in Proxmox's pve-docs, and is not part of this project:

    MOORAGE_PROXMOX_SCHEMA_9=pve-docs/api-viewer/apidata.js pytest tests/connector

MOORAGE_PROXMOX_SCHEMA_8 is for the tests in which the stand-in plays that version.
"""

import json
import re
from functools import cache
from pathlib import Path

_TYPES = {"object": dict, "array": list, "string": str, "integer": int, "number": int | float}
_PARAMETERS = {"integer": r"\d+", "number": r"[\d.]+", "boolean": "[01]"}


@cache
def _methods(path):
    text = Path(path).read_text()
    entries, _ = json.JSONDecoder().raw_decode(text, text.index("["))
    found = {}
    while entries:
        entry = entries.pop()
        entries += entry.get("children", ())
        found |= {(verb, entry["path"]): each for verb, each in entry.get("info", {}).items()}
    return found


def faults(path, exchanges):
    methods, found = _methods(path), set()
    for verb, route, parameters, data in exchanges:
        if not (method := methods.get((verb, route))) or not method.get("allowtoken"):
            found.add(f"{verb} {route} is not open to tokens")
            continue
        wrong = [*_in_call(method["parameters"], parameters), *_in(method["returns"], data, "")]
        if route.startswith("/cluster/ha/"):
            # Their lists declare only an id. An entry has the fields with which it is made.
            made = methods["POST", route]["parameters"]["properties"]
            wrong = [each for each in wrong if not each.endswith("is not declared")]
            wrong += (f".{k} is not declared" for row in data for k in row if k not in made)
        found |= {f"{verb} {route}: {each}" for each in wrong if not _is_in_the_source(each)}
    return sorted(found)


def _is_in_the_source(fault):
    """The schema describes the value of `not_allowed_nodes` without the node that is its key.
    That of version 8 omits a storage's `shared`, which PVE/API2Tools.pm has long returned."""
    return re.fullmatch(r"\.(not_allowed_nodes\.pve\d|shared) is not declared", fault)


def _in_call(schema, given):
    known = schema.get("properties", {})
    yield from (
        f"{name} is required" for name in known.keys() - given if not known[name].get("optional")
    )
    for name, text in given.items():
        if not (field := known.get(name)):
            yield f"{name} is no parameter"
        elif not re.fullmatch(_PARAMETERS.get(field["type"], ".+"), text) or text not in field.get(
            "enum", [text]
        ):
            yield f"{name} cannot be {text}"


def _in(schema, value, where):
    kind = schema.get("type")
    is_right = value in (0, 1) if kind == "boolean" else isinstance(value, _TYPES.get(kind, object))
    if not is_right or value not in schema.get("enum", [value]):
        yield f"{where} cannot be {value!r}"
    elif kind == "array":
        for each in value:
            yield from _in(schema.get("items", {}), each, where)
    elif kind == "object" and (known := schema.get("properties")):
        required = {name for name, field in known.items() if not field.get("optional")}
        yield from (f"{where}.{name} is required" for name in required - value.keys())
        for name, each in value.items():
            if field := known.get(name) or known.get(re.sub(r"\d+$", "[n]", name)):
                yield from _in(field, each, f"{where}.{name}")
            else:
                yield f"{where}.{name} is not declared"
