"""Keeps the node selector's policy in step with the settings, and lets `adaptive` learn."""

from __future__ import annotations

from collections.abc import Container

from moorage.model.effects import NodeChanged
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.search import policy
from moorage.search.choosers import BUILT_IN, Chooser
from moorage.search.kernels.layout import BLOCK
from moorage.search.queries import ALWAYS_WEIGHED
from moorage.search.selector import NodeSelector


class Policy(Controller):
    """Owns `learned` and `arrivals`."""

    def __init__(self, selector: NodeSelector, watch: Watch) -> None:
        super().__init__(selector, watch)
        self._learned = self.state.tables.learned
        self.next_lesson = 1
        """`learn` is due once so many requests have been admitted."""
        watch.on_row(self._learned, self._on_lesson)
        watch.on_row(self.state.tables.settings, self._on_setting)
        watch.on_row(self.state.tables.pressure, self._on_pressure)
        watch.on(NodeChanged, self._on_node, when=self._learned)
        watch.on(NodeChanged, self._index_node)
        self._apply_settings()

    def learn(self) -> None:
        state, columns = self.state, self.selector.columns
        if not (state.nodes or state.tables.arrivals):
            return  # the pool holds nothing, and should keep no rows
        if policy.is_too_early(columns):
            return
        lesson = policy.learn(columns) if state.settings.policy == "adaptive" else {}
        lesson["next"] = state.admitted + policy.lesson_interval(state)
        for name, value in lesson.items():
            if self._learned.get(name) != value:
                state.put(self._learned, name, value)
        for size in sorted(state.tables.arrivals):
            state.put(state.tables.arrivals, size, None)
        self.reconcile()

    def reconcile(self) -> None:
        self.selector.set_policy(policy.terms(self.selector.columns))
        self.has_work = False

    def roll_back(self, tables: Container[str]) -> None:
        if self._learned.name in tables or self.state.tables.settings.name in tables:
            self._apply_settings()
        elif self._learned.get("claiming") or self.state.tables.pressure.name in tables:
            self.reconcile()

    def _on_lesson(self, *_: object) -> None:
        self.next_lesson = self._learned.get("next", 1)

    def _on_setting(self, name: str, _: object) -> None:
        if name == "expected_sizes" and name in self.state.tables.settings:
            self.state.put(self._learned, "next", 0)
        if name == "policy":
            self.selector.columns.layout += 1  # it also decides which of a node's devices is taken
        self._apply_settings()

    def _on_node(self, _: NodeChanged) -> None:
        self.has_work |= bool(self._learned.get("claiming"))  # those terms depend on the devices

    def _index_node(self, _: NodeChanged) -> None:
        """A small pool is indexed as its nodes come, so that its first request need not wait."""
        if len(self.state.nodes) <= BLOCK:
            self.selector.columns.sync()
            for name in ALWAYS_WEIGHED:
                self.selector.columns.resource_row(name)

    def _on_pressure(self, key: str, before: object) -> None:
        """Floors are weighed only while some node has a row."""
        self.has_work |= before is None or not self.state.tables.pressure

    def _apply_settings(self) -> None:
        self._on_lesson()
        name = self.state.settings.policy
        self.selector.chooser = None if name in BUILT_IN else Chooser(name)
        self.reconcile()
