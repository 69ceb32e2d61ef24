"""A comparison as a table, JSON, CSV, a page or a picture."""

import csv
from pathlib import Path
from typing import Any, TextIO

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from moorage.formats.tables import as_text
from moorage.formats.words import inert
from moorage.simulation import plots
from moorage.simulation.figures import (
    BREAKDOWNS,
    WAIT_FIGURES,
    Spread,
    breakdown,
    caption,
    measured,
    most_seeds,
    wait_tables,
    worth_showing,
)
from moorage.simulation.result import Outcomes, Result
from moorage.simulation.summary import Summary

_FORMAT_VERSION = 1
_COLUMN_WIDTH = 19


def print_report(console: Console, summary: Summary, outcomes: Outcomes) -> None:
    console.print(
        Text(inert(" ".join(summary.answer)), style="bold"), soft_wrap=not console.is_terminal
    )
    console.print()
    print_table(console, outcomes)
    console.print()
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", overflow="fold", max_width=console.width // 3)
    table.add_column(overflow="fold")
    for heading, text in summary.simulated.items():
        table.add_row(Text(inert(heading)), Text(inert(text)))
    console.print(table)


def print_table(console: Console, outcomes: Outcomes) -> None:
    """A column for each variant, in as many tables as the terminal's width needs."""
    names = list(outcomes)
    longest = max(len(word) for name in names for word in name.split())
    abreast = max(1, (console.width - 23) // max(longest + 3, _COLUMN_WIDTH))
    for start in range(0, len(names), abreast):
        shown = names[start : start + abreast]
        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        table.add_column("", no_wrap=True)
        for name in shown:
            table.add_column(Text(inert(name)), justify="right", overflow="fold")
        for figure in worth_showing(outcomes):
            table.add_row(figure.title, *(figure.worded(outcomes[name]) for name in shown))
        console.print(table)
        console.print()
    for variant, heading, groups in wait_tables(outcomes):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        console.print(Text(f" {heading}, under {inert(variant)}", style="bold"))
        table.add_column(overflow="fold")
        for figure in WAIT_FIGURES:
            table.add_column(figure.title, justify="right")
        for name, waits in groups.items():
            table.add_row(Text(inert(name)), *(figure.worded(waits) for figure in WAIT_FIGURES))
        console.print(table)
        console.print()
    console.print(Text(caption(outcomes), style="dim"))


def as_json(outcomes: Outcomes) -> dict[str, Any]:
    return {
        "version": _FORMAT_VERSION,
        "variants": [
            {
                "name": name,
                "seeds": len(results),
                **{each.field: each.over(results)._asdict() for each in measured(outcomes)},
                **{field: _breakdown_as_json(results, field) for field in BREAKDOWNS},
            }
            for name, results in outcomes.items()
        ],
    }


def _breakdown_as_json(results: list[Result], field: str) -> list[dict[str, Any]]:
    return [
        {"name": name} | {figure.field: figure.over(waits)._asdict() for figure in WAIT_FIGURES}
        for name, waits in breakdown(results, field).items()
    ]


def write_csv(file: TextIO, outcomes: Outcomes) -> None:
    writer = csv.writer(file, lineterminator="\n")
    figures = measured(outcomes)
    columns = [f"{figure.field}_{part}" for figure in figures for part in Spread._fields]
    writer.writerow(["variant", "seeds", *columns])
    for name, results in outcomes.items():
        values = [f"{value:.15g}" for figure in figures for value in figure.over(results)]
        writer.writerow([as_text(inert(name)), len(results), *values])


def write_html(path: Path, summary: Summary, outcomes: Outcomes) -> None:
    _render(
        "report.html",
        path,
        outcomes,
        summary=summary,
        figures=worth_showing(outcomes),
        timelines=plots.timelines(outcomes),
        wait_tables=list(wait_tables(outcomes)),
        wait_figures=WAIT_FIGURES,
    )


def write_picture(path: Path, summary: Summary, outcomes: Outcomes) -> None:
    _render("headline.svg", path, outcomes, summary=summary)


def _render(template: str, path: Path, outcomes: Outcomes, **more: object) -> None:
    environment = Environment(
        loader=PackageLoader("moorage.simulation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # Escaping leaves control characters in, and XML forbids them.
    environment.filters |= {"inert": inert, "wrapped": plots.wrapped, "height": plots.height}
    text = environment.get_template(template).render(
        outcomes=outcomes,
        caption=caption(outcomes),
        seeds=most_seeds(outcomes),
        trade_offs=plots.trade_offs(outcomes),
        headline=plots.headline(outcomes),
        **more,
    )
    path.write_text(text, encoding="utf-8")
