"""What producers send: one command a record."""

from typing import Annotated

from pydantic import Field

from moorage_schemas.commands.base import BaseCommand
from moorage_schemas.commands.imports import Prune
from moorage_schemas.commands.moves import CheckFailover, Move, MoveDone, MoveFailed, Rebalance
from moorage_schemas.commands.nodes import (
    CheckFences,
    Cordon,
    Drain,
    Node,
    NodeDown,
    RemoveNode,
    ReportFailedFence,
    Uncordon,
)
from moorage_schemas.commands.reports import (
    AboutMember,
    Heartbeat,
    ReportExit,
    ReportFailedAction,
    ReportFailedStart,
    ReportFound,
    ReportObservation,
    ReportRunning,
    Sighting,
    Stopped,
)
from moorage_schemas.commands.requests import (
    Adopt,
    Forget,
    Place,
    PlaceSpec,
    Release,
    Resize,
    Scale,
    Start,
    Stop,
    Update,
    Work,
)
from moorage_schemas.commands.schedule import Schedule
from moorage_schemas.commands.settings import Configure, ExpectedSize, RemovePool, Tenant
from moorage_schemas.commands.tokens import CreateToken, RevokeToken
from moorage_schemas.commands.usage import MemberUsage, Usage
from moorage_schemas.fields import by_tag

__all__ = [
    "COMMANDS",
    "AboutMember",
    "Adopt",
    "AnyCommand",
    "BaseCommand",
    "CheckFailover",
    "CheckFences",
    "Command",
    "Configure",
    "Cordon",
    "CreateToken",
    "Drain",
    "ExpectedSize",
    "Forget",
    "Heartbeat",
    "MemberUsage",
    "Move",
    "MoveDone",
    "MoveFailed",
    "Node",
    "NodeDown",
    "Place",
    "PlaceSpec",
    "Prune",
    "Rebalance",
    "Release",
    "RemoveNode",
    "RemovePool",
    "ReportExit",
    "ReportFailedAction",
    "ReportFailedFence",
    "ReportFailedStart",
    "ReportFound",
    "ReportObservation",
    "ReportRunning",
    "Resize",
    "RevokeToken",
    "Scale",
    "Schedule",
    "Sighting",
    "Start",
    "Stop",
    "Stopped",
    "Tenant",
    "Uncordon",
    "Update",
    "Usage",
    "Work",
]

AnyCommand = (
    Node
    | Place
    | PlaceSpec
    | Adopt
    | Update
    | Tenant
    | Resize
    | Release
    | Stop
    | Start
    | Scale
    | Forget
    | Prune
    | Cordon
    | Uncordon
    | RemoveNode
    | Drain
    | NodeDown
    | CheckFences
    | ReportFailedFence
    | Move
    | MoveDone
    | MoveFailed
    | Rebalance
    | CheckFailover
    | Configure
    | RemovePool
    | CreateToken
    | RevokeToken
    | Schedule
    | Heartbeat
    | ReportFailedStart
    | ReportExit
    | Stopped
    | ReportFailedAction
    | ReportRunning
    | ReportFound
    | ReportObservation
    | Usage
)
Command = Annotated[AnyCommand, Field(discriminator="type")]

COMMANDS: dict[str, type[BaseCommand]] = by_tag(AnyCommand, "type")
"""Each command's model, by its `type`."""
