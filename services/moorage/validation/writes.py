"""Checks the rows that a decision writes, and that reserved room goes only to whom it may."""

from __future__ import annotations

from collections.abc import Container, Iterator

from moorage.model import holds
from moorage.model.changes import Change, Drop, Put, Respec, SetNode, Start, Stop
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Member, Request
from moorage.model.tables import Room
from moorage.validation.objection import Objection


class Writes:
    def __init__(self, state: ClusterState) -> None:
        self._state, tables = state, state.tables
        about_nodes = tables.drains, tables.agents, tables.drift, tables.avoided
        about_requests = tables.reservations, tables.resizes, tables.back_offs
        self._keys: dict[str, Container[str]] = {
            **{table.name: state.nodes for table in about_nodes},
            **{table.name: state.requests for table in about_requests},
            tables.settings.name: state.settings.__struct_fields__,
            tables.arrivals.name: (),
            tables.moves.name: (),
        }
        """For these tables, the keys under which a row may be written."""
        self._lifted: set[str] = set()
        """The holds of reservations that have been deleted since the last start."""
        self._dropped: dict[str, dict[str, Room]] = {}
        self._reservations_changed = False

    def check(self, put: Put) -> bool:
        """Before it is applied, which checks its type. Returns whether `check_end` is due."""
        tables, key = self._state.tables, put.key
        table = tables.by_name[put.table]
        if table is tables.moves or (put.row is not None and not self._may_write(put)):
            raise Objection("", f"the table {put.table} can have no such row {key!r}")
        if table is tables.reservations:
            self._reservations_changed = True
            if key in table:
                self._dropped[key] = table[key]
        elif table is tables.holds and holds.is_reservation(key):
            self._reservations_changed = True
            if put.row is None:
                self._lifted.add(key)
            else:
                self._lifted.discard(key)
        return self._reservations_changed

    def check_start(self, request: Request) -> None:
        """The first to start after holds are lifted must have the right. Its partners share it."""
        if self._lifted:
            for holder, key, _ in self._reserved():
                if key in self._lifted and not holds.may_use(request, holder):
                    raise Objection(request.id, f"it may not use the room reserved for {holder.id}")
            self._lifted.clear()

    def check_move(self, member: Member) -> None:
        for holder, key, _ in self._reserved() if self._reservations_changed else ():
            if key not in self._state.tables.holds:
                detail = f"{member.name} may not move into the room reserved for {holder.id}"
                raise Objection(member.request.id, detail)

    def check_end(self, changes: list[Change]) -> None:
        if not self._reservations_changed:
            return
        held = {k: room for k, room in self._state.tables.holds.items() if holds.is_reservation(k)}
        if held != {key: room for _, key, room in self._reserved()}:
            raise Objection("", "the room that is held is not the room that is reserved")
        for holder, room in self._dropped.items():
            if not any(self._ends(change, holder, room) for change in changes):
                raise Objection(holder, "its reservation would end for no cause")
        self._lifted, self._dropped, self._reservations_changed = set(), {}, False

    def _may_write(self, put: Put) -> bool:
        state, tables = self._state, self._state.tables
        if put.table == tables.holds.name:
            is_owned = holds.is_reservation(put.key) or holds.owner_of(put.key) in tables.plans
            return is_owned and holds.node_of(put.key) in state.nodes
        if put.table == tables.steps.name:
            return holds.owner_of(put.key) in tables.plans
        return put.table not in self._keys or put.key in self._keys[put.table]

    def _reserved(self) -> Iterator[tuple[Request, str, Room]]:
        """Each holder, with the key and the room of each hold that it should have."""
        for holder_id, by_node in self._state.tables.reservations.items():
            holder = self._state.requests[holder_id]
            for node_id, room in by_node.items():
                yield holder, holds.reservation_key(holder, node_id), room

    def _ends(self, change: Change, holder: str, nodes: Container[str]) -> bool:
        """Whether a change takes away the grounds of a reservation."""
        tables = self._state.tables
        match change:
            case Start() | Stop() | Drop() | Respec():
                return change.id == holder
            case SetNode():
                return change.id in nodes
            case Put():
                return change.table in (
                    tables.tenants.name,
                    tables.settings.name,
                    tables.plans.name,
                )
        return False
