"""The rows in which a pool keeps what its members are expected to use."""

from typing import Annotated

from msgspec import Meta, Struct

from moorage.model.nodes import NodeFields
from moorage.model.terms import Terms

MEASURED = ("cpu", "memory")
"""The resources whose use is reported."""

_Amount = Annotated[int, Meta(ge=0)]


class Estimate(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Of one resource, in thousandths of a core or in bytes."""

    mean: _Amount
    """Of the recent reports."""
    deviation: _Amount
    """How far reports stray from what was expected of them: the member's burstiness."""
    ahead: _Amount
    """The mean expected in an hour. It differs from `mean` by the daily pattern."""
    peak: _Amount
    """The highest report. It fades with a half-life of a week."""
    since: float
    """When the first report was measured."""
    at: float
    """When the last one that this row reflects was."""
    until: float
    """With no newer row by then, the reports have stopped."""
    daily: tuple[_Amount, ...] = ()
    """Its level in each hour of the day, if its days are alike."""


class Forecast(Struct, frozen=True, array_like=True, gc=False):
    """It is written again only when it has changed enough, or would soon run out."""

    cpu: Estimate | None = None
    memory: Estimate | None = None
    is_claimed: bool = False
    """Only its own tenant says so, and nothing may be inferred from it about other work."""

    def of(self, resource: str) -> Estimate | None:
        return self.cpu if resource == "cpu" else self.memory if resource == "memory" else None


class Pressure(Struct, frozen=True, array_like=True, gc=False):
    """Of a node, by measured resource."""

    unserved: tuple[float, float] = (0.0, 0.0)
    """The demand that it is expected to leave unserved, in cores and GiB."""
    floors: tuple[_Amount, _Amount] = (0, 0)
    """With less than this free to book it is expected to run short, so new work avoids it."""


def share_key(resource: str) -> str:
    """The counter of how much of its booking a member of the pool usually uses."""
    return f"use_share_{resource}"


def booking(terms: Terms, host: NodeFields, resource: str) -> int:
    """What a member could really use of its node, as far as its request says."""
    amount = terms.resources.get(resource, 0)
    if resource == "cpu" and (terms.cores or terms.ecu):
        return amount + 1000 * terms.cores + round(terms.ecu / host.get("core_speed", 1))
    return amount


def no_longer_fits(peak: float, booked_before: int, booked: int) -> bool:
    """Whether a resize has cut into a member's use, so that its past says nothing of it."""
    return booked < booked_before and booked < peak
