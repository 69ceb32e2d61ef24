"""A schedule as a Gantt chart, in one SVG that needs nothing else."""

import math
import re
from collections.abc import Iterator, Sequence
from html import escape
from itertools import pairwise
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from moorage.formats.batch_file import Booking

PLOT, LANE, LINE, TOP, MARGIN, LETTER = 960, 24, 14, 60, 24, 7.4
LABEL_WIDTH = 32
"""In letters. A longer name of a machine takes more lines."""
BREAK, MOST_BREAKS = 28, 4
"""Time in which no task runs is drawn this wide, where it would squeeze the tasks."""
_STYLE = """\
svg { --paper: #fff; --ink: #222; --rule: #ddd; --idle: #f0f0f0; }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --rule: #30363d; --idle: #1c222b; }
}
text { fill: var(--ink); white-space: pre; }
.paper { fill: var(--paper); } .rule { fill: var(--rule); } .idle { fill: var(--idle); }
.name { fill: #fff; pointer-events: none; }"""
_STEP = re.compile(r"\d{1,4}|.", re.DOTALL)
FILLS = ("#2f6690", "#3a7d6b", "#7a5c99")


class _Stretch(NamedTuple):
    """A part of the time axis. All have one scale."""

    start: float
    end: float
    left: float
    right: float

    def x(self, time: float) -> float:
        share = (time - self.start) / ((self.end - self.start) or 1)
        return self.left + (self.right - self.left) * share


def gantt(bookings: Sequence[Booking], machines: Sequence[str]) -> str:
    names = dict.fromkeys([*machines, *(booking.machine for booking in bookings)])
    labels = {name: chop_cells(_printable(name), LABEL_WIDTH) for name in names}
    left = MARGIN + LETTER * max(cell_len(line) for lines in labels.values() for line in lines)
    lanes, bottom = {}, TOP
    for name, lines in labels.items():
        lanes[name], bottom = bottom, bottom + LANE + LINE * (len(lines) - 1)
    makespan = max((booking.end for booking in bookings), default=0.0)
    stretches = _stretches(bookings, left)
    is_cut = len(stretches) > 1 or stretches[0].start > 0
    heading = f"Makespan {_time(makespan)}" + ". Time with no task is left out." * is_cut
    width, height = round(left + PLOT + 3 * MARGIN), bottom + 36
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="monospace" font-size="12">',
        f"<style>{_STYLE}</style>",
        f'<rect class="paper" width="{width}" height="{height}" fill="#fff"/>',
        _text(left, 24, heading, "start"),
        *_axis(stretches, bottom, width),
    ]
    for name, lines in labels.items():
        parts += (_text(left - 8, lanes[name] + LINE * n, s, "end") for n, s in enumerate(lines, 1))
    telling = _telling_ends([booking.task for booking in bookings])
    for turn, booking in enumerate(sorted(bookings, key=lambda b: (b.machine, b.start))):
        task, machine, start, end = booking
        stretch = next(each for each in stretches if start <= each.end)
        x, y = stretch.x(start), lanes[machine]
        length = max(stretch.x(end) - x, 0.5)
        tip = escape(_printable(f"{task} on {machine}, from {_time(start)} to {_time(end)}"))
        parts.append(
            f'<rect x="{x:.2f}" y="{y}" width="{length:.2f}" height="{LANE - 4}" '
            f'fill="{FILLS[turn % len(FILLS)]}"><title>{tip}</title></rect>'
        )
        if label := _fitted(_printable(task), int(length / LETTER) - 1, telling[task]):
            parts.append(_text(x + length / 2, y + LINE, label, more=' class="name" fill="#fff"'))
    return "\n".join([*parts, "</svg>\n"])


def _stretches(bookings: Sequence[Booking], left: float) -> list[_Stretch]:
    """The times in which tasks run. Only a gap longer than all of them together parts them."""
    busy: list[list[float]] = []
    for start, end in sorted((booking.start, booking.end) for booking in bookings) or [(0.0, 1.0)]:
        if busy and start <= busy[-1][1]:
            busy[-1][1] = max(busy[-1][1], end)
        else:
            busy.append([start, end])
    working = sum(end - start for start, end in busy)
    gaps = sorted(((a[1], b[0]) for a, b in pairwise(busy)), key=lambda gap: gap[0] - gap[1])
    breaks = sorted(gap for gap in gaps[:MOST_BREAKS] if gap[1] - gap[0] > working)
    first = busy[0][0] if busy[0][0] > working / 2 else 0.0
    edges = [first, *(edge for gap in breaks for edge in gap), busy[-1][1]]
    spans = list(zip(edges[::2], edges[1::2], strict=True))
    whole = sum(end - start for start, end in spans) or 1
    stretches = []
    for start, end in spans:
        right = left + (PLOT - BREAK * len(breaks)) * ((end - start) / whole)
        stretches.append(_Stretch(start, end, left, right))
        left = right + BREAK
    return stretches


def _axis(stretches: list[_Stretch], bottom: int, width: int) -> Iterator[str]:
    def upright(kind: str, x: float, wide: float) -> str:
        size = f'width="{wide}" height="{bottom - TOP + 4}"'
        return f'<rect class="{kind}" x="{x:.1f}" y="{TOP - 4}" {size} fill="#ddd"/>'

    for before, _ in pairwise(stretches):
        yield upright("idle", before.right, BREAK)
        yield _text(before.right + BREAK / 2, TOP - 8, "//")
    step = _step(sum(each.end - each.start for each in stretches))
    free_from = 0.0
    for stretch in stretches:
        first, last = math.ceil(stretch.start / step), math.floor(stretch.end / step)
        for tick in [step * n for n in range(first, last + 1)] or [stretch.start]:
            x, label = stretch.x(tick), _time(tick)
            half = LETTER * len(label) / 2
            yield upright("rule", x, 1)
            if (centre := min(max(x, half), width - half)) - half >= free_from:
                yield _text(centre, bottom + 16, label)
                free_from = centre + half + LETTER


def _step(span: float) -> float:
    unit = 10.0 ** math.floor(math.log10(max(span or 1, 1e-300) / 8))
    return next(unit * times for times in (1, 2, 5, 10, 20) if span / (unit * times) <= 8)


def _telling_ends(names: list[str]) -> dict[str, int]:
    """For each name, how far it must be read to tell it from the others."""
    ends = dict.fromkeys(names, 0)
    for pair in pairwise(sorted(ends)):
        same = next(
            (n for n, (a, b) in enumerate(zip(*pair, strict=False)) if a != b), len(pair[0])
        )
        for name in pair:
            step = _STEP.match(name, same)
            ends[name] = max(ends[name], step.end() if step else len(name))
    return ends


def _fitted(name: str, room: int, telling: int) -> str:
    """As much of it as fits, and above all what tells it from the others."""
    if cell_len(name) <= room:
        return name
    if room < 3:
        return ""
    if cell_len(name[:telling]) < room:
        return chop_cells(name, room - 1)[0] + "…"
    rest = "…" * (telling < len(name) and room > 4)
    return "…" + chop_cells(name[:telling][::-1], room - 1 - len(rest))[0][::-1] + rest


def _time(time: float) -> str:
    """With enough digits for a fraction of a second of Unix time."""
    return f"{time:,.13g}" if time >= 1e6 else f"{time:,.10g}"


def _text(x: float, y: float, text: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}"{more}>{escape(text)}</text>'


def _printable(text: str) -> str:
    """XML has no way to write most control characters."""
    return "".join(char if char.isprintable() else "\ufffd" for char in text) or " "
