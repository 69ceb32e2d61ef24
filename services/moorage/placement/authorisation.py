"""What each role may do. Every command passes here, whichever way it came in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache

import orjson
from msgspec import Struct
from msgspec.structs import replace

from moorage.model import homes, shares
from moorage.model.audit import RECONCILING, RESTORED
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Request
from moorage.model.facts import VOLUME_TAG, Volume, WorkFacts, in_meta
from moorage.model.plain_json import Json
from moorage.model.principals import Principal
from moorage.model.tables import member_key
from moorage.model.terms import text_of
from moorage.model.wire import Command
from moorage.placement import work_facts
from moorage.placement.handlers.adoption import was_adopted
from moorage.placement.rejection import Rejection
from moorage_schemas.commands.tokens import ACCESS_POOL, Role

Check = Callable[[ClusterState, Command, Principal], Command]
"""Raises Rejection, or returns the command as it is to be carried out."""
TOKEN_COMMANDS = ("token", "revoke_token")


def authorise(state: ClusterState, command: Command) -> Command:
    """Raises Rejection unless its sender may. It fills in what follows from who that is."""
    kind, by = command.kind, command.by
    if by and not by.may_use(command.pool):
        raise _forbidden(by, f"use the pool {command.pool!r}")
    if kind == "invalid":
        return command
    check = _as_it_is if by is None or by.role == "admin" else RULES[kind].get(by.role)
    if by and check is None:
        raise _forbidden(by, f'send "{kind}"')
    if by and by.role in ("member", "agent") and _has_source(command):
        raise _forbidden(by, 'give a "source", which replaces what others have recorded')
    if (kind in TOKEN_COMMANDS) != (command.pool == ACCESS_POOL):
        raise Rejection("refused", f'the pool "{ACCESS_POOL}" is for tokens, and no other is')
    return check(state, command, by) if by and check else command


def _has_source(command: Command) -> bool:
    return '"source"' in command.body and "source" in orjson.loads(command.body)


def _as_it_is(state: ClusterState, command: Command, by: Principal) -> Command:
    return command


def _forbidden(by: Principal, what: str) -> Rejection:
    article = "an" if by.role[0] in "ao" else "a"
    return Rejection("forbidden", f"{by.name}, {article} {by.role}, may not {what}")


class _Asked(Struct, frozen=True):
    """What a request, or a change to one, asks of its tenant's terms."""

    priority: int
    tolerates: frozenset[str]
    tenants: frozenset[str | None]
    """Those whose work its rules count. None stands for `all` or `others`."""
    has_volume_tag: bool
    members: int

    @classmethod
    def read(cls, fields: Json) -> _Asked:
        return cls(
            fields.get("priority", 0),
            frozenset(fields.get("tolerates", ())),
            frozenset(_tenants_in(fields.get("rules", ()))),
            any(tag.startswith(VOLUME_TAG) for tag in fields.get("tags", ())),
            fields.get("count", 1),
        )


def _tenants_in(rules: Iterable[Json]) -> Iterator[str | None]:
    for rule in rules:
        named = rule.get("tenants", ())
        yield from [None] if isinstance(named, str) else named
        yield from _tenants_in(rule.get("of", ()))


@lru_cache(maxsize=1024)
def _for_tenant(body: str, tenant: str) -> tuple[str, str, _Asked]:
    """The tenant that a spec names, the spec as this tenant's, and what it asks."""
    fields: Json = orjson.loads(body)
    named = fields.pop("tenant", tenant)
    own = fields if tenant == "default" else fields | {"tenant": tenant}
    return named, text_of(own), _Asked.read(fields)


def _place(state: ClusterState, command: Command, by: Principal) -> Command:
    named, body, asked = _for_tenant(command.body, by.tenant or "")
    if named != by.tenant:
        raise _forbidden(by, f"place work for the tenant {named!r}")
    _require_within_terms(state, by, asked, 0 if command.id in state.requests else asked.members)
    if command.meta:
        _require_access(state, by, in_meta(command.meta))
    return command if body == command.body else replace(command, body=body)


def _place_spec(state: ClusterState, command: Command, by: Principal) -> Command:
    items, more = [], 0
    for suffix, text in orjson.loads(command.body)["items"]:
        named, body, asked = _for_tenant(text, by.tenant or "")
        if named not in (by.tenant, command.id):  # which is its tenant unless it names one
            raise _forbidden(by, f"place work for the tenant {named!r}")
        more += 0 if command.id + suffix in state.requests else asked.members
        _require_within_terms(state, by, asked, more)
        items.append((suffix, body))
    return replace(command, body=text_of({"items": items}))


def _own_work(state: ClusterState, command: Command, by: Principal) -> Command:
    _own_request(state, command, by)
    return command


def _update(state: ClusterState, command: Command, by: Principal) -> Command:
    if request := _own_request(state, command, by):
        fields = {"priority": shares.terms_of(state, request.spec.tenant).max_priority}
        changed: Json = orjson.loads(command.body)
        _require_within_terms(state, by, _Asked.read(fields | changed), 0)
        gives_up = {name for name in ("evictable", "movable") if changed.get(name)}
        if command.meta or changed.keys() - gives_up - {"priority", "tags", "on_exit"}:
            _require_no_privilege(state, by, request)
        had = in_meta(request.meta)
        _require_access(state, by, in_meta(command.meta), had)
    return command


def _scale(state: ClusterState, command: Command, by: Principal) -> Command:
    """What an operator has allowed one member is not the tenant's to multiply."""
    if request := _own_request(state, command, by):
        more = orjson.loads(command.body)["count"] - request.spec.count
        if more > 0:
            _require_within_terms(state, by, _Asked.read(request.spec.fields), more)
            _require_access(state, by, request.spec.terms.facts or in_meta(request.meta))
    return command


def _resize(state: ClusterState, command: Command, by: Principal) -> Command:
    if request := _own_request(state, command, by):
        before, after = request.spec.terms.resources, orjson.loads(command.body)["resources"]
        if any(amount > before.get(name, 0) for name, amount in after.items()):
            _require_no_privilege(state, by, request)
    return command


def _require_no_privilege(state: ClusterState, by: Principal, request: Request) -> None:
    """An operator gave its priority or its tolerations to the request as it then was."""
    asked = replace(_Asked.read(request.spec.fields), tenants=frozenset())
    _require_within_terms(state, by, asked, 0)


def _own_request(state: ClusterState, command: Command, by: Principal) -> Request | None:
    request = state.requests.get(command.id)
    if request and request.spec.tenant != by.tenant:
        raise _forbidden(by, "touch the work of another tenant")
    return request


def _require_within_terms(state: ClusterState, by: Principal, asked: _Asked, more: int) -> None:
    tenant = by.tenant or ""
    terms = state.tables.tenants.get(tenant) or shares.USUAL_TERMS
    if not state.nodes and terms is shares.USUAL_TERMS:
        raise _forbidden(by, "use a pool that has no node and no terms for its tenant")
    if asked.priority > terms.max_priority:
        raise _forbidden(by, f"have a priority above its max_priority of {terms.max_priority}")
    if asked.tolerates and (taints := asked.tolerates.difference(terms.tolerates)):
        raise _forbidden(by, f"tolerate the taint {min(taints)}, which its terms do not list")
    if asked.tenants and asked.tenants != {tenant} and not terms.rules_about_others:
        raise _forbidden(by, "have a rule about other tenants")
    if asked.has_volume_tag:
        raise _forbidden(by, f'use a tag that begins with "{VOLUME_TAG}"')
    if more and state.members_of.get(tenant, 0) + more > terms.max_members:
        raise _forbidden(by, f"have more than its max_members of {terms.max_members:,}")


def _require_access(
    state: ClusterState, by: Principal, wanted: WorkFacts, had: WorkFacts = work_facts.NONE
) -> None:
    """One answer for a volume outside its terms and for another's, so neither shows what exists."""
    terms = shares.terms_of(state, by.tenant or "")
    for volume in (each for each in wanted.volumes if each not in had.volumes):
        path = f"{volume.pool}/{volume.volume}"
        is_listed = any(each == volume.pool or fnmatchcase(path, each) for each in terms.storage)
        if not is_listed or ".." in path.split("/") or _is_anothers(state, by.tenant, volume):
            raise _forbidden(by, f"use the {volume.name}")
    if networks := set(wanted.networks) - {*terms.networks, *had.networks}:
        raise _forbidden(by, f"join the network {min(networks)}, which its terms do not list")


def _is_anothers(state: ClusterState, tenant: str | None, volume: Volume) -> bool:
    return any(
        volume.clashes_with(each)
        for spec in state.tag_counts.carriers_of_any([volume.name])
        if spec.tenant != tenant and spec.requests and spec.terms.facts
        for each in spec.terms.facts.volumes
    )


def _register(state: ClusterState, command: Command, by: Principal) -> Command:
    """Only to fill in: an operator's labels and taints stand, and a node that is down stays so."""
    _require_node(by, command.id)
    return replace(command, body=text_of(orjson.loads(command.body) | {"keep": True}))


def _own_node(state: ClusterState, command: Command, by: Principal) -> Command:
    _require_node(by, orjson.loads(command.body)["node"])
    return command


def _adopt_here(state: ClusterState, command: Command, by: Principal) -> Command:
    fields: Json = orjson.loads(command.body)
    _require_node(by, fields["node"])
    node = state.nodes.get(fields["node"])
    taints = node.taints if node else frozenset()
    if fields.get("recovered") and not command.meta:
        return replace(command, body=text_of(_believed(state, fields, taints)))
    asked = _Asked.read(fields)
    if asked.priority > 0 or asked.tenants or asked.has_volume_tag or "tenant" in fields:
        raise _forbidden(by, "adopt work with a tenant, a priority or a rule about other tenants")
    # Adopted work may restart on another node, so these would reach beyond its own.
    if command.meta or not asked.tolerates <= taints:
        raise _forbidden(by, "adopt work with a meta, or that tolerates other nodes' taints")
    return command


def _believed(state: ClusterState, fields: Json, taints: frozenset[str]) -> Json:
    """After a restore, an agent may name a tenant and that tenant's rules.

    Any agent can claim a restore, so it gets nothing that evicts, or opens a tainted node.
    """
    is_restored = state.tables.counters.get(RECONCILING) == RESTORED
    tenant = fields.get("tenant", "default") if is_restored else "default"
    terms = shares.terms_of(state, tenant) if is_restored else shares.USUAL_TERMS
    rules, priority = fields.get("rules", ()), fields.get("priority", 0)
    allowed = {
        "tenant": None if tenant == "default" else tenant,
        "priority": min(priority, terms.max_priority, 0),
        "evictable": fields.get("evictable") and priority <= 0,  # or lesser work could evict it
        "tags": [tag for tag in fields.get("tags", ()) if not tag.startswith(VOLUME_TAG)],
        "tolerates": sorted(taints.intersection(fields.get("tolerates", ()))),
        "rules": [r for r in rules if terms.rules_about_others or {*_tenants_in([r])} <= {tenant}],
    }
    return {name: v for name, v in (fields | allowed).items() if v or name not in allowed}


def _copy_here(state: ClusterState, command: Command, by: Principal) -> Command:
    """A report about a generation that is past is left for its handler to refuse."""
    fields: Json = orjson.loads(command.body)
    member = state.member(command.id, fields.get("index", 0))
    if member and member.generation == fields.get("generation"):
        _require_node(by, member.node.id, member.destination.id)
    return command


def _observed_here(state: ClusterState, command: Command, by: Principal) -> Command:
    """What it says of a member that does not run becomes that member's definition."""
    fields: Json = orjson.loads(command.body)
    if "generation" in fields:
        return _copy_here(state, command, by)
    _require_node(by, fields.get("node", by.node))
    request, index = state.requests.get(command.id), fields.get("index", 0)
    is_at_rest = request and request.phase(index) in ("stopped", "waiting")
    if request and is_at_rest and RECONCILING not in state.tables.counters:
        _require_node(by, homes.last_node(state, request, index))
    return command


def _failure_here(state: ClusterState, command: Command, by: Principal) -> Command:
    """Its words reach the request's tenant."""
    fields: Json = orjson.loads(command.body)
    _require_node(by, fields["node"])
    if request := state.requests.get(command.id):
        index = fields.get("index", 0)
        stops = state.tables.stopping.get(member_key(command.id, index), ())
        seats = [member.destination.id] if (member := request.members.get(index)) else []
        _require_node(by, homes.last_node(state, request, index), *seats, *(s.node for s in stops))
    return command


def _forget_here(state: ClusterState, command: Command, by: Principal) -> Command:
    """Only what it could have adopted itself, as when it finds one guest booked twice."""
    if request := state.requests.get(command.id):
        if not was_adopted(request) or request.spec.tenant != "default":
            raise _forbidden(by, "forget work that an agent did not adopt")
        _require_node(by, homes.last_node(state, request, 0))
    return command


def _stopped_here(state: ClusterState, command: Command, by: Principal) -> Command:
    fields: Json = {"node": by.node} | orjson.loads(command.body)
    _require_node(by, fields["node"])
    return replace(command, body=text_of(fields))


def _move_here(state: ClusterState, command: Command, by: Principal) -> Command:
    if move := state.tables.moves.get(str(orjson.loads(command.body)["move"])):
        _require_node(by, move.source, move.to)
    return command


def _require_node(by: Principal, *nodes: str | None) -> None:
    if by.node not in nodes:
        raise _forbidden(by, f"speak for any node but {by.node}")


_OPERATOR: dict[Role, Check] = {"operator": _as_it_is}
RULES: dict[str, dict[Role, Check]] = {
    **{
        kind: {}
        for kind in (*TOKEN_COMMANDS, "tenant", "remove_pool", "plan", "solved", "forecasts")
    },
    **dict.fromkeys(("cordon", "uncordon", "remove_node", "drain", "node_down"), _OPERATOR),
    **dict.fromkeys(("move", "rebalance", "check_failover", "configure", "schedule"), _OPERATOR),
    **dict.fromkeys(("check_fences", "fence_failed", "prune"), _OPERATOR),
    "forget": _OPERATOR | {"agent": _forget_here},  # not a member: it would run on, past any quota
    "place": _OPERATOR | {"member": _place},
    "place_spec": _OPERATOR | {"member": _place_spec},
    "update": _OPERATOR | {"member": _update},
    "resize": _OPERATOR | {"member": _resize},
    "scale": _OPERATOR | {"member": _scale},
    **{kind: _OPERATOR | {"member": _own_work} for kind in ("release", "stop", "start")},
    "node": _OPERATOR | {"agent": _register},
    "adopt": _OPERATOR | {"agent": _adopt_here},
    "stopped": _OPERATOR | {"agent": _stopped_here},
    **{kind: _OPERATOR | {"agent": _own_node} for kind in ("heartbeat", "report", "found")},
    **{kind: _OPERATOR | {"agent": _copy_here} for kind in ("start_failed", "exited")},
    "observed": _OPERATOR | {"agent": _observed_here},
    "usage": _OPERATOR | {"agent": _as_it_is, "member": _as_it_is},  # the stream judges each member
    "action_failed": _OPERATOR | {"agent": _failure_here},
    **{kind: _OPERATOR | {"agent": _move_here} for kind in ("move_done", "move_failed")},
}
"""By command, the roles besides `admin` that may send it."""
