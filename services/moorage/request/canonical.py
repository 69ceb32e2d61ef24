"""One spelling for each meaning, so that equal content gives equal text."""

from collections.abc import Callable
from typing import Any

from moorage.model.plain_json import Json
from moorage.model.terms import text_of
from moorage_schemas.commands import COMMANDS
from moorage_schemas.fields import NODE_SCOPE
from moorage_schemas.limits import MAX_SPEC_EXPANDED_CHARACTERS
from moorage_schemas.quantities import measured, stored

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


def canonical_body(fields: Json) -> str:
    """The body of a command that its model has passed. Raises ValueError for a faulty spec."""
    kind = fields["type"]
    if kind == "place_spec":
        return _spec_body(fields)
    if kind == "usage":
        return text_of({"members": [*map(_sample, fields["members"])]})
    defaults, spellings = _DEFAULTS[kind], _SPELLINGS_BY_KIND.get(kind, _SPELLINGS)
    body = {
        name: spellings[name](value) if name in spellings else value
        for name, value in fields.items()
        if name not in HEAD and value is not None and value != defaults[name]
    }
    if "resources" in defaults and kind != "observed":
        body.setdefault("resources", {})
    if kind == "place" and body.get("min_count") == body.get("count", 1):
        del body["min_count"]
    return text_of(body)


def _spec_body(fields: Json) -> str:
    from moorage.request.spec import places  # Few need the parser, so few wait for its import.

    items, size = [], 0
    for suffix, place in places(fields):
        body = canonical_body(place)
        size += len(body)
        if size > MAX_SPEC_EXPANDED_CHARACTERS:
            most = f"{MAX_SPEC_EXPANDED_CHARACTERS:,} characters"
            raise ValueError(f"spec stands for requests that pass the limit of {most} in all")
        items.append((suffix, body))
    return text_of({"items": items})


def _sample(member: Json) -> tuple[str, int, int | None, int | None]:
    cpu, memory = member.get("cpu"), member.get("memory")
    return (
        member["id"],
        member.get("index", 0),
        None if cpu is None else measured("cpu", cpu),
        None if memory is None else measured("memory", memory),
    )


def _amounts(resources: Json) -> dict[str, int]:
    return {name: stored(name, quantity) for name, quantity in resources.items()}


def _names(names: list[str]) -> list[str]:
    return sorted(set(names))


def _rule(written: Json) -> Json:
    rule: Json = {"scope": NODE_SCOPE} if "tag" in written else {}
    if written["kind"] == "spread":
        rule["max_skew"] = 1
    for name, value in written.items():
        if name == "of":
            rule[name] = _rules(value)
        elif value is not None and (value or name not in ("min", "soft")):
            rule[name] = _names(value) if isinstance(value, list) else value
    return rule


def _rules(rules: list[Json]) -> list[Json]:
    return list(map(_rule, rules))


def _devices(devices: list[Json]) -> list[Json]:
    return [device | {"capacity": _amounts(device["capacity"])} for device in devices]


def _share(written: Json) -> Json:
    """What a claim and a holding have in common."""
    exclusive = {"exclusive": True} if written.get("exclusive") else {}
    return {"resources": _amounts(written["resources"]), **exclusive}


def _claim(written: Json) -> Json:
    kinds = written["kind"]
    claim = _share(written) | {
        "kind": [kinds] if isinstance(kinds, str) else list(dict.fromkeys(kinds)),
        # The body's keys are sorted, which would lose the resource that a claim is split by.
        "first": next(iter(written["resources"])),
    }
    if written.get("span", "one") != "one":
        claim["span"] = written["span"]
    return claim


def _holdings(holdings: list[Json]) -> list[Json]:
    return [_share(holding) | {"id": holding["id"]} for holding in holdings]


def _node_facts(facts: Json) -> Json:
    storage = {
        name: {"shared": pool["shared"]}
        if pool.get("shared")
        else {"volumes": _names(pool.get("volumes", []))}
        for name, pool in facts.get("storage", {}).items()
    }
    return {"storage": storage} | {n: _names(facts.get(n, [])) for n in ("networks", "features")}


_SPELLINGS: dict[str, Callable[[Any], object]] = {
    "resources": _amounts,
    "capacity": _amounts,
    "booked": _amounts,
    "node": lambda node: _names(node) if isinstance(node, list) else node,
    "tags": _names,
    "taints": _names,
    "tolerates": _names,
    "rules": _rules,
    "quota": _amounts,
    "guarantee": _amounts,
    "expected_sizes": lambda sizes: [
        {"resources": _amounts(size["resources"]), "weight": float(size.get("weight", 1))}
        for size in sizes
    ],
    "weight": float,
    "expires_in": float,
    "runs_for": float,
    "patience": float,
    "overcommit": lambda ratios: {name: float(ratio) for name, ratio in ratios.items()},
    "core_speed": float,
    "default_resources": _amounts,
    "unscheduled_resources": _names,
}
_SPELLINGS_BY_KIND: dict[str, dict[str, Callable[[Any], object]]] = {
    "node": _SPELLINGS | {"devices": _devices, "facts": _node_facts},
    "place": _SPELLINGS | {"devices": lambda claims: list(map(_claim, claims))},
    "adopt": _SPELLINGS | {"devices": _holdings, "cores": sorted},
}
