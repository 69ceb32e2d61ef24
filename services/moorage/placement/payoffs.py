"""What the moves of a plan are expected to save, in numbers and in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage.model.cluster_state import ClusterState
from moorage.model.forecasts import MEASURED
from moorage.model.plain_json import Json
from moorage.model.tables import PlanStep
from moorage.search.demand import AHEAD, NOW, UNITS, VARIANCE, Array, Demand, planned_demand
from moorage_schemas.quantities import published

_UNIT_NAMES = "cores", "GiB"


class Payoff(NamedTuple):
    steps: list[PlanStep]
    """Those before the first that does not pay, each with its reasons."""
    before: Json
    after: Json
    """By resource, the demand that the pool is expected to leave unserved."""


def payoff_of(state: ClusterState, steps: Sequence[PlanStep]) -> Payoff:
    """Of steps that have been rehearsed, on the state as it is without them."""
    demand = planned_demand(state, (each for step in steps for each in (step.source, step.to)))
    node_ids = {node.id for node in demand.nodes}
    others = (row.unserved for key, row in state.tables.pressure.items() if key not in node_ids)
    elsewhere = [sum(column) for column in zip((0.0, 0.0), *others, strict=True)]
    before, prices = _amounts(demand.unserved().sum(axis=0) + elsewhere), demand.prices()
    position_of = {(m.request.id, m.index): at for at, m in enumerate(demand.members)}
    explained = []
    for step in steps:
        member, to = position_of[step.id, step.index], demand.row_of[state.nodes[step.to]]
        gains = demand.relief(member) - demand.burden(member, to)
        if gains.sum() <= prices[member]:  # the pool has changed since the search
            break
        explained.append(replace(step, reasons=_reasons(demand, member, to, gains, prices[member])))
        demand.move(member, to)
    return Payoff(explained, before, _amounts(demand.unserved().sum(axis=0) + elsewhere))


def _reasons(demand: Demand, member: int, to: int, gains: Array, price: float) -> Json:
    """The fields that its `move_started` gains, about the resource for which it moves."""
    column, source = int(gains.argmax()), demand.homes.item(member)
    unit, there = _UNIT_NAMES[column], demand.likely_on[source, column]
    is_coming = there[AHEAD] > there[NOW] + 0.05 * demand.capacity[source, column]
    term = AHEAD if is_coming else NOW
    own, deviation = demand.likely[member, column, term], max(there[VARIANCE], 0) ** 0.5
    used, has = (
        each[[source, to], column] for each in (demand.likely_on[..., term], demand.capacity)
    )
    gain = float(gains.sum())
    why = (
        f"{demand.nodes[source].id} {'will use' if is_coming else 'uses'} {_short(used[0])} of its "
        f"{_short(has[0])} {unit}{' within the hour' * bool(is_coming)}, give or take "
        f"{_short(deviation)}, and {demand.nodes[to].id} {_short(used[1])} of {_short(has[1])}. "
        f"Moving {_short(own)} is expected to serve {_short(gain)} more, at a price of "
        f"{_short(price)}."
    )
    figures = {
        "member": own,
        "from_used": used[0],
        "from_deviation": deviation,
        "from_capacity": has[0],
        "to_used": used[1],
        "to_capacity": has[1],
        "gain": gain,
        "price": price,
    }
    use = {name: _published(column, amount) for name, amount in figures.items()}
    return {"why": why, "use": {"resource": MEASURED[column], **use}}


def _amounts(by_resource: Array) -> Json:
    return {name: _published(at, by_resource[at]) for at, name in enumerate(MEASURED)}


def _published(column: int, amount: float) -> int | float:
    return published(MEASURED[column], round(amount * UNITS[column]))


def _short(amount: float) -> str:
    return f"{amount:.2f}".rstrip("0").rstrip(".")
