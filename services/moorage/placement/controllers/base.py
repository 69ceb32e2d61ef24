"""What every controller has in common."""

from __future__ import annotations

from collections.abc import Container

from moorage.model.watch import Watch
from moorage.search.selector import NodeSelector


class Controller:
    """Subscribes to the `Watch` when it is made. All that it keeps in memory follows from the
    state, so a new one carries on where an old one stopped."""

    has_work = False
    """Set it to have `reconcile` called before the decision ends."""

    def __init__(self, selector: NodeSelector, watch: Watch) -> None:
        self.state, self.selector = selector.state, selector

    def reconcile(self) -> None:
        """Called at most once in a decision, after the queue has had its turns."""

    def due(self) -> float | None:
        """When `on_timer` next has something to do."""
        return None

    def on_timer(self) -> None:
        """Do all that has come due by the state's clock."""

    def roll_back(self, tables: Container[str]) -> None:
        """A rehearsal has gone back to a point of rest, undoing writes to these tables."""
