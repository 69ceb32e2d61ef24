"""The events about placements. Each is made from a change that was checked, and from the state.

A recovery replays old proposals and compares their events byte for byte, so keep the fields' order.
"""

from __future__ import annotations

from collections.abc import Mapping

import orjson

from moorage.model.changes import AdvanceMove, Drop, Stop
from moorage.model.entities import Member
from moorage.model.equipment import read_grant
from moorage.model.facts import WorkFacts
from moorage.model.moves import TRANSITIONS, Move
from moorage.model.plain_json import Json
from moorage.model.tables import Agent, Home, TenantTerms, member_key

_KEPT = "tags", "rules", "movable", "priority", "evictable", "tolerates", "on_exit", "max_moving"
KEPT_BYTES, KEPT_BYTES_OF_A_REQUEST = 8 * 1024, 8 * 2**20
STOP_DETAILS = {"generation", "status", "detail"}
"""What an agent's report may add."""
MOVE_REASONS = {"why", "use"}


def placed(member: Member, definitions: Mapping[str, str]) -> Json:
    request = member.request
    event = {
        "type": "placed",
        "id": request.id,
        "index": member.index,
        "node": member.node.id,
        "tenant": request.spec.tenant,
        "resources": request.spec.terms.published,
        "generation": member.generation,
    }
    if member.grant:
        event |= read_grant(member.grant).shown
    if request.meta is not None:
        event["meta"] = orjson.Fragment(request.meta)
    if definitions and (text := definitions.get(member_key(request.id, member.index))):
        facts = request.spec.terms.facts or WorkFacts()
        volumes = [
            {"pool": v.pool, "volume": v.volume, "read_only": v.read_only} for v in facts.volumes
        ]
        event |= {"definition": text, "granted": {"volumes": volumes, "networks": facts.networks}}
    return event


def rights(member: Member, terms: TenantTerms) -> Json:
    """What its driver may give it beyond what its `meta` names."""
    flags = {"was_adopted": member.request.was_adopted, "confined": bool(terms.storage)}
    return {name: True for name, is_set in flags.items() if is_set}


def kept_terms(member: Member) -> Json:
    """For its host to keep, in case the pool is restored from a backup that lacks the request."""
    spec = member.request.spec
    terms = {name: value for name, value in spec.fields.items() if name in _KEPT}
    if len(orjson.dumps(terms)) > min(KEPT_BYTES, KEPT_BYTES_OF_A_REQUEST // spec.count):
        terms = {name: value for name, value in terms.items() if not isinstance(value, list)}
    return {"terms": terms}


def resized(member: Member, agents: Mapping[str, Agent]) -> Json:
    about = {"id": member.request.id, "index": member.index, "node": member.node.id}
    event = {"type": "resized", **about, "resources": member.request.spec.published}
    agent = agents.get(member.node.id)
    return event | {"confirms": True} if member.node.facts or (agent and agent.confirms) else event


def stopped(member: Member, stop: Stop) -> Json:
    event = {"type": stop.event, "id": stop.id, "index": stop.index, "node": member.node.id}
    if member.target:
        event["to"] = member.target.node.id
    if stop.then:
        event["kept" if stop.then == "stop" else "restarts"] = True
    return event | stop.details if stop.details else event


def dropped(drop: Drop, home: Home) -> Json:
    return {"type": drop.event, "id": drop.id, "index": drop.index, "node": home.node}


def move_started(member: Member, number: int, move: Move) -> Json:
    request = member.request
    event = _about_move("move_started", number, move)
    event |= {"cause": move.cause, "resources": request.spec.published}
    event |= read_grant(move.grant).shown
    event |= {"tenant": request.spec.tenant, "generation": member.generation}
    if request.meta is not None:
        event["meta"] = orjson.Fragment(request.meta)
    return event


def move_advanced(before: Move, change: AdvanceMove) -> Json | None:
    if (kind := TRANSITIONS[before.state, change.event].announced_as) is None:
        return None
    event = _about_move(kind, change.number, before)
    return event | {"detail": change.detail} if change.detail else event


def untimed(event: bytes) -> bytes:
    """The event as a Moorage that wrote no `at` published it."""
    return event[: event.rindex(b',"at":')] + b"}"


def _about_move(kind: str, number: int, move: Move) -> Json:
    about = {"id": move.id, "index": move.index, "from": move.source, "to": move.to}
    return {"type": kind, "move": number, **about}
