"""A CSV trace: one row for each request, with when it came and how long it stayed."""

from collections import Counter
from collections.abc import Iterable, Mapping
from io import BufferedIOBase
from typing import Any

from moorage.formats.reading import checked_body
from moorage.formats.sheets import Sheet, names_in
from moorage.formats.tables import NO_HINTS, Hints, TableError, from_text
from moorage.model.wire import Command
from moorage.simulation.times import moments, spans
from moorage.simulation.workload import Life, Workload, in_time_order

_TIMES = {
    "arrival": "arrival arrival_time arrived arrives at time timestamp start start_time starttime"
    " started submit submit_time submitted created created_at creation_time",
    "lifetime": "lifetime life_time lt duration dur runtime run_time",
    "end": "end end_time endtime ended finish finish_time departure deleted deleted_at"
    " deletion_time stop stop_time",
    "runs_for": "runs_for time_limit",
    "lifetime_low": "lifetime_low lifetime_lo duration_lo dur_lo",
    "lifetime_high": "lifetime_high lifetime_hi duration_hi dur_hi",
}
_FIELDS = _TIMES | {
    "id": "id name vm vmid vm_id vm_name job job_id jobid pod task task_id request request_id",
    "tags": "tags tag",
    "tenant": "tenant tenant_id owner user project namespace team",
    "count": "count replicas instances",
    "censored": "censored",
}


class Trace(Workload):
    def __init__(self, lives: list[Life], lifetimes: bool, began: float = 0.0) -> None:
        super().__init__()
        self.lives, self.lifetimes, self.began = lives, lifetimes, began

    def commands(self, seed: int) -> Iterable[Command]:
        return in_time_order(self.lives)

    def weights(self) -> Mapping[str, float]:
        return Counter(life[3] for life in self.lives)


def read_trace(
    file: BufferedIOBase, columns: Mapping[str, str], wait: bool, hints: Hints = NO_HINTS
) -> Trace:
    sheet = Sheet(file, _FIELDS, columns, _TIMES, hints)
    if "arrival" not in sheet.columns:
        raise TableError(
            f"row {sheet.header.line}: no column is the arrival; "
            "rename one, or map it as arrival=COLUMN; a table of measured use goes after --usage"
        )
    arrivals, ends, began = _times(sheet)
    bodies = _bodies(sheet, wait)
    lines = [row.line for row in sheet.rows]
    # Ties go by id, or else by content, so that the order of the rows never matters.
    if "id" in sheet.columns:
        names = _names(sheet)
        ties: list[Any] = [name.rjust(24) for name in names]
    else:
        names, ties = [], [(body, end or 0) for body, end in zip(bodies, ends, strict=True)]
    order = sorted(range(len(lines)), key=ties.__getitem__)
    order.sort(key=arrivals.__getitem__)
    lives = [
        (arrivals[n], ends[n], names[n] if names else f"request-{rank}", bodies[n], lines[n])
        for rank, n in enumerate(order, 1)
    ]
    return Trace(lives, lifetimes="end" not in sheet.columns, began=began)


def _names(sheet: Sheet) -> list[str]:
    names = [from_text(cell) if cell[:1] == "'" else cell for cell in sheet.cells("id")]
    if len(set(names)) < len(names) or "" in names:
        lines: dict[str, int] = {}
        for name, row in zip(names, sheet.rows, strict=True):
            if not name or lines.setdefault(name, row.line) != row.line:
                cause = f"{name[:40]!r} is also in row {lines[name]}" if name else "it is empty"
                advice = "to number the rows instead, map id=-; measured use goes after --usage"
                raise sheet.fault(row, "id", f"{cause}; {advice}")
    return names


def _times(sheet: Sheet) -> tuple[list[float], list[float | None], float]:
    """Arrivals and ends, in seconds from the first arrival, and the time of that."""
    given = [field for field in ("lifetime", "end", "lifetime_low") if field in sheet.columns]
    if len(given) > 1:
        cause = f"both this and the {given[0]} say when work leaves; drop one by mapping"
        raise sheet.fault(sheet.header, given[1], f"{cause} {given[1]}=-")
    if ("lifetime_low" in given) != ("lifetime_high" in sheet.columns):
        raise TableError(f"row {sheet.header.line}: lifetime_low and lifetime_high go together")
    starts, *stops = moments(sheet, ["arrival", "end"] if "end" in given else ["arrival"])
    if None in starts:
        raise sheet.fault(sheet.rows[starts.index(None)], "arrival", "it has no time")
    first = min(start for start in starts if start is not None)
    arrivals = _since(first, starts)
    if stops:
        ends = _since(first, stops[0])
        for row, arrival, end in zip(sheet.rows, arrivals, ends, strict=True):
            if end is not None and end < arrival:
                raise sheet.fault(row, "end", "it is before the arrival")
    else:
        pairs = zip(arrivals, _lifetimes(sheet), strict=True)
        ends = _since(0, [None if span is None else at + span for at, span in pairs])
    if "censored" in sheet.columns:
        stays = sheet.read("censored", _yes)
        ends = [None if stay else end for stay, end in zip(stays, ends, strict=True)]
    return arrivals, ends, first


def _since(first: float, times: list[float | None]) -> list[Any]:
    """To the microsecond, so that equal times stay equal whatever clock they were written in."""
    since = {time: None if time is None else round(time - first, 6) for time in set(times)}
    return list(map(since.__getitem__, times))


def _lifetimes(sheet: Sheet) -> list[float | None]:
    if "lifetime" in sheet.columns:
        return spans(sheet, "lifetime")
    if "lifetime_low" in sheet.columns:
        bounds = zip(spans(sheet, "lifetime_low"), spans(sheet, "lifetime_high"), strict=True)
        return [None if low is None or high is None else (low + high) / 2 for low, high in bounds]
    return [None] * len(sheet.rows)


def _yes(cell: str) -> bool:
    if cell.lower() not in ("1", "true", "yes", "0", "false", "no", ""):
        raise ValueError(f"{cell[:40]!r} is neither 1 nor 0")
    return cell.lower() in ("1", "true", "yes")


def _bodies(sheet: Sheet, wait: bool) -> list[str]:
    resources = sheet.resources()
    for name in ("cpu", "memory"):
        sheet.note_empty(name, f"the work takes no {name}")
    parsers: dict[str, Any] = {"tags": names_in, "tenant": from_text, "count": sheet.count}
    others = {name: sheet.read(name, p) for name, p in parsers.items() if name in sheet.columns}
    if "runs_for" in sheet.columns:
        others["runs_for"] = spans(sheet, "runs_for")
    shapes = list(zip(*resources.values(), *others.values(), strict=True))
    bodies = {}
    for shape in dict.fromkeys(shapes):
        size = {name: amount for name, amount in zip(resources, shape, strict=False) if amount}
        rest = {name: v for name, v in zip(others, shape[len(resources) :], strict=True) if v}
        try:
            if not size:
                raise ValueError(f"it asks for nothing: {', '.join(resources)} are empty or zero")
            place = {"type": "place", "id": "-", "resources": size, "wait": wait}
            bodies[shape] = checked_body(place | rest)
        except ValueError as error:
            raise TableError(f"row {sheet.rows[shapes.index(shape)].line}: {error}") from None
    return list(map(bodies.__getitem__, shapes))
