"""The commands about nodes and settings."""

from __future__ import annotations

import orjson

from moorage.model import checker
from moorage.model.nodes import Node
from moorage.model.wire import Json
from moorage.placement.desk import Desk, Rejection
from moorage.search.scan import SLOTS
from moorage_schemas.quantities import readable


def node(desk: Desk, node_id: str, body: str, meta: str | None) -> None:
    fields = orjson.loads(body)
    if known := desk.books.nodes.get(node_id):
        desk.say("accepted", id=node_id)
        return _describe_anew(desk, known, known.fields | fields)
    if "capacity" not in fields:
        raise Rejection("invalid", f"capacity: required, because the pool has no node {node_id!r}")
    if len(desk.books.nodes) > SLOTS:
        raise Rejection("refused", f"a pool holds at most {SLOTS + 1:,} nodes")
    desk.say("accepted", id=node_id)
    return _describe(desk, node_id, fields | {"slot": desk.books.spare_slot()})


def cordon(desk: Desk, _: str, body: str, meta: str | None) -> None:
    known = _accept(desk, body)
    _describe(desk, known.id, known.fields | {"cordoned": True})


def uncordon(desk: Desk, _: str, body: str, meta: str | None) -> None:
    known = _accept(desk, body)
    _describe(desk, known.id, known.fields | {"cordoned": False})


def remove_node(desk: Desk, _: str, body: str, meta: str | None) -> None:
    known = _accept(desk, body)
    if known.members:
        names = sorted(member.name for member in known.members)
        shown = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
        raise Rejection("refused", f"{known.id} is not empty: it runs {shown}")
    _describe(desk, known.id, None)


def configure(desk: Desk, _: str, body: str, meta: str | None) -> None:
    desk.say("accepted")
    for name, value in orjson.loads(body).items():
        desk.books.apply(("put", "settings", name, value))
    desk.apply_policy()


def _accept(desk: Desk, body: str) -> Node:
    known = desk.node(orjson.loads(body)["node"])
    desk.say("accepted", node=known.id)
    return known


def _describe(desk: Desk, node_id: str, fields: Json | None) -> None:
    desk.books.apply(("node", node_id, fields))
    if desk.queue.lines:
        desk.queue.note_nodes()
        if fields is not None:
            desk.freed[desk.books.nodes[node_id]] = None


def _describe_anew(desk: Desk, known: Node, fields: Json) -> None:
    """New labels or less capacity may break what held: that is reported, and nothing stops."""
    relabelled = fields.get("labels") != known.fields.get("labels")
    concerned = dict(known.members) if relabelled else {}
    if relabelled:
        specs = dict.fromkeys(member.request.spec for member in known.members)
        concerned |= checker.dependants(known.members)
        concerned |= desk.concerned_by(specs, Node(known.id, fields), len(known.members))
    sound = [member for member in concerned if not checker.unmet(member)]
    free_before = known.free
    _describe(desk, known.id, fields)
    for name, free in known.free.items():
        if free < min(free_before.get(name, 0), 0):
            over = f"{name} is overfilled by {readable(name, -free)}"
            for member in sorted(known.members, key=lambda member: member.generation):
                if any(charged == name for charged, _ in member.charge):
                    desk.violation(member, over)
    desk.report_broken(sound)
