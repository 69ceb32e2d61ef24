"""A `rebalance` or a `drain` that brings its own `moves`, as a preview showed them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from moorage.model import commands
from moorage.model.cluster_state import ClusterState
from moorage.model.plan_requests import (
    ForBalance,
    ForConsolidation,
    ForDrain,
    ForRebalance,
    ForRepair,
    PlanAnswer,
)
from moorage.placement.controllers.rebalancing import SEARCHES_FOR_ONE_REBALANCE
from moorage.placement.controllers.searches import take_number
from moorage.placement.manager import ControllerManager
from moorage.placement.rejection import Rejection

Asked = TypeVar("Asked", bound=ForDrain | ForRebalance)
_GOALS: dict[str, type[ForRebalance]] = {
    "balance": ForBalance,
    "consolidate": ForConsolidation,
    "repair": ForRepair,
}


def rebalance(manager: ControllerManager, body: commands.Rebalance, ref: str | None) -> None:
    manager.state.emit("accepted")
    # As a last try, or one that failed would be searched for again.
    asked = _GOALS[body.goal](ref=ref, tries=SEARCHES_FOR_ONE_REBALANCE)
    _carry_out(manager.state, asked, body.moves or (), manager.rebalancing.take_answer)


def drain(manager: ControllerManager, body: commands.Drain) -> None:
    """Once the drain has begun. What these moves leave behind is searched for as usual."""
    names = [body.node] if isinstance(body.node, str) else body.node
    asked = ForDrain(subject=names[0], nodes=names)
    if manager.plans.is_serving(asked.cause, asked.subject):
        raise _old(f"{asked.subject} is being drained by another")
    manager.watch.deliver()
    _carry_out(manager.state, asked, body.moves or (), manager.drains.take_answer)


def _carry_out(
    state: ClusterState,
    asked: Asked,
    moves: Sequence[commands.GivenMove],
    take_answer: Callable[[Asked, PlanAnswer], None],
) -> None:
    """They are taken as a search's answer is, but all or none. Raises Rejection."""
    places: dict[tuple[str, int], str] = {}
    for move in moves:
        member = state.member(move.id, move.index)
        if member is None or places.get((move.id, move.index), member.node.id) != move.source:
            raise _old(f"{move.id}[{move.index}] does not run on {move.source}")
        places[move.id, move.index] = move.to
    number = take_number(state)
    steps = [(move.id, move.index, move.to) for move in moves]
    take_answer(replace(asked, number=number), PlanAnswer(number, steps=steps))
    if f"{number}/{len(moves) - 1}" not in state.tables.steps:
        raise _old("its moves cannot all be made, or do not help")


def _old(cause: str) -> Rejection:
    return Rejection("conflict", f"the plan is out of date: {cause}")
