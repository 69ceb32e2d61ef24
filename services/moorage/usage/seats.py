"""What the stream must know of a member that is reported. It keeps no copy of the pool."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, NotRequired, TypedDict, cast

from msgspec import Raw, Struct
from msgspec.json import Decoder

from moorage.model.cluster_state import ClusterState
from moorage.model.commands import Sample
from moorage.model.forecasts import Forecast, booking
from moorage.model.nodes import NodeFields
from moorage.model.tables import member_key
from moorage.model.terms import Terms, read_terms


class Seat(NamedTuple):
    """A running member, as it is committed."""

    generation: int
    terms: Terms
    node: str
    host: NodeFields
    forecast: Forecast | None

    def booked(self, resource: str) -> int:
        return booking(self.terms, self.host, resource)


def seats_in(state: ClusterState, samples: Iterable[Sample]) -> Iterator[Seat | None]:
    forecasts = state.tables.forecasts
    for sample in samples:
        if member := state.member(sample.id, sample.index):
            node, forecast = member.node, forecasts.get(member_key(sample.id, sample.index))
            yield Seat(member.generation, member.request.spec.terms, node.id, node.fields, forecast)
        else:
            yield None


class _Allocation(Struct, gc=False):
    node: str
    generation: int


class _Request(Struct, gc=False):
    spec: Raw


class _Host(TypedDict):
    slot: int
    capacity: NotRequired[dict[str, int]]
    core_speed: NotRequired[float]


_read_allocation, _read_request = Decoder(_Allocation).decode, Decoder(_Request).decode
_read_forecast, _read_host = Decoder(Forecast).decode, Decoder(_Host).decode
Stored = Sequence[bytes | None]


def rows_wanted(samples: Sequence[Sample]) -> dict[str, list[str]]:
    """By table, the keys of the rows from which `StoredSeats` is made."""
    keys = [member_key(sample.id, sample.index) for sample in samples]
    return {"allocations": keys, "requests": [sample.id for sample in samples], "forecasts": keys}


class StoredSeats:
    """The same from a store's rows. Raises ValueError if they are damaged."""

    def __init__(self, allocations: Stored, requests: Stored, forecasts: Stored) -> None:
        self._allocations = [_read_allocation(row) if row else None for row in allocations]
        self._requests, self._forecasts = requests, forecasts
        self.nodes = [*{each.node: None for each in self._allocations if each}]

    def on(self, nodes: Stored) -> list[Seat | None]:
        """Given the rows of its `nodes`."""
        rows = zip(self.nodes, nodes, strict=True)
        hosts = {name: cast(NodeFields, _read_host(row)) for name, row in rows if row}
        seats: list[Seat | None] = []
        for at, request, row in zip(
            self._allocations, self._requests, self._forecasts, strict=True
        ):
            if at and request and (host := hosts.get(at.node)):
                terms = _terms(bytes(_read_request(request).spec))
                seats.append(Seat(at.generation, terms, at.node, host, _forecast(row)))
            else:
                seats.append(None)
        return seats


def _forecast(row: bytes | None) -> Forecast | None:
    return _read_forecast(row) if row else None


@lru_cache(maxsize=1024)
def _terms(spec: bytes) -> Terms:
    return read_terms(spec.decode())
