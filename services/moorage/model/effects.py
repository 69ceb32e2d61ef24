"""What each change did, with all that it replaced.

The state's journal holds one for each change. A trial is undone from them, and controllers learn
from them what has happened.
"""

from typing import Any

from msgspec import Struct

from moorage.model.entities import Member, Node, Pin, Request, Spec
from moorage.model.indexes import Indexes
from moorage.model.lifecycle import StopEvent
from moorage.model.moves import Move, MoveEvent
from moorage.model.nodes import NodeFields
from moorage.model.tables import Table


class _Effect(Struct):
    """Not `gc=False`: the journal's last would keep a dropped state through a full collection."""


class RowWritten(_Effect):
    table: Table[Any]
    key: str
    before: Any


class NodeChanged(_Effect):
    node: Node
    before: NodeFields | None
    after: NodeFields | None

    @property
    def is_import_mark(self) -> bool:
        """An import has closed or reopened it, and that is all. What was promised there stands."""
        before, after = dict(self.before or {}), dict(self.after or {})
        return before.pop("importing", None) != after.pop("importing", None) and before == after


class RequestAdmitted(_Effect):
    request: Request
    arrivals_before: int | None


class WaitingDropped(_Effect):
    request: Request
    waiting_before: Indexes
    pins: dict[int, Pin]
    stopped_before: Indexes


class MemberResumed(_Effect):
    request: Request
    index: int
    waiting_before: Indexes
    stopped_before: Indexes
    since_before: float
    served_before: float


class MemberStarted(_Effect):
    member: Member
    waiting_before: Indexes
    served_before: float
    pin: Pin | None


class MemberStopped(_Effect):
    member: Member
    event: StopEvent
    waits_again: bool
    waiting_before: Indexes
    since_before: float
    served_before: float
    stopped_before: Indexes


class MemberRecalled(_Effect):
    request: Request
    index: int
    pin: Pin
    waiting_before: Indexes


class MemberShifted(_Effect):
    member: Member
    node_before: Node
    grant_before: str | None


class MoveStarted(_Effect):
    member: Member
    number: int
    move: Move


class MoveAdvanced(_Effect):
    number: int
    move: Move
    """As it was."""
    event: MoveEvent
    has_ended: bool
    grant_before: str | None


class SpecChanged(_Effect):
    request: Request
    before: Spec
    meta_before: str | None
    is_fact: bool = False


Effect = (
    RowWritten | NodeChanged | RequestAdmitted | WaitingDropped | MemberStarted | MemberStopped
    | MemberRecalled | MemberShifted | MoveStarted | MoveAdvanced | SpecChanged | MemberResumed
)  # fmt: skip
