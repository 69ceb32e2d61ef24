"""Which node, rack or zone can the pool not afford to lose, and what would change that?"""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Sequence

from moorage.audit.findings import Failover, Remedy, Risk, Stuck
from moorage.audit.quorum import Quorum
from moorage.audit.subject import Subject
from moorage.model.changes import SetNode
from moorage.model.cluster_state import ClusterState
from moorage.model.nodes import NODE
from moorage.model.plan_requests import StuckMember
from moorage.model.settings import Headroom
from moorage.prediction.failover import Loss, domains_of, losses
from moorage.scheduling.headroom.advice import MOST_NEW_NODES, add_spare, model_node
from moorage.scheduling.pins import could_return
from moorage_schemas.limits import MAX_OVERCOMMIT

Key = tuple[str, int]
FAILURE_DOMAINS = frozenset(
    {"chassis", "enclosure", "rack", "row", "room", "zone", "site", "datacenter", "fault_domain"}
)
"""Labels that are tried without being asked for, also as in `topology.kubernetes.io/zone`."""
CHECK_WORK, SOLVER_UNTIL = 150_000, 30_000
RECHECK_WORK = 20_000
"""For the moves that restarts need, when a plan is put to the test. The solver is left out."""
FEW_NODES = 2
"""With more new nodes than these, work must restart without moves. That is quick to test."""


def scopes_of(state: ClusterState, asked: Collection[str]) -> list[str]:
    """`node` first. A label that all nodes share says nothing, unless it was asked for."""
    labels = {key for node in state.nodes.values() for key in node.fields.get("labels", {})}
    named = {*asked, state.settings.headroom and state.settings.headroom.scope}
    found: dict[tuple[tuple[str, ...], ...], str] = {}
    for key in sorted(labels - named, key=lambda key: (len(key), key)):
        if key.rpartition("/")[2].lower() in FAILURE_DOMAINS:
            domains = domains_of(state, key).values()
            if len(domains) > 1:
                found.setdefault(tuple(sorted(map(tuple, domains))), key)
    return [NODE, *sorted([*found.values(), *labels & named])]


def failover(subject: Subject, scope: str, advance: Callable[[float], None]) -> Failover:
    state, domains = subject.state, domains_of(subject.state, scope)
    at_risk, exact, quorum = [], True, Quorum(subject)
    for number, loss in enumerate(_losses(subject, domains, CHECK_WORK, SOLVER_UNTIL), 1):
        if loss.stuck:
            exact &= loss.is_exact
            at_risk.append(Risk(domain=loss.domain, stuck=[_stuck(subject, s) for s in loss.stuck]))
        advance(number / len(domains))
    at_risk.sort(key=lambda risk: -len(risk.stuck))
    return Failover(
        scope=scope,
        domains=len(domains),
        unlabelled=sum(scope not in node.domains for node in state.nodes.values()),
        survives=not at_risk,
        exact=exact,
        at_risk=at_risk,
        remedy=_remedy(subject, scope, at_risk),
        is_only_cpu=_is_only_cpu(subject, scope, at_risk),
        loses_quorum=[
            name for name, ids in domains.items() if len(domains) > 1 and quorum.is_lost_with(ids)
        ],
    )


def stranded(found: Failover) -> set[Key]:
    return {(each.id, each.index) for risk in found.at_risk for each in risk.stuck}


def first_new_loss(
    subject: Subject,
    scope: str,
    known: Collection[Key],
    first: Sequence[str] = (),
    work: int = RECHECK_WORK,
) -> Loss | None:
    """One that strands other work than that which is known. The domains in `first` go first."""
    domains = domains_of(subject.state, scope)
    domains = {name: domains[name] for name in first if name in domains} | domains
    found = _losses(subject, domains, work, 0)
    for loss in found:
        if news := [each for each in loss.stuck if (each.id, each.index) not in known]:
            found.close()
            return loss._replace(stuck=news)
    return None


def newly_at_risk(subject: Subject, before: Sequence[Failover]) -> list[str]:
    """The scopes at which the pool as it now stands fares worse. One that failed is not tried."""
    return [
        each.scope
        for each in before
        if not any(stuck.movable for risk in each.at_risk for stuck in risk.stuck)
        and first_new_loss(subject, each.scope, stranded(each))
    ]


def _losses(
    subject: Subject, domains: dict[str, list[str]], work: int, solver_until: int
) -> Generator[Loss, None, None]:
    limits = subject.allowance(work), subject.allowance(solver_until)
    with subject.rehearsal() as rehearsal:
        for loss in losses(rehearsal, domains, *limits, subject.daemons):
            yield loss._replace(stuck=[s for s in loss.stuck if s.id not in subject.daemons])


def _stuck(subject: Subject, member: StuckMember) -> Stuck:
    movable = subject.state.requests[member.id].spec.terms.starts_anywhere
    reason = member.reason
    if not movable and member.id in subject.ties:
        reason = f"it is tied to its host by {subject.ties[member.id] or 'local storage'}"
    return Stuck(**subject.named(member.id, member.index), reason=reason, movable=movable)


def _is_only_cpu(subject: Subject, scope: str, at_risk: list[Risk]) -> bool:
    """A hypervisor starts a VM however many vCPUs a host has handed out, and runs all slower."""
    state, stuck = subject.state, [each for risk in at_risk for each in risk.stuck]
    if subject.system not in ("vmware", "proxmox") or not any(each.movable for each in stuck):
        return False
    with state.trial():
        for node in list(state.nodes.values()):
            ratios = node.fields.get("overcommit", {}) | {"cpu": MAX_OVERCOMMIT}
            state.apply(SetNode(node.id, node.fields | {"overcommit": ratios}))
        tied = {(each.id, each.index) for each in stuck if not each.movable}
        return not first_new_loss(subject, scope, tied, [risk.domain for risk in at_risk])


def _remedy(subject: Subject, scope: str, at_risk: list[Risk]) -> Remedy | None:
    """The fewest copies of the largest node with which all that they could take restarts."""
    state = subject.state
    specs = {(s.id, s.index): state.requests[s.id].spec for risk in at_risk for s in risk.stuck}
    movable = [spec for spec in specs.values() if spec.terms.starts_anywhere]
    if not movable or not (model := model_node(state, movable[0])):
        return None
    with state.trial():
        add_spare(state, model, Headroom(scope))
        spare = next(reversed(state.nodes.values()))
        beyond_help = {
            key
            for key, spec in specs.items()
            if not (spec.terms.starts_anywhere and could_return(spec, spare))
        }
        if len(beyond_help) == len(specs):
            return None
        worst = [risk.domain for risk in at_risk]
        for count in range(1, MOST_NEW_NODES + 1):
            work = RECHECK_WORK // 2 if count <= FEW_NODES else 0
            if not (loss := first_new_loss(subject, scope, beyond_help, worst, work)):
                return Remedy(add_nodes=count, like=model.id, is_whole=not beyond_help)
            worst.insert(0, loss.domain)
            add_spare(state, model, Headroom(scope))
    return None
