"""The commands that stop, start, scale and end requests. `model/lifecycle.py` has the states."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter
from typing import Literal

from moorage.model import homes, indexes
from moorage.model.changes import Drop, Halt, Respec, Resume
from moorage.model.cluster_state import ClusterState
from moorage.model.entities import Awaiting, Member, Request
from moorage.model.tables import Home, UnconfirmedStop, member_key
from moorage.model.terms import text_of
from moorage.placement.rejection import Rejection, known_request, require_bounded_events
from moorage.scheduling.stopping import stop_members

Ending = Literal["released", "forgotten"]


def stop(state: ClusterState, request_id: str, index: int | None) -> None:
    request = known_request(state, request_id)
    members = _running(request, index)
    halt(state, request, waiting_members(request) if index is None else [index])
    if members:
        stop_members(state, members, "released", then="stop")
    else:
        state.emit("accepted", id=request_id)


def start(state: ClusterState, request_id: str, index: int | None) -> None:
    request = known_request(state, request_id)
    _running(request, index)
    for node, found in sorted(state.tables.drift.items()):
        for each in (
            each for name, each, kind in found if name == request_id and kind != "missing"
        ):
            # A report that crossed the stop says nothing new: the start waits for that stop anyway.
            stops = state.tables.stopping.get(member_key(request_id, each), ())
            if any(stop.node == node and not stop.forgotten for stop in stops):
                continue
            if index in (None, each) and request.phase(each) == "stopped":
                what = f"{request_id}[{each}] runs on {node}, by its agent's last report"
                raise Rejection(
                    "refused", f"{what}; wait until it is booked there, or shut it down"
                )
    state.emit("accepted", id=request_id)
    for each in list(indexes.each(request.stopped)) if index is None else [index]:
        if request.phase(each) == "stopped":
            state.apply(Resume(request_id, each))


def scale(state: ClusterState, request_id: str, count: int) -> None:
    """Afterwards it has members 0 to `count` - 1, so one that was released comes back."""
    request = known_request(state, request_id)
    before, fields = request.spec.count, request.spec.fields | {"count": count}
    spec = state.spec(text_of(fields))
    require_bounded_events(request, spec, request.meta)
    state.emit("accepted", id=request_id, count=count)
    if count > before:
        state.apply(Respec(request_id, spec.text, request.meta))
    for index in range(count):
        if request.phase(index) == "gone":
            state.apply(Resume(request_id, index))
    surplus = [index for index in range(count, before) if request.phase(index) != "gone"]
    members = [request.members[index] for index in surplus if index in request.members]
    _drop(state, request, [index for index in surplus if index not in request.members], "released")
    stop_members(state, members, "released")
    if count < before:
        state.apply(Respec(request_id, spec.text, request.meta))


def end(
    state: ClusterState, request_id: str, index: int | None, event: Ending, reports: bool = True
) -> None:
    """End one member or all of them, whether they run, wait or are stopped."""
    request = known_request(state, request_id)
    members, is_answered = _running(request, index), False
    if index is not None:
        is_answered = _drop(state, request, [] if members else [index], event)
    elif request.waiting or request.pins or request.stopped:
        is_answered = _drop(state, request, list(indexes.each(request.stopped)), event)
        if state.tables.homes:
            known = [each for each in waiting_members(request) if has_run(state, request, each)]
            is_answered |= _drop(state, request, known, event)
        if request.waiting or request.pins:
            state.apply(Drop(request_id, None))
    if members:
        stop_members(state, members, event, reports=reports)
    elif not is_answered:
        state.emit("accepted", id=request_id)


def give_up_waiting(state: ClusterState, request: Request) -> None:
    """Those that have something to come back to are kept as stopped."""
    if state.tables.homes:
        halt(state, request, [i for i in waiting_members(request) if has_run(state, request, i)])
    if request.waiting or request.pins:
        state.apply(Drop(request.id, None))


def halt(state: ClusterState, request: Request, which: Iterable[int]) -> None:
    """Take those of these members that wait out of the queue, and keep what their pins said."""
    tables = state.tables
    for index in which:
        if request.phase(index) != "waiting":
            continue
        if pin := request.pins.get(index):
            key = member_key(request.id, index)
            if key not in tables.homes:
                state.put(tables.homes, key, Home(pin.node, request.spec.tenant))
            if pin.awaiting is Awaiting.STOP and key not in tables.stopping:
                state.put(
                    tables.stopping, key, [UnconfirmedStop(pin.node, 0, tenant=request.spec.tenant)]
                )
        state.apply(Halt(request.id, index))


def waiting_members(request: Request) -> list[int]:
    return sorted([*indexes.each(request.waiting), *request.pins])


def has_run(state: ClusterState, request: Request, index: int) -> bool:
    return homes.home_of(state, request, index) is not None


def _running(request: Request, index: int | None) -> list[Member]:
    if index is None:
        members = list(request.members.values())
        if len(members) > 1:
            members.sort(key=attrgetter("index"))
        return members
    if request.phase(index) == "gone":
        raise Rejection("unknown", f"{request.id!r} has no member {index}")
    return [request.members[index]] if index in request.members else []


def _drop(state: ClusterState, request: Request, which: list[int], event: Ending) -> bool:
    """Of members that do not run. Returns whether the node of any was told."""
    told: Literal["removed", "forgotten"] = "removed" if event == "released" else event
    is_told = False
    for index in which:
        home, key = homes.home_of(state, request, index), member_key(request.id, index)
        state.apply(Drop(request.id, index, told if home else None))
        state.put(state.tables.homes, key, None)
        state.put(state.tables.definitions, key, None)
        is_told |= home is not None
    return is_told
