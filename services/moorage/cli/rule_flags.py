"""The flags for tags and rules, which `place` and `update` share."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from moorage.cli.exits import give_up
from moorage.cli.remote import Remote, pairs
from moorage.formats.words import inert
from moorage.model.plain_json import Json

Function = Callable[..., None]
_TAG_RULES = {"apart": "anti_affinity", "near": "affinity", "spread": "spread"}
_FLAGS = (
    ("--tag", "TAG", "What rules know its members by."),
    ("--apart", "TAG[@SCOPE]", "Never share a node, or a SCOPE such as zone, with the tag."),
    ("--near", "TAG[@SCOPE]", "Share a node, or a SCOPE, with the tag."),
    ("--spread", "TAG[@SCOPE]", "Carry the tag, and keep it even over the nodes or a SCOPE."),
    ("--on", "LABEL=A,B", "Only on nodes with one of these values."),
    ("--not-on", "LABEL=A,B", "Not on nodes with one of these values."),
    ("--rule", "JSON", "Any other rule, as in a message."),
)


def repeated(flag: str, metavar: str, text: str) -> Callable[[Function], Function]:
    return click.option(flag, multiple=True, metavar=metavar, help=text)


def rule_flags(function: Function) -> Function:
    for flag in reversed(_FLAGS):
        function = repeated(*flag)(function)
    return function


def rules_in(flags: Mapping[str, Any]) -> list[Json]:
    rules: list[Json] = []
    for flag, kind in _TAG_RULES.items():
        for tag, scope in map(_tag_and_scope, flags[flag]):
            rules.append({"kind": kind, "tag": tag, "scope": scope})
    for flag, field in (("on", "in"), ("not_on", "not_in")):
        for key, values in pairs(flags[flag], "zone=east,west").items():
            rules.append({"kind": "label", "key": key, field: values.split(",")})
    return rules + [json_object(text, "--rule") for text in flags["rule"]]


def tags_for(name: str, tags: Sequence[str], flags: Mapping[str, Any]) -> list[str]:
    """With those that its rules can only have meant: its own id, and what it is to spread."""
    named = [(flag, _tag_and_scope(word)[0]) for flag in _TAG_RULES for word in flags[flag]]
    meant = [tag for flag, tag in named if tag == name or flag == "spread"]
    return [*tags, *(tag for tag in dict.fromkeys(meant) if tag not in tags)]


def require_effect(
    remote: Remote, name: str, tenant: str | None, tags: Sequence[str], flags: Mapping[str, Any]
) -> None:
    """A rule that demands something makes the request wait. One that forbids nothing is silent."""
    for tag, _ in map(_tag_and_scope, flags["apart"]):
        if tag in tags:
            continue
        tenant = tenant or remote.client.read("whoami")["tenant"] or "default"
        if not _others_carry(remote, name, tenant, tag):
            rule = json.dumps({"kind": "anti_affinity", "tag": tag})
            give_up(
                f"No work of tenant {tenant} has the tag {tag}, so --apart {tag} would do nothing. "
                f"To keep members apart from each other, add --tag {tag}. To avoid work that is "
                f"still to come, give --rule '{rule}'."
            )
    for key, values in pairs(flags["not_on"], "zone=east,west").items():
        for value in values.split(","):
            if not remote.client.read("nodes", label=f"{key}={value}", limit=1)["items"]:
                note = f"No node has {key}={value} now, so --not-on rules none out by it."
                click.echo(inert(note), err=True)


def require_tags_kept(remote: Remote, request: Json, tags: Sequence[str]) -> None:
    """New tags must not leave one of the request's standing rules with nothing to count."""
    for rule in request["rules"]:
        tag = rule.get("tag")
        is_dropped = tag in request["tags"] and tag not in tags and not rule.get("tenants")
        if is_dropped and not _others_carry(remote, request["id"], request["tenant"], tag):
            give_up(
                f"Without the tag {tag}, its {rule['kind']} rule would count nothing. "
                f"Add --tag {tag}, or give its new rules too, or --no-rules."
            )


def json_object(text: str, flag: str) -> Json:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"{flag} is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise click.UsageError(f'{flag} must be a JSON object, such as {{"name": "value"}}.')
    return value


def _others_carry(remote: Remote, name: str, tenant: str, tag: str) -> bool:
    carriers = remote.client.read("requests", tag=tag, tenant=tenant, limit=2)["items"]
    return any(each["id"] != name for each in carriers)


def _tag_and_scope(word: str) -> tuple[str, str]:
    tag, at, scope = word.rpartition("@")
    return (tag, scope) if at else (word, "node")
