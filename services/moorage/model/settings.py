"""A pool's settings, with their defaults. The command `configure` says what each means."""

from functools import cached_property
from typing import Any, Literal

from msgspec import Struct, field

CONNECTOR_HEARD = "connector_heard"
"""The counter that says when the pool's connector was last in step with its cluster."""
CONNECTOR_TIMEOUT_SECONDS = 300


class Headroom(Struct, frozen=True):
    """The pool must be able to restart its work after losing any so many domains."""

    scope: str = "node"
    failures: int = 1


class Settings(Struct, frozen=True, dict=True):
    policy: str = "adaptive"
    perfect_fit: bool = False
    enforce: Literal["placement", "validator"] = "placement"
    make_room: bool = True
    move_cost: Literal["count", "size"] = "count"
    unevenness_cost: int | float = 0
    max_moving: int = 2
    move_timeout: int | float = 1800
    paused: bool = False
    auto_balance: bool = False
    balance_above: int | float = 0.1
    balance_moves_per_hour: int = 10
    balance_by: Literal["use", "bookings"] = "use"
    move_price: int | float = 0.06
    default_resources: dict[str, int] = field(default_factory=dict)
    unscheduled_resources: list[str] = field(default_factory=list)
    sharing: dict[str, str] = field(default_factory=dict)
    patience: int | float = 300
    agent_timeout: int | float = 30
    fence_after: int | float = 30
    headroom: Headroom | None = None
    connector: dict[str, Any] | None = None
    expected_sizes: list[dict[str, Any]] = field(default_factory=list)

    @cached_property
    def adds_terms(self) -> bool:
        """Whether a new request's spec is more than what it asks for."""
        return bool(self.default_resources or self.unscheduled_resources or self.sharing)
