"""Who may see an event, and how much of it. Streams, history and teams' topics all ask here."""

from __future__ import annotations

import orjson

from moorage.model.plain_json import Json, encoded
from moorage.model.principals import Principal

_NEWS_OF_A_NODE = ("unreachable", "reachable", "contested", "drained")


def as_seen_by(reader: Principal, event: Json) -> Json | None:
    """None if the event is not for this reader."""
    if not reader.may_use(event["pool"]):
        return event if _answers(reader, event) else None
    if reader.sees_all:
        return event
    if "use" in event:  # a node's load is mostly that of others' work
        event = {name: value for name, value in event.items() if name not in ("why", "use")}
    if reader.role == "member" and event.get("tenant") == reader.tenant:
        return _anonymous(reader, event)
    if reader.role == "agent" and event["type"] == "reconciling":  # its `detail` names work
        return _anonymous(reader, event) | {"detail": "every agent must say what runs"}
    if reader.role == "agent" and _concerns(reader.node, event):
        return _anonymous(reader, event)
    return event if _answers(reader, event) else None


def visible(reader: Principal, events: list[bytes]) -> list[bytes]:
    """The same for events as JSON."""
    marks = marks_of(reader)
    likely = (event for event in events if any(mark in event for mark in marks))
    seen = (as_seen_by(reader, orjson.loads(event)) for event in likely)
    return [encoded(event) for event in seen if event]


def marks_of(reader: Principal) -> list[bytes]:
    """Most events of a shared pool are others', and one with none of these needs no parsing."""
    marks = [encoded(each) for each in (reader.name, reader.tenant, reader.node) if each]
    return marks + [b'"reconciling"'] * (reader.role == "agent")


def is_sent_by(reader: Principal, event: Json) -> bool:
    """A token's name may pass to another tenant."""
    return (event.get("by"), event.get("by_tenant")) == (reader.name, reader.tenant)


def _answers(reader: Principal, event: Json) -> bool:
    """A command may also set off others' events, even a `rejected` of a resize that has waited."""
    if not is_sent_by(reader, event):
        return False
    is_answer = "command" in event or event.get("reason") in ("invalid", "forbidden")
    return event["type"] == "accepted" or (event["type"] == "rejected" and is_answer)


def _concerns(node: str | None, event: Json) -> bool:
    nodes = event.get("node"), event.get("from"), event.get("to"), event.get("was_on")
    is_about_work = "index" in event or event.get("stopped") is True  # as `adopt` is answered
    return node in nodes and (is_about_work or event["type"] in _NEWS_OF_A_NODE)


def _anonymous(reader: Principal, event: Json) -> Json:
    """A `ref` is its sender's, and another team's names are not this reader's business."""
    if is_sent_by(reader, event):
        return event
    is_foreign = event.get("by_tenant") not in (None, reader.tenant)
    hidden = ("ref", "by", "by_tenant") if is_foreign else ("ref",)
    return {name: value for name, value in event.items() if name not in hidden}
