"""What needs a person's attention. A lesser role hears only of what touches its own work."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from operator import attrgetter

from moorage.model import audit, checker, heat
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Member, Node
from moorage.model.equipment import SEAT, SEPARATOR
from moorage.model.settings import CONNECTOR_HEARD, CONNECTOR_TIMEOUT_SECONDS
from moorage.scheduling.diagnosis import diagnose
from moorage.search.selector import NodeSelector
from moorage.web import failover, fullness, measured, summaries
from moorage.web.console.scope import Scope
from moorage.web.console.shapes import Attention, Concern, ConcernKind
from moorage_schemas.quantities import readable

LONG_WAIT_SECONDS = 300
_URGENT = (
    "unheard", "failover", "fenced", "unreachable", "reconciling", "stalled", "violation",
    "overfilled",
)  # fmt: skip
_DRIFT = {
    "missing": "is booked there, but does not run",
    "unbooked": "runs there, but is not booked",
    "elsewhere": "runs there, but is booked on another node",
    "stale": "runs there in an older generation",
}


def attention(
    selector: NodeSelector,
    scope: Scope,
    now: float,
    kinds: Collection[ConcernKind] = (),
    offset: int = 0,
    limit: int = 5,
    node: str | None = None,
    request_id: str | None = None,
) -> Attention:
    """With no `kinds`, all of them."""

    def is_asked_for(case: Mapping[str, object]) -> bool:
        nodes = None, case.get("node"), case.get("to")
        return node in nodes and request_id in (None, case.get("id"))

    state = selector.state
    answer: Attention = {"seq": state.seq, "groups": [], "is_complete": True}
    finders = _finders(selector, scope, max(now, state.clock))
    kinds = kinds or finders.keys()
    for name, find in finders.items():
        if name in kinds and (found := [*filter(is_asked_for, find())]):
            items = found[offset : offset + limit]
            for item in items if name == "waiting" else ():  # too slow to word for all
                item["detail"] = diagnose(selector, state.requests[item["id"]]).detail
            answer["groups"].append(
                {"kind": name, "is_urgent": name in _URGENT, "total": len(found), "items": items}
            )
    if scope.is_whole and "failover" in kinds:
        answer["is_complete"] = failover.survives(selector)["survives"] is not None
    return answer


def _finders(
    selector: NodeSelector, scope: Scope, now: float
) -> dict[ConcernKind, Callable[[], Iterable[Concern]]]:
    """The most pressing first."""
    state = selector.state

    def own(find: Callable[[ClusterState], Iterable[Concern]]) -> Callable[[], Iterable[Concern]]:
        return lambda: (c for c in find(state) if c["id"] in scope.requests and scope.shows(c))

    def of_the_pool(find: Callable[[], Iterable[Concern]]) -> Callable[[], Iterable[Concern]]:
        return find if scope.is_whole else tuple

    return {
        "unheard": of_the_pool(lambda: _unheard(state, now)),
        "failover": of_the_pool(lambda: _failover(selector)),
        "fenced": of_the_pool(lambda: _fenced(state)),
        "unreachable": lambda: _unreachable(state, scope),
        "reconciling": lambda: _reconciling(state),
        "stalled": own(_stalled),
        "violation": own(broken_rules),
        "overfilled": of_the_pool(lambda: overfilled(state)),
        "down": of_the_pool(lambda: _down(state)),
        "hot": of_the_pool(lambda: _hot(state)),
        "blocked": of_the_pool(lambda: _blocked(selector)),
        "drift": of_the_pool(lambda: _drift(state)),
        "failing": lambda: _failing(state, scope),
        "waiting": lambda: _long_waits(state, scope, now),
        "paused": of_the_pool(lambda: _paused(state)),
    }


def _unheard(state: ClusterState, now: float) -> Iterator[Concern]:
    """A pool that hears nothing at all calls no node unreachable, so that would go unseen."""
    agents = ((state.nodes[name], row.heard) for name, row in state.tables.agents.items())
    last = max((at for n, at in agents if not (n.down or n.fields.get("silent"))), default=now)
    if now - last > state.settings.agent_timeout:
        detail = "No agent reports. See that the agents run, and that they can reach the server."
        yield {"detail": detail, "since": last}
    last = state.tables.counters.get(CONNECTOR_HEARD, now)
    if (connector := state.settings.connector) and now - last > CONNECTOR_TIMEOUT_SECONDS:
        detail = (
            f"The connector has stopped reading {connector['cluster']}, so these figures are old."
        )
        yield {"detail": detail, "since": last}


def _failover(selector: NodeSelector) -> Iterator[Concern]:
    survival = failover.survives(selector)
    for number, names in enumerate(survival["at_risk"]):
        remedies = "" if number else " ".join(survival["remedies"])
        if survival["scope"] == "node" and len(names) == 1:
            detail = f"If it failed, some of its work could not restart. {remedies}"
            yield {"node": names[0], "detail": detail.strip()}
        else:
            lost = f"{survival['scope']} {' and '.join(names)}"
            yield {"detail": f"If {lost} failed, some work could not restart. {remedies}".strip()}


def _fenced(state: ClusterState) -> Iterator[Concern]:
    for name, row in sorted(state.tables.fences.items()):
        failed = f"It could not be powered off, so its work has not restarted: {row.failure}"
        detail = failed if row.failure else "Its work restarts once a fencer has powered it off."
        yield {"node": name, "detail": detail, "since": row.since}


def _unreachable(state: ClusterState, scope: Scope) -> Iterator[Concern]:
    for node in _by_id(n for n in state.nodes.values() if n.fields.get("silent") and not n.down):
        count = scope.members_on(node)
        is_news = node.id not in state.tables.fences and (count or not node.fields.get("cordoned"))
        if is_news if scope.is_whole else count:
            found: Concern = {
                "node": node.id,
                "detail": f"Its agent is silent. Members still booked there: {count:,}.",
            }
            agent = state.tables.agents.get(node.id)
            yield {**found, "since": agent.heard} if agent and scope.is_whole else found


def _reconciling(state: ClusterState) -> Iterator[Concern]:
    for name in audit.awaited_agents(state):
        yield {"node": name, "detail": "No node with an agent takes work until this one reports."}


def _down(state: ClusterState) -> Iterator[Concern]:
    for node in _by_id(each for each in state.nodes.values() if each.down):
        yield {"node": node.id, "detail": "It has failed or been fenced, and takes no work."}


def _stalled(state: ClusterState) -> Iterator[Concern]:
    for number, move in sorted(state.tables.moves.items(), key=lambda each: int(each[0])):
        if move.state == "stalled":
            yield {
                "id": move.id,
                "index": move.index,
                "node": move.source,
                "to": move.to,
                "move": int(number),
                "since": move.since,
                "detail": f"Nobody knows if it has reached {move.to}. It holds room on both nodes.",
            }


def broken_rules(state: ClusterState) -> Iterator[Concern]:
    def concern(member: Member, detail: str) -> Concern:
        where = member.node.id
        return {"id": member.request.id, "index": member.index, "node": where, "detail": detail}

    for member in audit.rule_breakers(state):
        if rule := checker.unmet(member):
            yield concern(member, f"Its rule {rule.describe()} does not hold.")
    for member in audit.skewed(state):
        if spread := checker.skew(member):
            yield concern(member, f"Its domain is too full for its rule {spread.describe()}.")


def overfilled(state: ClusterState) -> Iterator[Concern]:
    for node in sorted(_by_id(audit.overfilled(state)), key=fullness.fullest, reverse=True):
        excess = ", ".join(_excess(node, *each) for each in audit.overfill(node).items())
        yield {"node": node.id, "detail": f"It has booked {excess}."}


def _excess(node: Node, key: str, over: int) -> str:
    if SEPARATOR not in key:
        limit = node.limits.get(key, 0)
        return f"{readable(key, limit + over)} of {readable(key, limit)} {key}"
    device, _, name = key.partition(SEPARATOR)
    if name == SEAT:
        return f"{device} for several members, though one is to have it alone"
    return f"{readable(name, over)} more {name} than {device} has"


def _hot(state: ClusterState) -> Iterator[Concern]:
    hot = sorted(pair for pair in measured.of_every_node(state).items() if heat.is_hot(pair[1]))
    for name, found in sorted(hot, key=lambda pair: -max(h.share for h in pair[1].values())):
        shares = " and ".join(f"{each.share:.0%} of its {what}" for what, each in found.items())
        yield {"node": name, "detail": f"Its work uses {shares}."}


def _blocked(selector: NodeSelector) -> Iterator[Concern]:
    state = selector.state
    for name in sorted(state.tables.drains):
        drain = summaries.drain_progress(selector, state.nodes[name])
        if drain and drain["blocked"]:
            outlook = f" {drain['outlook']}" if drain["outlook"] else ""
            yield {"node": name, "detail": f"{'; '.join(drain['stuck'])}.{outlook}"}


def _drift(state: ClusterState) -> Iterator[Concern]:
    for name, differences in sorted(state.tables.drift.items()):
        for request_id, index, kind in differences:
            yield {"node": name, "detail": f"{request_id}[{index}] {_DRIFT[kind]}."}


def _failing(state: ClusterState, scope: Scope) -> Iterator[Concern]:
    for name, row in sorted(state.tables.back_offs.items()):
        if row.detail and (request := scope.requests.get(name)) and request.unplaced():
            yield {"id": name, "detail": row.detail, "since": row.at}


def _long_waits(state: ClusterState, scope: Scope, now: float) -> Iterator[Concern]:
    long = (each for each in state.pending if now - each.since >= LONG_WAIT_SECONDS)
    for request in sorted(long, key=lambda each: (-each.spec.priority, each.since, each.order)):
        if request.id in scope.requests:
            yield {"id": request.id, "detail": "", "since": request.since}


def _paused(state: ClusterState) -> Iterator[Concern]:
    """A pool that is only watched is always paused."""
    connector = state.settings.connector
    if state.settings.paused and (not connector or connector["acts"]):
        yield {"detail": "The pool starts no move until it is resumed."}


def _by_id(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=attrgetter("id"))
