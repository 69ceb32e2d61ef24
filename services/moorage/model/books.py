"""The books of one pool. They change only through `apply`, and every change can be undone.

Placement and validation each keep a copy: one applies what it decides, the other what it has
checked. The books record; they do not judge.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from moorage.model import indexes
from moorage.model.indexes import Indexes
from moorage.model.moves import MOVING, TRANSITIONS
from moorage.model.nodes import RESTING, STOPPING, Node
from moorage.model.requests import Member, Request
from moorage.model.state import DEFAULT_SETTINGS, State
from moorage.model.wire import Change, Json

Undo = tuple[Any, ...]
"""A function, then its arguments."""

WAITS_AGAIN = ("lost", "evicted", "start_failed")


class Books(State):
    def __init__(self, pool: str) -> None:
        super().__init__(pool)
        self.changes: list[Change] = []
        """Those made since the store last took note."""
        self._undo: list[Undo] = []
        self._handlers: dict[str, Callable[[Change], Undo | None]] = {
            "say": lambda change: None,
            "put": self._put,
            "node": self._node,
            "admit": self._admit,
            "drop": self._drop,
            "start": self._start,
            "adopt": self._start,
            "stop": self._stop,
            "recall": self._recall,
            "move": self._move,
            "advance": self._advance,
            "shift": self._shift,
            "respec": self._respec,
        }

    def apply(self, change: Change) -> None:
        """Make one change.

        | Change | Meaning |
        | --- | --- |
        | `say`, event | Announce something; the books stay as they are |
        | `put`, table, key, value | Write a record, or with None delete it |
        | `node`, id, fields | Describe a node, or with None remove it |
        | `admit`, id, spec, meta, the body as asked if it differs | A new request, all waiting |
        | `drop`, id, index | That member, or with None every member, stops waiting |
        | `start` or `adopt`, id, index, node, grant | A waiting member runs |
        | `stop`, id, index, event type, any more fields | A running member is taken off its node |
        | `recall`, id, index | A member has stopped or rested, and may be placed again |
        | `move`, id, index, number, node, grant, cause, step, later moves | A move starts |
        | `advance`, id, index, number, what befell it, detail | See `moves.TRANSITIONS` |
        | `shift`, id, index, node, grant | A move that takes no time, only ever on trial |
        | `respec`, id, spec, meta | A request takes on another spec |
        """
        self._undo.append(self._handlers[change[0]](change) or ())
        self.changes.append(change)

    def mark(self) -> int:
        return len(self._undo)

    def rewind(self, mark: int = 0) -> None:
        """Undo the changes made since `mark`."""
        while len(self._undo) > mark:
            self.changes.pop()
            if undo := self._undo.pop():
                undo[0](*undo[1:])

    def settle(self) -> None:
        """Make the changes so far final."""
        self._undo.clear()
        while self._unused:
            spec = self._unused.pop()
            if not spec.requests and spec.text in self.specs:
                del self.specs[spec.text]
                self.evictable.pop(spec, None)
                if spec.feeds or spec.watches:
                    self.tallies.remove(spec)
                if spec.restless or spec.wishes:
                    self.fields.release(spec)
                self.queried.discard(spec)
                spec.queries.clear()

    def forget_changes(self) -> None:
        """For books that neither a search nor a store follows."""
        self.changes.clear()
        self.touched_nodes.clear()
        self.described_nodes.clear()
        self.touched_tenants.clear()
        self.tallies.touched.clear()

    def _put(self, change: Change) -> Undo:
        _, table, key, value = change
        records = self.records[table]
        before = records.get(key)
        if value is None:
            records.pop(key, None)
        else:
            records[key] = value
        if table == "settings":
            self.settings = DEFAULT_SETTINGS | records
        elif table == "holds":
            node = self.nodes[key.partition("/")[2]]
            node.hold(before or {}, -1)
            node.hold(value or {}, 1)
            self.touched_nodes[node] = None
        return self._put, ("put", table, key, before)

    def _node(self, change: Change) -> Undo:
        _, node_id, fields = change
        if (node := self.nodes.get(node_id)) is None:
            node, before = Node(node_id, fields), None
        else:
            before = node.fields
        self._describe(node, fields)
        return self._describe, node, before

    def _admit(self, change: Change) -> Undo:
        _, request_id, text, meta, asked = change
        spec = self.spec(text)
        self.admitted += 1
        request = Request(request_id, spec, asked or spec.text, meta, self.admitted, self.clock)
        self.enlist(request)
        self.count_waiting(request, spec.count)
        arrivals = self.records["arrivals"]
        before = arrivals.get(spec.size)
        arrivals[spec.size] = (before or 0) + spec.count
        return self._unadmit, request, before

    def _unadmit(self, request: Request, arrivals: int | None) -> None:
        self.admitted -= 1
        self.count_waiting(request, -request.spec.count)
        self._put(("put", "arrivals", request.spec.size, arrivals))
        self._set_waiting(request, ())

    def _drop(self, change: Change) -> Undo:
        _, request_id, index = change
        request = self.requests[request_id]
        waiting, stranded = request.waiting, request.stranded
        left: Indexes
        if index is None:
            unstranded, left = dict(stranded), ()
        elif index in stranded:
            unstranded, left = {index: stranded[index]}, waiting
        else:
            unstranded, left = {}, indexes.toggled(waiting, index)
        before = request.unplaced()
        for each in unstranded:
            self.strand(request, each, None)
        self._set_waiting(request, left)
        self.count_waiting(request, request.unplaced() - before)
        return self._undrop, request, waiting, unstranded

    def _undrop(self, request: Request, waiting: Indexes, stranded: dict[int, str]) -> None:
        before = request.unplaced()
        for index, node_id in stranded.items():
            self.strand(request, index, node_id)
        self._set_waiting(request, waiting)
        self.count_waiting(request, request.unplaced() - before)

    def _start(self, change: Change) -> Undo:
        _, request_id, index, node_id, grant = change
        request = self.requests[request_id]
        member = Member(request, index, self.nodes[node_id], self.generation + 1, grant)
        undo = (
            self._unstart,
            member,
            request.waiting,
            request.fresh,
            request.served,
            index in request.stranded,
        )
        self.generation += 1
        self.count_waiting(request, -1)
        request.served = self.clock
        if undo[-1]:
            self.strand(request, index, None)
        else:
            request.waiting, request.fresh = indexes.toggled(request.waiting, index), False
        self.seat(member)
        return undo

    def _unstart(
        self, member: Member, waiting: Indexes, fresh: bool, served: float, stranded: bool
    ) -> None:
        self.unseat(member)
        self.count_waiting(member.request, 1)
        member.request.served = served
        if stranded:
            self.strand(member.request, member.index, member.node.id)
        self.generation -= 1
        member.request.waiting, member.request.fresh = waiting, fresh

    def _stop(self, change: Change) -> Undo:
        request_id, index, event = change[1:4]
        request = self.requests[request_id]
        member, waiting = request.members[index], request.waiting
        again = event in WAITS_AGAIN
        undo = self._unstop, member, waiting, again, request.since, request.served
        self.unseat(member)
        self.count_waiting(request, again)
        if again and not request.unplaced():
            request.since = request.served = self.clock
        if again and event == "start_failed":
            self.strand(request, index, RESTING + member.node.id)
        elif again and event == "evicted" and member.node.id in self.records["agents"]:
            self.strand(request, index, STOPPING + member.node.id)
        elif again and not request.spec.movable:
            self.strand(request, index, member.node.id)
        elif again:
            waiting = indexes.toggled(waiting, index)
        self._set_waiting(request, waiting)
        return undo

    def _unstop(self, member: Member, waiting: Indexes, again: bool, *times: float) -> None:
        member.request.since, member.request.served = times
        self.count_waiting(member.request, -again)
        if member.index in member.request.stranded:
            self.strand(member.request, member.index, None)
        self.seat(member)
        self._set_waiting(member.request, waiting)

    def _recall(self, change: Change) -> Undo:
        _, request_id, index = change
        request = self.requests[request_id]
        where = request.stranded[index]
        undo = self._unrecall, request, index, where, request.waiting
        self.strand(request, index, None)
        if request.spec.movable:
            request.waiting = indexes.toggled(request.waiting, index)
        else:
            self.strand(request, index, where.partition(" ")[2])
        return undo

    def _unrecall(self, request: Request, index: int, where: str, waiting: Indexes) -> None:
        if index in request.stranded:
            self.strand(request, index, None)
        self.strand(request, index, where)
        request.waiting = waiting

    def _shift(self, change: Change) -> Undo:
        _, request_id, index, node_id, grant = change
        member = self.requests[request_id].members[index]
        undo = self.set_course, member, member.node, member.grant
        self.set_course(member, self.nodes[node_id], grant)
        return undo

    def _respec(self, change: Change) -> Undo:
        _, request_id, text, meta = change
        request, spec = self.requests[request_id], self.spec(text)
        before, members = request.spec, list(request.members.values())
        for member in members:
            self.unseat(member)
        del before.requests[request_id]
        self._unused.append(before)
        undo = self._respec, ("respec", request_id, before.text, request.meta)
        request.spec, request.meta = spec, meta
        self.count_waiting(request, 0)
        self.enlist(request)
        for member in members:
            self.seat(member)
        return undo

    def _move(self, change: Change) -> Undo:
        _, request_id, index, number, node_id, grant, cause, step, _ = change
        member = self.requests[request_id].members[index]
        self.moves = number
        self.records["moves"][str(number)] = {
            **{"id": request_id, "index": index, "from": member.node.id, "to": node_id},
            **{"grant": grant, "cause": cause, "step": step, "state": MOVING, "since": self.clock},
        }
        self.set_course(member, member.node, member.grant, number)
        return self._unmove, member

    def _unmove(self, member: Member) -> None:
        del self.records["moves"][str(self.moves)]
        self.moves -= 1
        self.set_course(member, member.node, member.grant)

    def _advance(self, change: Change) -> Undo:
        _, _, _, number, happening, _ = change
        move = self.records["moves"][str(number)]
        outcome = TRANSITIONS[move["state"], happening]
        after = move | {"state": outcome.state} if outcome.state else None
        self._put(("put", "moves", str(number), after))
        member = self.member(move["id"], move["index"])
        undo = self._retreat, number, move, member and member.grant
        if member and not after:
            seat = member.twin if member.twin and outcome.arrives else member
            self.set_course(member, seat.node, seat.grant)
        return undo

    def _retreat(self, number: int, move: Json, grant: str | None) -> None:
        self.records["moves"][str(number)] = move
        if member := self.member(move["id"], move["index"]):
            self.set_course(member, self.nodes[move["from"]], grant, number)
