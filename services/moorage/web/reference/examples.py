"""Puts the examples in examples.yaml into the OpenAPI document."""

from pathlib import Path

from moorage.model.plain_json import Json

_ON_EVERY_EVENT = {"pool": "default", "seq": 7, "at": 1798905600.25}


def add_to(document: Json) -> None:
    import yaml  # only once the document is asked for

    given = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))
    commands = {kind: {"type": kind} | fields for kind, fields in given["commands"].items()}
    events = {
        kind: {"type": kind} | _ON_EVERY_EVENT | fields for kind, fields in given["events"].items()
    }
    rules = {kind: {"kind": kind} | fields for kind, fields in given["rules"].items()}
    schemas = document["components"]["schemas"]
    for union, shown in ("Command", commands), ("Event", events), ("Rule", rules):
        references = schemas[union]["discriminator"]["mapping"]
        for kind, example in shown.items():
            schemas[references[kind].rpartition("/")[2]]["examples"] = [example]
    for name, example in given["others"].items():
        schemas[name]["examples"] = [example]

    submit, trial = (document["paths"][path]["post"] for path in ("/v1/commands", "/v1/try"))
    node, place = commands["node"], commands["place"]
    accepted, placed = events["accepted"] | {"seq": 6}, events["placed"]
    _show(submit["requestBody"], one=place, several=[node, place])
    _show(submit["responses"]["200"], one=placed, several=[accepted, placed])
    _show(trial["requestBody"], one=place)
    for path in "/v1/preview", "/v1/apply":
        _show(document["paths"][path]["post"]["requestBody"], one=commands["drain"])
    _show(
        document["paths"]["/v1/maintenance"]["post"]["requestBody"],
        one=given["others"]["Maintained"],
    )


def _show(message: Json, **examples: object) -> None:
    named = {name: {"value": value} for name, value in examples.items()}
    message["content"]["application/json"]["examples"] = named
