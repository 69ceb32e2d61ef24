"""A pool's nodes as bars: one row each if they are few, else how their load is distributed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from heapq import nlargest
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from moorage.formats.words import counted, inert
from moorage_schemas.quantities import readable

if TYPE_CHECKING:
    from moorage.model.entities import Node

LISTED_NODES = 24
FULLEST_NODES = 5
LISTED_RESOURCES = 8
NAME_WIDTH = 24
BAR_WIDTH = 10
WIDE_BAR_WIDTH = 30
BANDS = ("empty", "under 25%", "25 to 50%", "50 to 75%", "75 to 100%", "full")


def node_bars(nodes: Collection[Node], console: Console) -> Iterator[RenderableType]:
    used: Counter[str] = Counter()
    limits: Counter[str] = Counter()
    for node in nodes:
        used.update(node.used())
        limits.update(node.limits)
    names = resource_order(used)
    if len(nodes) <= LISTED_NODES:
        yield _rows("node", nodes, names, console)
    else:
        yield _distribution(nodes, console)
        yield _rows("fullest nodes", nlargest(FULLEST_NODES, nodes, _load), names, console)
    if len(nodes) > 1 and names:
        totals = grid("all nodes", "", "")
        for name in names[:LISTED_RESOURCES]:
            amounts = f"{readable(name, used[name])} of {readable(name, limits[name])}"
            totals.add_row(label(name), gauge(used[name], limits[name], console, True), amounts)
        if len(names) > LISTED_RESOURCES:
            totals.add_row(f"and {len(names) - LISTED_RESOURCES:,} more")
        yield totals


def resource_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (name not in ("cpu", "memory"), name))


def grid(*headings: str | Text) -> Table:
    table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def label(name: str) -> Text:
    """A name of the user's choosing. A long one loses its middle: either end may tell it apart."""
    name, half = inert(name), NAME_WIDTH // 2 - 1
    return Text(name if len(name) <= NAME_WIDTH else f"{name[:half]}..{name[-half:]}")


def _rows(heading: str, nodes: Collection[Node], names: list[str], console: Console) -> Table:
    widest = max(len(heading), *(label(node.id).cell_len for node in nodes))
    shown = names[: max((console.width - widest - 22) // (BAR_WIDTH + 7), 1)]
    table = grid(heading, *map(label, shown), "running")
    for node in nodes:
        used = node.used()
        gauges = [gauge(used.get(name, 0), node.limits.get(name, 0), console) for name in shown]
        running = f"{len(node.members):,}{'' if node.open else ', cordoned'}"
        table.add_row(label(node.id), *gauges, running)
    return table


def _distribution(nodes: Collection[Node], console: Console) -> Table:
    bands = Counter(1 + int(min(_load(node), 1) * 4) if node.members else 0 for node in nodes)
    table = grid("fullest resource", "", "")
    for band, name in enumerate(BANDS):
        bar = _bar(bands[band] / len(nodes), WIDE_BAR_WIDTH, "cyan", console)
        table.add_row(name, bar, counted(bands[band], "node"))
    return table


def _load(node: Node) -> float:
    shares = (used / (node.limits.get(name) or 1) for name, used in node.used().items())
    return max(shares, default=0)


def gauge(used: float, limit: float, console: Console, wide: bool = False) -> Text:
    if not limit:
        return Text("overfilled", "red") if used else Text("none", "dim")
    share = used / limit
    colour = "red" if share > 1 else "yellow" if share >= 0.9 else "green"
    bar = _bar(share, WIDE_BAR_WIDTH if wide else BAR_WIDTH, colour, console)
    return bar.append(f" {share:4.0%}")


def _bar(share: float, width: int, colour: str, console: Console) -> Text:
    full, empty = "#." if console.options.ascii_only else "█░"
    cells = min(max(round(share * width), share > 0), width - (share < 1))
    return Text.assemble((full * cells, colour), (empty * (width - cells), "dim"))
