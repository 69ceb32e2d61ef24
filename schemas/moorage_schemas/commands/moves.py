"""Commands that ask for moves, and that say how they ended."""

from typing import Literal

from pydantic import Field

from moorage_schemas.commands.base import TYPE, BaseCommand, Report
from moorage_schemas.commands.plans import PlanningCommand
from moorage_schemas.fields import (
    NODE_SCOPE,
    Budget,
    Goal,
    Index,
    MoveNumber,
    Name,
)


class Move(BaseCommand):
    """Move one member to a node, and nothing else."""

    type: Literal["move"] = Field(description=TYPE)
    id: Name = Field(description="The request.")
    index: Index = Field(default=0, description="The member, from 0.")
    to: Name = Field(description="The node that it goes to.")


class MoveDone(BaseCommand):
    """Confirm that the member now runs at the move's destination, and only there."""

    type: Literal["move_done"] = Field(description=TYPE)
    move: MoveNumber = Field(description="The number in `move_started`.")


class MoveFailed(BaseCommand):
    """Say that a move failed, and that no copy runs at its destination."""

    type: Literal["move_failed"] = Field(description=TYPE)
    move: MoveNumber = Field(description="The number in `move_started`.")
    detail: Report | None = Field(default=None, description="Why. Echoed in `move_aborted`.")


class Rebalance(PlanningCommand):
    """Move work to even out load, to empty nodes or to mend broken rules."""

    type: Literal["rebalance"] = Field(description=TYPE)
    goal: Goal = Field(default="balance", description="What the moves are for.")
    max_moves: Budget | None = Field(default=None, description="The most moves. Left out, any.")


class CheckFailover(BaseCommand):
    """Ask whether the work of each node or domain could restart elsewhere. Changes nothing."""

    type: Literal["check_failover"] = Field(description=TYPE)
    scope: Name = Field(default=NODE_SCOPE, description='What fails as one: "node", or a label.')
