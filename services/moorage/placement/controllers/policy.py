"""Keeps the node selector's policy in step with the settings, and lets `adaptive` learn."""

from __future__ import annotations

from collections.abc import Container

from moorage.model.effects import NodeChanged
from moorage.model.watch import Watch
from moorage.placement.controllers.base import Controller
from moorage.search import policy
from moorage.search.choosers import BUILT_IN, Chooser
from moorage.search.selector import NodeSelector


class Policy(Controller):
    """Owns `learned` and `arrivals`."""

    has_work = True  # any admission may make a lesson due

    def __init__(self, selector: NodeSelector, watch: Watch) -> None:
        super().__init__(selector, watch)
        self._learned = self.state.tables.learned
        self._is_stale = False
        watch.on_row(self.state.tables.settings, self._on_setting)
        watch.on(NodeChanged, self._on_node, when=self._learned)
        self._apply_settings()

    def reconcile(self) -> None:
        state = self.state
        if state.admitted >= self._learned.get("next", 1) and (
            state.nodes or state.tables.arrivals
        ):
            self._learn()
        elif self._is_stale:
            self._apply_terms()

    def roll_back(self, tables: Container[str]) -> None:
        if self._learned.name in tables or self.state.tables.settings.name in tables:
            self._apply_settings()
        elif self._learned.get("claiming"):
            self._apply_terms()

    def _on_setting(self, name: str, _: object) -> None:
        if name == "expected_sizes" and name in self.state.tables.settings:
            self.state.put(self._learned, "next", 0)
        if name == "policy":
            self.selector.columns.layout += 1  # it also decides which of a node's devices is taken
        self._apply_settings()

    def _on_node(self, _: NodeChanged) -> None:
        self._is_stale = bool(self._learned.get("claiming"))  # those terms depend on the devices

    def _apply_settings(self) -> None:
        name = self.state.settings.policy
        self.selector.chooser = None if name in BUILT_IN else Chooser(name)
        self._apply_terms()

    def _apply_terms(self) -> None:
        self.selector.set_policy(policy.terms(self.selector.columns))
        self._is_stale = False

    def _learn(self) -> None:
        state, columns = self.state, self.selector.columns
        columns.tidy()
        lesson = policy.learn(columns) if state.settings.policy == "adaptive" else {}
        lesson["next"] = state.admitted + policy.lesson_interval(state)
        for name, value in lesson.items():
            if self._learned.get(name) != value:
                state.put(self._learned, name, value)
        for size in sorted(state.tables.arrivals):
            state.put(state.tables.arrivals, size, None)
        self._apply_terms()
