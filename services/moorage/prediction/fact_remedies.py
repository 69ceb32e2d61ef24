"""Remedies for what agents report: volumes that others hold, and what hosts lack."""

from __future__ import annotations

import orjson

from moorage.model import audit, homes
from moorage.model.entities import Node
from moorage.model.facts import NO_FACTS, WorkFacts
from moorage.model.plain_json import Json
from moorage.model.tables import member_of
from moorage.prediction.draft import Draft
from moorage.scheduling.diagnosis import diagnose
from moorage.scheduling.obstacles import VolumeHeld, some_of
from moorage_schemas.limits import MAX_VOLUMES


def fence_the_silent(draft: Draft) -> None:
    """Where the pool waits for agents to reconcile, the one way not to is to rule them out."""
    if awaited := audit.awaited_agents(draft.state):
        draft.send("node_down", node=awaited)
        draft.say(f"if no agent will report from {some_of(awaited)}, power that off and say so")


def free_volumes(draft: Draft) -> None:
    request = draft.request
    for _ in range(MAX_VOLUMES if request.spec.terms.facts else 0):
        if draft.has_started:
            break
        obstacles = diagnose(draft.selector, request).obstacles
        held = next((each for each in obstacles if isinstance(each, VolumeHeld)), None)
        if held is None or (held.holder == request.id and not held.is_stopping):
            break
        if not held.is_stopping:
            draft.send("stop", id=held.holder)
            draft.say("stop ", held.holder)
        for key in sorted({key for key, *_ in homes.stops_in_the_way(draft.state, request.spec)}):
            holder, index = member_of(key)
            if holder == held.holder:
                draft.send("stopped", id=holder, index=index)
        draft.say("make sure that ", held.holder, " has stopped and confirm that")


def rebind(draft: Draft) -> None:
    """Its storage may go by another text now."""
    if draft.request.meta and draft.request.spec.terms.facts and not draft.request.members:
        draft.send("update", id=draft.request.id, meta=orjson.loads(draft.request.meta))
        draft.say("update its meta, so that each pool means what its last node now has")


def scale_down(draft: Draft) -> None:
    """For members that cannot all have one volume."""
    request = draft.request
    if request.spec.terms.facts and (count := max(len(request.members), 1)) < request.spec.count:
        draft.send("scale", id=request.id, count=count)
        draft.say(f"scale it down to {count}")


def provide(draft: Draft) -> None:
    """To the open node that lacks the least."""
    if (work := draft.request.spec.terms.facts) and draft.request.waiting:
        lacks = {n: len(_lacks(n, work)) for n in draft.state.nodes.values() if n.open}
        lacking = (node for node, count in lacks.items() if count)
        if node := min(lacking, key=lambda each: (lacks[each], each.slot), default=None):
            _provide(draft, node, work)


def provide_at_home(draft: Draft) -> None:
    if work := draft.request.spec.terms.facts:
        for node_id in sorted({pin.node for pin in draft.request.pins.values()}):
            if (node := draft.state.nodes.get(node_id)) and _lacks(node, work):
                _provide(draft, node, work)


def facts_with(known: Json | None, work: WorkFacts) -> Json:
    """A node's `facts`, once it has all that the work needs."""
    known = known or {}
    storage = dict(known.get("storage", {}))
    for each in work.volumes:
        pool = storage.get(each.pool, {})
        if each.storage:
            storage[each.pool] = {"shared": each.storage}
        elif "shared" not in pool:
            storage[each.pool] = {"volumes": sorted({*pool.get("volumes", ()), each.volume})}
    networks = sorted({*known.get("networks", ()), *work.networks})
    features = sorted({*known.get("features", ()), *work.needs, *work.needs_to_move})
    return {"storage": storage, "networks": networks, "features": features}


def _provide(draft: Draft, node: Node, work: WorkFacts) -> None:
    lacked = some_of(_lacks(node, work))
    draft.send("node", id=node.id, keep=True, facts=facts_with(node.fields.get("facts"), work))
    draft.say(f"give {node.id} {lacked}, which its agent will then report")


def _lacks(node: Node, work: WorkFacts) -> list[str]:
    return list(dict.fromkeys((node.facts or NO_FACTS).lacks(work)))
