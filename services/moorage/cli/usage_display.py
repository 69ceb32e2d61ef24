"""Measured use as a person reads it, beside what is booked."""

import shlex
from collections.abc import Callable, Iterable

from rich.text import Text

from moorage.cli.bars import gauge, resource_order
from moorage.cli.event_lines import amount_in_words, amounts_in_words, member_name
from moorage.cli.layout import Lines, console, section, table, text
from moorage.formats.words import counted
from moorage.model.plain_json import Json

_NO_REPORTS = "Agents report what their work uses, and so does `moorage prometheus`."
_MIB = 1 << 20


def top(answer: Json) -> Lines:
    by, nodes, members = answer["by"], answer["nodes"], answer["members"]
    if not members:
        yield text(f"No {by} use is known here. {_NO_REPORTS}")
        return
    running = counted(answer["reporting"] + answer["silent"], "running member")
    yield text(f"The {by} use of {answer['reporting']:,} of {running} is known.", "bold")
    names = measured_names(nodes)
    rows = [
        [
            node["id"],
            *(cell for name in names for cell in (node_gauge(node, name), _booked(node, name))),
            f"{node['members']:,}",
            node_note(node),
        ]
        for node in nodes
    ]
    pairs = [heading for name in names for heading in (f"{name} used", "booked")]
    yield from section(["node", *pairs, "running", ""], rows)
    names = measured_names(members)
    rows = [
        [
            member_name(member),
            member["node"],
            member["tenant"],
            *(cell for name in names for cell in _used_peak_booked(member, name)),
        ]
        for member in members
    ]
    triples = [heading for name in names for heading in (f"{name} used", "peak", "booked")]
    yield from section(["member", "node", "tenant", *triples], rows)


def oversized(answer: Json) -> Lines:
    items, days = answer["items"], f"{answer['days']:g} day{'s' * (answer['days'] != 1)}"
    rows = [
        [
            item["id"],
            item["tenant"],
            f"{item['running']:,}",
            amounts_in_words({name: item["resources"][name] for name in item["fits"]}),
            _all_roughly(item["peak"]),
            f"{item['days']:g}",
            _resize(item["command"]),
        ]
        for item in items
    ]
    headings = ["request", "tenant", "running", "each books", "peak", "days", "what would fit"]
    yield from table(
        headings, rows, f"No request with {days} of reports is booked far above its use."
    )
    if items:
        shown = f", of which {len(items):,} are shown," if answer["count"] > len(items) else ""
        freed = amounts_in_words(answer["frees"])
        yield Text()
        yield text(f"Resizing {counted(answer['count'], 'request')}{shown} would free {freed}.")
    if answer["too_new"]:
        yield text(f"{answer['too_new']:,} may be oversized, with less than {days} of reports.")


def measured_names(items: Iterable[Json]) -> list[str]:
    """The resources that any of these has reports of."""
    uses = (pair for item in items for pair in item.get("measured", {}).items())
    return resource_order({name for name, use in uses if use.get("reporting", True)})


def node_gauge(item: Json, name: str) -> Text:
    """Of a node or of the pool."""
    use = item.get("measured", {}).get(name)
    return gauge(use["used"], use["physical"], console) if use else text("unknown", "dim")


def node_cells(item: Json, name: str) -> list[str | Text]:
    """A gauge and its amounts, or blanks."""
    if not (use := item["measured"].get(name)):
        return ["", ""]
    amounts = " of ".join((_roughly(name, use["used"]), amount_in_words(name, use["physical"])))
    silent = f" ({use['silent']:,} unmeasured)" if use["silent"] else ""
    return [node_gauge(item, name), amounts + silent]


def node_note(node: Json) -> Text:
    silent = min((each["silent"] for each in node.get("measured", {}).values()), default=0)
    notes = ["hot"] * node.get("hot", False) + [f"{silent:,} unmeasured"] * bool(silent)
    return text(", ".join(notes), "red" if node.get("hot") else "dim")


def column(heading: str, items: Iterable[Json]) -> tuple[list[str], Callable[[Json], list[str]]]:
    """The heading and the cell for the use of members or requests, or none if none has reports."""
    if not measured_names(items):
        return [], lambda _: []
    return [heading], lambda item: [_uses(item)]


def _uses(item: Json) -> str:
    return _all_roughly({name: use["used"] for name, use in item.get("measured", {}).items()})


def _booked(node: Json, name: str) -> str:
    """Against what it physically has, as its use is. With overcommit that can pass 100%."""
    use = node["measured"].get(name)
    return f"{node['used'].get(name, 0) / use['physical']:.0%}" if use else ""


def _used_peak_booked(member: Json, name: str) -> list[str]:
    use = member["measured"].get(name, {})
    booked = member["resources"].get(name)
    used = [_roughly(name, use[part]) if use else "" for part in ("used", "peak")]
    return [*used, "" if booked is None else amount_in_words(name, booked)]


def _rounded(amount: float) -> float:
    """A mean has no need of thousandths of a core, unless it is that small."""
    return round(amount, 1 if amount >= 10 else 2 if amount >= 0.1 else 3)


def _roughly(name: str, amount: float) -> str:
    return amount_in_words(name, _rounded(amount))


def _all_roughly(amounts: Json) -> str:
    return amounts_in_words({name: _rounded(amount) for name, amount in amounts.items()})


def _resize(command: Json) -> str:
    sizes = [
        f"{name}={_mebibytes(amount) if name == 'memory' else amount}"
        for name, amount in command["resources"].items()
    ]
    pool = [] if command["pool"] == "default" else [f"--pool={command['pool']}"]
    end_of_options = ["--"] if command["id"].startswith("-") else []
    return shlex.join(["moorage", "resize", *pool, *end_of_options, command["id"], *sizes])


def _mebibytes(amount: int) -> str:
    count = amount // _MIB
    return f"{count}Mi" if count % 1024 else f"{count // 1024}Gi"
