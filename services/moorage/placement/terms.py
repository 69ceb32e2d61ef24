"""Adds the pool's settings to what a request asks for. The result stays with it for life."""

from __future__ import annotations

from moorage.model.entities import Node
from moorage.model.equipment import write_grant
from moorage.model.plain_json import Json
from moorage.model.settings import Settings
from moorage.model.terms import text_of
from moorage.placement.rejection import Rejection
from moorage.placement.sharing import shared_as


def with_settings(fields: Json, settings: Settings, adopted: bool = False) -> str:
    defaults = dict(settings.default_resources)
    if "io" in fields:
        defaults.pop("vdisks", None)
    fields = fields | {"resources": defaults | fields["resources"]}
    if unscheduled := settings.unscheduled_resources:
        fields["unscheduled"] = unscheduled
    if "devices" in fields and not adopted:
        fields["devices"] = [_claim(claim, settings) for claim in fields["devices"]]
    return text_of(fields)


def as_adopted(fields: Json, node: Node) -> tuple[Json, str | None]:
    """An adoption as a request that could have been placed, and the grant that it holds."""
    if cores := fields.get("cores", []):
        fields["cores"] = len(cores)
    held: list[Json] = []
    claims: list[Json] = []
    for given in fields.pop("devices", ()):
        if (kind := node.devices.get(given["id"])) is None:
            raise Rejection("unknown", f"{node.id} has no device {given['id']!r}")
        if resources := {name: amount for name, amount in given["resources"].items() if amount}:
            held.append(given | {"claim": len(claims)})
            claim = {"kind": [kind], "resources": resources, "first": next(iter(resources))}
            claims.append(claim | ({"exclusive": True} if given.get("exclusive") else {}))
    return fields | ({"devices": claims} if claims else {}), write_grant(cores, held)


def _claim(claim: Json, settings: Settings) -> Json:
    """Say what the claim is charged on each kind, where that is not simply what it names."""
    shared, first = {}, claim["first"]
    for kind in claim["kind"]:
        resources, exclusive = {first: claim["resources"][first]} | claim["resources"], False
        if plugin := settings.sharing.get(kind):
            try:
                resources, exclusive = shared_as(plugin, kind, resources)
            except ValueError as error:
                raise Rejection("refused", str(error)) from None
        skipped = settings.unscheduled_resources
        resources = {
            name: n for name, n in resources.items() if n and name not in skipped
        } or resources
        if resources != claim["resources"] or exclusive:
            exclusive |= claim.get("exclusive", False)
            shared[kind] = {
                "resources": resources,
                "first": next(iter(resources)),
                "exclusive": exclusive,
            }
    return claim | {"shared": shared} if shared else claim
