"""Tells those who have subscribed what has changed in a pool's state.

It reads the journal, so a trial that was undone before a delivery is never seen. A reaction gets
the effect and looks at the state as it is now, which later changes may have moved on.
"""

from collections.abc import Callable, Sized
from typing import Any, TypeVar

from moorage.model.cluster_state import ClusterState
from moorage.model.effects import Effect, RowWritten
from moorage.model.tables import Row, Table

E = TypeVar("E", bound=Effect)
_ALWAYS = (True,)


class Watch:
    def __init__(self, state: ClusterState) -> None:
        self._journal = state.journal
        self.delivered = len(state.journal)
        """How much of the journal has been seen. Whoever shortens the journal must lower it."""
        self._conditions: dict[type, list[Sized]] = {}
        self._reactions: dict[type, list[Callable[[Any], None]]] = {}
        self._on_row: dict[str, list[Callable[[str, Any], None]]] = {}
        self.on(RowWritten, self._deliver_row)

    def on(self, kind: type[E], react: Callable[[E], None], when: Sized = _ALWAYS) -> None:
        """Call `react` for each effect of a kind, but not while `when` is empty."""
        self._conditions.setdefault(kind, []).append(when)
        self._reactions.setdefault(kind, []).append(react)

    def on_row(self, table: Table[Row], react: Callable[[str, Row | None], None]) -> None:
        """Call `react` with the key of each row that is written or deleted, and the row before."""
        self._on_row.setdefault(table.name, []).append(react)

    def deliver(self) -> None:
        """Reactions may change the state, and that is delivered too. They may not call this."""
        journal, conditions_of = self._journal, self._conditions.get
        while (first := self.delivered) < len(journal):
            self.delivered = len(journal)
            for effect in journal[first:]:
                if (conditions := conditions_of(type(effect))) and any(conditions):
                    for when, react in zip(conditions, self._reactions[type(effect)], strict=True):
                        if when:
                            react(effect)

    def _deliver_row(self, effect: RowWritten) -> None:
        for react in self._on_row.get(effect.table.name, ()):
            react(effect.key, effect.before)
