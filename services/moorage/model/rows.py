"""The state as tables of JSON rows, which is how a store keeps them.

Usage, tag counts and shares are written for people and tools to read. Loading recounts them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter
from sys import intern
from typing import Any, assert_never, cast

import orjson
from msgspec import Raw, Struct
from msgspec.json import Decoder

from moorage.model import shares
from moorage.model.changes import (
    Admit,
    Adopt,
    AdvanceMove,
    Drop,
    Emit,
    Halt,
    Put,
    Recall,
    Respec,
    Resume,
    SetNode,
    Shift,
    Start,
    StartMove,
    Stop,
)
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Awaiting, Member, Node, Pin, Request
from moorage.model.memory import RELOADS, ROWS_OF_AN_EMPTY_POOL
from moorage.model.nodes import NodeFields
from moorage.model.packed import StoredTable, drain
from moorage.model.plain_json import encoded
from moorage.model.tables import TABLE_NAMES
from moorage.model.tag_count import TagCount, only
from moorage.model.terms import read_terms
from moorage.model.wire import encode

TABLES = ("pool", "nodes", "requests", "allocations", "tags", "shares", *TABLE_NAMES)
_COUNTERS = ("seq", "clock", "admitted", "generation", "moves")
_PIN_MARKS = {Awaiting.STOP: "\x1fstopping ", Awaiting.BACK_OFF: "\x1fresting ", Awaiting.ROOM: ""}
"""How a row spells what a pinned member waits for, before the id of its node."""

StoredRows = Mapping[str, StoredTable]
"""A pool's stored rows, by table and field."""
Rows = dict[str, dict[str, bytes | None]]


class _RequestRow(Struct, omit_defaults=True, gc=False):
    spec: Raw
    order: int
    since: float
    waiting: tuple[int, ...] = ()
    served: float | None = None
    stranded: tuple[tuple[int, str], ...] = ()
    stopped: tuple[int, ...] = ()
    meta: str | None = None
    asked: str | None = None


_NO_GRANT = Raw()


class _MemberRow(Struct, omit_defaults=True, gc=False):
    node: str
    generation: int
    ends: float | None = None
    grant: Raw = _NO_GRANT


_read_request_row, _read_member_row = Decoder(_RequestRow).decode, Decoder(_MemberRow).decode


def load_state(pool: str, tables: StoredRows) -> ClusterState:
    return take_state(pool, copy_of(tables))


def copy_of(tables: StoredRows) -> dict[str, dict[bytes, bytes]]:
    return {name: dict(rows.items()) for name, rows in tables.items()}


def take_state(pool: str, tables: StoredRows) -> ClusterState:
    """The same, but it empties the tables as it goes, which frees their memory."""
    RELOADS.make_way(pool, sum(map(len, tables.values())) + ROWS_OF_AN_EMPTY_POOL)
    state = ClusterState(pool)

    def read(table: str, parse: Callable[[bytes], Any] = orjson.loads) -> Iterator[tuple[str, Any]]:
        for key, row in drain(tables.get(table, {})):
            yield key.decode(), parse(row)

    # Counts by node are kept for every tag, so only the others can be stale.
    tag_rows = drain(tables.get("tags", {}))
    tag_keys = [key for key, _ in tag_rows if key.rsplit(b'","', 2)[1:2] != [b"node"]]
    for name, value in read("pool"):
        setattr(state, name, value)
    for node_id, row in sorted(read("nodes"), key=lambda item: item[1]["slot"]):
        del row["used"]
        state.apply(SetNode(node_id, cast(NodeFields, row)))
    for table in TABLE_NAMES:
        for key, value in sorted(read(table)):
            state.apply(Put(table, key, value))
    state.settle()
    state.forget_changes()  # now, so that the requests can take their memory
    times: dict[float, float] = {}
    for request_id, row in read("requests", _read_request_row):
        row.since = times.setdefault(row.since, row.since)  # many came at the same time
        state.register(_read_request(state, request_id, row))
    members = []
    for key, row in read("allocations", _read_member_row):
        request_id, _, index = key.rpartition("/")
        request, node = state.requests[request_id], state.nodes[row.node]
        grant = intern(_compact(row.grant)) if row.grant else None
        members.append(member := Member(request, int(index), node, row.generation, grant))
        if row.ends:
            member.ends = row.ends
    members.sort(key=attrgetter("generation"))
    for member in members:
        state.seat(member)
        state.tag_counts.touched.clear()
    for number, move in state.tables.moves.items():
        member = state.requests[move.id].members[move.index]
        state.set_location(member, member.node, member.grant, int(number))
    state.settle()
    state.forget_changes()
    state.stale_rows = _stale_tag_rows(state, tag_keys)
    return state


def take_changed_rows(state: ClusterState) -> Rows:
    """Every row that has changed since the last call; None deletes one."""
    rows: Rows = defaultdict(dict)
    for table, key in state.stale_rows:
        rows[table][key] = None
    state.stale_rows = []
    _add_written_rows(state, rows)
    for touched in state.touched_nodes:
        node = state.nodes.get(touched.id)
        rows["nodes"][touched.id] = _node_row(node) if node else None
    for counts, domain in state.tag_counts.touched:
        # Counts across tenants are sums of these, and are not stored.
        if type(counts) is TagCount and counts.owner:
            if not (count := counts.at.get(domain)):  # it may have been dropped, and made anew
                tag_count = state.tag_counts.all.get((counts.tag, counts.scope, counts.tenants))
                count = tag_count.at.get(domain) if tag_count else None
            key = encode((counts.owner, counts.tag, counts.scope, domain)).decode()
            rows["tags"][key] = b"%d" % count if count else None
    tenants = {*state.touched_tenants, *rows["tenants"]}
    if state.described_nodes:
        tenants |= state.usage.keys()
    if state.tenants.parents:
        tenants |= {each for tenant in tenants for each in state.tenants.lineage(tenant)}
    for tenant in tenants:
        standing = shares.standing(state, tenant)
        rows["shares"][tenant] = encoded(standing) if standing else None
    rows["pool"] |= counter_rows(state)
    state.forget_changes()
    return {table: changed for table, changed in rows.items() if changed}


def counter_rows(state: ClusterState) -> dict[str, bytes]:
    return {name: encode(getattr(state, name)) for name in _COUNTERS}


def follow_unread_counts(state: ClusterState) -> ClusterState:
    """For a copy just loaded: the pool's owner may go on storing counts that no rule reads."""
    for _, key in state.stale_rows:
        tenant, tag, scope, _ = orjson.loads(key)
        state.tag_counts.watch(tag, scope, only(tenant)).users -= 1
    return state


def forget_unread_counts(state: ClusterState) -> None:
    """Make a copy that has followed another's commits as a load would leave it. Which counts
    outlive their rules depends on when each was loaded."""
    state.tag_counts.drop_unread()
    state.stale_rows = _stale_tag_rows(state, [key.encode() for _, key in state.stale_rows])


def _add_written_rows(state: ClusterState, rows: Rows) -> None:
    """Those that the changes name."""
    tables = state.tables
    request_ids: dict[str, None] = {}
    members: dict[tuple[str, int], None] = {}
    written: dict[tuple[str, str], None] = {}
    admitted: dict[str, None] = {}
    for change in state.changes:
        match change:  # for the commonest two, a guard takes a third of a pattern's time
            case _ if type(change) is Admit:
                request_ids[change.id] = admitted[change.spec] = None
            case _ if type(change) is Start:
                request_ids[change.id] = members[change.id, change.index] = None
            case Stop() | Adopt() | Shift():
                request_ids[change.id] = members[change.id, change.index] = None
            case Put():
                written[change.table, change.key] = None
            case Drop() | Respec() | Recall() | Halt() | Resume():
                request_ids[change.id] = None
            case StartMove() | AdvanceMove():
                members[change.id, change.index] = None
                written[tables.moves.name, str(change.number)] = None
            case Emit() | SetNode():
                pass
            case _:
                assert_never(change)
    for text in admitted:
        terms = spec.terms if (spec := state.specs.get(text)) else read_terms(text)
        written[tables.arrivals.name, terms.size] = None
    for request_id in request_ids:
        request = state.requests.get(request_id)
        rows["requests"][request_id] = _request_row(request) if request else None
    for request_id, index in members:
        member = state.member(request_id, index)
        rows["allocations"][f"{request_id}/{index}"] = _member_row(member) if member else None
    for table, key in written:
        row = tables.by_name[table].get(key)
        rows[table][key] = None if row is None else encode(row)


def _node_row(node: Node) -> bytes:
    return encoded({**node.fields, "used": node.used()})


def _member_row(member: Member) -> bytes:
    grant = Raw(member.grant) if member.grant else _NO_GRANT
    return encode(_MemberRow(member.node.id, member.generation, member.ends or None, grant))


def _request_row(request: Request) -> bytes:
    text = request.spec.text
    row = _RequestRow(Raw(text), request.order, request.since)
    if request.waiting or request.pins:
        row.waiting, row.served = tuple(request.waiting), request.served
    if request.pins:
        pins = sorted(request.pins.items())
        row.stranded = tuple((index, _PIN_MARKS[pin.awaiting] + pin.node) for index, pin in pins)
    if request.stopped:
        row.stopped = tuple(request.stopped)
    row.meta = request.meta
    if request.asked != text:
        row.asked = request.asked
    return encode(row)


def _read_request(state: ClusterState, request_id: str, row: _RequestRow) -> Request:
    spec = state.specs.get(str(row.spec, "utf-8")) or state.spec(_compact(row.spec))
    request = Request(request_id, spec, row.asked or spec.text, row.meta, row.order, row.since)
    request.waiting, request.stopped = row.waiting, row.stopped
    if not (row.waiting or row.stranded):
        return request
    for index, text in row.stranded:
        awaiting = next(each for each, mark in _PIN_MARKS.items() if text.startswith(mark))
        state.set_pin(request, index, Pin(text.removeprefix(_PIN_MARKS[awaiting]), awaiting))
    request.served = request.since if row.served is None else row.served
    state.count_waiting(request, request.unplaced())
    return request


def _compact(value: Raw) -> str:
    return orjson.dumps(orjson.loads(memoryview(value))).decode()


def _stale_tag_rows(state: ClusterState, stored: list[bytes]) -> list[tuple[str, str]]:
    """Counts at a scope that no rule names any more: nothing would keep them right."""
    stale = []
    for key in stored:
        tenant, tag, scope, _ = orjson.loads(key)
        if (tag, scope, ((tenant,), False)) not in state.tag_counts.all:
            stale.append(("tags", key.decode()))
    return stale
