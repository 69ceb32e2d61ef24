"""Work that a command file adopts, as it is placed where its own node is not to be had."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import orjson
from msgspec.structs import replace

from moorage.formats.reading import checked_command
from moorage.model.cluster_state import ClusterState
from moorage.model.plain_json import Json
from moorage.model.terms import text_of
from moorage.model.wire import Command
from moorage.placement.handlers.lifecycle import waiting_members
from moorage_schemas.commands import Work

_HEAD = {"pool", "at", "ref", "once"}


class Adoption(NamedTuple):
    node: str
    is_stopped: bool
    is_tied: bool
    """Whether it cannot leave its node."""
    anew: Command
    """The `place` that asks for as much."""

    def size(self) -> dict[str, int]:
        amounts: dict[str, int] = orjson.loads(self.anew.body)["resources"]
        return amounts


def read_adoption(fields: Json, node: Json, wait: bool) -> Adoption:
    """`node` is the command that described its node, if one did."""
    kinds = {device["id"]: device["kind"] for device in node.get("devices") or ()}
    claims = [
        {"kind": kinds[held["id"]], "resources": amounts, "exclusive": held.get("exclusive", False)}
        for held in fields.get("devices", ())
        if held["id"] in kinds and (amounts := {n: q for n, q in held["resources"].items() if q})
    ]
    place = {name: fields[name] for name in fields.keys() & Work.model_fields.keys() - _HEAD}
    place |= {"type": "place", "resources": fields.get("resources") or {}, "wait": wait}
    anew = checked_command(place | {"cores": len(fields.get("cores", ())), "devices": claims})
    is_tied = fields.get("movable") is False or bool((fields.get("facts") or {}).get("tied_by"))
    return Adoption(fields["node"], fields.get("stopped", False), is_tied, anew)


def can_stay(state: ClusterState, adoption: Adoption, must_fit: bool) -> bool:
    if (node := state.nodes.get(adoption.node)) is None:
        return False
    if adoption.is_stopped:
        return True
    if node.down or not must_fit:
        return not node.down
    free = state.settings.unscheduled_resources
    return all(n <= node.unused(name) for name, n in adoption.size().items() if name not in free)


def largest_first(state: ClusterState, adoptions: list[Adoption]) -> list[Adoption]:
    """By their share of the cluster. Stopped work comes last."""
    whole = Counter[str]()
    for node in state.nodes.values():
        whole.update(node.fields.get("capacity", {}))

    def share(adoption: Adoption) -> float:
        return max(
            (n / whole[name] for name, n in adoption.size().items() if whole[name]), default=0
        )

    return sorted(adoptions, key=lambda each: (each.is_stopped, -share(each)))


def stopped_elsewhere(state: ClusterState, adoption: Adoption) -> Command:
    """Stopped work holds only its disk, so it goes to the node with the most."""
    node = max(state.nodes.values(), key=lambda node: node.unused("disk"))
    fields = orjson.loads(adoption.anew.body)
    kept = {name: fields[name] for name in fields.keys() & Work.model_fields.keys()}
    return replace(
        adoption.anew, kind="adopt", body=text_of(kept | {"node": node.id, "stopped": True})
    )


def lifting_quotas(
    state: ClusterState, adoptions: list[Adoption]
) -> tuple[list[Command], list[Command]]:
    """What to send before and after they are placed, since no quota holds back what already runs.

    Work that waits under those quotas is stopped meanwhile, or it would slip through too.
    """
    table, lineage = state.tables.tenants, state.tenants.lineage
    owners = {orjson.loads(each.anew.body).get("tenant", "default") for each in adoptions}
    limited = {t for owner in owners for t in lineage(owner) if t in table and table[t].quota}
    held = [
        (request.id, {"index": index})
        for request in state.pending
        if not limited.isdisjoint(lineage(request.spec.tenant))
        for index in waiting_members(request)
    ]

    def each_of(kind: str, bodies: Iterable[tuple[str, Json]]) -> list[Command]:
        return [Command(kind, state.pool, name, text_of(body)) for name, body in bodies]

    lift = each_of("tenant", ((name, {"quota": {}}) for name in sorted(limited)))
    restore = each_of("tenant", ((name, {"quota": table[name].quota}) for name in sorted(limited)))
    return each_of("stop", held) + lift, restore + each_of("start", held)
