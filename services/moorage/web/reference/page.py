"""The OpenAPI document as one page, which needs no script and nothing from elsewhere."""

from __future__ import annotations

import json
import re
from functools import cache
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse, HTMLResponse
from markupsafe import Markup, escape

from moorage.model.plain_json import Json

_HERE = Path(__file__).parent
_UNIONS = {"Commands": "Command", "Events": "Event", "Rules": "Rule"}
_LIMITS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "maxLength": "up to {} characters",
    "maxItems": "up to {} items",
}
_ONE_LINE = 76


def add_to(app: FastAPI) -> None:
    page = cache(lambda: render(app.openapi()))
    app.add_route("/docs", lambda _: HTMLResponse(page()), include_in_schema=False)
    app.add_route("/docs.css", lambda _: FileResponse(_HERE / "page.css"), include_in_schema=False)


def render(document: Json) -> str:
    from jinja2 import Environment, FileSystemLoader  # only once the page is asked for

    schemas = document["components"]["schemas"]
    sections = {
        heading: {
            kind: _name(reference)
            for kind, reference in sorted(schemas[union]["discriminator"]["mapping"].items())
        }
        for heading, union in _UNIONS.items()
    }
    listed = {name for names in sections.values() for name in names.values()}
    others = [name for name in schemas if name not in {*listed, *_UNIONS.values()}]
    environment = Environment(
        loader=FileSystemLoader(_HERE), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"type": _type, "limits": _limits, "meaning": _meaning, "json": _json}
    environment.filters["prose"] = lambda text: _prose(text, schemas)
    return environment.get_template("page.html").render(
        document=document,
        schemas=schemas,
        sections=sections,
        unions=_UNIONS,
        shared={heading: _shared(names, schemas) for heading, names in sections.items()},
        others=others,
    )


def _name(reference: str) -> str:
    return reference.rpartition("/")[2]


def _shared(names: dict[str, str], schemas: Json) -> Json:
    """The fields that all of them have, as most have them. They are shown once."""
    fields = [schemas[name]["properties"] for name in names.values()]
    shared = {}
    for field in fields[0]:
        forms = [each.get(field) for each in fields]
        if None not in forms and forms.count(usual := max(forms, key=forms.count)) > 1:
            shared[field] = usual
    required = [schemas[name].get("required", ()) for name in names.values()]
    return {"properties": shared, "required": [f for f in shared if all(f in r for r in required)]}


def _link(name: str) -> Markup:
    return Markup('<a href="#{0}">{0}</a>').format(name)


def _type(schema: Json) -> Markup:
    if "$ref" in schema:
        return _link(_name(schema["$ref"]))
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return Markup(" or ").join(dict.fromkeys(map(_type, choices)))
    if "const" in schema or "enum" in schema:
        values = schema.get("enum") or [schema["const"]]
        return Markup(", ").join(Markup("<code>{}</code>").format(_json(v)) for v in values)
    for key, words in ("items", "array of {}"), ("additionalProperties", "map to {}"):
        if isinstance(inner := schema.get(key), dict) and inner:
            several = inner.keys() & {"anyOf", "oneOf", "enum"}
            return Markup(words).format(Markup("({})" if several else "{}").format(_type(inner)))
    return escape(schema.get("type", "anything"))


def _meaning(schema: Json) -> str:
    """A unit may be noted on one of a field's types, or on its items."""
    parts = schema, *schema.get("anyOf", ()), schema.get("items", {})
    return next((part["description"] for part in parts if "description" in part), "")


def _limits(schema: Json) -> str:
    words = [
        form.format(f"{part[key]:,.16g}")
        for part in (schema, *schema.get("anyOf", ()))
        for key, form in _LIMITS.items()
        if key in part
    ]
    if "default" in schema and "const" not in schema:
        words.append(f"default {_json(schema['default'])}")
    return ", ".join(words)


def _prose(text: str, schemas: Json) -> Markup:
    """What stands between backticks is code, or a link if it names a schema."""
    parts = re.split("`(.+?)`", text)
    return Markup().join(
        (_link(part) if part in schemas else Markup("<code>{}</code>").format(part))
        if index % 2
        else part
        for index, part in enumerate(parts)
    )


def _json(value: object, indent: str = "") -> str:
    """Each part on one line, where it fits."""
    line, inner = json.dumps(value), indent + "  "
    if len(line) + len(indent) <= _ONE_LINE or not isinstance(value, dict | list):
        return line
    if isinstance(value, dict):
        parts = [f"{json.dumps(key)}: {_json(each, inner)}" for key, each in value.items()]
    else:
        parts = [_json(each, inner) for each in value]
    return f"{line[0]}\n{inner}" + f",\n{inner}".join(parts) + f"\n{indent}{line[-1]}"
