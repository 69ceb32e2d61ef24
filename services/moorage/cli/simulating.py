"""What `moorage simulate` does: read, replay, and report."""

from __future__ import annotations

import sys
from collections import Counter
from concurrent.futures import BrokenExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import click
import orjson
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from moorage.cli.exits import give_up
from moorage.cli.outputs import check_outputs
from moorage.formats.inventory import read_nodes
from moorage.formats.reading import InputError
from moorage.formats.tables import Hints
from moorage.formats.words import counted
from moorage.model.memory import tune_collector
from moorage.model.plain_json import Json
from moorage.simulation import report, usage
from moorage.simulation.clusters import cluster_of, fails, mix
from moorage.simulation.compare import Runner, cores
from moorage.simulation.inputs import read_workload
from moorage.simulation.scenario import (
    Limits,
    Scenario,
    read_amounts,
    read_failure,
    read_move_rate,
    read_step,
    read_variants,
)
from moorage.simulation.sizing import size
from moorage.simulation.summary import Study, summarise
from moorage.simulation.usage_tables import Told
from moorage.simulation.workload import Workload


class Options(NamedTuple):
    file: str | None
    nodes: tuple[str, ...]
    node_columns: tuple[str, ...]
    pool: str | None
    columns: tuple[str, ...]
    policies: tuple[str, ...]
    settings: tuple[str, ...]
    usage: tuple[str, ...]
    usage_columns: tuple[str, ...]
    usage_step: str
    size: str | None
    overcommit: str | None
    prime: bool
    wait: bool
    seeds: int
    move_rate: str
    failures: tuple[str, ...]
    max_blocked: str | None
    max_moves: int | None
    max_unserved: str | None
    jobs: int | None
    as_json: bool
    csv: str | None
    html: str | None
    picture: str | None
    hints: Hints


def run_simulation(options: Options) -> None:
    check_outputs(
        [(options.csv, ".csv"), (options.html, ".html"), (options.picture, ".svg")],
        [options.file, *options.nodes, *map(usage.path_of, options.usage)],
    )
    try:
        _write(options, _simulate(options, *_prepare(options)))
    except InputError as error:
        give_up(f"Cannot simulate: {str(error).removesuffix('.')}.")
    except BrokenExecutor:
        give_up("A worker was killed; if memory ran out, use fewer --jobs.")
    except BrokenPipeError:
        raise
    except OSError as error:
        give_up(f"Cannot use {error.filename or 'a file'}: {error.strerror or error}.")


def _prepare(options: Options) -> tuple[Workload, dict[str, Scenario], list[tuple[str, str]]]:
    """The workload, each variant's scenario, and what the report must say of them."""
    read_variants(options.policies, options.settings)  # its faults are told before a long read
    rate, limits = read_move_rate(options.move_rate), _limits(options)
    columns = _mapping("--node-column", options.node_columns)
    given = [node for text in options.nodes for node in read_nodes(text, columns, options.hints)]
    workload, assumed = _workload(options)
    if options.max_unserved and not workload.demand:
        raise InputError("--max-unserved needs --usage")
    variants = read_variants(options.policies, options.settings, by_use=bool(workload.demand))
    nodes = given or workload.nodes
    if not nodes:
        raise InputError("there are no nodes; give some, as in --nodes '50x cpu=96,memory=192Gi'")
    for name, times in Counter(node["id"] for node in given).most_common(1):
        if times > 1:
            raise InputError(f"--nodes names {name!r} more than once")
    ratios = {} if options.file else usage.roomy_overcommit(workload, nodes)
    if options.overcommit:
        ratios |= read_amounts("--overcommit", "overcommit", options.overcommit)
    if ratios:
        nodes = [node | {"overcommit": (node.get("overcommit") or {}) | ratios} for node in nodes]
    failures = [read_failure(text, nodes) for text in options.failures]
    if limits and all(fails(node, failures) for node in nodes) and any(f.labels for f in failures):
        raise InputError("--fail takes every node, so no number of such nodes survives it")
    needed = frozenset(workload.needed_nodes)
    priming: Json = {"expected_sizes": workload.sizes()} if options.prime else {}
    assumed += [("Blocked requests", "are turned away")] * (not options.wait)
    assumed += [("Sizes", "are known to adaptive beforehand")] * options.prime
    scenarios = {
        name: Scenario(nodes, priming | settings, rate, failures, limits, needed)
        for name, settings in variants.items()
    }
    return workload, scenarios, assumed


def _workload(options: Options) -> tuple[Workload, list[tuple[str, str]]]:
    if options.size and options.file:
        raise InputError("--size is for a usage with no workload, since that has its own sizes")
    mapping = _mapping("--usage-column", options.usage_columns)
    told = Told(None, mapping, read_step(options.usage_step), options.hints)
    tables, assumed = usage.read_usage(options.usage, told), []
    workload: Workload
    if options.file:
        columns = _mapping("--column", options.columns)
        workload = read_workload(options.file, columns, options.wait, options.hints, options.pool)
    else:
        size = read_amounts("--size", "capacity", options.size) if options.size else {}
        workload = usage.workload_for(tables, size, options.wait)
        assumed = [("Bookings", f"the sizes in the usage, or else {options.size or 'each peak'}")]
    if tables:
        workload.demand, words = usage.demand_of(workload, tables, options.usage)
        assumed.append(("Usage", words))
    elif workload.demand:
        assumed.append(("Usage", f"the workload's own reports: {usage.described(workload.demand)}"))
    return workload, assumed


def _mapping(flag: str, texts: tuple[str, ...]) -> dict[str, str]:
    columns = {}
    for text in texts:
        name, _, heading = text.partition("=")
        if not heading:
            raise InputError(f"{flag} takes FIELD=HEADING, as in cpu=cores, not {text!r}")
        columns[name.strip()] = heading.strip()
    return columns


def _limits(options: Options) -> Limits | None:
    limits = Limits(
        _share("--max-blocked", options.max_blocked),
        options.max_moves,
        _share("--max-unserved", options.max_unserved),
    )
    return None if limits == Limits() else limits


def _share(flag: str, text: str | None) -> float | None:
    if text is None:
        return None
    with suppress(ValueError):
        if 0 <= (share := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) < 1:
            return share
    raise InputError(f"{flag} takes a share below 1, as in 0.01 or 1%, not {text!r}")


def _simulate(
    options: Options,
    workload: Workload,
    scenarios: dict[str, Scenario],
    assumed: list[tuple[str, str]],
) -> Study:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task("Replays")
    jobs = min(options.jobs or cores(), len(scenarios) * options.seeds)
    runner = Runner(
        workload,
        range(options.seeds),
        jobs,
        lambda done, asked: bar.update(task, completed=done, total=asked),
    )
    tune_collector()
    title = click.format_filename(options.file or usage.path_of(options.usage[0]), shorten=True)
    title += f", pool {options.pool}" * bool(options.pool)
    given = next(iter(scenarios.values()))
    with bar, closing(runner):
        if not given.limits:
            return Study(title, workload, given, runner.compare(scenarios), {}, assumed)
        found = size(runner, scenarios)
    outcomes, sized = {}, {}
    for name, scenario in scenarios.items():
        count = found[name].enough or 0
        outcomes[f"{name} on {counted(count, 'node')}"] = found[name].results
        sized[name] = scenario._replace(nodes=cluster_of(count, scenario))
    return Study(title, workload, given, outcomes, sized, assumed)


def _write(options: Options, study: Study) -> None:
    """A closed pipe does not cost the files, nor does a file that cannot be written the answer."""
    outcomes, summary = study.outcomes, summarise(study)
    try:
        if options.csv and options.csv != "-":
            with Path(options.csv).open("w", encoding="utf-8", newline="") as file:
                report.write_csv(file, outcomes)
        if options.html:
            report.write_html(Path(options.html), summary, outcomes)
        if options.picture:
            report.write_picture(Path(options.picture), summary, outcomes)
    finally:
        if options.as_json:
            words = {"answer": " ".join(summary.answer), "simulated": summary.simulated}
            click.echo(orjson.dumps(report.as_json(outcomes) | words | _sizes(study)))
        elif options.csv == "-":
            report.write_csv(sys.stdout, outcomes)
        else:
            report.print_report(Console(), summary, outcomes)


def _sizes(study: Study) -> Json:
    fewest = {name: len(each.nodes) for name, each in study.sized.items()}
    mixes = {name: [kind._asdict() for kind in mix(each)] for name, each in study.sized.items()}
    return {"fewest_nodes": fewest, "node_mix": mixes} if fewest else {}
