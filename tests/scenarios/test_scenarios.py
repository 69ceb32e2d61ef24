"""Runs each table of each TOML file beside this one.

`nodes` gives each node's capacity and `labels`. `rules` names rules, for a file or for a table.
`given` and `when` are commands: a type, an id or node, then `name=value` words, where a name that
is not a field is a resource and `FIELD.KEY` is a label or a quota. `then` is every event of `when`;
leave out what follows the colon where the sentence does not matter. With `manual_moves`, commands
settle the moves.
"""

import tomllib
from pathlib import Path

import orjson
import pytest

from moorage_schemas.commands import COMMANDS
from tests.support.harness import Harness, node


def scenarios():
    for path in sorted(Path(__file__).parent.glob("*.toml")):
        tables = tomllib.loads(path.read_text())
        rules = tables.pop("rules", {})
        for name, table in tables.items():
            yield pytest.param(table, rules | table.get("rules", {}), id=f"{path.stem}.{name}")


def command(line, rules):
    kind, *words = line.split()
    fields, known = {"type": kind}, COMMANDS[kind].model_fields
    for word in words:
        name, _, text = word.partition("=")
        if not text:
            fields["id" if "id" in known else "node"] = name
        elif name in ("tags", "taints", "tolerates"):
            fields[name] = text.split(",")
        elif name == "rules":
            fields[name] = [rules[each] for each in text.split(",")]
        elif "." in name:
            table, key = name.split(".")
            fields.setdefault(table, {})[key] = int(text) if table == "overcommit" else text
        elif name in known:
            fields[name] = orjson.loads(text) if text[0].isdigit() else WORDS.get(text, text)
        else:
            fields.setdefault("capacity" if kind == "node" else "resources", {})[name] = text
    return fields


WORDS = {"true": True, "false": False}


def sentence(event):
    words = ["adopted" if event.get("adopted") else event["type"]]
    if event["type"] == "accepted":
        return "accepted"
    if event.get("count", 1) > 1 and "id" in event:
        words.append(f"{event['count']} of")
    if "id" in event:
        words.append(event["id"] + (f"[{event['index']}]" if event.get("index") else ""))
    if "node" in event:
        words.append(f"on {event['node']}")
    if "move" in event:
        words.append(f"from {event['from']} to {event['to']}")
    if event["type"] == "planned":
        words.append(f"{len(event['moves'])} moves")
    if "reason" in event:
        words.append(f"({event['reason']})")
    return " ".join(words) + (f": {event['detail']}" if "detail" in event else "")


@pytest.mark.parametrize(("scenario", "rules"), list(scenarios()))
def test_scenario(scenario, rules):
    harness = Harness(manual_moves=scenario.get("manual_moves", False))
    setup = [node(name, **fields) for name, fields in scenario.get("nodes", {}).items()]
    setup += [command(line, rules) for line in scenario.get("given", [])]
    assert not [event for event in harness.send(*setup) if event["type"] == "rejected"]
    events = harness.send(*[command(line, rules) for line in scenario["when"]])
    brief = {at for at, line in enumerate(scenario["then"]) if ":" not in line}
    told = [sentence(event) for event in events]
    told = [line.partition(":")[0] if at in brief else line for at, line in enumerate(told)]
    assert told == scenario["then"]
