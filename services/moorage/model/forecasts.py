"""The rows in which a pool keeps what its members are expected to use."""

from typing import Annotated

from msgspec import Meta, Struct

MEASURED = ("cpu", "memory")
"""The resources whose use is reported."""

_Amount = Annotated[int, Meta(ge=0)]


class Estimate(Struct, frozen=True, array_like=True, gc=False):
    """Of one resource, in thousandths of a core or in bytes."""

    mean: _Amount
    """Of the recent reports."""
    deviation: _Amount
    """How far reports stray from what was expected of them: the member's burstiness."""
    ahead: _Amount
    """The mean expected of the next hours. It differs from `mean` by the daily pattern."""
    peak: _Amount
    """The highest report. It fades with a half-life of a week."""
    since: float
    """When the first report was measured."""
    at: float
    """When the last one that this row reflects was."""
    until: float
    """With no newer row by then, the reports have stopped."""


class Forecast(Struct, frozen=True, array_like=True, gc=False):
    """It is written again only when it has changed enough, or would soon run out."""

    cpu: Estimate | None = None
    memory: Estimate | None = None

    def of(self, resource: str) -> Estimate | None:
        return self.cpu if resource == "cpu" else self.memory if resource == "memory" else None
