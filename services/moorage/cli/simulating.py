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
from moorage.formats.inventory import read_nodes
from moorage.formats.reading import InputError
from moorage.formats.words import counted
from moorage.model.memory import tune_collector
from moorage.model.plain_json import Json
from moorage.simulation import report
from moorage.simulation.clusters import cluster_of, fails, mix
from moorage.simulation.compare import Runner, cores
from moorage.simulation.inputs import read_workload
from moorage.simulation.scenario import (
    Limits,
    Scenario,
    read_failure,
    read_move_rate,
    read_variants,
)
from moorage.simulation.sizing import size
from moorage.simulation.summary import Study, summarise
from moorage.simulation.workload import Workload


class Options(NamedTuple):
    file: str
    nodes: tuple[str, ...]
    columns: tuple[str, ...]
    policies: tuple[str, ...]
    settings: tuple[str, ...]
    prime: bool
    wait: bool
    seeds: int
    move_rate: str
    failures: tuple[str, ...]
    max_blocked: str | None
    max_moves: int | None
    jobs: int | None
    as_json: bool
    csv: str | None
    html: str | None
    picture: str | None


def run_simulation(options: Options) -> None:
    try:
        _check_outputs(options)
        workload, scenarios = _prepare(options)
        _write(options, _simulate(options, workload, scenarios))
    except InputError as error:
        give_up(f"Cannot simulate: {str(error).removesuffix('.')}.")
    except BrokenExecutor:
        give_up("A worker was killed; if memory ran out, use fewer --jobs.")
    except BrokenPipeError:
        raise
    except OSError as error:
        give_up(f"Cannot use {error.filename or 'a file'}: {error.strerror or error}.")


def _check_outputs(options: Options) -> None:
    """Now, and not after a long run."""
    if options.picture and not options.picture.lower().endswith(".svg"):
        raise InputError("--picture writes SVG, so its name must end in .svg")
    taken = {Path(name).resolve() for name in (options.file, *options.nodes)}
    for name in filter(None, (options.csv, options.html, options.picture)):
        if (path := Path(name).resolve()) in taken:
            raise InputError(f"{name} is named twice, and would be overwritten")
        if not path.parent.is_dir():
            raise InputError(f"the folder of {name} does not exist")
        taken.add(path)


def _prepare(options: Options) -> tuple[Workload, dict[str, Scenario]]:
    variants = read_variants(options.policies, options.settings)
    rate, limits = read_move_rate(options.move_rate), _limits(options)
    columns = {}
    for text in options.columns:
        name, _, heading = text.partition("=")
        if not heading:
            raise InputError(f"--column takes FIELD=HEADING, as in cpu=cores, not {text!r}")
        columns[name.strip()] = heading.strip()
    given = [node for text in options.nodes for node in read_nodes(text)]
    workload = read_workload(options.file, columns, wait=options.wait)
    nodes = given or workload.nodes
    if not nodes:
        raise InputError("there are no nodes; give some, as in --nodes '50x cpu=96,memory=192Gi'")
    for name, times in Counter(node["id"] for node in given).most_common(1):
        if times > 1:
            raise InputError(f"--nodes names {name!r} more than once")
    failures = [read_failure(text, nodes) for text in options.failures]
    if limits and all(fails(node, failures) for node in nodes) and any(f.labels for f in failures):
        raise InputError("--fail takes every node, so no number of such nodes survives it")
    needed = frozenset(workload.needed_nodes)
    priming: Json = {"expected_sizes": workload.sizes()} if options.prime else {}
    return workload, {
        name: Scenario(nodes, priming | settings, rate, failures, limits, needed)
        for name, settings in variants.items()
    }


def _limits(options: Options) -> Limits | None:
    if (text := options.max_blocked) is None:
        return None if options.max_moves is None else Limits(moves=options.max_moves)
    with suppress(ValueError):
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if 0 <= share < 1:
            return Limits(share, options.max_moves)
    raise InputError(f"--max-blocked takes a share below 1, as in 0.01 or 1%, not {text!r}")


def _simulate(options: Options, workload: Workload, scenarios: dict[str, Scenario]) -> Study:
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
    title, given = click.format_filename(options.file, shorten=True), next(iter(scenarios.values()))
    assumed = [("Blocked requests", "are turned away")] * (not options.wait)
    assumed += [("Sizes", "are known to adaptive beforehand")] * options.prime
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
