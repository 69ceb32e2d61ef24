"""`check_failover`: rehearses `node_down` for each domain, and sees who is left waiting."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import NamedTuple

from moorage.model.cluster_state import ClusterState
from moorage.model.effects import MemberStopped
from moorage.model.entities import Member, Pin, Spec
from moorage.model.evictions import evictable_for
from moorage.model.plan_requests import FailedDomain, ForFailover, PlanAnswer, StuckMember
from moorage.model.terms import text_of
from moorage.model.wire import Command
from moorage.prediction.rehearsal import Effort, Rehearsal
from moorage.scheduling.diagnosis import diagnose, diagnose_pinned
from moorage.scheduling.stopping import stop_members
from moorage.search.selector import NodeSelector

MOST_WORK = 3_000_000
"""For all the searches of one check, in the sandbox's units: about half a minute."""


class Loss(NamedTuple):
    domain: str
    stuck: list[StuckMember]
    is_exact: bool


def check_failover(
    selector: NodeSelector,
    asked: ForFailover,
    most_work: int | None = None,
    domains: dict[str, list[str]] | None = None,
) -> PlanAnswer:
    most_work = MOST_WORK if most_work is None else most_work
    domains = domains_of(selector.state, asked.scope) if domains is None else domains
    answer = PlanAnswer(asked.number, domains=len(domains))
    with Rehearsal(selector) as rehearsal:
        for loss in losses(rehearsal, domains, most_work, most_work - MOST_WORK // 2):
            answer.exact &= loss.is_exact
            if loss.stuck:
                answer.failures.append(FailedDomain(loss.domain, len(loss.stuck), loss.stuck))
    return answer


def domains_of(state: ClusterState, scope: str) -> dict[str, list[str]]:
    """The nodes of each that are not down, all in order of their names."""
    domains: dict[str, list[str]] = {}
    for node in sorted(state.nodes.values(), key=lambda node: node.id):
        if scope in node.domains and not node.down:
            domains.setdefault(node.domains[scope], []).append(node.id)
    return dict(sorted(domains.items()))


def losses(
    rehearsal: Rehearsal,
    domains: dict[str, list[str]],
    most_work: int,
    solver_until: int,
    unmissed: Container[str] = (),
) -> Iterator[Loss]:
    """Each is undone before it is yielded. The limits are on the rehearsal's `work`.

    The requests in `unmissed` serve only their own node, and just stop with it.
    """
    state = rehearsal.state
    # If a request that waits now could evict, a member that has restarted may be stopped again.
    first = max(state.pending, key=lambda request: request.spec.priority, default=None)
    may_evict = bool(first and (state.tenants.guarantees or any(evictable_for(state, first))))
    for domain, node_ids in domains.items():
        members = [each for node_id in node_ids for each in state.nodes[node_id].members]
        stopping = [each for each in members if each.request.id in unmissed]
        if len(members) == len(stopping):
            yield Loss(domain, [], True)
            continue
        misses = rehearsal.misses
        stuck, is_exact = _lose(rehearsal, node_ids, stopping, may_evict, most_work, "chains")
        if rehearsal.misses > misses and rehearsal.work < solver_until:
            stuck, is_exact = _lose(rehearsal, node_ids, stopping, may_evict, most_work, "any plan")
        elif rehearsal.misses > misses and stuck:
            is_exact = False
        yield Loss(domain, stuck, is_exact)


def _lose(
    rehearsal: Rehearsal,
    node_ids: list[str],
    stopping: list[Member],
    may_evict: bool,
    most_work: int,
    effort: Effort,
) -> tuple[list[StuckMember], bool]:
    """Who is left waiting, and whether the work sufficed. The solver is slow, so it goes second."""
    with rehearsal.attempt():
        stop_members(rehearsal.state, stopping, "released", then="stop")
        loss = _Casualties(rehearsal.selector)
        is_over = _never if may_evict else loss.is_made_good
        rehearsal.send(Command("node_down", rehearsal.state.pool, body=text_of({"node": node_ids})))
        is_exact = rehearsal.play_out(is_over, most_work - rehearsal.work, effort)
        return loss.stuck(), is_exact


class _Casualties:
    """The members that are lost or evicted from now on."""

    def __init__(self, selector: NodeSelector) -> None:
        self._selector, self._journal = selector, selector.state.journal
        self._seen, self._generation = len(self._journal), selector.state.generation
        self._stopped: list[MemberStopped] = []

    def is_made_good(self) -> bool:
        news, self._seen = self._journal[self._seen :], len(self._journal)
        stops = (each for each in news if isinstance(each, MemberStopped))
        # One that started during the rehearsal had stopped before, or was not running anyway.
        self._stopped += (each for each in stops if each.member.generation <= self._generation)
        return not any(_waits(each.member) for each in self._stopped)

    def stuck(self) -> list[StuckMember]:
        self.is_made_good()
        stops = {
            (each.member.request, each.member.index): each
            for each in self._stopped
            if _waits(each.member)
        }
        details: dict[tuple[Spec, int, Pin | None], str] = {}
        found = []
        for request, index in sorted(stops, key=lambda key: (key[0].order, key[1])):
            pin = request.pins.get(index)
            if request.phase(index) == "stopped":
                found.append(StuckMember(request.id, index, "it may run on another node already"))
                continue
            if (key := (request.spec, request.need(), pin)) not in details:
                selector = self._selector
                why = (
                    diagnose_pinned(selector, request, {pin})
                    if pin
                    else diagnose(selector, request)
                )
                details[key] = why.detail
            was_evicted = stops[request, index].event == "evicted"
            reason = "it would be evicted, and then " * was_evicted + details[key]
            found.append(StuckMember(request.id, index, reason))
        return found


def _never() -> bool:
    return False


def _waits(member: Member) -> bool:
    return member.index not in member.request.members
