"""A pool under audit: its state, what the export calls its work, and the time that it may take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypedDict, get_args

from moorage.audit.findings import Move
from moorage.estates.estate import COMES_WITH_ITS_NODE, Origin, System
from moorage.estates.proxmox_ha import TAG
from moorage.formats.reading import checked_command
from moorage.model.changes import Destination
from moorage.model.entities import Member, Node
from moorage.model.plain_json import Json
from moorage.model.wire import Command
from moorage.placement.controllers.plans import rehearse
from moorage.prediction.rehearsal import Rehearsal
from moorage.search.sandbox import Sandbox
from moorage.search.selector import NodeSelector

SOLVER_SHARE = 0.25
"""Of the work that a server would give the solver, which may take ten seconds a search."""
LARGE_POOL, LARGE_POOL_SHARE = 600, 0.05
"""Among more nodes than this, the solver changes an answer by little."""
LEAST_WORK = 2_000


class Named(TypedDict):
    id: str
    index: int
    name: str


@dataclass
class Description:
    """What the commands say of a pool, which is the same whether `import` printed them or not."""

    commands: list[Json] = field(default_factory=list)
    pending: list[Json] = field(default_factory=list)
    """What waits in the other system. To place it would audit a cluster that does not exist."""
    system: System | None = None
    origins: dict[str, Origin] = field(default_factory=dict)
    metas: dict[str, Json] = field(default_factory=dict)
    """Of exported work."""
    closures: dict[str, str | None] = field(default_factory=dict)
    """By node, why the other system has closed it."""

    def take(self, command: Json) -> None:
        is_exported = command.get("source") in get_args(System)
        if is_exported:
            self.system = command["source"]
            meta = command.get("meta") or {}
            kind, name, own_id = (meta.get(key) for key in ("kind", "name", "id"))
            if command["type"] == "node":
                self.closures[command["id"]] = command.get("closed_because")
            if kind and name:
                self.metas[command["id"]] = meta
                origin = Origin(kind=str(kind), name=str(name), id=own_id and str(own_id))
                self.origins[command["id"]] = origin
            if kind in COMES_WITH_ITS_NODE:
                command = command | {"movable": False}
        is_pending = is_exported and command["type"] == "place"
        (self.pending if is_pending else self.commands).append(command)


class Subject:
    def __init__(self, selector: NodeSelector, described: Description, weight: float) -> None:
        """`weight` is the pool's part of the whole audit. Searches get work in proportion."""
        self.selector, self.state = selector, selector.state
        self.system, self._origins = described.system, described.origins
        share = LARGE_POOL_SHARE if len(self.state.nodes) > LARGE_POOL else SOLVER_SHARE
        self.solver_share, self._weight = share * weight, weight
        self._uses = Counter(each.name for each in self._origins.values())
        self.daemons = {
            key for key, each in self._origins.items() if each.kind in COMES_WITH_ITS_NODE
        }
        """Work that serves only its own node, so that nothing is lost when both go."""
        self.ties = {key: meta.get("tied_by") for key, meta in described.metas.items()}
        self._replicated = {key for key, meta in described.metas.items() if meta.get("replicated")}
        self.closures = described.closures

    def allowance(self, work: int) -> int:
        """The pool's part of some work, in the sandbox's units: 100,000 take about a second."""
        return min(max(int(work * self._weight), LEAST_WORK), work)

    def rehearsal(self) -> Rehearsal:
        return Rehearsal(self.selector, self.solver_share)

    def command(self, fields: Json) -> Command:
        return checked_command(fields | {"pool": self.state.pool})

    def guests(self, node: Node) -> list[Member]:
        return [each for each in node.members if each.request.id not in self.daemons]

    def named(self, request_id: str, index: int) -> Named:
        name = request_id
        if (origin := self._origins.get(request_id)) and self.system != "kubernetes":
            if self._uses[origin.name] == 1:
                name = origin.name
            elif origin.id:
                name = f"{origin.name} ({origin.id})"
        elif self.state.requests[request_id].spec.count > 1:
            name = f"{request_id}[{index}]"
        return {"id": request_id, "index": index, "name": name}

    def move(self, request_id: str, index: int, source: str, to: str) -> Move:
        origin = self._origins.get(request_id)
        named, is_replicated = self.named(request_id, index), request_id in self._replicated
        return Move(**named, source=source, to=to, origin=origin, is_replicated=is_replicated)

    @contextmanager
    def after(self, steps: Iterable[Destination]) -> Iterator[list[Move]]:
        """Inside, those of the moves that placement would accept have been made."""
        with Sandbox(self.selector, with_plugin=True) as box:
            moves = [self.move(s.id, s.index, s.source, s.to) for s in rehearse(box, steps)]
            if self.system == "proxmox":
                self._mark_followers(moves)
            yield moves

    def _mark_followers(self, moves: list[Move]) -> None:
        bound_for: dict[str, str] = {}
        for move in moves:
            rules = self.state.requests[move.id].spec.fields.get("rules", ())
            tags = [r["tag"] for r in rules if r["kind"] == "affinity" and r["tag"].startswith(TAG)]
            move.is_brought_along = any(bound_for.get(tag) == move.to for tag in tags)
            bound_for |= dict.fromkeys(tags, move.to)


def steps_of(moves: Iterable[Move]) -> list[Destination]:
    return [(each.id, each.index, each.to) for each in moves]
