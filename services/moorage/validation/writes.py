"""Checks the rows that a decision writes, and that reserved room goes only to whom it may."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

from moorage.model import holds, reservations, shares
from moorage.model.changes import (
    Adopt,
    Change,
    Drop,
    Halt,
    Put,
    Respec,
    Resume,
    SetNode,
    Start,
    Stop,
)
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Request
from moorage.model.tables import Room, member_of
from moorage.validation.objection import Objection


class Writes:
    def __init__(self, state: ClusterState) -> None:
        self._state, tables = state, state.tables
        about_nodes = tables.drains, tables.agents, tables.drift, tables.avoided, tables.pressure
        about_silence = tables.fences, tables.absences
        about_requests = tables.resizes, tables.back_offs, tables.restarts, tables.overdue
        self._allowed: dict[str, Container[str]] = {
            **{table.name: state.nodes for table in (*about_nodes, *about_silence)},
            **{table.name: state.requests for table in about_requests},
            tables.settings.name: state.settings.__struct_fields__,
            tables.arrivals.name: (),
            tables.moves.name: (),
        }
        """For these tables, the keys under which a row may be written."""
        self._holders: dict[str, Request] = {}
        """By the key of each hold that a reservation should have."""
        self._keys_of: dict[str, list[str]] = {}
        for holder_id, by_node in tables.reservations.items():
            self._enter(holder_id, by_node)
        self._lifted: set[str] = set()
        """The holds of reservations that are deleted or cut for now."""
        self._opened: set[str] = set()
        """Those of them under which a request with the right has started."""
        self._let_in: Request | None = None
        """The last to be checked against them, since a gang's members need no check each."""
        self._tenants: set[str] = set()
        self._removed_nodes: list[str] = []
        self._storage_freed: list[str] = []
        self._touched: dict[str, None] = {}
        """Those that must be checked at the end."""
        self._dropped: dict[str, dict[str, Room]] = {}

    def check(self, put: Put) -> bool:
        """Before it is applied, which checks its type. Returns whether `check_end` is due."""
        tables, key = self._state.tables, put.key
        table = tables.by_name[put.table]
        if table is tables.moves or (put.row is not None and not self._may_write(put)):
            raise Objection("", f"the table {put.table} can have no such row {key!r}")
        if table is tables.reservations:
            self._note_reservation(key, put.row)
        elif table is tables.holds and holds.is_reservation(key):
            self._touched[key], self._let_in = None, None
            self._opened.discard(key)
            (self._lifted.discard if put.row == self._reserved(key) else self._lifted.add)(key)
        elif table is tables.homes and key in table and table[key].room:
            self._storage_freed.append(key)
        elif table is tables.tenants:
            if key in self._tenants:
                raise Objection("", f"the terms of tenant {key} would change only for a while")
            self._tenants.add(key)
        return bool(self._touched or self._tenants or self._storage_freed)

    def note_removed(self, node_id: str) -> None:
        self._removed_nodes.append(node_id)

    def check_start(self, request: Request) -> None:
        """The first to start under a lifted hold must have the right. Its partners share it."""
        state = self._state
        for key in self._lifted if request is not self._let_in else ():
            holder = self._holders.get(key)
            if not holder or reservations.standing(state, request) <= reservations.standing(
                state, holder
            ):
                self._opened.add(key)
            elif reservations.may_backfill(state, request, holder):
                continue
            elif not (key in self._opened and request.spec.minimums):
                raise Objection(request.id, f"it may not use the room reserved for {holder.id}")
        self._let_in = request

    def check_reserved_room_is_held(self, request: Request) -> None:
        """Before a move, which has no right to any."""
        for key in self._lifted:
            if holder := self._holders.get(key):
                raise Objection(request.id, f"it may not use the room reserved for {holder.id}")

    def check_end(self, changes: list[Change], is_current: bool) -> None:
        tables = self._state.tables
        for key in self._touched:
            if tables.holds.get(key) != self._reserved(key):
                raise Objection("", "the room that is held is not the room that is reserved")
        for holder_id, room in self._dropped.items() if is_current else ():
            ends = (self._ends(change, holder_id, room) for change in changes)
            if not (holder_id in tables.reservations or any(ends) or self._is_barred(holder_id)):
                raise Objection(holder_id, "its reservation would end for no cause")
        for key in self._storage_freed:
            request_id, index = member_of(key)
            request = self._state.requests.get(request_id)
            home = tables.homes.get(key)
            if request and request.phase(index) == "stopped" and not (home and home.room):
                raise Objection(request_id, "it would lose its storage while stopped")
        for node_id in self._removed_nodes:
            there = self._state.homes_on.get(node_id, {}).values()
            kept = (home.room for own in there for home in own.values())
            if node_id in tables.agents or node_id in self._state.held_nodes or any(kept):
                raise Objection(node_id, "the node would go, and leave its rows behind")
        self._lifted, self._opened, self._tenants = set(), set(), set()
        self._dropped, self._touched, self._removed_nodes, self._storage_freed = {}, {}, [], []

    def _reserved(self, key: str) -> Room | None:
        """What a reservation says that this hold should be."""
        holder = self._holders.get(key)
        return self._state.tables.reservations[holder.id][holds.node_of(key)] if holder else None

    def _may_write(self, put: Put) -> bool:
        state, tables = self._state, self._state.tables
        if put.table == tables.holds.name:
            is_owned = holds.is_reservation(put.key) or holds.owner_of(put.key) in tables.plans
            return is_owned and holds.node_of(put.key) in state.nodes
        if put.table in (tables.homes.name, tables.definitions.name):
            request_id, index = member_of(put.key)
            return state.requests[request_id].phase(index) != "gone"
        if put.table in (tables.forecasts.name, tables.left.name):
            return state.member(*member_of(put.key)) is not None
        if put.table == tables.plans.name:
            return put.key.isdecimal()
        if put.table == tables.reservations.name:
            return put.key in state.requests and state.requests[put.key].unplaced() > 0
        if put.table == tables.steps.name:
            return holds.owner_of(put.key) in tables.plans
        return put.table not in self._allowed or put.key in self._allowed[put.table]

    def _note_reservation(self, holder_id: str, by_node: Mapping[str, object] | None) -> None:
        if before := self._state.tables.reservations.get(holder_id):
            self._dropped[holder_id] = before
            for key in self._keys_of.pop(holder_id):
                self._touched[key] = None
                del self._holders[key]
        self._touched |= dict.fromkeys(self._enter(holder_id, by_node) if by_node else ())

    def _enter(self, holder_id: str, node_ids: Iterable[str]) -> list[str]:
        holder = self._state.requests[holder_id]
        keys = self._keys_of[holder_id] = [holds.reservation_key(holder, n) for n in node_ids]
        self._holders |= dict.fromkeys(keys, holder)
        return keys

    def _is_barred(self, holder_id: str) -> bool:
        """Whether other work, on any node, may have taken away its grounds: by quota, by tag or
        by headroom."""
        state = self._state
        holder = state.requests[holder_id]
        is_tied = bool(holder.pins and (holder.spec.reads or holder.spec.counted_in))
        return (
            is_tied
            or bool(state.settings.headroom)
            or shares.quota_room(state, holder) < holder.need()
        )

    def _ends(self, change: Change, holder: str, nodes: Container[str]) -> bool:
        """Whether a change takes away the grounds of a reservation."""
        tables = self._state.tables
        match change:
            case Start() | Stop() | Drop() | Respec() | Halt() | Resume() | Adopt():
                return change.id == holder
            case SetNode():
                return change.id in nodes
            case Put():
                takes_over = change.table in (tables.plans.name, tables.overdue.name)
                return (takes_over and change.row is not None) or change.table in (
                    tables.tenants.name,
                    tables.settings.name,
                )
        return False
