"""Builds each pool from its commands, and puts the audit's questions to it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import orjson

from moorage.audit import failures, measured, rebalancing
from moorage.audit.findings import Audit, Host, PoolAudit, Waiting
from moorage.audit.largest import largest
from moorage.audit.rules import rules
from moorage.audit.subject import Description, Subject
from moorage.audit.switch_off import switch_off
from moorage.embedded.engine import Pool
from moorage.estates.estate import Estate
from moorage.formats.reading import InputError, checked_command
from moorage.model import indexes
from moorage.model.entities import Node, Request, Spec
from moorage.model.plain_json import Json
from moorage.placement.rejection import Rejection
from moorage.scheduling.diagnosis import diagnose
from moorage.scheduling.obstacles import some_of
from moorage_schemas.fields import DEFAULT_POOL
from moorage_schemas.quantities import published

Progress = Callable[[str, float], None]
"""Is told what is being done, and how much of the whole is done."""
STAGES = {
    "reading": 2,
    "failures": 4,
    "rules": 2,
    "the largest": 1,
    "switching off": 4,
    "balance": 2,
}
"""With the time that each takes, roughly."""
COMMANDS_A_STEP = 2_000
ASSUMED = (
    "A loss is survived if there is room, within the rules, to restart all that ran there, if need "
    "be after moving other work. Whether anything is set up to restart it is not checked.",
    "Work takes all that it has booked, however little it uses, and none while powered off.",
    "The largest new workload has no rules, and may use the room that N+1 needs.",
    "Storage that the hosts themselves serve, such as vSAN or Ceph, outlasts those that fail or "
    "are switched off.",
)


@dataclass(frozen=True)
class Questions:
    scopes: Collection[str] = ()
    """Labels whose domains may fail, besides the usual ones."""
    max_moves: int | None = None
    """To even out a pool."""


def audit(
    commands: Iterable[Json],
    exported: Estate = Estate(pools=()),  # noqa: B008
    questions: Questions = Questions(),
    progress: Progress = lambda *_: None,
) -> Audit:
    """Of the pools that these commands make, those of `exported` included. Raises InputError."""
    inputs = defaultdict(Description, {p.name: Description() for p in exported.pools})
    for command in commands:
        inputs[command.get("pool") or DEFAULT_POOL].take(command)
    found = Audit(pools=[], assumed=[*exported.assumed, *ASSUMED], left_out=[*exported.left_out])
    total, done = sum(len(each.commands) for each in inputs.values()), 0.0
    for name, given in inputs.items():
        weight = len(given.commands) / max(total, 1)
        advance = partial(_advance, progress, name, done, weight)
        pool = _built(name, given.commands, found.left_out, advance)
        if pool.placer.state.nodes:
            subject = Subject(pool.placer.selector, given, weight)
            found.pools.append(_examine(subject, given.pending, questions, advance))
        else:
            found.left_out.append(f"The pool {name} is empty.")
        done += weight
    if not found.pools:
        raise InputError(" ".join(["there is no node.", *found.left_out]).rstrip("."))
    tried = {each.scope for pool in found.pools for each in pool.failover}
    for scope in sorted({*questions.scopes} - tried):
        raise InputError(f"no node has the label {scope!r}")
    return found


def _advance(
    progress: Progress, pool: str, done: float, weight: float, stage: str, part: float = 0
) -> None:
    earlier = sum(list(STAGES.values())[: list(STAGES).index(stage)])
    share = (earlier + part * STAGES[stage]) / sum(STAGES.values())
    progress(f"{pool}: {stage}", done + weight * share)


def _built(
    name: str, commands: list[Json], left_out: list[str], advance: Callable[[str, float], None]
) -> Pool:
    pool, refusals = Pool(name), []
    for number, fields in enumerate(commands):
        if not number % COMMANDS_A_STEP:
            advance("reading", number / len(commands))
        events = pool.handle(checked_command(fields))
        for event in (orjson.loads(raw) for raw in events if b'"rejected"' in raw):
            if event["type"] == "rejected":
                refusals.append(f"{event.get('id') or fields['type']} ({event['detail']})")
    pool.outwait_import()
    if refusals:
        left_out.append(f"In {name}, these were rejected: {some_of(refusals)}.")
    pool.placer.state.settle()
    pool.placer.state.changes = []
    return pool


def _examine(
    subject: Subject, pending: Sequence[Json], questions: Questions, advance: Callable[..., None]
) -> PoolAudit:
    state, failovers = subject.state, []
    scopes = failures.scopes_of(state, questions.scopes)
    for number, scope in enumerate(scopes):

        def tell(part: float, number: int = number) -> None:
            advance("failures", (number + part) / len(scopes))

        failovers.append(failures.failover(subject, scope, tell))
    advance("rules")
    broken = rules(subject, failovers)
    advance("the largest")
    room = largest(subject)
    advance("switching off")
    spare = switch_off(subject, failovers)
    advance("balance")
    balance = rebalancing.plan(subject, "balance", questions.max_moves, failovers)
    return PoolAudit(
        pool=state.pool,
        system=subject.system,
        nodes=len(state.nodes),
        running=sum(len(request.members) for request in state.requests.values()),
        stopped=sum(indexes.size(request.stopped) for request in state.requests.values()),
        survives=failovers[0].survives,
        hosts=_hosts(subject),
        failover=failovers,
        rules=broken,
        largest=room,
        switch_off=spare,
        balance=balance,
        waiting=_waiting(subject, pending),
    )


def _hosts(subject: Subject) -> list[Host]:
    state = subject.state

    def closed(node: Node) -> str | None:
        return (
            None
            if node.open
            else "down"
            if node.down
            else subject.closures.get(node.id) or "cordoned"
        )

    return [
        Host(
            name=node.id,
            closed=closed(node),
            running=len(node.members),
            capacity=_published(node.fields.get("capacity", {})),
            limit=_published(node.limits),
            booked=_published(node.used()),
            used=_published(measured.used_on(state, node)),
        )
        for node in sorted(state.nodes.values(), key=lambda node: node.id)
    ]


def _published(amounts: dict[str, int]) -> dict[str, float]:
    return {name: published(name, amount) for name, amount in amounts.items()}


def _waiting(subject: Subject, pending: Sequence[Json]) -> list[Waiting]:
    """Each of the export's is tried alone."""
    state, reasons = subject.state, dict[tuple[Spec, int], str]()

    def why(request: Request) -> str:
        if member := request.members.get(0) if not request.unplaced() else None:
            return f"it would fit on {member.node.id}"
        return diagnose(subject.selector, request).detail

    found = []
    for request in sorted(state.pending, key=lambda request: request.order):
        if request.pins or (request.spec, request.need()) not in reasons:
            reasons[request.spec, request.need()] = why(request)
        reason = reasons[request.spec, request.need()]
        found.append(Waiting(id=request.id, count=request.unplaced(), reason=reason))
    with subject.rehearsal() as rehearsal:
        for place in pending:
            with rehearsal.attempt():
                try:
                    rehearsal.send(checked_command(place))
                    reason = why(state.requests[place["id"]])
                except Rejection as rejection:
                    reason = rejection.detail
            found.append(Waiting(id=place["id"], count=1, reason=reason))
    return found
