"""Gauges that are read from the state when Prometheus asks, and so cost a decision nothing."""

from collections import Counter
from collections.abc import Iterable, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from moorage.model import heat, indexes
from moorage.model.changes import Emit
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Node
from moorage.model.usage import physical
from moorage.model.wire import Decision

REASONS = (
    "capacity",
    "fragmentation",
    "rules",
    "quota",
    "reserved",
    "stopping",
    "back_off",
    "headroom",
    "unknown",
)
DRIFT_KINDS = ("missing", "unbooked", "elsewhere", "stale")
SPARE_REASONS = 1024


class WatchedPools(Collector):
    """The pools that this process decides, and the last `pending` reason of what waits in them.

    A scrape runs on another thread, so it changes nothing, and copies what it iterates.
    """

    def __init__(self) -> None:
        self._pools: dict[str, tuple[ClusterState, dict[str, str]]] = {}

    def add(self, state: ClusterState) -> None:
        """Watch this state, in place of any earlier one of that pool."""
        _, reasons = self._pools.get(state.pool, (None, {}))
        self._pools[state.pool] = state, reasons

    def remove(self, pool: str) -> None:
        self._pools.pop(pool, None)

    def __bool__(self) -> bool:
        return bool(self._pools)

    def note_pending(self, pool: str, request_id: str, reason: str) -> None:
        if watched := self._pools.get(pool):
            state, reasons = watched
            reasons[request_id] = reason
            if len(reasons) > 2 * len(state.requests) + SPARE_REASONS:
                for gone in [each for each in list(reasons) if each not in state.requests]:
                    reasons.pop(gone, None)

    def note_decisions(self, decisions: Iterable[Decision]) -> None:
        """For placement, which sees no events. `note_events` does the same from those."""
        for decision in decisions:
            for change in decision.changes:
                if isinstance(change, Emit) and change.event["type"] == "pending":
                    self.note_pending(decision.pool, change.event["id"], change.event["reason"])

    def waiting_by_reason(self) -> Counter[str]:
        waiting = Counter(dict.fromkeys(REASONS, 0))
        for state, reasons in list(self._pools.values()):
            unexplained = sum(state.waiting.copy().values())
            for request_id, reason in reasons.copy().items() if unexplained else ():
                if request := state.requests.get(request_id):
                    count = request.unplaced()
                    waiting[reason] += count
                    unexplained -= count
            waiting["unknown"] += max(0, unexplained)
        return waiting

    def collect(self) -> Iterator[GaugeMetricFamily]:
        waiting = GaugeMetricFamily(
            "moorage_waiting_members", "Members that wait, by their last reason.", labels=["reason"]
        )
        for reason, count in self.waiting_by_reason().items():
            waiting.add_metric([reason], count)
        yield waiting
        moving = sum(len(state.tables.moves) for state, _ in list(self._pools.values()))
        yield GaugeMetricFamily("moorage_moves_in_flight", "Moves started and not ended.", moving)
        states = [state for state, _ in list(self._pools.values())]
        requests = (each for state in states for each in list(state.requests.values()))
        stopped = sum(indexes.size(each.stopped) for each in requests if each.stopped)
        yield GaugeMetricFamily("moorage_stopped_members", "Members kept as stopped.", stopped)
        drift = GaugeMetricFamily(
            "moorage_drift_members", "Members that differ from the records.", labels=["kind"]
        )
        rows = (row for state in states for row in list(state.tables.drift.values()))
        kinds = Counter(kind for row in rows for _, _, kind in row)
        for kind in DRIFT_KINDS:
            drift.add_metric([kind], kinds[kind])
        yield drift
        yield from _of_nodes(states)
        yield from _of_use(states)


def _of_nodes(states: list[ClusterState]) -> Iterator[GaugeMetricFamily]:
    nodes = GaugeMetricFamily("moorage_nodes", "Nodes, by their state.", labels=["state"])
    counts = Counter(_state_of(node) for state in states for node in list(state.nodes.values()))
    for name in "open", "closed", "unreachable", "down":
        nodes.add_metric([name], counts[name])
    yield nodes
    fences = GaugeMetricFamily("moorage_fences", "Open requests to fence.", labels=["state"])
    rows = [row for state in states for row in list(state.tables.fences.values())]
    failed = sum(row.failure is not None for row in rows)
    fences.add_metric(["requested"], len(rows) - failed)
    fences.add_metric(["failed"], failed)
    yield fences


def _of_use(states: list[ClusterState]) -> Iterator[GaugeMetricFamily]:
    heats = [each for state in states for each in heat.of_nodes_up(state)]
    whole = heat.total(heats)
    nodes = [node for state in states for node in list(state.nodes.values()) if not node.down]
    booked = [usage for state in states for usage in list(state.usage.values())]
    members = GaugeMetricFamily(
        "moorage_measured_members",
        "Running members of pools with reports, by whether their use is known.",
        labels=["resource", "state"],
    )
    for name, unit, scale in ("cpu", "cores", 1000), ("memory", "bytes", 1):
        amounts = GaugeMetricFamily(
            f"moorage_{name}_{unit}", f"The {name} of the nodes that are up.", labels=["kind"]
        )
        known = whole.get(name, heat.Heat())
        amounts.add_metric(["physical"], sum(physical(node, name) for node in nodes) / scale)
        amounts.add_metric(["booked"], sum(each.get(name, 0) for each in booked) / scale)
        if known.reporting:  # unknown is not zero
            amounts.add_metric(["used"], known.used / scale)
        yield amounts
        members.add_metric([name, "reporting"], known.reporting)
        members.add_metric([name, "silent"], known.silent)
    yield members
    yield GaugeMetricFamily(
        "moorage_hot_nodes",
        "Nodes with 90% of their CPU or memory measured in use.",
        sum(map(heat.is_hot, heats)),
    )


def _state_of(node: Node) -> str:
    """One that was cordoned with nothing on it is expected to fall silent."""
    if node.down:
        return "down"
    if node.fields.get("silent") and (node.members or not node.fields.get("cordoned")):
        return "unreachable"
    return "open" if node.open else "closed"


WATCHED = WatchedPools()
